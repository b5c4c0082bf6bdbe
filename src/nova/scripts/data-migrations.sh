# shellcheck shell=bash
# Without --max-count it works in batches until nothing is left.
for cell in cell0 "$@"; do manage "$cell" db online_data_migrations; done
