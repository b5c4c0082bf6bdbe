# Two compute hosts that join a Nova control plane which runs elsewhere. See docs/nova.md.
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

      os_compute_pools:
        - {name: worker-osp, count: 2, role: nova-compute, flavor: m1.xlarge}

      nova:
        namespace: openstack
        region: regionOne
        images: {prefix: registry.example.com/kolla/, tag: 2025.1-ubuntu-noble}
        # Endpoints and passwords come from these two objects of yours, in the namespace above.
        existing: {config_map: common-config, secret: osp-secrets}
        compute:
          virt_type: qemu
