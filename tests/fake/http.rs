//! Requests and replies as plain values, and the JSON handling that all services share.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Identity,
    Image,
    Network,
    Compute,
    Volume,
    ObjectStore,
    LoadBalancer,
    Share,
    Dns,
}

impl Service {
    pub const ALL: [Self; 9] = [
        Self::Identity,
        Self::Image,
        Self::Network,
        Self::Compute,
        Self::Volume,
        Self::ObjectStore,
        Self::LoadBalancer,
        Self::Share,
        Self::Dns,
    ];

    /// Its type in the catalog.
    pub fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Image => "image",
            Self::Network => "network",
            Self::Compute => "compute",
            Self::Volume => "volumev3",
            Self::ObjectStore => "object-store",
            Self::LoadBalancer => "load-balancer",
            Self::Share => "sharev2",
            Self::Dns => "dns",
        }
    }

    /// What its URL in the catalog adds to its root.
    pub fn catalog_path(self, project: &str) -> String {
        match self {
            Self::Compute => "/v2.1".into(),
            Self::Volume => format!("/v3/{project}"),
            Self::Share => format!("/v2/{project}"),
            Self::ObjectStore => format!("/v1/AUTH_{project}"),
            _ => String::new(),
        }
    }

    /// Splits `/network/v2.0/ports` into the service and the rest.
    pub fn split(target: &str) -> Option<(Self, &str)> {
        let target = target.strip_prefix('/')?;
        let (name, rest) = target.split_at(target.find(['/', '?']).unwrap_or(target.len()));
        Some((Self::ALL.into_iter().find(|service| service.name() == name)?, rest))
    }
}

#[derive(Clone)]
pub struct Request {
    pub service: Service,
    pub method: String,
    /// The path below the service's root, with the query, as sent.
    pub target: String,
    pub query: Query,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The body, or null if it is not JSON.
    pub json: Value,
    segments: Vec<String>,
}

impl Request {
    pub fn new(service: Service, method: &str, target: &str) -> Self {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let mut segments: Vec<String> = decode(path).split('/').skip(1).map(String::from).collect();
        segments.pop_if(|last| last.is_empty());
        Self {
            service,
            method: method.into(),
            target: target.into(),
            query: Query::parse(query),
            headers: HeaderMap::new(),
            body: Bytes::new(),
            json: Value::Null,
            segments,
        }
    }

    pub fn with_headers(mut self, headers: &[(&str, &str)]) -> Self {
        for (name, value) in headers {
            self.headers.insert(HeaderName::try_from(*name).unwrap(), HeaderValue::try_from(*value).unwrap());
        }
        self
    }

    pub fn with_body(mut self, body: Bytes) -> Self {
        if self.header("content-type").contains("json") {
            self.json = serde_json::from_slice(&body).unwrap_or_default();
        }
        self.body = body;
        self
    }

    pub fn with_json(self, body: &Value) -> Self {
        self.with_headers(&[("content-type", "application/json")]).with_body(body.to_string().into())
    }

    pub fn parts(&self) -> Vec<&str> {
        self.segments.iter().map(String::as_str).collect()
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    /// A header's value, or nothing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// Takes one page of `items`. With it comes the target of the next, if this one is full.
    pub fn page<T>(
        &self,
        items: impl Iterator<Item = T>,
        longest: usize,
        id: impl Fn(&T) -> &str,
    ) -> (Vec<T>, Option<String>) {
        let asked = self.query.get("limit").and_then(|limit| limit.parse().ok()).filter(|limit| *limit > 0);
        let limit = asked.unwrap_or(longest).min(longest);
        let page: Vec<T> = items.take(limit).collect();
        let next = page.last().filter(|_| page.len() == limit).map(|last| {
            let kept = self.query.0.iter().filter(|(key, _)| key != "marker");
            let query: String = kept.map(|(key, value)| format!("{key}={}&", encode(value))).collect();
            format!("{}?{query}marker={}", self.path(), id(last))
        });
        (page, next)
    }
}

#[derive(Clone, Default)]
pub struct Query(pub Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str) -> Self {
        let field = |text: &str| decode(&text.replace('+', " "));
        let pairs =
            text.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        Self(pairs.map(|(key, value)| (field(key), field(value))).collect())
    }

    pub fn all(&self, key: &str) -> Vec<&str> {
        self.0.iter().filter(|(name, _)| name == key).map(|(_, value)| value.as_str()).collect()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).pop()
    }

    pub fn flag(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| ["", "1", "true"].contains(&value.to_lowercase().as_str()))
    }

    /// Whether `item` has one of the values asked for, in each of `keys` that the query names.
    pub fn selects(&self, item: &Value, keys: &[&str]) -> bool {
        keys.iter().all(|key| {
            let wanted = self.all(key);
            wanted.is_empty() || wanted.iter().any(|value| equals(&item[key], value))
        })
    }

    /// The four tag filters of Neutron, Nova and Octavia.
    pub fn selects_tags(&self, tags: &Value) -> bool {
        ["tags", "tags-any", "not-tags", "not-tags-any"].into_iter().all(|key| {
            let given = self.all(key);
            let mut wanted = given.iter().flat_map(|list| list.split(','));
            let found = match key.ends_with("-any") {
                true => wanted.any(|tag| contains(tags, tag)),
                false => wanted.all(|tag| contains(tags, tag)),
            };
            given.is_empty() || found != key.starts_with("not-")
        })
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// A refusal is the `Err`, so that `?` ends a request early.
pub type Answer<T = Reply> = Result<T, Box<Reply>>;

impl Reply {
    pub fn empty(status: u16) -> Self {
        Self { status, headers: HeaderMap::new(), body: Bytes::new() }
    }

    pub fn data(status: u16, content_type: &str, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..Self::empty(status) }.header("content-type", content_type)
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::data(status, "application/json", body.to_string())
    }

    pub fn wrap(status: u16, key: &str, value: impl Into<Value>) -> Self {
        Self::json(status, Value::Object([(key.to_string(), value.into())].into_iter().collect()))
    }

    /// A page of a list, with its link to the next.
    pub fn list(key: &str, items: Vec<Value>, root: &str, next: Option<String>) -> Self {
        let mut body = json!({});
        body[key] = items.into();
        if let Some(next) = next {
            body[format!("{key}_links")] = json!([{"rel": "next", "href": format!("{root}{next}")}]);
        }
        Self::json(200, body)
    }

    /// An error in HTML, as proxies, Glance and Swift write them.
    pub fn page(status: u16, message: &str) -> Box<Self> {
        Self::data(status, "text/html; charset=UTF-8", format!("<html><body>{message}</body></html>")).into()
    }

    /// An error as Nova, Cinder and Manila write them.
    pub fn fault(status: u16, message: &str) -> Box<Self> {
        let kind = match status {
            400 => "badRequest",
            403 => "forbidden",
            404 => "itemNotFound",
            409 => "conflictingRequest",
            413 => "overLimit",
            _ => "computeFault",
        };
        Self::wrap(status, kind, json!({"code": status, "message": message})).into()
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(HeaderName::try_from(name).unwrap(), HeaderValue::try_from(value).unwrap());
        self
    }

    /// The body, or null if it is not JSON.
    pub fn value(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn is_ok(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

/// Reads JSON without a check at each step: what is missing is empty.
pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn number(&self) -> i64;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map(Vec::as_slice).unwrap_or_default()
    }

    fn number(&self) -> i64 {
        self.as_i64().or_else(|| self.text().parse().ok()).unwrap_or_default()
    }
}

/// `base` with the top-level fields of `changes`.
pub fn merged(mut base: Value, changes: &Value) -> Value {
    assign(&mut base, changes);
    base
}

pub fn assign(base: &mut Value, changes: &Value) {
    for (key, value) in changes.as_object().into_iter().flatten() {
        base[key] = value.clone();
    }
}

/// Those of `keys` that `item` has.
pub fn only(item: &Value, keys: &[&str]) -> Value {
    Value::Object(keys.iter().filter_map(|key| Some((key.to_string(), item.get(key)?.clone()))).collect())
}

pub fn keys(object: &Value) -> impl Iterator<Item = &str> {
    object.as_object().into_iter().flat_map(|object| object.keys().map(String::as_str))
}

pub fn contains(list: &Value, wanted: &str) -> bool {
    list.items().iter().any(|item| item == wanted)
}

pub fn push(list: &mut Value, item: impl Into<Value>) {
    match list.as_array_mut() {
        Some(items) => items.push(item.into()),
        None => *list = json!([item.into()]),
    }
}

pub fn retain(list: &mut Value, keep: impl FnMut(&Value) -> bool) {
    if let Some(items) = list.as_array_mut() {
        items.retain(keep);
    }
}

/// Compares a field with a value from a query.
pub fn equals(field: &Value, wanted: &str) -> bool {
    match field {
        Value::String(text) => text == wanted,
        Value::Null => false,
        other => other.to_string().eq_ignore_ascii_case(wanted),
    }
}

pub fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
