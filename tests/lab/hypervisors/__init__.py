"""Compute hosts that run guests: every rendered pod of a host, with libvirt and QEMU."""
