# shellcheck shell=bash
# Alembic changes nothing in a database whose revision it does not know, which a newer Nova wrote.
migrate() {
  local output
  output=$(manage "$@" 2>&1) && return
  if grep -m1 -o "Can't locate revision identified by '[0-9a-z_]*'" <<<"$output" >/dev/termination-log; then exit 3; fi
  echo "$output"
  exit 1
}
migrate cell0 api_db sync
for cell in cell0 "$@"; do migrate "$cell" db sync --local_cell; done
api=$(manage cell0 api_db version)
cells=$(manage cell0 db version)
echo "${api##*$'\n'}/${cells##*$'\n'}" >/dev/termination-log
