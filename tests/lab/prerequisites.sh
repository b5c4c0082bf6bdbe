# shellcheck shell=bash
# What the lab needs of the machine. `lab up` installs it, or says what is missing.

ovn=$(/usr/bin/python3 -B -P -c 'import mode; print(mode.OVN)')
packages=(mariadb-server rabbitmq-server memcached openssl gcc liberasurecode-dev python3-dev
  python3-venv python3-requests python3-cryptography python3-yaml uwsgi-core uwsgi-plugin-python3
  libvirt-daemon libvirt-clients qemu-system-x86)
# Tools, and the libraries of what ovn/programs.py unpacks. None brings an enabled service.
ovn_packages=(openvswitch-common ovn-common iproute2 ethtool nftables libudev1 libseccomp2 libglib2.0-0 libnl-genl-3-200
  libpcre2-8-0 libsnmp40)
# For `lab logins start`: Apache without its service, and the libraries of the identity provider, which is unpacked.
# shellcheck disable=SC2034
login_packages=(apache2-bin libapache2-mod-auth-openidc libcbor0.8 libconfig9 libhoel1.4 libiddawc1.1 liboath0 oathtool)
if [ "$ovn" = True ]; then packages+=("${ovn_packages[@]}"); fi
# The system-wide services that those packages bring. The lab runs its own copies, on its own ports.
declare -A units=([mariadb-server]=mariadb [rabbitmq-server]="rabbitmq-server epmd.socket epmd" [memcached]=memcached)
policy=/usr/sbin/policy-rc.d

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

missing_packages() {
  local package
  for package in "${packages[@]}"; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || echo "$package"
  done
}

check_machine() {
  local needs=() missing
  missing=$(missing_packages | xargs)
  if ! grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release; then
    needs+=("Debian 12, on the machine itself or in a container")
  elif [ -n "$missing" ] && [ "$(id -u)" != 0 ] && ! command -v sudo >/dev/null; then
    needs+=("root or sudo, to install $missing")
  fi
  if [ ! -e "${XDG_CACHE_HOME:-$HOME/.cache}/upi-lab/kube/bin/kube-apiserver" ] && ! command -v micromamba >/dev/null; then
    needs+=("micromamba on PATH, to install Kubernetes and etcd")
  fi
  if [ "$ovn" = True ] && ! { unshare --net --mount true && [ -w /dev/net/tun ]; } 2>/dev/null; then
    needs+=("root with the right to make namespaces, and /dev/net/tun, for --ovn")
  fi
  [ ${#needs[@]} = 0 ] && return
  {
    echo "The lab cannot be installed here. It needs:"
    printf '  - %s\n' "${needs[@]}"
    echo "Without it, 'scripts/demo --fake' and 'cargo test' run against the fake cloud."
  } >&2
  return 1
}

restore_policy() {
  as_root rm -f "$policy"
  if [ -e "$policy.before-upi-lab" ]; then as_root mv "$policy.before-upi-lab" "$policy"; fi
}

# Debian starts a package's service unless policy-rc.d forbids it, and enables it for the next boot in any case.
install_packages() (
  mapfile -t missing < <(missing_packages)
  [ ${#missing[@]} = 0 ] && exit
  echo "lab: installing ${missing[*]}" >&2
  if [ -e "$policy" ]; then as_root mv -n "$policy" "$policy.before-upi-lab"; fi
  trap restore_policy EXIT
  printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$policy"
  as_root apt-get -qq update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends "${missing[@]}" >/dev/null
  command -v systemctl >/dev/null || exit 0
  for package in "${missing[@]}"; do
    for unit in ${units[$package]:-}; do
      as_root systemctl -q disable "$unit" || echo "lab: could not disable $unit; it may start at the next boot" >&2
    done
  done
)
