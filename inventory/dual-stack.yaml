# IPv4 and IPv6 on one network. Neutron picks the IPv6 VIPs, so the network comes before
# the installer: `upi prepare` makes it and copies them into install-config.yaml.
# The installer of 4.14 also needs `featureSet: TechPreviewNoUpgrade` there.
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

      os_generation: "4.21"
      os_subnet6_range: fd2e:6f44:5dd8:c956::/64
      os_subnet6_address_mode: slaac
