//! `clouds.yaml`, Keystone, and the one path that every request to OpenStack takes.
