# shellcheck shell=bash
# A host that returns after its removal still counts as mapped, unless it is looked for by its service.
manage cell0 cell_v2 discover_hosts --by-service --verbose
