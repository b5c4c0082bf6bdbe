#!/bin/sh
# Usage: node.sh DISK KUBELET [FLAG...]. Starts containerd on a host, gives it the images, and becomes the kubelet.
set -eu
disk=$1
shift

# The machine's cgroups are read-only here, and only a rootless runc does without them.
printf '#!/bin/sh\nexec runc --rootless=true "$@"\n' >/run/runc-without-cgroups
chmod +x /run/runc-without-cgroups

containerd --config "$disk/containerd.toml" >/var/log/containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do
  kill -0 $!
  sleep 0.2
done
ctr --namespace k8s.io images import "$disk/images.tar"
exec "$@"
