#!/bin/sh
# udhcpc runs this on a host, with the lease in the environment.
set -eu
[ "$1" = bound ] || exit 0
ip link set "${interface:?}" mtu "${mtu:?}"
ip address add "${ip:?}/${mask:?}" dev "$interface"
if [ -n "${router:-}" ]; then ip route add default via "$router"; fi
for server in ${dns:-}; do echo "nameserver $server"; done >/etc/resolv.conf
