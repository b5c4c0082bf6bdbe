# Narrower and further rules. Without these keys, the IPv4 rules are the playbooks' own.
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

      # Who may reach the API besides the nodes. Include the machine that runs upi.
      os_api_sources: [192.0.2.0/24]
      # Who may log in to the bootstrap server and the masters.
      os_bootstrap_fip: auto
      os_ssh_sources: [192.0.2.10]
      os_ipsec: true
      os_security_rules:
        - {groups: [worker], protocol: tcp, ports: 8000-8080, source: 198.51.100.0/24}
