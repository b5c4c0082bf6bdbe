//! Reads every page of a listing, in each service's style.

use std::collections::HashSet;

use reqwest::Url;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::client::Cloud;
use super::error::{ApiError, Cause};
use super::request::{Reply, Request};
use super::service::Service;

/// A listing starts again when the item that marks its place is deleted under it.
const MOST_RESTARTS: u32 = 5;
/// With Designate's 20 to a page, the smallest of any service, that is 40,000 items.
const MOST_PAGES: usize = 2_000;
const LARGEST_LISTING: usize = 128 << 20;

/// The query parameter that leads to the next page.
type Cursor = (String, String);

impl Cloud {
    /// The items under `key` on all pages. Swift's are bare arrays, so its key is empty.
    pub async fn list<T: DeserializeOwned>(&self, mut request: Request, key: &str) -> Result<Vec<T>, ApiError> {
        let swift = request.service == Service::ObjectStore;
        if swift && !request.query.iter().any(|(name, _)| name == "format") {
            request = request.query("format", "json");
        }
        let mut listing = Listing::default();
        let mut restarts = 0;
        loop {
            let mut page = request.clone();
            if let Some(cursor) = &listing.next {
                page.query.retain(|(name, _)| *name != cursor.0);
                page.query.push(cursor.clone());
            }
            match self.read(page, |reply| Page::read(reply, key, swift)).await {
                Ok(page) => listing.add(page),
                Err(error)
                    if listing.next.is_some()
                        && matches!(error.status(), Some(400 | 404))
                        && restarts < MOST_RESTARTS =>
                {
                    restarts += 1;
                    listing = Listing::default();
                    continue;
                }
                Err(error) => return Err(error),
            }
            if listing.next.is_none() {
                return Ok(listing.items);
            }
            if listing.cursors.len() >= MOST_PAGES || listing.bytes > LARGEST_LISTING {
                let (path, mebibytes) = (request.segments.join("/"), LARGEST_LISTING >> 20);
                let why = format!("the listing /{path} goes on past {MOST_PAGES} pages or {mebibytes} MiB");
                return Err(ApiError::new(request.service.name(), Cause::TooLarge, why));
            }
        }
    }
}

struct Listing<T> {
    items: Vec<T>,
    /// What earlier pages held, in case a service ignores the marker.
    seen: HashSet<String>,
    cursors: HashSet<Cursor>,
    next: Option<Cursor>,
    bytes: usize,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self { items: Vec::new(), seen: HashSet::new(), cursors: HashSet::new(), next: None, bytes: 0 }
    }
}

impl<T> Listing<T> {
    fn add(&mut self, page: Page<T>) {
        let identities: Vec<String> = page.items.iter().filter_map(|(identity, _)| identity.clone()).collect();
        let new = page.items.into_iter().filter(|(id, _)| id.as_ref().is_none_or(|id| !self.seen.contains(id)));
        self.items.extend(new.map(|(_, item)| item));
        self.seen.extend(identities);
        self.bytes += page.bytes;
        let next = page.next.filter(|_| page.total != Some(self.items.len()));
        self.next = next.filter(|cursor| self.cursors.insert(cursor.clone()));
    }
}

struct Page<T> {
    /// Each with its ID, or in Swift its name.
    items: Vec<(Option<String>, T)>,
    next: Option<Cursor>,
    /// Swift gives no link, but its count saves asking for an empty last page.
    total: Option<usize>,
    bytes: usize,
}

impl<T: DeserializeOwned> Page<T> {
    fn read(reply: &Reply, key: &str, swift: bool) -> Result<Self, ApiError> {
        let body: Value = if swift && reply.body.is_empty() { Value::Array(Vec::new()) } else { reply.json()? };
        let page = if key.is_empty() { Some(&body) } else { body.get(key) };
        let page = page.and_then(Value::as_array).ok_or_else(|| reply.unreadable(format!("it has no list `{key}`")))?;
        let item = |item: &Value| {
            let identity = item.get(if swift { "name" } else { "id" }).and_then(Value::as_str).map(str::to_owned);
            Ok((identity, reply.item(key, item.clone())?))
        };
        let count = reply.header("x-container-object-count").or(reply.header("x-account-container-count"));
        Ok(Self {
            items: page.iter().map(item).collect::<Result<_, ApiError>>()?,
            next: if swift { after_last_name(page) } else { linked(&body, key) },
            // A sharded container's count lags, so a page that may be full is never taken for the last.
            total: count.filter(|_| page.len() < 1000).and_then(|count| count.parse().ok()),
            bytes: reply.body.len(),
        })
    }
}

/// Takes only the marker: behind a proxy, a link's host and path are often wrong.
fn linked(body: &Value, key: &str) -> Option<Cursor> {
    let links = body.get(format!("{key}_links")).or(body.get("links")).and_then(Value::as_array);
    let next = links.and_then(|links| links.iter().find(|link| link["rel"] == "next")?.get("href"));
    let link = next.or(body.get("next")).or(body.pointer("/links/next"))?.as_str()?;
    let url = Url::parse("http://link.invalid/").ok()?.join(link).ok()?;
    let value = |wanted: &str| url.query_pairs().filter(|(name, _)| name == wanted).last();
    let (name, value) = value("marker").or_else(|| value("offset"))?;
    Some((name.into_owned(), value.into_owned()))
}

fn after_last_name(page: &[Value]) -> Option<Cursor> {
    let last = page.last()?;
    Some(("marker".to_owned(), last.get("name").or(last.get("subdir"))?.as_str()?.to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_style_of_link_gives_its_marker() {
        let href = "http://elsewhere.invalid/v2/things?limit=2&marker=a%20b";
        for body in [
            json!({"things_links": [{"rel": "previous", "href": "?marker=z"}, {"rel": "next", "href": href}]}),
            json!({"next": "/v2/things?marker=a+b"}),
            json!({"links": {"next": href}}),
        ] {
            assert_eq!(linked(&body, "things"), Some(("marker".into(), "a b".into())), "{body}");
        }
        assert_eq!(linked(&json!({"links": {"next": null}, "things_links": [7]}), "things"), None);
    }

    #[test]
    fn a_service_that_ignores_the_marker_ends_the_listing() {
        let body = json!({"things": [{"id": "a"}], "next": "?marker=a"}).to_string().into();
        let url = "https://cloud.example".parse().unwrap();
        let reply = Reply { status: 200, headers: Default::default(), body, service: "Glance", url };
        let mut listing = Listing::<Value>::default();
        listing.add(Page::read(&reply, "things", false).unwrap());
        assert!(listing.next.is_some());
        listing.add(Page::read(&reply, "things", false).unwrap());
        assert_eq!((listing.items.len(), listing.next), (1, None));
    }
}
