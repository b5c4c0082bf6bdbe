#!/bin/sh
# Usage: machine.sh NAME UUID DISK. Turns new namespaces into a machine that can write only to DISK.
set -eu
name=$1 uuid=$2 disk=$3
[ "$PPID" = 1 ] || { echo "machine.sh needs namespaces of its own" >&2; exit 1; }

hostname "$name"
mkdir -p "$disk/etc" "$disk/etc.work" "$disk/lib" "$disk/log" "$disk/sysctl"
mount --bind "$disk" "$disk"
mount -t overlay overlay -o "lowerdir=/etc,upperdir=$disk/etc,workdir=$disk/etc.work" /etc
mount --bind "$disk/lib" /var/lib
mount --bind "$disk/log" /var/log
mount -t tmpfs tmpfs /run

# Where a kubelet looks for the server's ID.
rm -f /etc/machine-id /etc/resolv.conf
echo "$uuid" >/etc/machine-id
if [ -e /sys/class/dmi/id/product_uuid ]; then mount --bind /etc/machine-id /sys/class/dmi/id/product_uuid; fi

# Of the kernel's settings, only the network's belong to a namespace. `bind` keeps each remount to this one.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
for shared in / /proc/sys $(findmnt --list --submounts --noheadings --output TARGET /sys); do
  mount -o remount,bind,ro "$shared"
done
# A kubelet does not start unless it reads these values or can write them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  copy=$disk/sysctl/$(basename "${setting%=*}")
  echo "${setting#*=}" >"$copy"
  mount --bind "$copy" "/proc/sys/${setting%=*}"
done
mount --make-rshared /
