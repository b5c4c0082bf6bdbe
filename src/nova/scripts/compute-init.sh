# shellcheck shell=bash
set -eu
# A node that lacks the kernel argument $2 has a reboot ahead of it. Once in Nova, it could be given a guest.
while [[ -n $2 && " $(</proc/cmdline) " != *" $2 "* ]]; do
  echo "waiting for this node to reboot with $2"
  sleep 30
done
# The kubelet makes a host's folder for root. Guests' disks keep their owners.
mkdir -p /var/lib/nova/instances /var/lib/nova/tmp
chown "$1:$1" /var/lib/nova /var/lib/nova/instances /var/lib/nova/tmp
