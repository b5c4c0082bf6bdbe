# As the playbooks of early 4.15 have it. The network's names are given here, so
# `upi up network` works before the installer has run. Keep them unique in the project.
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

      os_network: ocp-network
      os_subnet: ocp-subnet-v4
      os_router: ocp-external-router
      os_port_api: ocp-api-port
      os_port_ingress: ocp-ingress-port
