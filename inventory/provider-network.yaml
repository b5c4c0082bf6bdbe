# Nodes directly on a provider network, reached without a router or floating IPs. By Neutron's
# default policy the project must own that network, or it may set neither VIPs nor address pairs.
all:
  hosts:
    localhost:
      os_flavor_master: m1.xlarge
      os_flavor_worker: m1.large
      os_image_rhcos: rhcos
      os_compute_nodes_number: 2

      os_machines_subnet: my-subnet
      # Outside the subnet's allocation pools.
      os_apiVIP: 192.168.40.250
      os_ingressVIP: 192.168.40.251
