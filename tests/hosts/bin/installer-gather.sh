#!/bin/sh
# Stands in for the installer's script: the same arguments, file names and layout, a packed journal, and secrets left in.
set -eu
[ "$1" = --id ]
mkdir -p "/tmp/artifacts-$2" && cd "/tmp/artifacts-$2"
echo 'Gathering ...'
mkdir -p bootstrap/journals bootstrap/mcs rendered-assets/openshift
cp -r /var/log/openshift bootstrap/services
journalctl | gzip >bootstrap/journals/journal.log.gz
echo 'encoded pull secret' | tee bootstrap/mcs/mcs-machine-config-content.json >rendered-assets/openshift/master.yaml
ln -s /etc/passwd link
tar cz --transform "s?^\\.?log-bundle-$2?" . >"$HOME/log-bundle-$2.tar.gz"
