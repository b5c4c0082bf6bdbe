# shellcheck shell=bash
mapped=$(manage cell0 cell_v2 list_cells | awk '$1 == "|" && length($4) == 36 { print $2, $4 }')
cell0=00000000-0000-0000-0000-000000000000
# map_cell0 guesses the database's name, so update_cell follows it.
[[ $mapped == *$cell0* ]] || manage cell0 cell_v2 map_cell0
manage cell0 cell_v2 update_cell --cell_uuid $cell0 --transport-url none:///
while read -r name uuid; do
  [[ -z $uuid || $uuid == "$cell0" || " $* " == *" $name "* ]] && continue
  # Without --force, Nova refuses while the cell has a host or a server. 4 says that only deleted servers' mappings are left.
  manage cell0 cell_v2 delete_cell --cell_uuid "$uuid" ||
    { [[ $? == 4 ]] && manage cell0 cell_v2 delete_cell --force --cell_uuid "$uuid"; } || exit
done <<<"$mapped"
for cell in "$@"; do
  uuid=$(awk -v cell="$cell" '$1 == cell { print $2 }' <<<"$mapped")
  if [[ -n $uuid ]]; then
    manage "$cell" cell_v2 update_cell --cell_uuid "$uuid"
  else
    manage "$cell" cell_v2 create_cell --name "$cell"
  fi
done
