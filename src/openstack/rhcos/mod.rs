//! The RHCOS image, when the inventory names its source: reused if its checksum matches, else uploaded.

mod compare;
mod content;
mod fetch;
mod format;
mod hasher;
mod source;
mod upload;

use std::collections::BTreeMap;

pub use compare::Inspector;
pub use upload::{Upload, set_properties, upload};

use super::image::Image;
use super::{Op, World};
use crate::base::error::Problem;
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::config::inventory::ImageSource;
use crate::openstack::kind::{Kind, Known};
use crate::openstack::plan::{Draft, Finding, Planner, Steps};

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
    Reuse {
        id: String,
    },
    Upload(Upload),
    /// The image of that name is not shown to be the source's. The steps in `booting` would boot servers from it.
    Unfit {
        problems: Vec<Problem>,
        booting: Steps,
    },
}

fn is_booted(image: &Image, world: &World) -> bool {
    world.servers.iter().any(|server| server.image_id.as_ref() == Some(&image.id))
}

pub fn plan(wanted: &ImageSource, world: &World, planner: &mut Planner) {
    let Some(verdict) = &world.rhcos else { return };
    let (key, partial) = (Kind::Image.key(&wanted.name), partial_name(&wanted.name));
    let mut leftovers = Vec::new();
    for image in world.images.iter().filter(|image| image.is_uploaded_for(&world.owner)) {
        let twin = matches!(verdict, Ok(Verdict::Reuse { id }) if *id != image.id) && image.name == wanted.name;
        if image.name == partial || (twin && !is_booted(image, world)) {
            let (op, gone) = (Op::Delete(Kind::Image, image.id.clone()), Kind::Image.key(&image.id));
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
        Ok(Verdict::Unfit { problems, booting }) => {
            for step in booting.iter().copied().chain([STEP]) {
                problems.iter().for_each(|problem| planner.refuse(step, problem.clone()));
            }
            planner.found(&key, Known::default());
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
        let key = Kind::Image.key(&wanted.name);
        let op = Op::with(&image.id, async move |context, id| set_properties(context, id, &properties).await);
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
