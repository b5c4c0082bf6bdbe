# shellcheck shell=bash
# The kubelet makes a host's folder for root. Guests' disks keep their owners.
set -eu
mkdir -p /var/lib/nova/instances /var/lib/nova/tmp
chown "$1:$1" /var/lib/nova /var/lib/nova/instances /var/lib/nova/tmp
