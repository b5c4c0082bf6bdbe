//! Cinder's volumes, Manila's shares, and the snapshots of both.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::{Context, Op};
use crate::base::error::{Error, Result};
use crate::base::events::Progress;
use crate::clients::cloud::{ApiError, Cloud, Request, Service};
use crate::openstack::kind::Kind;

/// The metadata with which the CSI drivers name their cluster.
pub const CINDER_CLUSTER_KEY: &str = "cinder.csi.openstack.org/cluster";
pub const MANILA_CLUSTER_KEY: &str = "manila.csi.openstack.org/cluster";
const DELETE_LIMIT: Duration = Duration::from_secs(10 * 60);
/// A volume whose server has just gone is detached within moments; one that stays attached is someone's.
const DETACH_LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Stored {
    #[serde(skip)]
    pub kind: Kind,
    pub id: String,
    pub name: String,
    pub status: String,
    /// GiB.
    pub size: u64,
    pub created_at: String,
    pub metadata: BTreeMap<String, String>,
    /// What a snapshot was taken of.
    #[serde(rename = "volume_id", alias = "share_id")]
    pub source_id: Option<String>,
    /// What a volume or a share was restored from.
    snapshot_id: Option<String>,
    /// What a volume was cloned from.
    source_volid: Option<String>,
    pub volume_type: Option<String>,
    pub availability_zone: Option<String>,
    attachments: Vec<Attachment>,
    volume_image_metadata: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Attachment {
    server_id: String,
}

impl Stored {
    pub fn servers(&self) -> impl Iterator<Item = &str> {
        self.attachments.iter().map(|attachment| attachment.server_id.as_str())
    }

    pub fn image_id(&self) -> Option<&String> {
        self.volume_image_metadata.get("image_id")
    }

    pub fn is_made_from(&self, other: &Stored) -> bool {
        [&self.source_id, &self.snapshot_id, &self.source_volid].iter().any(|id| id.as_ref() == Some(&other.id))
    }

    pub fn removal(&self) -> Op {
        let stored = self.clone();
        Op::new(async move |context, progress| delete(context, &stored, progress).await)
    }

    pub fn describe(&self) -> String {
        format!("{} `{}` ({})", self.kind.noun(), self.name, self.id)
    }

    pub fn has(&self, key: &str, value: &str) -> bool {
        self.metadata.get(key).is_some_and(|own| own == value)
    }
}

fn place(kind: Kind) -> (Service, &'static str) {
    match kind {
        Kind::Snapshot => (Service::Volume, "snapshots"),
        Kind::Share => (Service::Share, "shares"),
        Kind::ShareSnapshot => (Service::Share, "snapshots"),
        _ => (Service::Volume, "volumes"),
    }
}

/// The project's, or only those with one item of metadata. Nothing where the cloud lacks the service.
pub async fn list(cloud: &Cloud, kind: Kind, metadata: Option<(&str, &str)>) -> Result<Vec<Stored>, ApiError> {
    let (service, collection) = place(kind);
    if !cloud.has(service) {
        return Ok(Vec::new());
    }
    let mut request = Request::get(service, &[collection, "detail"]);
    if let Some((key, value)) = metadata {
        request = request.query("metadata", json!({ key: value }));
    }
    let items: Vec<Stored> = cloud.list(request, collection).await?;
    // A cloud may be set to ignore the filter.
    let matching = items.into_iter().filter(|item| metadata.is_none_or(|(key, value)| item.has(key, value)));
    Ok(matching.map(|item| Stored { kind, ..item }).collect())
}

pub async fn get(cloud: &Cloud, kind: Kind, id: &str) -> Result<Option<Stored>, ApiError> {
    let (service, collection) = place(kind);
    let item: Option<Stored> =
        cloud.find(Request::get(service, &[collection, id]), collection.trim_end_matches('s')).await?;
    Ok(item.map(|item| Stored { kind, ..item }))
}

/// Waits until it can be deleted, deletes it, and waits until it is gone.
pub async fn delete(context: &Context, stored: &Stored, progress: &Progress) -> Result<()> {
    let (cloud, (service, collection)) = (&context.cloud, place(stored.kind));
    let (wait, detaching) = (context.stop.wait(DELETE_LIMIT), context.stop.wait(DETACH_LIMIT));
    let mut asked = false;
    while let Some(now) = get(cloud, stored.kind, &stored.id).await? {
        let state = format!("it is still {}", now.status);
        match now.status.as_str() {
            "error_deleting" if asked => return Err(Error::failed("the service could not delete it")),
            // The status is `deleting` before the request is answered, and comes back if the back end finds it busy.
            "available" if asked => return Err(busy(cloud, stored).await?),
            "in-use" | "reserved" => {
                detaching
                    .pause(&format!("it is still attached to server {}", now.servers().collect::<Vec<_>>().join(", ")))
                    .await?;
            }
            status if !asked && (matches!(status, "available" | "inactive") || status.starts_with("error")) => {
                match cloud.delete(Request::delete(service, &[collection, &stored.id])).await {
                    // Nova, or a request of ours whose reply was lost, may have begun the deletion.
                    Err(_)
                        if get(cloud, stored.kind, &stored.id).await?.is_none_or(|item| item.status == "deleting") => {}
                    result => result?,
                }
                asked = true;
            }
            _ => {
                progress.say(&now.status);
                wait.pause(&state).await?;
            }
        }
    }
    Ok(())
}

/// Ceph keeps a snapshot or a volume for as long as a clone depends on it.
async fn busy(cloud: &Cloud, stored: &Stored) -> Result<Error> {
    let service = place(stored.kind).0;
    let others = list(cloud, if service == Service::Share { Kind::Share } else { Kind::Volume }, None).await?;
    let clones: Vec<String> = others.iter().filter(|other| other.is_made_from(stored)).map(Stored::describe).collect();
    let holders = if clones.is_empty() { "something outside this project".to_owned() } else { clones.join(", ") };
    let error = Error::failed(format!("{} keeps it as busy, held by {holders}", service.name()));
    Ok(error.hint("Delete what was made from it, or have the cloud's operator flatten that; then run this again"))
}
