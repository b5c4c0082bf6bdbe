# A network with no router and no floating IPs. Connect it yourself between `upi up network`
# and `upi up`: the nodes must reach Glance and an image registry, and upi the API.
all:
  hosts:
    localhost:
      os_flavor_master: m1.xlarge
      os_flavor_worker: m1.large
      os_image_rhcos: rhcos
      os_compute_nodes_number: 2

      os_subnet_range: 10.0.0.0/16
      os_create_router: false
