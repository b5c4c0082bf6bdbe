//! The RHCOS image, when the inventory names its source: reused if its checksum matches, else uploaded.

mod content;
mod source;
mod upload;

use std::collections::BTreeMap;

use content::{Content, Digests};
use source::{Location, Source};
use tokio::sync::OnceCell;
pub use upload::{Upload, set_properties, upload};

use super::image::Image;
use super::{Op, World};
use crate::cloud::Cloud;
use crate::engine::events::{Events, Verb};
use crate::engine::graph::{Kind, Known};
use crate::engine::plan::{Draft, Finding, Planner};
use crate::engine::step::Step;
use crate::error::{Error, Result};
use crate::inventory::ImageSource;

const STEP: Step = Step::Image;
/// Properties that record what was uploaded. Glance's own hash is SHA-512, which no release publishes.
const SHA256_KEY: &str = "upi_sha256";
const SOURCE_SHA256_KEY: &str = "upi_source_sha256";
const SOURCE_KEY: &str = "upi_source";

/// The image's name until it is whole and verified, so that nothing boots from half of it.
pub fn partial_name(name: &str) -> String {
    format!("{name}.partial")
}

/// How the cloud's images compare with the source.
#[derive(Debug, Clone)]
pub enum Verdict {
    Reuse { id: String },
    Upload(Upload),
}

/// Compares, and remembers what was costly to learn, since a run observes several times.
#[derive(Default)]
pub struct Inspector {
    source: OnceCell<Result<Source>>,
    digests: OnceCell<Digests>,
    disk_format: OnceCell<&'static str>,
}

impl Inspector {
    pub async fn judge(&self, wanted: &ImageSource, world: &World, cloud: &Cloud, events: &Events) -> Result<Verdict> {
        let source = self.source.get_or_init(|| Source::resolve(wanted)).await;
        let named = |image: &&Image| (image.name == wanted.name || image.id == wanted.name) && image.status == "active";
        let mut named: Vec<&Image> = world.images.iter().filter(named).collect();
        named.sort_by_key(|image| {
            (!is_booted(image, world), !image.is_uploaded_for(&world.owner), &image.created_at, &image.id)
        });
        let open = |source: &Source| Ok::<_, Error>(Content::open(source, &cloud.download_client()?, None));
        if named.is_empty() {
            let source = source.clone()?;
            let found = self.disk_format.get_or_try_init(|| async { open(&source)?.disk_format().await }).await?;
            let disk_format = wanted.disk_format.clone().unwrap_or_else(|| (*found).to_owned());
            return Ok(Verdict::Upload(Upload {
                name: wanted.name.clone(),
                source,
                disk_format,
                properties: wanted.properties.clone(),
            }));
        }

        // Once there are servers the source may be far away or gone, and reading it on every run would be slow.
        let settled = world.servers.iter().any(|server| server.is_ours(&world.owner, false));
        for image in &named {
            let matches = match source.as_ref().ok().and_then(|source| matches_record(image, source)) {
                Some(matches) => matches,
                None if settled => true,
                None => {
                    let source = source.as_ref().map_err(Clone::clone)?;
                    let read = || async {
                        events.note(format!(
                            "Reading {} to compare it with the image `{}`",
                            source.location, wanted.name
                        ));
                        open(source)?.digests().await
                    };
                    let digests = self.digests.get_or_try_init(read).await?;
                    matches_content(image, digests).unwrap_or(image.size == Some(digests.size))
                }
            };
            if matches {
                return Ok(Verdict::Reuse { id: image.id.clone() });
            }
        }
        let ids: Vec<&str> = named.iter().map(|image| image.id.as_str()).collect();
        Err(Error::refused(format!("the image `{}` ({}) has another checksum than os_image_source", wanted.name, ids.join(", ")))
            .hint("Give the new image a name of its own in os_image_rhcos, or remove os_image_source to use the one that is there"))
    }
}

fn is_booted(image: &Image, world: &World) -> bool {
    world.servers.iter().any(|server| server.image_id.as_ref() == Some(&image.id))
}

/// `None` if only reading the source can tell.
fn matches_record(image: &Image, source: &Source) -> Option<bool> {
    let recorded = [image.property(SHA256_KEY)?, image.property(SOURCE_SHA256_KEY)?];
    match &source.location {
        _ if !source.checksums.is_empty() => Some(source.checksums.iter().any(|sum| recorded.contains(sum))),
        Location::Url(_) => (image.property(SOURCE_KEY)? == source.label()).then_some(true),
        Location::File(_) => None,
    }
}

/// `None` if Glance holds no hash that we compute.
fn matches_content(image: &Image, digests: &Digests) -> Option<bool> {
    match (image.os_hash_algo.as_deref(), &image.os_hash_value) {
        (Some("sha512"), Some(hash)) => Some(*hash == digests.sha512),
        (Some("sha256"), Some(hash)) => Some(*hash == digests.sha256),
        _ => image.property(SHA256_KEY).map(|hash| hash == digests.sha256),
    }
}

pub fn plan(wanted: &ImageSource, world: &World, planner: &mut Planner) {
    let Some(verdict) = &world.rhcos else { return };
    let (key, partial) = (Kind::Image.key(&wanted.name), partial_name(&wanted.name));
    let mut leftovers = Vec::new();
    for image in world.images.iter().filter(|image| image.is_uploaded_for(&world.owner)) {
        let twin = matches!(verdict, Ok(Verdict::Reuse { id }) if *id != image.id) && image.name == wanted.name;
        if image.name == partial || (twin && !is_booted(image, world)) {
            let (op, gone) = (Op::Delete { kind: Kind::Image, id: image.id.clone() }, Kind::Image.key(&image.id));
            let detail = format!("{} {}", if twin { "duplicate" } else { "unfinished upload" }, image.id);
            planner.add(
                Draft::new(STEP, Verb::Delete, &Kind::Image.key(&image.name), op)
                    .detail(detail)
                    .provides([gone.clone()]),
            );
            leftovers.push(gone);
        }
    }
    match verdict {
        Ok(Verdict::Upload(upload)) => {
            let draft = Draft::create(STEP, &key, Op::UploadImage(upload.clone()));
            planner
                .add(draft.detail(format!("{} from {}", upload.disk_format, upload.source.location)).after(leftovers));
        }
        Ok(Verdict::Reuse { id }) => {
            planner.found(&key, Known::id(id));
            world
                .images
                .iter()
                .filter(|image| image.id == *id)
                .for_each(|image| plan_properties(wanted, image, world, planner));
        }
        Err(error) => {
            error.problems.iter().for_each(|problem| planner.refuse(STEP, problem.clone()));
            // One fault is told once: the servers need not report the image as missing too.
            if planner.asked_for(STEP) {
                planner.found(&key, Known::default());
            }
        }
    }
}

fn plan_properties(wanted: &ImageSource, image: &Image, world: &World, planner: &mut Planner) {
    let mut properties: BTreeMap<String, String> = wanted.properties.clone();
    properties.retain(|key, value| upload::is_settable(key) && image.property(key).as_ref() != Some(value));
    let list = properties.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", ");
    if properties.is_empty() {
        return;
    }
    if image.is_uploaded_for(&world.owner) {
        let (key, op) = (Kind::Image.key(&wanted.name), Op::SetImageProperties { id: image.id.clone(), properties });
        planner.add(Draft::new(STEP, Verb::Update, &key, op).detail(format!("set {list}")).provides([key.clone()]));
    } else {
        planner.note(
            STEP,
            Finding::Foreign,
            &wanted.name,
            format!("was not uploaded for this cluster, so it does not get {list}"),
        );
    }
}
