# Three masters that also run the workloads. With no worker, their security group opens
# the ingress ports and `upi prepare` makes them schedulable.
all:
  hosts:
    localhost:
      os_flavor_master: m1.xlarge
      os_image_rhcos: rhcos
      os_subnet_range: 10.0.0.0/16
      os_external_network: external
      os_api_fip: auto
      os_ingress_fip: auto

      os_compute_nodes_number: 0
