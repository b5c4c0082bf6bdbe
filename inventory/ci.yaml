# A short-lived cluster for a CI job. Nothing in it is shared, so jobs can run side by side.
all:
  hosts:
    localhost:
      os_flavor_master: m1.xlarge
      os_flavor_worker: m1.large
      os_image_rhcos: "{{ lookup('env', 'RHCOS_IMAGE') | default('rhcos', true) }}"
      # A job can also pass -e os_compute_nodes_number=5.
      os_compute_nodes_number: 2
      os_subnet_range: 10.0.0.0/16
      os_external_network: external
      os_api_fip: auto
      os_ingress_fip: auto

      # Lets `upi reap` and `upi up --down-on-failure` remove it.
      os_disposable: true
