# A load balancer of yours serves ports 6443, 22623, 80 and 443, so upi makes no VIP ports
# and no address pairs. Fixed node addresses let you set the balancer up beforehand.
all:
  hosts:
    localhost:
      os_flavor_master: m1.xlarge
      os_flavor_worker: m1.large
      os_image_rhcos: rhcos
      os_compute_nodes_number: 2
      os_subnet_range: 10.0.0.0/16
      os_external_network: external

      os_load_balancer: UserManaged
      # The balancer's addresses, for install-config.yaml.
      os_apiVIP: 10.0.0.5
      os_ingressVIP: 10.0.0.7
      os_bootstrap:
        addresses: [10.0.1.9]
      os_control_plane:
        addresses: [10.0.1.10, 10.0.1.11, 10.0.1.12]
      os_compute:
        addresses: [10.0.1.20, 10.0.1.21]
