//! Swift containers: the image registry's, and the one that may host the bootstrap config.

use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::HeaderMap;
use serde::Deserialize;

use super::Context;
use crate::base::error::Result;
use crate::base::events::Progress;
use crate::clients::cloud::{ApiError, Cloud, Request, Service, Tolerant};

pub const CLUSTER_HEADER: &str = "X-Container-Meta-Openshiftclusterid";
const COUNT_HEADER: &str = "X-Container-Object-Count";
const OBJECTS_PER_ROUND: usize = 1000;
const BULK_FROM: usize = 20;
const DELETES_AT_ONCE: usize = 32;
/// Listings lag behind deletions.
const SETTLE_LIMIT: Duration = Duration::from_secs(3 * 60);

/// One of this cluster's.
#[derive(Debug, Clone, Deserialize)]
pub struct Container {
    pub name: String,
    #[serde(default)]
    pub count: u64,
}

#[derive(Deserialize)]
struct Object {
    name: String,
}

#[derive(Deserialize)]
struct BulkResult {
    #[serde(rename = "Number Deleted")]
    deleted: usize,
    /// Deleted by an earlier try, or only still listed.
    #[serde(default, rename = "Number Not Found")]
    gone: usize,
}

/// None for a container that is absent.
async fn headers(cloud: &Cloud, container: &str) -> Result<HeaderMap, ApiError> {
    // Not HEAD: some Swift servers end that reply with a stray chunk, which strict proxies turn into a 500.
    let request = Request::get(Service::ObjectStore, &[container]).query("format", "json").query("limit", 1);
    Ok(cloud.send(request).await.unless(404)?.map(|reply| reply.headers).unwrap_or_default())
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// A header of the container's; `None` if either is absent.
pub async fn header(cloud: &Cloud, container: &str, name: &str) -> Result<Option<String>, ApiError> {
    Ok(text(&headers(cloud, container).await?, name).map(str::to_owned))
}

/// The name only narrows the search. The proof is the metadata.
pub async fn list(cloud: &Cloud, infra_id: &str) -> Result<Vec<Container>, ApiError> {
    if !cloud.has(Service::ObjectStore) {
        return Ok(Vec::new());
    }
    let request = Request::get(Service::ObjectStore, &[]).query("format", "json").query("prefix", infra_id);
    // The account comes into being with its first container.
    let named: Vec<Container> = cloud.list(request, "").await.unless(404)?.unwrap_or_default();
    let details = try_join_all(named.iter().map(|container| headers(cloud, &container.name))).await?;
    let ours = named.into_iter().zip(details).filter(|(_, headers)| text(headers, CLUSTER_HEADER) == Some(infra_id));
    // The account learns of a container's objects only minutes later.
    let counted = |(container, headers): (Container, HeaderMap)| {
        let count = text(&headers, COUNT_HEADER).and_then(|count| count.parse().ok());
        Container { count: count.unwrap_or(container.count), ..container }
    };
    Ok(ours.map(counted).collect())
}

pub async fn delete(context: &Context, name: &str, progress: &Progress) -> Result<()> {
    let cloud = &context.cloud;
    let (mut wait, mut total, mut previous) = (context.stop.wait(SETTLE_LIMIT), 0, None);
    loop {
        let request =
            Request::get(Service::ObjectStore, &[name]).query("format", "json").query("limit", OBJECTS_PER_ROUND);
        let Some(reply) = cloud.send(request).await.unless(404)? else { return Ok(()) };
        let objects: Vec<Object> = if reply.body.is_empty() { Vec::new() } else { reply.json()? };
        let first = objects.first().map(|object| object.name.clone());
        if first.is_none() {
            match cloud.delete(Request::delete(Service::ObjectStore, &[name])).await {
                Err(error) if error.status() == Some(409) => {}
                result => return Ok(result?),
            }
        } else if objects.len() < BULK_FROM || !delete_in_bulk(cloud, name, &objects).await {
            let deletes = objects.iter().map(|object| Request::delete(Service::ObjectStore, &[name, &object.name]));
            let deletes = stream::iter(deletes.collect::<Vec<_>>()).map(|request| cloud.delete(request));
            deletes.buffer_unordered(DELETES_AT_ONCE).try_collect::<()>().await?;
        }
        if first.is_none() || first == previous {
            wait.pause("Swift still lists objects in it").await?;
        } else {
            total += objects.len();
            progress.say(format!("{total} objects deleted"));
            wait = context.stop.wait(SETTLE_LIMIT);
        }
        previous = first;
    }
}

/// False where the cloud lacks the bulk middleware, or it left some.
async fn delete_in_bulk(cloud: &Cloud, container: &str, objects: &[Object]) -> bool {
    let encode = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let lines: String =
        objects.iter().map(|object| format!("{}/{}\n", encode(container), encode(&object.name))).collect();
    let request =
        Request::post(Service::ObjectStore, &[]).query("bulk-delete", "true").repeatable().bytes(lines.into_bytes());
    let reply = cloud.send(request.header("Content-Type", "text/plain").header("Accept", "application/json")).await;
    reply
        .and_then(|reply| reply.json::<BulkResult>())
        .is_ok_and(|result| result.deleted.saturating_add(result.gone) == objects.len())
}
