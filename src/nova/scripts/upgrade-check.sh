# shellcheck shell=bash
# Status 1 is a warning.
in_cell nova-status cell0 upgrade check || [[ $? == 1 ]]
