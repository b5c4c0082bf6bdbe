//! What the inventory names and the cloud does not have, with near matches.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde_json::Value;

use super::{Case, Findings};
use crate::base::error::{Problem, Result};
use crate::clients::cloud::{ApiError, Request, Service};
use crate::config::inventory::Pool;
use crate::openstack::image::{self, Image};
use crate::openstack::kind::{Key, Kind};
use crate::openstack::network::Network;
use crate::openstack::neutron;
use crate::openstack::security_group::SecurityGroup;

const MOST_SUGGESTIONS: usize = 5;

pub async fn missing(case: &Case<'_>) -> Vec<Problem> {
    let describe = async |key: &Key| {
        if key.kind == Kind::Image
            && let Ok(offered) = image::list_offered(&case.run.handle.cloud, &key.name).await
            && !offered.is_empty()
        {
            return offered_by_strangers(&key.name, &offered);
        }
        let hint = match others(case, key).await {
            Ok(names) => suggest(&key.name, &names),
            Err(_) => "Correct the name in the inventory".to_owned(),
        };
        let upload = if key.kind == Kind::Image { "; os_image_source has upi upload RHCOS" } else { "" };
        Problem::new(format!("the cloud has no {} `{}`", key.kind.noun(), key.name)).hint(hint + upload)
    };
    join_all(case.plan.missing.iter().map(describe)).await
}

/// Any project can offer an image under any name, so only its ID may choose one.
fn offered_by_strangers(name: &str, images: &[Image]) -> Problem {
    let describe = |image: &Image| format!("{} ({}, of project {})", image.id, image.visibility, image.owner);
    let listed: Vec<String> = images.iter().take(MOST_SUGGESTIONS).map(describe).collect();
    Problem::new(format!("only other projects offer an image `{name}`: {}", listed.join(", ")))
        .hint("If you trust its owner, put its ID in the inventory")
}

/// The names that `key` could have had. Only a faulty inventory pays for these listings.
async fn others(case: &Case<'_>, key: &Key) -> Result<Vec<String>, ApiError> {
    let cloud = &case.run.handle.cloud;
    Ok(match key.kind {
        Kind::Flavor => case.world.flavors.iter().map(|flavor| flavor.name.clone()).collect(),
        Kind::Image => {
            let request = Request::get(Service::Image, &["images"]).query("limit", 500);
            texts(&cloud.send(request).await?.field::<Vec<Value>>("images")?, &["/name"])
        }
        Kind::Network => {
            let external = case.run.cluster.network.external.as_ref() == Some(&key.name);
            let networks: Vec<Network> =
                neutron::list(cloud, &Vec::from_iter(external.then_some(("router:external", "true")))).await?;
            networks.into_iter().map(|network| network.common.name).collect()
        }
        Kind::SecurityGroup => {
            neutron::list_in_project::<SecurityGroup>(cloud).await?.into_iter().map(|group| group.common.name).collect()
        }
        _ => Vec::new(),
    })
}

fn texts(items: &[Value], pointers: &[&str]) -> Vec<String> {
    pointers
        .iter()
        .flat_map(|pointer| items.iter().filter_map(|item| Some(item.pointer(pointer)?.as_str()?.to_owned())))
        .collect()
}

/// The near matches, or failing those the nearest of what there is.
fn suggest(wanted: &str, names: &[String]) -> String {
    let wanted = wanted.to_lowercase();
    let names: BTreeSet<&String> =
        names.iter().filter(|name| !name.is_empty() && !neutron::looks_like_id(name)).collect();
    let mut ranked: Vec<(usize, &String)> =
        names.iter().map(|name| (strsim::osa_distance(&wanted, &name.to_lowercase()), *name)).collect();
    ranked.sort();
    let is_near = |(distance, name): &&(usize, &String)| {
        *distance <= (wanted.len() / 4).max(2) || name.to_lowercase().contains(&wanted)
    };
    let quoted = |(_, name): &(usize, &String)| format!("`{name}`");
    let near: Vec<String> = ranked.iter().filter(is_near).take(3).map(quoted).collect();
    let some: Vec<String> = ranked.iter().take(MOST_SUGGESTIONS).map(quoted).collect();
    match (near.is_empty(), ranked.len() - some.len()) {
        (false, _) => format!("Did you mean {}?", near.join(" or ")),
        (true, _) if some.is_empty() => "This project sees none at all".to_owned(),
        (true, 0) => format!("Choose from {}", some.join(", ")),
        (true, more) => format!("Choose from {} and {more} more", some.join(", ")),
    }
}

/// Something that a pool names and that only Nova or Cinder would miss, when the server is made.
struct Listing {
    noun: &'static str,
    service: Service,
    path: &'static str,
    key: &'static str,
    /// Where each item has the words that it can be named by.
    pointers: &'static [&'static str],
    wanted: fn(&Pool) -> Vec<&str>,
}

const LISTINGS: [Listing; 4] = [
    Listing {
        noun: "key pair",
        service: Service::Compute,
        path: "os-keypairs",
        key: "keypairs",
        pointers: &["/keypair/name"],
        wanted: |pool| pool.key_pair.as_deref().into_iter().collect(),
    },
    Listing {
        noun: "availability zone",
        service: Service::Compute,
        path: "os-availability-zone",
        key: "availabilityZoneInfo",
        pointers: &["/zoneName"],
        // An administrator may write `zone:host`.
        wanted: |pool| {
            pool.zones.iter().filter_map(|zone| zone.split(':').next()).filter(|zone| !zone.is_empty()).collect()
        },
    },
    Listing {
        noun: "volume type",
        service: Service::Volume,
        path: "types",
        key: "volume_types",
        pointers: &["/name", "/id"],
        wanted: |pool| pool.root_volume.iter().flat_map(|volume| &volume.types).map(String::as_str).collect(),
    },
    Listing {
        noun: "volume zone",
        service: Service::Volume,
        path: "os-availability-zone",
        key: "availabilityZoneInfo",
        pointers: &["/zoneName"],
        wanted: |pool| pool.root_volume.iter().flat_map(|volume| &volume.zones).map(String::as_str).collect(),
    },
];

pub async fn check_placement(case: &Case<'_>, findings: &mut Findings) -> Result<()> {
    let (cloud, pools) = (&case.run.handle.cloud, case.pools());
    for pool in &pools {
        let id = case.id(Kind::Image, &pool.image);
        if let Some(image) =
            case.world.images.iter().find(|image| Some(image.id.as_str()) == id && image.status != "active")
        {
            let message = format!("the image `{}` ({}) is {}, not active", pool.image, image.id, image.status);
            findings.fault(message, "Finish its upload, or name another");
        }
    }
    let wanted = |listing: &Listing| pools.iter().flat_map(|pool| (listing.wanted)(pool)).collect::<BTreeSet<&str>>();
    let needed = LISTINGS.iter().filter(|listing| cloud.has(listing.service) && !wanted(listing).is_empty());
    let read = async |listing: &'static Listing| {
        let request = Request::get(listing.service, &[listing.path]);
        // Without this an administrator is not shown the private types.
        let request = if listing.path == "types" { request.query("is_public", "None") } else { request };
        (listing, cloud.list::<Value>(request, listing.key).await)
    };
    for (listing, reply) in join_all(needed.map(read)).await {
        let Some(items) = findings.readable(&format!("the {}s", listing.noun), reply)? else { continue };
        let names = texts(&items, listing.pointers);
        for name in wanted(listing).into_iter().filter(|name| !names.iter().any(|known| known == name)) {
            findings.fault(format!("the cloud has no {} `{name}`", listing.noun), suggest(name, &names));
        }
        let down = items.iter().filter(|item| item["zoneState"]["available"] == false);
        for name in down.filter_map(|zone| zone["zoneName"].as_str()).filter(|name| wanted(listing).contains(name)) {
            findings.fault(format!("the {} `{name}` is not available", listing.noun), "Wait for it, or name another");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_matches_come_before_the_whole_list() {
        let names = ["m1.tiny", "m1.xlarge", "RHCOS-4.14"].map(str::to_owned);
        assert_eq!(suggest("m1.xlrage", &names), "Did you mean `m1.xlarge`?");
        assert_eq!(suggest("rhcos", &names), "Did you mean `RHCOS-4.14`?");
        assert_eq!(suggest("gpu", &names[..1]), "Choose from `m1.tiny`");
        assert_eq!(suggest("gpu", &[]), "This project sees none at all");
    }
}
