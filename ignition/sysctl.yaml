# Raises the limit on memory maps, as search engines and some databases need.
ignition:
  version: 3.2.0
storage:
  files:
    - path: /etc/sysctl.d/90-max-map-count.conf
      mode: 420 # 0644; Ignition's modes are decimal
      overwrite: true
      contents:
        source: data:,vm.max_map_count%3D262144%0A
