//! Whether an image in Glance is the source's.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::OnceCell;

use super::content::{Content, Digests};
use super::format::Shape;
use super::source::{Location, Source};
use super::{SHA256_KEY, SOURCE_KEY, SOURCE_SHA256_KEY, Upload, Verdict, is_booted};
use crate::base::error::{Error, Result};
use crate::base::events::Events;
use crate::clients::cloud::Cloud;
use crate::config::inventory::ImageSource;
use crate::openstack::World;
use crate::openstack::image::{Image, NAME_KEY};
use crate::openstack::plan::Steps;

const WAYS_OUT: &str =
    "Give the new image a name of its own in os_image_rhcos, or remove os_image_source to use the one that is there";

/// Compares, and remembers what was costly to learn, since a run observes several times.
#[derive(Default)]
pub struct Inspector {
    source: OnceCell<Result<Source>>,
    digests: Arc<OnceCell<Digests>>,
    shape: OnceCell<Shape>,
}

impl Inspector {
    /// `booting` has the steps of the machines that are still to boot from this image.
    pub async fn judge(
        &self,
        wanted: &ImageSource,
        booting: Steps,
        world: &World,
        cloud: &Cloud,
        events: &Events,
    ) -> Result<Verdict> {
        let source = self.source.get_or_init(|| Source::resolve(wanted)).await;
        let named = |image: &&Image| (image.name == wanted.name || image.id == wanted.name) && image.status == "active";
        let mut named: Vec<&Image> = world.images.iter().filter(named).collect();
        named.sort_by_key(|image| {
            (!is_booted(image, world), !image.is_uploaded_for(&world.owner), &image.created_at, &image.id)
        });
        if named.is_empty() {
            // An older `upi` kept no name on its upload, so only the content tells that it was renamed.
            let is_nameless = |image: &&Image| {
                image.is_uploaded_for(&world.owner)
                    && image.property(SHA256_KEY).is_some()
                    && image.property(NAME_KEY).is_none()
                    && image.status == "active"
            };
            for image in world.images.iter().filter(is_nameless) {
                if let Ok(source) = source
                    && self.holds(image, source, cloud).await
                {
                    return Ok(Verdict::Reuse { id: image.id.clone() });
                }
            }
            return self.upload(wanted, source.clone()?, cloud).await.map(Verdict::Upload);
        }
        let mut faults = Vec::new();
        for image in named {
            let compared = match source {
                Ok(source) => self.compare(image, source, !booting.is_empty(), cloud, events).await,
                // Another machine need not have the installer that named the image.
                Err(_) if booting.is_empty() || image.is_uploaded_for(&world.owner) => Ok(()),
                Err(error) => Err(error.clone()),
            };
            match compared {
                Ok(()) => return Ok(Verdict::Reuse { id: image.id.clone() }),
                Err(error) => faults.extend(error.problems),
            }
        }
        faults.dedup();
        Ok(Verdict::Unfit { problems: faults, booting })
    }

    async fn upload(&self, wanted: &ImageSource, source: Source, cloud: &Cloud) -> Result<Upload> {
        if wanted.properties.get("os_hidden").is_some_and(|hidden| hidden == "true") {
            return Err(Error::refused("os_image_source.properties: `down` would not find an image with os_hidden")
                .hint("Remove that property"));
        }
        let shape = self.shape.get_or_try_init(|| async { open(&source, cloud)?.shape().await }).await?;
        let disk_format = match (wanted.disk_format.as_deref(), shape.format) {
            (Some(named), Some(found)) if named != found && found != "raw" => {
                let message = format!("os_image_source.disk_format is {named}, but {} is {found}", source.location);
                return Err(Error::refused(message).hint("Remove that key, or convert the image with qemu-img"));
            }
            (Some(format), _) | (None, Some(format)) => format.to_owned(),
            (None, None) => {
                let message =
                    format!("{} is no qcow2, vmdk or vhdx image, nor a disk with a partition table", source.location);
                return Err(Error::refused(message).hint(
                    "Use the release's OpenStack image, or name this one's format in os_image_source.disk_format",
                ));
            }
        };
        Ok(Upload {
            name: wanted.name.clone(),
            source,
            disk_format,
            properties: wanted.properties.clone(),
            virtual_size: shape.virtual_size,
            digests: Arc::clone(&self.digests),
        })
    }

    /// Whether an upload of ours is provably of this source.
    async fn holds(&self, image: &Image, source: &Source, cloud: &Cloud) -> bool {
        let recorded = [SHA256_KEY, SOURCE_SHA256_KEY].map(|key| image.property(key));
        if !source.checksums.is_empty() {
            return recorded.iter().flatten().any(|sum| source.checksums.contains(sum));
        }
        let digests = self.digests.get_or_try_init(|| async { open(source, cloud)?.digests().await }).await;
        digests.is_ok_and(|digests| recorded.iter().flatten().any(|sum| *sum == digests.sha256))
    }

    /// Reading the source is slow, so it takes a server that is to boot, or a sign that the source has changed.
    async fn compare(&self, image: &Image, source: &Source, boots: bool, cloud: &Cloud, events: &Events) -> Result<()> {
        let differs = || {
            Error::refused(format!(
                "the image `{}` ({}) has another checksum than os_image_source",
                image.name, image.id
            ))
            .hint(WAYS_OUT)
        };
        let recorded: Vec<String> =
            [SHA256_KEY, SOURCE_SHA256_KEY].iter().filter_map(|key| image.property(key)).collect();
        if !recorded.is_empty() && !source.checksums.is_empty() {
            return source.checksums.iter().any(|sum| recorded.contains(sum)).then_some(()).ok_or_else(differs);
        }
        let came_from = image.property(SOURCE_KEY).map(|label| label == source.label());
        let rewritten = matches!(&source.location, Location::File(path) if changed_since(path, &image.created_at));
        if !boots && came_from != Some(false) && !(came_from == Some(true) && rewritten) {
            return Ok(());
        }
        let read = || async {
            events.note(format!("Reading {} to compare it with the image `{}`", source.location, image.name));
            open(source, cloud)?.digests().await
        };
        let is_there = matches!(&source.location, Location::File(path) if path.exists());
        let digests = match self.digests.get_or_try_init(read).await {
            Ok(digests) => digests,
            // The file need not be kept, nor the mirror be up, to boot from what was uploaded from there.
            Err(_) if !is_there && (came_from == Some(true) || !boots) => return Ok(()),
            Err(error) => return Err(error),
        };
        let by_hash = matches_hash(image, digests);
        if by_hash == Some(true) || recorded.contains(&digests.sha256) {
            return Ok(());
        }
        let obstacle = match digests.shape.format {
            _ if !recorded.is_empty() => None,
            Some(format) if is_converted(image, format) => Some(format!("Glance does not hold it as {format}")),
            _ => by_hash.is_none().then(|| "Glance has no SHA-256 or SHA-512 of it".to_owned()),
        };
        Err(obstacle.map_or_else(differs, |why| {
            let message = format!("the image `{}` ({}) cannot be compared with os_image_source", image.name, image.id);
            Error::refused(format!("{message}: {why}")).hint(WAYS_OUT)
        }))
    }
}

fn open(source: &Source, cloud: &Cloud) -> Result<Content> {
    Ok(Content::open(source, &cloud.download_client(source.needs_https())?, None))
}

/// By the time of the inode's last change, which `cp -p` and `mv` cannot set back.
fn changed_since(path: &Path, time: &str) -> bool {
    let since = time.parse::<Timestamp>().unwrap_or_default().as_second();
    [path.metadata(), path.symlink_metadata()].into_iter().flatten().any(|file| file.ctime() >= since)
}

/// Clouds on Ceph turn images into raw ones, which changes their size and hash.
pub fn is_converted(image: &Image, sent_as: &str) -> bool {
    image.property("disk_format").is_some_and(|format| format != sent_as)
}

/// `None` if Glance holds no hash that we compute.
pub fn matches_hash(image: &Image, digests: &Digests) -> Option<bool> {
    match (image.os_hash_algo.as_deref()?, image.os_hash_value.as_ref()?) {
        ("sha512", hash) => Some(*hash == digests.sha512),
        ("sha256", hash) => Some(*hash == digests.sha256),
        _ => None,
    }
}
