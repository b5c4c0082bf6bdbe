# Kuryr, up to OpenShift 4.14: a service network, a subnet pool for pods, and a trunk for each node.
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

      os_networking_type: Kuryr
      svc_subnet_range: 172.30.0.0/16
      # Larger than the services' range, as each balancer needs addresses of its own.
      os_svc_network_range: 172.30.0.0/15
      cluster_network_cidrs: 10.128.0.0/14
      host_prefix: 23
