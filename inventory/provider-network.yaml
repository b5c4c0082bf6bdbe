# Nodes directly on a provider network, reached without a router or floating IPs.
all:
  hosts:
    localhost:
      os_flavor_master: m1.xlarge
      os_flavor_worker: m1.large
      os_image_rhcos: rhcos
      os_compute_nodes_number: 2

      os_machines_subnet: radio
      # Ask the network's owner for two addresses.
      os_apiVIP: 198.19.3.250
      os_ingressVIP: 198.19.3.251
