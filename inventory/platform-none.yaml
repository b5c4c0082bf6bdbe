# For an install-config.yaml with `platform: {none: {}}`. The cluster knows nothing of OpenStack and holds no
# credential for it, so it needs balancers, and DNS records that `upi up` prints or keeps in os_dns_zone.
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

      os_platform: none
      # Or UserManaged, with your balancer's addresses in os_apiVIP and os_ingressVIP, and no floating IP.
      os_load_balancer: Octavia
