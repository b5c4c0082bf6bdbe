# As today's playbooks have it. The network's names start with the ID in netid.json, so
# `upi up network` works before the installer has run. `upi prepare` writes that file.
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

      os_master_schedulable: "{{ os_compute_nodes_number | int == 0 }}"
      os_subnet6_address_mode: slaac
      os_subnet6_router_advertisements_mode: slaac
      os_apiVIP6: ""
      os_ingressVIP6: ""
