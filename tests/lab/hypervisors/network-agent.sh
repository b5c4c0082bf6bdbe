#!/bin/bash
# The Open vSwitch and the network agent that a user brings. Nova plugs ports into the real database; since the
# switch has no datapath here, the agent puts each plugged port on a Linux bridge.
set -eu
ovsdb-tool create /tmp/conf.db
ovsdb-server /tmp/conf.db --remote=punix:/run/openvswitch/db.sock --remote=ptcp:6640:127.0.0.1 --detach
ovs-vsctl --no-wait init
/usr/lib/openvswitch-switch/ovs-vswitchd --enable-dummy=override --disable-system --detach
ovs-vsctl add-br br-int
ip -oneline monitor link | while read -r _ name rest; do
  if [[ $name == tap* && $rest != *master* ]] && ovs-vsctl port-to-br "${name%:}"; then
    ip link set "${name%:}" master guests || true
  fi
done
