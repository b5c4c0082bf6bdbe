#!/bin/bash
# Usage: container.sh FOLDER UNPACKED VENV CMDLINE MOUNTS COMMAND...
# In new namespaces, runs the command on the image and the mounts, and on nothing else of the node.
# Each line of the file MOUNTS has the source, the target, `ro` or `rw`, and a host path's type.
set -euo pipefail
folder=$1 unpacked=$2 venv=$3 cmdline=$4 mounts=$5 root=$1/root
readlink /proc/self/ns/cgroup >"$folder/cgroup"

mkdir "$root"
mount -t tmpfs -o mode=755 tmpfs "$root"
cd "$root"
mkdir -p usr etc proc sys dev run/sshd var/{lib,log,cache,tmp} tmp old "./$venv"
chmod 1777 tmp var/tmp
ln -s usr/{bin,sbin,lib,lib64} .
ln -s ../run var/run
for tree in usr etc; do
  mkdir "$folder/$tree" "$folder/$tree.work"
  mount -t overlay overlay -o "lowerdir=$unpacked/$tree:/$tree,upperdir=$folder/$tree,workdir=$folder/$tree.work" $tree
done
rm -f etc/{resolv.conf,localtime,machine-id,hosts}
echo "127.0.0.1 localhost $HOSTNAME" >etc/hosts
mount --bind -o ro "$venv" "./$venv"
echo /usr/lib/libvirt-python >"$folder/libvirt.pth"
# The environment is shared and read-only, so one of its own .pth files carries the addition.
for file in "./$venv"/lib/python3*/site-packages/distutils-precedence.pth; do
  cat "$file" >>"$folder/libvirt.pth"
  mount --bind "$folder/libvirt.pth" "$file"
done
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount --bind "$cmdline" proc/cmdline

while read -r source target mode type; do
  if [[ $type == DirectoryOrCreate ]]; then mkdir -p "$source"; fi
  if [[ -d $source ]]; then
    mkdir -p "./$target"
  elif [[ ! -e ./$target ]]; then
    install -D /dev/null "./$target"
  fi
  mount --rbind "$source" "./$target"
  if [[ $mode == ro ]]; then mount -o remount,bind,ro "./$target"; fi
done <"$mounts"

pivot_root . old
umount --lazy /old
exec "${@:6}"
