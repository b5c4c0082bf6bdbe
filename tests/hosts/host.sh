#!/bin/sh
# Makes a host of the namespaces that it was started in, and holds them until its input ends. $1 is the host's disk.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
disk=$1
programs=${XDG_CACHE_HOME:-$HOME/.cache}/upi-lab/sshd

# Unpacked, not installed: the package would start a server on this machine's own addresses.
if [ "${2:-}" = install ]; then
  mkdir -p "$programs" && cd "$programs"
  exec 3<. && flock 3
  [ -e unpacked ] && exit
  apt-get -qq -o APT::Sandbox::User=root download openssh-server libwrap0
  for package in *.deb; do dpkg-deb -x "$package" .; done
  exec touch unpacked
fi

ip link set lo up
cd "$disk"
mkdir -p home log/openshift
ssh-keygen -q -t ed25519 -N '' -f host_key
echo '127.0.0.1 localhost' >hosts
echo 'nameserver 127.0.0.1' >resolv.conf
{ grep -v '^sshd:\|^core:' /etc/passwd && echo 'sshd:x:999:65534::/:/bin/false' && echo "core:*:0:0::$disk/home:/bin/sh"; } >passwd
cat >sshd_config <<END
HostKey $disk/host_key
AuthorizedKeysFile $disk/authorized_keys
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
END
for file in hosts resolv.conf passwd; do mount --bind "$file" "/etc/$file"; done
mount --bind log /var/log
mount --bind "$here/bin" /usr/local/bin
mount -t tmpfs tmpfs /run
mkdir /run/sshd
ln -s "$programs" /run/programs
echo ready
read -r _ || true
