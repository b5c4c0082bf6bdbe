# Single-stack IPv6: no IPv4 range. The config drive is on, and the nodes need a mirror
# registry and a Glance endpoint that they can reach over IPv6.
all:
  hosts:
    localhost:
      os_flavor_master: m1.xlarge
      os_flavor_worker: m1.large
      os_image_rhcos: rhcos
      os_compute_nodes_number: 2

      os_generation: "4.21"
      os_subnet6_range: fd2e:6f44:5dd8:c956::/64
      os_subnet6_address_mode: dhcpv6-stateful
      os_external_network: external
      os_external_dns: ["2001:db8::53"]
