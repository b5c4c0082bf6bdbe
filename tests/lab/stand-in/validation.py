"""What the installer makes of install-config.yaml, and what it refuses.

The rules are those of its pkg/types/{conversion,validation,openstack/validation} and
pkg/asset/installconfig/openstack/validation that bear on the keys which `upi prepare` edits.
"""

import os
from collections.abc import Iterator
from ipaddress import ip_address, ip_network
from itertools import combinations

from session import Session

from kube.api import Json

# vCPUs and MiB of memory.
MINIMUMS = {"controlPlane": (4, 16384), "compute": (2, 8192)}
LEAST_DISK_GIB = 25


def complete(config: Json) -> None:
    """Moves older keys to their successors, and fills in the defaults."""
    networking, platform = config.setdefault("networking", {}), config["platform"].get("openstack", {})
    networking.setdefault("machineNetwork", [{"cidr": networking.get("machineCIDR", "10.0.0.0/16")}])
    networking.setdefault("serviceNetwork", [networking.get("serviceCIDR", "172.30.0.0/16")])
    default_pods = [{"cidr": "10.128.0.0/14", "hostPrefix": 23}]
    networking.setdefault("clusterNetwork", networking.get("clusterNetworks", default_pods))
    networking.setdefault("networkType", networking.get("type", "OVNKubernetes"))
    platform.setdefault("cloud", os.environ.get("OS_CLOUD", "openstack"))
    if "machinesSubnet" in platform:
        platform.setdefault("controlPlanePort", {"fixedIPs": [{"subnet": {"id": platform["machinesSubnet"]}}]})
    if "computeFlavor" in platform:
        platform.setdefault("defaultMachinePlatform", {}).setdefault("type", platform["computeFlavor"])
    first = ip_network(networking["machineNetwork"][0]["cidr"])
    for stem, offset in (("apiVIP", 5), ("ingressVIP", 7)):
        default = [str(first[offset])] if is_managed(platform) else []
        platform.setdefault(f"{stem}s", [platform[stem]] if stem in platform else default)
    config.setdefault("controlPlane", {"name": "master"}).setdefault("replicas", 3)
    for pool in config.setdefault("compute", [{"name": "worker"}]):
        pool.setdefault("replicas", 3)


def has_platform(config: Json) -> bool:
    return "none" not in config["platform"]


def is_managed(platform: Json) -> bool:
    return platform.get("loadBalancer", {}).get("type") != "UserManaged"


def ranges(config: Json, key: str) -> list:
    return [ip_network(entry if key == "serviceNetwork" else entry["cidr"]) for entry in config["networking"][key]]


def machine_settings(config: Json, pool: Json) -> Json:
    shared = config["platform"]["openstack"].get("defaultMachinePlatform", {})
    return {**shared, **pool.get("platform", {}).get("openstack", {})}


def faults(config: Json, release: str) -> list[str]:
    if not config.get("pullSecret"):
        return ["pullSecret: Required value"]
    if not has_platform(config):
        return [*networking_faults(config, release), *platformless_faults(config)]
    found = [*networking_faults(config, release), *vip_faults(config)]
    if release != "4.14" and config["controlPlane"]["replicas"] == 1:
        found.append("controlPlane.replicas: a single master needs the platform none")
    if found:
        return found
    cloud = Session(config["platform"]["openstack"]["cloud"])
    return [*port_faults(config, cloud, release), *outside_faults(config, cloud), *pool_faults(config, cloud)]


def platformless_faults(config: Json) -> Iterator[str]:
    if len(config["platform"]) > 1:
        yield "platform: must only specify a single type of platform"
    for pool in (config["controlPlane"], *config["compute"]):
        if pool.get("platform"):
            yield f"{pool['name']}.platform: cannot specify a platform for a machine pool when the cluster is using none"


def networking_faults(config: Json, release: str) -> Iterator[str]:
    kind = config["networking"]["networkType"]
    if release != "4.14" and kind in ("Kuryr", "OpenShiftSDN"):
        yield f"networking.networkType: {kind} is gone from this release"
    lists = {key: ranges(config, key) for key in ("machineNetwork", "clusterNetwork", "serviceNetwork")}
    for one, other in combinations([each for listed in lists.values() for each in listed], 2):
        if one.overlaps(other):
            yield f"networking: {one} overlaps {other}"
    families = {each.version for each in lists["serviceNetwork"]}
    if len(families) != len(lists["serviceNetwork"]):
        yield "networking.serviceNetwork: only one range in each family"
    for key, listed in lists.items():
        if len(families) == 2 and {each.version for each in listed} != families:
            yield f"networking.{key}: dual stack needs both families here"


def vip_faults(config: Json) -> Iterator[str]:
    platform, machines = config["platform"]["openstack"], ranges(config, "machineNetwork")
    for key in ("apiVIPs", "ingressVIPs"):
        vips = [ip_address(vip) for vip in platform[key]]
        if not vips or len({vip.version for vip in vips}) != len(vips):
            yield f"platform.openstack.{key}: one address, or one in each family"
        elif len(vips) == 1 and len(ranges(config, "serviceNetwork")) == 2 and vips[0].version != machines[0].version:
            yield f"platform.openstack.{key}: a single VIP must be in the primary family"
        elif is_managed(platform) and not all(any(vip in each for each in machines) for vip in vips):
            yield f"platform.openstack.{key}: outside the machine networks"
    if is_managed(platform) and set(platform["apiVIPs"]) & set(platform["ingressVIPs"]):
        yield "platform.openstack.apiVIPs: one of them is an ingress VIP too"


def port_faults(config: Json, cloud: Session, release: str) -> Iterator[str]:
    platform = config["platform"]["openstack"]
    port, field = platform.get("controlPlanePort"), "platform.openstack.controlPlanePort"
    if not port:
        return
    if release == "4.14" and "machinesSubnet" not in platform and config.get("featureSet") != "TechPreviewNoUpgrade":
        yield f"{field}: in this release it needs the feature set TechPreviewNoUpgrade"
    if platform.get("externalDNS"):
        yield "platform.openstack.externalDNS: not supported beside controlPlanePort"
    matches = [cloud.list("network", "/v2.0/subnets", **entry["subnet"]) for entry in port["fixedIPs"]]
    if any(len(match) != 1 for match in matches):
        yield f"{field}.fixedIPs: Not found"
        return
    subnets = [match[0] for match in matches]
    if any(ip_network(subnet["cidr"]) not in ranges(config, "machineNetwork") for subnet in subnets):
        yield f"{field}.fixedIPs: the subnet's CIDR is not among the machine networks"
    networks = {subnet["network_id"] for subnet in subnets}
    if port.get("network"):
        networks |= {it["id"] for it in cloud.list("network", "/v2.0/networks", **port["network"])} or {None}
    if len(networks) != 1:
        yield f"{field}.network: it must hold all the subnets"
    versions = [subnet["ip_version"] for subnet in subnets]
    if versions == [6] and (release == "4.14" or platform.get("externalNetwork")):
        yield f"{field}.fixedIPs: IPv6 alone needs a later release, and no externalNetwork"
    shuns_pools = versions == [4] and (is_managed(platform) or release == "4.14")
    for pool in subnets[0]["allocation_pools"] if shuns_pools else []:
        for vip in map(ip_address, platform["apiVIPs"] + platform["ingressVIPs"]):
            if vip.version == 4 and ip_address(pool["start"]) <= vip <= ip_address(pool["end"]):
                yield f"platform.openstack: the VIP {vip} is in an allocation pool"


def outside_faults(config: Json, cloud: Session) -> Iterator[str]:
    platform = config["platform"]["openstack"]
    external, image = platform.get("externalNetwork"), platform.get("clusterOSImage", "")
    if external and not cloud.list("network", "/v2.0/networks", name=external):
        yield f"platform.openstack.externalNetwork: Not found: {external}"
    for key in filter(platform.get, ("apiFloatingIP", "ingressFloatingIP")):
        held = cloud.list("network", "/v2.0/floatingips", floating_ip_address=platform[key])
        if not external or [address["status"] for address in held] != ["DOWN"]:
            yield f"platform.openstack.{key}: it must exist, be unused, and come with externalNetwork"
    if image and "://" not in image and not cloud.list("image", "/v2/images", name=image, status="active"):
        yield f"platform.openstack.clusterOSImage: Not found: {image}"


def pool_faults(config: Json, cloud: Session) -> Iterator[str]:
    flavors = {flavor["name"]: flavor for flavor in cloud.list("compute", "/flavors/detail")}

    def zones(service: str) -> set[str]:
        listed = cloud.list(service, "/os-availability-zone")
        return {""} | {zone["zoneName"] for zone in listed if zone["zoneState"]["available"]}

    # A pool without replicas is held to the same rules.
    for role, pool in [("controlPlane", config["controlPlane"]), *(("compute", each) for each in config["compute"])]:
        settings, field = machine_settings(config, pool), f"{role}.platform.openstack"
        flavor, volume = flavors.get(settings.get("type")), settings.get("rootVolume")
        if not flavor:
            yield f"{field}.type: the name of one of the cloud's flavors is required"
            continue
        vcpus, ram = MINIMUMS[role]
        if flavor["vcpus"] < vcpus or flavor["ram"] < ram or (volume["size"] if volume else flavor["disk"]) < LEAST_DISK_GIB:
            yield f"{field}.type: under {vcpus} vCPUs, {ram} MiB of memory or {LEAST_DISK_GIB} GiB of disk"
        if settings.get("zones") and not set(settings["zones"]) <= zones("compute"):
            yield f"{field}.zones: not all are available"
        if volume:
            known = {kind["name"] for kind in cloud.list("volumev3", "/types")}
            if not set(volume.get("types") or [volume.get("type")]) <= known:
                yield f"{field}.rootVolume.types: the names of the cloud's volume types are required"
            if (settings.get("zones") and not volume.get("zones")) or not set(volume.get("zones", [])) <= zones("volumev3"):
                yield f"{field}.rootVolume.zones: required beside compute zones, and all must be available"
