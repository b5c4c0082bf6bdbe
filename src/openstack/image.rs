//! Glance images.

use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Context;
use super::neutron::looks_like_id;
use super::owner::Owner;
use crate::base::error::Result;
use crate::clients::cloud::{ApiError, Cloud, Request, Service};

/// The property that keeps the name that `upi` gave an image.
pub const NAME_KEY: &str = "upi_name";

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Image {
    pub id: String,
    pub name: String,
    pub status: String,
    /// The project.
    pub owner: String,
    pub visibility: String,
    pub tags: Vec<String>,
    pub created_at: String,
    pub os_hash_algo: Option<String>,
    pub os_hash_value: Option<String>,
    pub size: Option<u64>,
    /// Every other field, since Glance keeps properties beside its own.
    #[serde(flatten)]
    properties: Map<String, Value>,
}

impl Image {
    pub fn property(&self, key: &str) -> Option<String> {
        let value = self.properties.get(key)?;
        Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    /// The tag alone is no proof of that: a user may put it on an image of their own.
    pub fn is_uploaded_for(&self, owner: &Owner) -> bool {
        self.owner == owner.project_id && self.property("description").is_some_and(|text| owner.marked(&text))
    }
}

fn listing(filter: &str, value: &str) -> Request {
    // Glance reads `word:` at the start of a value as an operator.
    let value = if filter == "name" && value.contains(':') { format!("eq:{value}") } else { value.to_owned() };
    Request::get(Service::Image, &["images"]).query(filter, value)
}

pub async fn list(cloud: &Cloud, filter: &str, value: &str) -> Result<Vec<Image>, ApiError> {
    cloud.list(listing(filter, value), "images").await
}

/// Other projects' community images of this name, and those shared with this project but not yet accepted.
pub async fn list_offered(cloud: &Cloud, name: &str) -> Result<Vec<Image>, ApiError> {
    let request = listing("name", name).query("visibility", "all").query("member_status", "all");
    let mut images: Vec<Image> = cloud.list(request, "images").await?;
    images.retain(|image| image.visibility == "community" || (image.visibility == "shared" && !cloud.is_admin()));
    Ok(images)
}

pub async fn get(cloud: &Cloud, id: &str) -> Result<Option<Image>, ApiError> {
    cloud.find(Request::get(Service::Image, &["images", id]), "").await
}

/// An administrator is shown every project's images, and a new one is `shared` though it is shared with nobody.
async fn is_open_to_project(cloud: &Cloud, image: &Image) -> Result<bool, ApiError> {
    match image.visibility.as_str() {
        _ if image.owner == cloud.project_id() => Ok(true),
        "shared" if cloud.is_admin() => {
            let request = Request::get(Service::Image, &["images", &image.id, "members", cloud.project_id()]);
            Ok(cloud.find::<String>(request, "status").await?.is_some_and(|status| status == "accepted"))
        }
        visibility => Ok(visibility != "private"),
    }
}

/// The images that any of `references` names, by name or ID. One of `bootable` may also be a hidden image, which an
/// operator has retired and servers can still boot from.
pub async fn list_named(cloud: &Cloud, references: &[String], bootable: &[String]) -> Result<Vec<Image>, ApiError> {
    let references: std::collections::BTreeSet<&String> = references.iter().collect();
    let find = async |reference: &String| {
        if looks_like_id(reference)
            && let Some(image) = get(cloud, reference).await?
        {
            return Ok(vec![image]);
        }
        let (mut listed, mut images) = (list(cloud, "name", reference).await?, Vec::new());
        if listed.is_empty() && bootable.contains(reference) {
            listed = cloud.list(listing("name", reference).query("os_hidden", true), "images").await?;
        }
        for image in listed {
            if is_open_to_project(cloud, &image).await? {
                images.push(image);
            }
        }
        Ok::<_, ApiError>(images)
    };
    let mut images = try_join_all(references.into_iter().map(find)).await?.concat();
    images.sort_by(|a, b| a.id.cmp(&b.id));
    images.dedup_by(|a, b| a.id == b.id);
    Ok(images)
}

pub async fn delete(context: &Context, id: &str) -> Result<()> {
    Ok(context.cloud.delete(Request::delete(Service::Image, &["images", id])).await?)
}
