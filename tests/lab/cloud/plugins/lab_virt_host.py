"""Nova's fake hypervisor for a compute host in a pod. Its guests outlive the pod, as libvirt's do."""

from nova import context, objects
from nova.virt import fake


class Driver(fake.FakeDriverWithoutFakeNodes):
    vcpus, memory_mb, local_gb = 8, 16_384, 100

    def init_host(self, host):
        super().init_host(host)
        for guest in objects.InstanceList.get_by_host(context.get_admin_context(), host, expected_attrs=["flavor"]):
            self.spawn(None, guest, None, None, None, None)
            self.instances[guest.uuid].state = guest.power_state
