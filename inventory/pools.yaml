# Workers of several kinds. A pool's servers are called <infra ID>-<name>-<n>.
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

      os_metadata: {team: platform}
      os_compute_pools:
        - name: infra
          count: 2
          flavor: m1.xlarge
          server_group_policy: soft-affinity
          metadata: {billing: shared}
          addresses: [10.0.1.10, 10.0.1.11]
          # Set as each node joins.
          labels: {node-role.kubernetes.io/infra: ""}
          taints: ["node-role.kubernetes.io/infra:NoSchedule"]
