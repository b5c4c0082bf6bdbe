# Copies the log of the cluster's bootstrapping to the console, where
# `openstack console log show` and `upi gather` can read it without SSH.
ignition:
  version: 3.2.0
systemd:
  units:
    - name: bootkube.service
      dropins:
        - name: 10-console.conf
          contents: |
            [Service]
            StandardOutput=journal+console
            StandardError=journal+console
