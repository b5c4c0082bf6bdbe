# As `openshift-install create install-config` writes it for OpenStack.
additionalTrustBundlePolicy: Proxyonly
apiVersion: v1
baseDomain: example.com
compute:
- architecture: amd64
  hyperthreading: Enabled
  name: worker
  platform: {}
  replicas: 2
controlPlane:
  architecture: amd64
  hyperthreading: Enabled
  name: master
  platform: {}
  replicas: 3
metadata:
  creationTimestamp: null
  name: openshift
networking:
  clusterNetwork:
  - cidr: 10.128.0.0/14
    hostPrefix: 23
  machineNetwork:
  - cidr: 10.0.0.0/16
  networkType: OVNKubernetes
  serviceNetwork:
  - 172.30.0.0/16
platform:
  openstack:
    apiVIPs:
    - 10.0.0.5
    cloud: openstack
    defaultMachinePlatform:
      type: m1.xlarge
    externalDNS:
    - 198.51.100.86
    externalNetwork: external
    ingressVIPs:
    - 10.0.0.7
publish: External
pullSecret: '{"auths":{"registry.example.com":{"auth":"Q0FOQVJZLXB1bGwtc2VjcmV0"}}}'
sshKey: |
  ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIDVUsM41mrnGqZCAv4kPQXYE0nzXtar6uExAAwulBA6A operator@example.com
