# As the playbooks up to 4.14 have it. The network's names start with the infra ID.
all:
  hosts:
    localhost:
      ansible_connection: local
      ansible_python_interpreter: "{{ansible_playbook_python}}"
      os_flavor_master: m1.xlarge
      os_flavor_worker: m1.large
      os_image_rhcos: rhcos
      os_compute_nodes_number: 2
      os_subnet_range: 10.0.0.0/16
      os_external_network: external
      os_api_fip: auto
      os_ingress_fip: auto

      os_cp_nodes_number: 3
      os_networking_type: OpenshiftSDN
      os_apiVIP: "{{ os_subnet_range | ansible.utils.next_nth_usable(5) }}"
      os_ingressVIP: "{{ os_subnet_range | ansible.utils.next_nth_usable(7) }}"
