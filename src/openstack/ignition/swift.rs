//! The bootstrap config in Swift, and the signed URL that lets a guest read it without a token.

use jiff::{SignedDuration, Timestamp};
use reqwest::Url;
use ring::hmac;

use super::container_name;
use crate::base::error::Result;
use crate::base::random::random_hex;
use crate::clients::cloud::{ApiError, Cloud, Request, Service, Tolerant};
use crate::openstack::container;
use crate::openstack::image::{self, Image};

const OBJECT: &str = "bootstrap.ign";
const URL_KEY_HEADER: &str = "X-Container-Meta-Temp-Url-Key";
const SIGNED_URL_LIFE: SignedDuration = SignedDuration::from_hours(3);
/// On the config's image, from before a copy is put into Swift until that copy is gone.
const COPIED_TAG: &str = "upi-copied-to-swift";

pub fn url(cloud: &Cloud, infra_id: &str) -> Result<Url> {
    cloud.public_url(Service::ObjectStore, &[&container_name(infra_id), OBJECT])
}

/// The object itself, since listings lag and its hash is MD5.
pub async fn read(cloud: &Cloud, infra_id: &str) -> Result<Option<Vec<u8>>, ApiError> {
    let request = Request::get(Service::ObjectStore, &[&container_name(infra_id), OBJECT]).header("X-Newest", "true");
    Ok(cloud.send(request.download()).await.unless(404)?.map(|reply| reply.body.into()))
}

pub async fn upload(cloud: &Cloud, infra_id: &str, content: &[u8]) -> Result<(), ApiError> {
    let name = container_name(infra_id);
    cloud.send(Request::put(Service::ObjectStore, &[&name]).header(container::CLUSTER_HEADER, infra_id)).await?;
    cloud.send(Request::put(Service::ObjectStore, &[&name, OBJECT]).bytes(content.to_vec())).await.map(drop)
}

/// Swift's temporary URL, signed with a key of the container's own, which goes when the container does.
pub async fn signed_url(cloud: &Cloud, infra_id: &str) -> Result<(String, Timestamp)> {
    let (name, url) = (container_name(infra_id), url(cloud, infra_id)?);
    let key = match container::header(cloud, &name, URL_KEY_HEADER).await? {
        Some(key) => key,
        None => {
            let key = random_hex(32)?;
            cloud.send(Request::post(Service::ObjectStore, &[&name]).header(URL_KEY_HEADER, &key).repeatable()).await?;
            key
        }
    };
    let expires = cloud.now() + SIGNED_URL_LIFE;
    // The signature covers the path from the version on, whatever prefix a proxy adds.
    let path = url.path().find("/v1/").map_or(url.path(), |start| &url.path()[start..]);
    let text = format!("GET\n{}\n{path}", expires.as_second());
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes());
    Ok((
        format!(
            "{url}?temp_url_sig={}&temp_url_expires={}",
            data_encoding::HEXLOWER.encode(signature.as_ref()),
            expires.as_second()
        ),
        expires,
    ))
}

/// Copies what an image holds. Whatever deletes that image finds the tag, and so the copy.
pub async fn copy(cloud: &Cloud, infra_id: &str, image_id: &str, content: &[u8]) -> Result<()> {
    url(cloud, infra_id)?;
    // A Swift that is down or closed must leave no tag, or cleanup would depend on it.
    container::header(&cloud.impatient(), &container_name(infra_id), URL_KEY_HEADER).await?;
    cloud.send(Request::put(Service::Image, &["images", image_id, "tags", COPIED_TAG])).await?;
    Ok(upload(cloud, infra_id, content).await?)
}

pub fn is_copied(image: &Image) -> bool {
    image.tags.iter().any(|tag| tag == COPIED_TAG)
}

/// Removes this image's copy, if it has one, and with it the signed URL.
pub async fn remove_copy(cloud: &Cloud, infra_id: &str, image_id: &str) -> Result<(), ApiError> {
    if !image::get(cloud, image_id).await?.is_some_and(|image| is_copied(&image)) {
        return Ok(());
    }
    let name = container_name(infra_id);
    // A user who may read the account and not write to it has made no container.
    if container::header(cloud, &name, container::CLUSTER_HEADER).await?.is_some_and(|owner| owner == infra_id) {
        cloud.delete(Request::delete(Service::ObjectStore, &[&name, OBJECT])).await?;
        // Its listing lags. It is empty, and `down` finds it by its mark.
        cloud.delete(Request::delete(Service::ObjectStore, &[&name])).await.unless(409)?;
    }
    cloud.delete(Request::delete(Service::Image, &["images", image_id, "tags", COPIED_TAG])).await
}
