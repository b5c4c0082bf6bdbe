//! Reads every page of a listing, in each service's style.

use std::collections::HashSet;

use reqwest::Url;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::client::Cloud;
use super::error::{ApiError, Cause};
use super::request::{Reply, Request, drop_nulls};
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
    pub async fn list<T: DeserializeOwned + Send>(&self, request: Request, key: &str) -> Result<Vec<T>, ApiError> {
        self.list_where(request, key, &|_| true).await
    }

    /// The same, but only those that are `wanted`.
    pub async fn list_where<T: DeserializeOwned + Send>(
        &self,
        request: Request,
        key: &str,
        wanted: &(dyn Fn(&Value) -> bool + Sync),
    ) -> Result<Vec<T>, ApiError> {
        let mut items = Vec::new();
        let mut parse = |listed: &[Value]| {
            items.clear();
            for item in listed.iter().filter(|item| wanted(item)) {
                items.push(T::deserialize(item)?);
            }
            Ok(())
        };
        self.read_listing(request, key, &mut parse).await?;
        Ok(items)
    }

    /// It is asked for again if `parse` finds it garbled.
    async fn read_listing(
        &self,
        request: Request,
        key: &str,
        parse: &mut (dyn FnMut(&[Value]) -> serde_json::Result<()> + Send),
    ) -> Result<(), ApiError> {
        let url = self.url(&request).await?;
        let mut retry = self.retry(&request, &url);
        let same = format!("{url} {:?} {:?} {}", request.headers, self.priority, self.impatient);
        loop {
            let listing = self.inner.listings.share(same.clone(), Box::pin(self.pages(request.clone(), key)));
            let listing = self.stop.or_abandon(listing).await.map_err(|_| ApiError::stopped())??;
            let Err(why) = parse(&listing.items) else { return Ok(()) };
            let garbled = ApiError::new(request.service.name(), Cause::Unreadable, format!("in `{key}`, {why}"));
            retry.pause(garbled.at(&url).with_request_id(listing.request_id.clone())).await?;
        }
    }

    async fn pages(&self, mut request: Request, key: &str) -> Result<Listing, ApiError> {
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
            match self.read(page, &mut |reply| listing.add(reply, key, swift)).await {
                Err(error)
                    if listing.next.is_some()
                        && matches!(error.status(), Some(400 | 404))
                        && restarts < MOST_RESTARTS =>
                {
                    restarts += 1;
                    listing = Listing::default();
                    continue;
                }
                result => result?,
            }
            if listing.next.is_none() {
                return Ok(listing);
            }
            if listing.cursors.len() >= MOST_PAGES || listing.bytes > LARGEST_LISTING {
                let (path, mebibytes) = (request.segments.join("/"), LARGEST_LISTING >> 20);
                let why = format!("the listing /{path} goes on past {MOST_PAGES} pages or {mebibytes} MiB");
                return Err(ApiError::new(request.service.name(), Cause::TooLarge, why));
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Listing {
    items: Vec<Value>,
    /// The IDs on earlier pages, or in Swift the names, in case a service ignores the marker.
    seen: HashSet<String>,
    cursors: HashSet<Cursor>,
    next: Option<Cursor>,
    bytes: usize,
    request_id: Option<String>,
}

impl Listing {
    fn add(&mut self, reply: &Reply, key: &str, swift: bool) -> Result<(), ApiError> {
        let mut body: Value = if swift && reply.body.is_empty() { Value::Array(Vec::new()) } else { reply.json()? };
        let link = linked(&body, key);
        let page = if key.is_empty() { Some(&mut body) } else { body.get_mut(key) };
        let Some(Value::Array(mut page)) = page.map(Value::take) else {
            return Err(reply.unreadable(format!("it has no list `{key}`")));
        };
        let next = if swift { after_last_name(&page) } else { link };
        // Swift gives no link, but its count saves asking for an empty last page. A sharded container's count lags,
        // so a page that may be full is never taken for the last.
        let count = reply.header("x-container-object-count").or(reply.header("x-account-container-count"));
        let total = count.filter(|_| page.len() < 1000).and_then(|count| count.parse().ok());
        let identity = if swift { "name" } else { "id" };
        page.retain(|item| item[identity].as_str().is_none_or(|id| !self.seen.contains(id)));
        page.iter_mut().for_each(drop_nulls);
        let next = next.filter(|_| total != Some(self.items.len() + page.len()));
        self.next = next.filter(|cursor| self.cursors.insert(cursor.clone()));
        if self.next.is_some() {
            self.seen.extend(page.iter().filter_map(|item| item[identity].as_str()).map(str::to_owned));
        }
        self.items.append(&mut page);
        (self.bytes, self.request_id) = (self.bytes + reply.body.len(), reply.request_id());
        Ok(())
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
        let mut listing = Listing::default();
        listing.add(&reply, "things", false).unwrap();
        assert!(listing.next.is_some());
        listing.add(&reply, "things", false).unwrap();
        assert_eq!((listing.items.len(), listing.next), (1, None));
    }
}
