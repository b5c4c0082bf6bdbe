# shellcheck shell=bash
# The arguments name the cells. URLs stay in files, since any process can read a command line.
set -euo pipefail
in_cell() {
  local dir=/etc/nova/nova.conf.d
  "$1" --config-file $dir/nova.conf --config-file $dir/secrets.conf --config-file "$dir/$2.cell" "${@:3}"
}
manage() { in_cell nova-manage "$@"; }
