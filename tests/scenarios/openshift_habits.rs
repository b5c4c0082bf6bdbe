//! Living with OpenShift's own controllers: the machine-config operator, the cloud controller and ingress.
