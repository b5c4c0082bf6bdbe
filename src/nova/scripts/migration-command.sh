# shellcheck shell=bash
# What another host may do here: talk to libvirt for a live migration, and copy disks for a cold one.
set -euf
refuse() {
  echo "not a command of a migration" >&2
  exit 1
}
case $SSH_ORIGINAL_COMMAND in
  *virt-ssh-helper* | *libvirt-sock*) exec socat - UNIX-CONNECT:/run/libvirt/libvirt-sock ;;
  sftp) for server in /usr/lib{,exec}/openssh/sftp-server; do [[ ! -x $server ]] || exec $server; done ;;
  *..*) refuse ;;
  "mkdir -p /var/lib/nova/"* | "touch /var/lib/nova/"* | "rm "*"/var/lib/nova/"* | "scp "*" /var/lib/nova/"* | "rsync --server "*)
    read -ra words <<<"$SSH_ORIGINAL_COMMAND"
    exec "${words[@]}" ;;
esac
refuse
