# upi makes two balancers in Octavia, for the API and for ingress, and keeps the machines behind them.
# There are no VIP ports and no address pairs.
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

      os_load_balancer: Octavia
      # Without this, the cloud's default provider.
      # os_octavia: {provider: ovn}
