#!/usr/bin/env bash
# Builds a cluster, runs a command against it, and removes the cluster however the job ends.
# usage: ci-job.sh INSTALL_DIR COMMAND...
set -euo pipefail
dir=$1
shift
artifacts=${ARTIFACTS:-artifacts}
mkdir -p "$artifacts"
child=

# Bash acts on a signal at once only while it is in `wait`.
run() {
  "$@" &
  child=$!
  local status=0
  wait "$child" || status=$?
  child=
  return "$status"
}

clean_up() {
  local status=$?
  trap '' INT TERM
  if [ -n "$child" ]; then
    kill -TERM "$child" || true
    wait "$child" || true
  fi
  if [ "$status" -ne 0 ]; then
    upi gather --dir "$dir" --timeout 3m --archive "$artifacts/gather.tar.gz" || true
  fi
  upi down --dir "$dir" --yes --delete-volumes --timeout 20m --junit "$artifacts/down.xml" || status=$?
  exit "$status"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

# A runner that is killed outright runs no trap. `os_disposable` lets `upi reap` remove what it leaves.
run upi up --dir "$dir" -e os_disposable=true --timeout 90m --junit "$artifacts/up.xml"
run env KUBECONFIG="$(realpath "$dir")/auth/kubeconfig" "$@"
