# Nova on the cluster: its control plane, and two compute hosts. See docs/nova.md.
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
        region: RegionTwo
        images: {prefix: registry.example.com/kolla/, tag: 2025.1-ubuntu-noble}
        # The Keystone of this Nova, not that of the cloud which hosts the cluster.
        keystone:
          url: https://keystone.example.com:5000/v3
          password: {env: NOVA_PASSWORD}
        control_plane:
          public_url: https://nova.apps.openshift.example.com/v2.1
          # Each of these is a URL with a password in it, so it is kept elsewhere.
          api_database: {env: NOVA_API_DATABASE}
          cell0_database: {env: NOVA_CELL0_DATABASE}
          transport_url: {env: NOVA_API_BUS}
          cells:
            cell1:
              database: {env: NOVA_CELL1_DATABASE}
              transport_url: {env: NOVA_CELL1_BUS}
              console_url: https://nova-console.apps.openshift.example.com/vnc_lite.html
          api:
            replicas: 2
            resources: {requests: {cpu: 500m, memory: 1Gi}}
        compute:
          cpu_dedicated_set: 4-7
          cpu_shared_set: 0-3
          config:
            DEFAULT: {initial_cpu_allocation_ratio: 4}
