//! Swift: containers with metadata, objects and bulk deletion.

use std::collections::BTreeMap;

use bytes::Bytes;
use ring::hmac;
use serde_json::{Value, json};

use super::http::{Answer, Json, Reply, Request, decode};
use super::{Caller, Cloud};

const LONGEST_LISTING: usize = 10_000;

#[derive(Default)]
pub struct Swift {
    accounts: BTreeMap<String, Account>,
}

type Account = BTreeMap<String, Container>;

#[derive(Default)]
struct Container {
    headers: BTreeMap<String, String>,
    objects: BTreeMap<String, Bytes>,
}

pub fn info() -> Value {
    json!({
        "swift": {"version": "2.34.0", "container_listing_limit": LONGEST_LISTING},
        "bulk_delete": {"max_deletes_per_request": LONGEST_LISTING, "max_failed_deletes": 1000},
    })
}

fn not_found() -> Box<Reply> {
    Reply::page(404, "The resource could not be found.")
}

/// Swift's lists have no link to the next page, and without JSON an empty one is a 204.
fn listing(entries: impl Iterator<Item = Value>, request: &Request) -> Reply {
    let text = |key| request.query.get(key).unwrap_or_default();
    let found =
        entries.filter(|it| it["name"].text().starts_with(text("prefix")) && it["name"].text() > text("marker"));
    let (page, _) = request.page(found, LONGEST_LISTING, |entry| entry["name"].text());
    match (request.method.as_str(), text("format") == "json" || request.header("accept").contains("json")) {
        ("GET", true) => Reply::json(200, page.into()),
        ("GET", false) if !page.is_empty() => {
            Reply::data(200, "text/plain", page.iter().map(|it| format!("{}\n", it["name"].text())).collect::<String>())
        }
        _ => Reply::empty(204),
    }
}

/// It answers 200 whatever happened; the outcome is in the body.
fn bulk_delete(account: &mut Account, request: &Request) -> Reply {
    let (mut deleted, mut missing, mut errors) = (0, 0, Vec::new());
    for line in String::from_utf8_lossy(&request.body).lines().filter(|line| !line.trim().is_empty()) {
        let path = decode(line.trim());
        let path = path.trim_start_matches('/');
        let found = match path.split_once('/') {
            Some((container, object)) => account.get_mut(container).and_then(|it| it.objects.remove(object)).is_some(),
            None if account.get(path).is_some_and(|container| !container.objects.is_empty()) => {
                errors.push(json!([line, "409 Conflict"]));
                continue;
            }
            None => account.remove(path).is_some(),
        };
        *if found { &mut deleted } else { &mut missing } += 1;
    }
    let status = if errors.is_empty() { "200 OK" } else { "400 Bad Request" };
    let outcome = json!({
        "Number Deleted": deleted, "Number Not Found": missing, "Response Body": "", "Response Status": status,
        "Errors": errors,
    });
    Reply::json(200, outcome)
}

fn one_container(account: &mut Account, name: &str, request: &Request) -> Answer {
    let created = request.method == "PUT" && !account.contains_key(name);
    if created {
        account.insert(name.into(), Container::default());
    }
    let container = account.get_mut(name).ok_or_else(not_found)?;
    match request.method.as_str() {
        "PUT" | "POST" => {
            let kept = request.headers.keys().map(|name| name.as_str()).filter(|name| name.starts_with("x-container-"));
            container.headers.extend(kept.map(|name| (name.into(), request.header(name).into())));
            container.headers.retain(|_, value| !value.is_empty());
            Ok(Reply::empty(if request.method == "POST" { 204 } else { 202 - u16::from(created) }))
        }
        "DELETE" if container.objects.is_empty() => {
            account.remove(name);
            Ok(Reply::empty(204))
        }
        "DELETE" => Err(Reply::page(409, "There was a conflict when trying to complete your request.")),
        _ => {
            let objects = container.objects.iter().map(|(name, data)| json!({"name": name, "bytes": data.len()}));
            let count = container.objects.len().to_string();
            let reply = listing(objects, request).header("x-container-object-count", &count);
            Ok(container.headers.iter().fold(reply, |reply, (name, value)| reply.header(name, value)))
        }
    }
}

fn one_object(container: &mut Container, name: String, request: &Request) -> Answer {
    match request.method.as_str() {
        "PUT" => {
            container.objects.insert(name, request.body.clone());
            Ok(Reply::empty(201))
        }
        "DELETE" => container.objects.remove(&name).map(|_| Reply::empty(204)).ok_or_else(not_found),
        _ => Ok(Reply::data(
            200,
            "application/octet-stream",
            container.objects.get(&name).ok_or_else(not_found)?.clone(),
        )),
    }
}

impl Cloud {
    /// The answer to a temporary URL, which needs no token.
    pub(super) fn signed_download(&self, request: &Request) -> Option<Answer> {
        let signature = request.query.get("temp_url_sig").filter(|_| !self.options.denied.contains("temp_url"))?;
        let object = || {
            let parts = request.parts();
            let ["v1", owner, container, name] = parts.as_slice() else { return None };
            let container = self.swift.accounts.get(owner.strip_prefix("AUTH_")?)?.get(*container)?;
            let key = container.headers.get("x-container-meta-temp-url-key")?;
            let expires: i64 = request.query.get("temp_url_expires")?.parse().ok()?;
            let text = format!("{}\n{expires}\n{}", request.method, request.path());
            let right = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes());
            let is_valid = data_encoding::HEXLOWER.encode(right.as_ref()) == signature;
            container.objects.get(*name).filter(|_| is_valid && expires > jiff::Timestamp::now().as_second())
        };
        let reply = object().map(|data| Reply::data(200, "application/octet-stream", data.clone()));
        Some(reply.ok_or_else(|| Reply::page(401, "Temp URL invalid")))
    }

    pub(super) fn swift(&mut self, caller: &Caller, request: &Request) -> Answer {
        let parts = request.parts();
        let ["v1", owner, rest @ ..] = parts.as_slice() else { return Err(not_found()) };
        if *owner != format!("AUTH_{}", caller.project) || self.options.denied.contains("swift") {
            return Err(Reply::page(403, "Access was denied to this resource."));
        }
        let account = self.swift.accounts.entry(caller.project.clone()).or_default();
        match (request.method.as_str(), rest) {
            ("POST" | "DELETE", _) if request.query.get("bulk-delete").is_some() => Ok(bulk_delete(account, request)),
            ("GET" | "HEAD", []) => {
                let entry = |(name, container): (&String, &Container)| {
                    let bytes: usize = container.objects.values().map(Bytes::len).sum();
                    json!({"name": name, "count": container.objects.len(), "bytes": bytes})
                };
                Ok(listing(account.iter().map(entry), request))
            }
            (_, []) => Err(Reply::page(405, "The method is not allowed for this resource.")),
            (_, [container]) => one_container(account, container, request),
            (_, [container, object @ ..]) => {
                one_object(account.get_mut(*container).ok_or_else(not_found)?, object.join("/"), request)
            }
        }
    }
}
