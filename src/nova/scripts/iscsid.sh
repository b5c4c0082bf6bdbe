# shellcheck shell=bash
set -eu
[[ -s /etc/iscsi/initiatorname.iscsi ]] || echo "InitiatorName=$(iscsi-iname)" >/etc/iscsi/initiatorname.iscsi
# Only one iscsid can own the socket. While the node's own does, that one serves Nova.
while grep -q @ISCSIADM_ABSTRACT_NAMESPACE /proc/net/unix; do sleep 10; done
exec iscsid -f
