# shellcheck shell=bash
# Issues this node's certificates into the folder $1, for QEMU's group $2, under the names that QEMU looks for.
# A migration's source checks the address that it dials, and only the node is sure to know that.
set -euo pipefail
umask 027
pki=$1 group=$2 authorities=/etc/nova/authorities
# A running QEMU may read the file at any moment.
put() {
  printf '%s\n' "$2" >"$1.new"
  chown ":$group" "$1.new"
  mv -f "$1.new" "$1"
}
issue() {
  local ca=$authorities/$1_ca stem=$pki/$1/$2 key certificate
  if [[ ! -s $stem-key.pem ]]; then
    key=$(openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256)
    put "$stem-key.pem" "$key"
  fi
  certificate=$(openssl req -new -key "$stem-key.pem" -subj "/CN=nova-$1-$2" |
    openssl x509 -req -CA "$ca" -CAkey "${ca}_key" -set_serial "0x$(openssl rand -hex 16)" -days 36500 -extfile <(
      printf '%s\n' basicConstraints=CA:FALSE authorityKeyIdentifier=keyid "extendedKeyUsage=$2Auth" \
        "subjectAltName=IP:$NODE_ADDRESS,DNS:$NODE_NAME"
    ))
  put "$stem-cert.pem" "$certificate"
}
mkdir -p "$pki"/{migration,console}
chown ":$group" "$pki" "$pki"/{migration,console}
put "$pki/migration/ca-cert.pem" "$(<$authorities/migration_ca)"
put "$pki/console/ca-cert.pem" "$(cat $authorities/console_ca /etc/nova/other-console-ca.pem)"
issue migration server
issue migration client
issue console server
