//! What the Kubernetes API says about the install. No Secret is read.

use futures::future::join_all;
use serde_json::Value;

use super::{Content, Piece};
use crate::base::error::Result;
use crate::base::events::Events;
use crate::base::stop::Stop;
use crate::clients::kubernetes::{Access, Kube, NODES};

const LISTS: [(&str, &str); 5] = [
    ("nodes", NODES),
    ("csrs", "/apis/certificates.k8s.io/v1/certificatesigningrequests"),
    ("operators", "/apis/config.openshift.io/v1/clusteroperators"),
    ("cluster-version", "/apis/config.openshift.io/v1/clusterversions"),
    ("warning-events", "/api/v1/events?fieldSelector=type%3DWarning"),
];

pub async fn evidence(access: &Access, events: &Events, stop: &Stop) -> Vec<Piece> {
    let kube = match reach(access, events, stop).await {
        Ok(kube) => kube,
        Err(error) => return vec![("kubernetes/".to_owned(), Err(error))],
    };
    let list = async |path: &str| -> Result<Content> {
        let listing = stop.or_abandon(kube.list::<Value>(path)).await??;
        Ok(Content::Json(listing.items.into_iter().map(without_bookkeeping).collect()))
    };
    join_all(LISTS.map(async |(name, path)| (format!("kubernetes/{name}.json"), list(path).await))).await
}

/// After a failed install there is often no API, and that is worth one short wait and one message.
async fn reach(access: &Access, events: &Events, stop: &Stop) -> Result<Kube> {
    let kube = Kube::open(access, events, stop).await?;
    kube.briefly(kube.get("/version")).await?;
    Ok(kube)
}

fn without_bookkeeping(mut object: Value) -> Value {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.shift_remove("managedFields");
    }
    object
}
