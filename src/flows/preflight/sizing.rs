//! Flavors and root volumes against OpenShift's minimums and the image's.

use super::{Case, Findings};
use crate::config::inventory::{MASTER_MINIMUM, Pool, RECOMMENDED_DISK_GIB, Role, WORKER_MINIMUM};
use crate::openstack::Op;
use crate::openstack::flavor::Flavor;
use crate::openstack::image::Image;
use crate::openstack::kind::Kind;

pub fn flavor_of<'a>(case: &Case<'a>, pool: &Pool) -> Option<&'a Flavor> {
    let id = case.id(Kind::Flavor, &pool.flavor)?;
    case.world.flavors.iter().find(|flavor| flavor.id == id)
}

pub fn check(case: &Case, findings: &mut Findings) {
    for pool in case.pools() {
        let Some(flavor) = flavor_of(case, pool) else { continue };
        let (role, (vcpus, ram)) =
            if pool.role == Role::Worker { ("a worker", WORKER_MINIMUM) } else { ("a master", MASTER_MINIMUM) };
        let name = &flavor.name;
        let disk = pool.root_volume.as_ref().map_or(flavor.disk, |volume| volume.size_gib.into());
        if disk == 0 {
            let message = format!("the flavor `{name}` has no disk, and its servers have no root volume");
            findings.fault(message, "Set `os_root_volume: {size: 100}`, or choose another flavor");
        }
        let lacks = [
            (flavor.vcpus < vcpus).then(|| format!("{} of {vcpus} vCPUs", flavor.vcpus)),
            (flavor.ram < ram).then(|| format!("{} of {ram} MiB of memory", flavor.ram)),
            (pool.root_volume.is_none() && (1..RECOMMENDED_DISK_GIB).contains(&disk))
                .then(|| format!("{disk} of {RECOMMENDED_DISK_GIB} GiB of disk")),
        ];
        let lacks: Vec<String> = lacks.into_iter().flatten().collect();
        if !lacks.is_empty() {
            let message = format!("the flavor `{name}` is too small for {role}: it has {}", lacks.join(", "));
            findings.warn(message, "Choose a larger flavor, or the install may time out");
        }
        if pool.root_volume.is_some() && disk < RECOMMENDED_DISK_GIB {
            let message = format!(
                "a root volume of {disk} GiB is too small for {role}, which should have {RECOMMENDED_DISK_GIB}"
            );
            findings.warn(message, "Raise the root volume's size");
        }
        let image_id = case.id(Kind::Image, &pool.image);
        let uploaded = case.ops().find_map(|op| match op {
            Op::UploadImage(upload) => Some(upload.foreseen()).filter(|image| image.name == pool.image),
            _ => None,
        });
        let present = case.world.images.iter().find(|image| Some(image.id.as_str()) == image_id);
        if let Some(image) = present.or(uploaded.as_ref()) {
            check_image_fits(image, flavor, disk, pool, findings);
        }
    }
}

/// Nova and Cinder refuse these.
fn check_image_fits(image: &Image, flavor: &Flavor, disk: u64, pool: &Pool, findings: &mut Findings) {
    let number = |key: &str| image.property(key).and_then(|text| text.parse::<u64>().ok()).unwrap_or_default();
    let least_disk =
        number("min_disk").max(number("virtual_size").max(image.size.unwrap_or_default()).div_ceil(1 << 30));
    if (1..least_disk).contains(&disk) {
        let holder = if pool.root_volume.is_some() {
            "the root volume".to_owned()
        } else {
            format!("the flavor `{}`", flavor.name)
        };
        let message = format!("the image `{}` needs {least_disk} GiB of disk, and {holder} has {disk}", image.name);
        findings.fault(message, "Choose a larger flavor or root volume");
    }
    if flavor.ram < number("min_ram") {
        let message = format!(
            "the image `{}` needs {} MiB of memory, and the flavor `{}` has {}",
            image.name,
            number("min_ram"),
            flavor.name,
            flavor.ram
        );
        findings.fault(message, "Choose a larger flavor");
    }
}
