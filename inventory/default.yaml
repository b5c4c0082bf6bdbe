# What `upi up` builds. `upi config` shows it with every default filled in,
# and `upi check` compares it with the cloud.
all:
  hosts:
    localhost:
      # The nodes' subnet. `upi prepare` copies it into install-config.yaml.
      os_subnet_range: 10.0.0.0/16
      # The resolvers that the nodes use. Unset, the cloud's own apply.
      # os_external_dns: [198.51.100.86, 198.51.100.87]

      os_cp_nodes_number: 3
      os_flavor_master: m1.xlarge
      os_compute_nodes_number: 3
      os_flavor_worker: m1.large

      # The RHCOS image in Glance. Given a source, upi uploads it when it is missing.
      os_image_rhcos: rhcos
      # os_image_source: {stream: installer}

      # Where the router and the floating IPs come from.
      os_external_network: external
      # `auto` is allocated by `up` and released by `down`. An address of yours is only bound and unbound.
      os_api_fip: auto
      os_ingress_fip: auto
