# Flavors without a disk, with the machines spread over availability zones.
# Each volume is deleted with its server.
all:
  hosts:
    localhost:
      os_flavor_master: m1.diskless
      os_flavor_worker: m1.diskless
      os_image_rhcos: rhcos
      os_compute_nodes_number: 2
      os_subnet_range: 10.0.0.0/16
      os_external_network: external
      os_api_fip: auto
      os_ingress_fip: auto

      # Machine n of a role takes entry n, and the list repeats.
      os_zones: [az1, az2, az3]
      os_root_volume: {size: 100}
      os_compute:
        root_volume: {size: 200, type: __DEFAULT__, zone: nova}
