# Further ports on each worker, in the form that Red Hat documents. They switch the config drive on.
# By Neutron's default policy, only a network's owner may set port security on its ports.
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

      additionalNetworks:
        - id: my-sriov-network
          count: 2
          type: direct
          port_security_enabled: no
