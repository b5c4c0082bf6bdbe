//! Glance: images and their data.

use std::collections::HashMap;

use bytes::Bytes;
use serde_json::{Value, json};

use super::http::{Answer, Json, Reply, Request, assign, contains, equals, merged, push, retain};
use super::{Caller, Cloud, Table, new_id, now, sha512};

#[derive(Default)]
pub struct Glance {
    pub(super) images: Table,
    data: HashMap<String, Bytes>,
    converts_to_raw: bool,
    has_only_md5: bool,
}

const NOT_FILTERS: [&str; 7] = ["limit", "marker", "sort", "sort_key", "sort_dir", "member_status", "os_hidden"];

fn visible(caller: &Caller, image: &Value) -> bool {
    caller.may_touch(&image["owner"]) || image["visibility"] == "public" || image["visibility"] == "community"
}

fn selects(image: &Value, key: &str, value: &str) -> bool {
    match (key, value.strip_prefix("in:")) {
        ("tag", _) => contains(&image["tags"], value),
        ("visibility", _) if value == "all" => true,
        (_, Some(list)) => list.split(',').any(|value| equals(&image[key], value.trim_matches('"'))),
        _ => NOT_FILTERS.contains(&key) || equals(&image[key], value),
    }
}

impl Cloud {
    pub(super) fn glance(&mut self, caller: &Caller, request: &Request) -> Answer {
        match (request.method.as_str(), request.parts().as_slice()) {
            ("GET", ["v2", "images"]) => self.list_images(caller, request),
            ("POST", ["v2", "images"]) => {
                self.enforce("add_image")?;
                if request.json["visibility"] == "public" && !caller.admin {
                    return Err(Reply::page(403, "You are not authorized to complete publicize_image action."));
                }
                if self.glance.images.contains_key(request.json["id"].text()) {
                    return Err(Reply::page(409, "Image with that identifier already exists!"));
                }
                let property_is_text = |(key, value): (&String, &Value)| {
                    value.is_string()
                        || ["tags", "protected", "min_ram", "min_disk", "os_hidden"].contains(&key.as_str())
                };
                if !request.json.as_object().is_some_and(|fields| fields.iter().all(property_is_text)) {
                    return Err(Reply::page(400, "Provided object does not match schema 'image'"));
                }
                Ok(Reply::json(201, self.add_image(caller, &request.json)))
            }
            (_, ["v2", "images", id, rest @ ..]) => self.one_image(caller, id, rest, request),
            _ => Err(Reply::page(404, "The resource could not be found.")),
        }
    }

    fn enforce(&self, action: &str) -> Answer<()> {
        match self.options.denied.contains(action) {
            true => Err(Reply::page(403, &format!("You are not authorized to complete {action} action."))),
            false => Ok(()),
        }
    }

    pub(super) fn visible_image(&self, caller: &Caller, id: &str) -> Option<&Value> {
        self.glance.images.get(id).filter(|image| visible(caller, image))
    }

    fn list_images(&self, caller: &Caller, request: &Request) -> Answer {
        let marker = request.query.get("marker").unwrap_or_default();
        if !marker.is_empty() && self.visible_image(caller, marker).is_none() {
            return Err(Reply::page(400, "Marker could not be found."));
        }
        let found = self.glance.images.values().filter(|image| {
            image["id"].text() > marker
                && visible(caller, image)
                && (image["visibility"] != "community"
                    || image["owner"] == caller.project
                    || request.query.get("visibility").is_some())
                && image["os_hidden"] == request.query.flag("os_hidden")
                && request.query.0.iter().all(|(key, value)| selects(image, key, value))
        });
        let (images, next) = request.page(found, self.options.page_size, |image| image["id"].text());
        let mut body = json!({"images": images, "first": "/v2/images", "schema": "/v2/schemas/images"});
        if let Some(next) = next {
            body["next"] = next.into();
        }
        Ok(Reply::json(200, body))
    }

    pub(super) fn add_image(&mut self, caller: &Caller, fields: &Value) -> Value {
        let id = fields["id"].as_str().map_or_else(new_id, String::from);
        let defaults = json!({
            "id": id, "name": null, "disk_format": null, "container_format": null, "visibility": "shared",
            "size": null, "virtual_size": null, "status": "queued", "checksum": null, "protected": false,
            "min_ram": 0, "min_disk": 0, "owner": caller.project, "os_hidden": false, "os_hash_algo": null,
            "os_hash_value": null, "created_at": now(), "updated_at": now(), "tags": [],
            "self": format!("/v2/images/{id}"), "file": format!("/v2/images/{id}/file"), "schema": "/v2/schemas/image",
        });
        self.glance.images.entry(id).or_insert(merged(defaults, fields)).clone()
    }

    /// As clouds on Ceph do with each image that they are given.
    pub fn convert_images_to_raw(&mut self) {
        self.glance.converts_to_raw = true;
    }

    /// As Glance did before Rocky.
    pub fn hash_images_with_md5_only(&mut self) {
        self.glance.has_only_md5 = true;
    }

    pub(super) fn store_image(&mut self, id: &str, mut data: Bytes) {
        let image = self.glance.images.get_mut(id).unwrap();
        if self.glance.converts_to_raw && image["disk_format"] != "raw" {
            (image["disk_format"], data) = ("raw".into(), data.slice(4..));
        }
        assign(image, &json!({"status": "active", "size": data.len()}));
        if !self.glance.has_only_md5 {
            assign(image, &json!({"os_hash_algo": "sha512", "os_hash_value": sha512(&data)}));
        }
        self.glance.data.insert(id.into(), data);
    }

    fn one_image(&mut self, caller: &Caller, id: &str, rest: &[&str], request: &Request) -> Answer {
        let found = self.visible_image(caller, id).cloned();
        let mut image = found.ok_or_else(|| Reply::page(404, &format!("No image found with ID {id}")))?;
        if request.method != "GET" && !caller.may_touch(&image["owner"]) {
            return Err(Reply::page(403, "You are not permitted to modify this image."));
        }
        let reply = match (request.method.as_str(), rest) {
            ("GET", []) => return Ok(Reply::json(200, image)),
            ("GET", ["file"]) => {
                self.enforce("download_image")?;
                let data = self.glance.data.get(id).cloned();
                return Ok(data.map_or(Reply::empty(204), |data| Reply::data(200, "application/octet-stream", data)));
            }
            // Nothing here is shared with a member.
            ("GET", ["members", member]) => {
                return Err(Reply::page(404, &format!("{member} not found in the member list")));
            }
            ("PUT", ["file"]) => return self.upload(&image, request),
            ("DELETE", []) if image["protected"] == true => {
                return Err(Reply::page(403, &format!("Image {id} is protected and cannot be deleted.")));
            }
            ("DELETE", []) if self.has_clone(|volume| volume["volume_image_metadata"]["image_id"] == id) => {
                return Err(Reply::page(409, &format!("Image {id} could not be deleted because it is in use.")));
            }
            ("DELETE", []) => {
                self.glance.images.remove(id);
                self.glance.data.remove(id);
                return Ok(Reply::empty(204));
            }
            ("PATCH", []) if request.header("content-type") != "application/openstack-images-v2.1-json-patch" => {
                return Err(Reply::page(415, "Unsupported Content-Type"));
            }
            ("PATCH", []) => {
                for change in request.json.items() {
                    let key = change["path"].text().trim_start_matches('/');
                    match change["op"].text() {
                        "remove" => drop(image.as_object_mut().and_then(|fields| fields.remove(key))),
                        _ => image[key] = change["value"].clone(),
                    }
                }
                Reply::json(200, image.clone())
            }
            (method @ ("PUT" | "DELETE"), ["tags", tag]) => {
                retain(&mut image["tags"], |other| other != tag);
                if method == "PUT" {
                    push(&mut image["tags"], *tag);
                }
                Reply::empty(204)
            }
            _ => return Err(Reply::page(404, "The resource could not be found.")),
        };
        self.glance.images.insert(id.into(), image);
        Ok(reply)
    }

    fn upload(&mut self, image: &Value, request: &Request) -> Answer {
        self.enforce("upload_image")?;
        if request.header("content-type") != "application/octet-stream" {
            return Err(Reply::page(415, "Invalid Content-Type"));
        }
        if image["status"] != "queued" {
            return Err(Reply::page(409, "Image status transition from active to saving is not allowed"));
        }
        if image["disk_format"].is_null() || image["container_format"].is_null() {
            return Err(Reply::page(400, "Properties disk_format, container_format must be set prior to saving data."));
        }
        self.store_image(image["id"].text(), request.body.clone());
        Ok(Reply::empty(204))
    }
}
