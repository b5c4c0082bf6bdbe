//! Streams the image into Glance under a working name, and renames it once it is verified.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::compare::{is_converted, matches_hash};
use super::content::{Content, Digests};
use super::source::Source;
use super::{SHA256_KEY, SOURCE_KEY, SOURCE_SHA256_KEY, partial_name};
use crate::base::error::{Class, Error, Result};
use crate::base::events::Progress;
use crate::base::stop::Stop;
use crate::clients::cloud::{ApiError, Request, Service};
use crate::openstack::Context;
use crate::openstack::image::{self, Image};
use crate::openstack::kind::{Kind, Known};

const MOST_ATTEMPTS: u32 = 6;
const ACTIVATION_LIMIT: Duration = Duration::from_secs(30 * 60);
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct Upload {
    pub(super) name: String,
    pub(super) source: Source,
    pub disk_format: String,
    pub(super) properties: BTreeMap<String, String>,
    pub(super) virtual_size: Option<u64>,
    /// Spares the run's later observations from reading the source again.
    pub(super) digests: Arc<OnceCell<Digests>>,
}

impl Upload {
    /// What Glance will say of it, as far as that is known.
    pub fn foreseen(&self) -> Image {
        let sizes = ["min_disk", "min_ram"].map(|key| (key, json!(self.properties.get(key))));
        let fields = [("name", json!(self.name)), ("virtual_size", json!(self.virtual_size))].into_iter().chain(sizes);
        serde_json::from_value(fields.collect()).unwrap_or_default()
    }
}

/// Why one attempt failed.
struct Setback {
    error: Error,
    passing: bool,
}

impl From<ApiError> for Setback {
    fn from(error: ApiError) -> Self {
        Self { passing: error.is_uncertain(), error: error.into() }
    }
}

/// The name, the tags and the description say whose the image is, so no property may replace them.
pub fn is_settable(key: &str) -> bool {
    !matches!(key, "name" | "tags" | "description")
}

/// Glance takes strings, but for a few fields of its own.
fn typed(key: &str, value: &str) -> Value {
    let plain = matches!(key, "min_disk" | "min_ram" | "protected" | "os_hidden").then(|| value.parse().ok());
    plain.flatten().unwrap_or_else(|| value.into())
}

pub async fn upload(context: &Context, upload: &Upload, progress: &Progress) -> Result<()> {
    let mut attempts = 0;
    loop {
        let id = create(context, upload).await?;
        let Err(Setback { error, passing }) = fill(context, upload, &id, progress).await else {
            context.learn(&Kind::Image.key(&upload.name), Known::id(id));
            return Ok(());
        };
        // Also after a stop. If it fails, the next run or `down` finds the image by its mark.
        let cloud = context.cloud.with_stop(Stop::default());
        let _ =
            tokio::time::timeout(CLEAN_UP_LIMIT, cloud.delete(Request::delete(Service::Image, &["images", &id]))).await;
        attempts += 1;
        if !passing || attempts == MOST_ATTEMPTS {
            return Err(error);
        }
        progress.say(format!("starting again: {error}"));
        context.stop.sleep(Duration::from_millis(100 << attempts)).await?;
    }
}

async fn create(context: &Context, upload: &Upload) -> Result<String> {
    let (cloud, owner, name) = (&context.cloud, &context.owner, partial_name(&upload.name));
    let mut body = json!({
        "name": name,
        "description": owner.mark(),
        "tags": owner.tag().as_slice(),
        "container_format": "bare",
        "disk_format": upload.disk_format,
    });
    for (key, value) in upload.properties.iter().filter(|(key, _)| is_settable(key)) {
        body[key] = typed(key, value);
    }
    let look = || async {
        let images = image::list(cloud, "name", &name).await?;
        Ok(images.into_iter().find(|image| image.is_uploaded_for(owner) && image.status == "queued"))
    };
    let made: Image = cloud.create(Request::post(Service::Image, &["images"]).json(body), "", look).await?;
    Ok(made.id)
}

async fn fill(context: &Context, upload: &Upload, id: &str, progress: &Progress) -> Result<(), Setback> {
    let lasting = |error: Error| Setback { error, passing: false };
    let digests = send(context, upload, id, progress).await?;
    let wait = context.stop.wait(ACTIVATION_LIMIT);
    let stored = loop {
        match image::get(&context.cloud, id).await? {
            Some(image) if image.status == "active" => break image,
            Some(image) if matches!(image.status.as_str(), "saving" | "importing") => {
                wait.pause("Glance is still saving it").await.map_err(lasting)?;
            }
            other => {
                let status = other.map_or("gone".to_owned(), |image| image.status);
                return Err(Setback {
                    error: Error::failed(format!("after the upload the image is {status}")),
                    passing: true,
                });
            }
        }
    };
    let differs =
        matches_hash(&stored, &digests) == Some(false) || stored.size.is_some_and(|size| size != digests.size);
    if differs && !is_converted(&stored, &upload.disk_format) {
        return Err(Setback { error: Error::failed("what Glance stored is not what was sent"), passing: true });
    }
    let _ = upload.digests.set(digests.clone());
    let record = [
        ("name", upload.name.clone()),
        (image::NAME_KEY, upload.name.clone()),
        (SOURCE_KEY, upload.source.label()),
        (SOURCE_SHA256_KEY, digests.source_sha256),
        (SHA256_KEY, digests.sha256),
    ];
    set_properties(context, id, &record.map(|(key, value)| (key.to_owned(), value)).into()).await.map_err(lasting)
}

async fn send(context: &Context, upload: &Upload, id: &str, progress: &Progress) -> Result<Digests, Setback> {
    let client = context
        .cloud
        .download_client(upload.source.needs_https())
        .map_err(|error| Setback { error, passing: false })?;
    let latest = Arc::new(Mutex::new(None));
    let (source, progress, slot) = (upload.source.clone(), progress.clone(), Arc::clone(&latest));
    let request = Request::put(Service::Image, &["images", id, "file"]).stream(move || {
        let Content { mut chunks, outcome } = Content::open(&source, &client, Some(progress.clone()));
        *slot.lock().unwrap_or_else(PoisonError::into_inner) = Some(outcome);
        futures::stream::poll_fn(move |waker| chunks.poll_recv(waker)).boxed()
    });
    let sent = context.cloud.send(request).await;
    // The reader reports before its stream ends, so an upload that got that far finds the report here.
    let outcome = latest.lock().unwrap_or_else(PoisonError::into_inner).take();
    match (outcome.and_then(|mut outcome| outcome.try_recv().ok()), sent) {
        (Some(Err(error)), _) => Err(Setback { passing: error.class == Class::Failed, error }),
        (_, Err(error)) if error.status() == Some(403) && !error.is_quota() => {
            let hint = "This cloud does not let the project upload images; have its operator add RHCOS, and remove os_image_source";
            Err(Setback { error: Error::failed(error.to_string()).hint(hint), passing: false })
        }
        (_, Err(error)) if !error.is_uncertain() => Err(error.into()),
        // Whether or not the reply arrived, the image's status and hash will tell.
        (Some(Ok(digests)), _) => Ok(digests),
        (None, Err(error)) => Err(error.into()),
        (None, Ok(_)) => {
            Err(Setback { error: Error::failed("Glance answered before it had the whole image"), passing: true })
        }
    }
}

pub async fn set_properties(context: &Context, id: &str, properties: &BTreeMap<String, String>) -> Result<()> {
    let change = |(key, value): (&String, &String)| json!({"op": "add", "path": format!("/{}", key.replace('~', "~0").replace('/', "~1")), "value": typed(key, value)});
    let request = Request::patch(Service::Image, &["images", id]).json(properties.iter().map(change).collect());
    context.cloud.send(request.header("content-type", "application/openstack-images-v2.1-json-patch")).await?;
    Ok(())
}
