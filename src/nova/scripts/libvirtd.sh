# shellcheck shell=bash
set -eu
# A libvirtd that outlived its pod holds the socket. Its guests go on without it.
if [[ -f /run/libvirtd.pid ]]; then
  pid=$(</run/libvirtd.pid)
  if [[ $(cat "/proc/$pid/comm" 2>/dev/null) == libvirtd ]]; then
    kill "$pid"
    while [[ -d /proc/$pid ]]; do sleep 1; done
  fi
  rm -f /run/libvirtd.pid
fi
if [[ $1 == kvm ]]; then
  [[ -c /dev/kvm ]] || { echo "This node has no /dev/kvm: give it hardware virtualisation, or set virt_type: qemu." >&2; exit 1; }
  chmod 666 /dev/kvm
fi
# A scope of the host keeps the guests out of this pod's cgroup, so that they survive its restart.
exec systemd-run --scope --slice=system --collect libvirtd --config /etc/libvirt/libvirtd.conf
