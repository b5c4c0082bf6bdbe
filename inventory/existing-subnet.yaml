# Nodes on a subnet of yours, which has its own router. upi adds only ports to it,
# and never changes or deletes the subnet, its network or that router.
all:
  hosts:
    localhost:
      os_flavor_master: m1.xlarge
      os_flavor_worker: m1.large
      os_image_rhcos: rhcos
      os_compute_nodes_number: 2
      os_external_network: external
      os_api_fip: auto
      os_ingress_fip: auto

      # A name or an ID. The VIPs default to its offsets 5 and 7: keep those out of its allocation pools.
      os_machines_subnet: my-subnet
