#!/bin/sh
# Usage: node.sh NAME UUID ROOT. Boots a compute host in new namespaces. ROOT gets what a fresh RHCOS node has.
set -eu
name=$1 uuid=$2 root=$3
[ "$PPID" = 1 ] || { echo "node.sh needs namespaces of its own" >&2; exit 1; }

hostname "$name"
mkdir -p "$root/etc/iscsi" "$root/lib/modules" "$root/dev" "$root/run" "$root/sys" "$root/var/lib" "$root/var/log"
cd "$root"
echo "$uuid" | tr -d - >etc/machine-id
cp /usr/share/zoneinfo/UTC etc/localtime
touch etc/iscsi/iscsid.conf
mount -t tmpfs -o mode=755 tmpfs run
mkdir -p run/systemd run/lock run/openvswitch
touch run/systemd/private

# Devices of its own, and no cgroups: nothing that a pod does with either reaches the machine.
mount -t tmpfs -o mode=755 tmpfs dev
mkdir dev/net dev/pts dev/shm
for device in null zero full random urandom tty net/tun; do cp -a "/dev/$device" "dev/$device"; done
chmod 666 dev/net/tun
chmod 1777 dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
mount -t sysfs sysfs sys
mount -o remount,bind,ro sys
mount -t tmpfs tmpfs sys/fs/cgroup
# libvirt does not migrate between hosts of one UUID.
if [ -e sys/class/dmi/id/product_uuid ]; then mount --bind etc/machine-id sys/class/dmi/id/product_uuid; fi
