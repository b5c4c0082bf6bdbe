# The bootstrap config on a web server of yours. Serve the installer's bootstrap.ign unchanged:
# the shim holds its hash. It has the cluster's keys, so take it down after the install.
all:
  hosts:
    localhost:
      os_flavor_master: m1.xlarge
      os_flavor_worker: m1.large
      os_image_rhcos: rhcos
      os_compute_nodes_number: 2
      os_subnet_range: 10.0.0.0/16
      os_external_network: external
      os_api_fip: auto
      os_ingress_fip: auto

      os_ignition_url: https://files.example.com/openshift/bootstrap.ign
      # If the bootstrap server needs a proxy to reach it:
      # os_ignition_proxy: {https: "http://proxy.example.com:3128", no_proxy: [.internal]}
