//! A request to a service, and its reply.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use reqwest::header::HeaderMap;
use reqwest::{Method, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::{ApiError, Cause};
use super::service::Service;

pub type Chunks = BoxStream<'static, std::io::Result<Bytes>>;

/// Has no `Debug`, because bodies hold passwords and user data.
#[derive(Clone)]
pub(super) enum Body {
    Empty,
    Json(Bytes),
    Bytes(Bytes),
    Stream(Arc<dyn Fn() -> Chunks + Send + Sync>),
}

#[derive(Clone)]
pub struct Request {
    pub(super) service: Service,
    pub(super) method: Method,
    pub(super) segments: Vec<String>,
    pub(super) query: Vec<(String, String)>,
    pub(super) headers: Vec<(&'static str, String)>,
    pub(super) body: Body,
    pub(super) repeatable: bool,
    pub(super) is_download: bool,
    pub(super) reads_refusals: bool,
}

impl Request {
    /// `segments` follow the service's versioned root. Each is text, never syntax.
    fn new(method: Method, service: Service, segments: &[&str]) -> Self {
        Self {
            service,
            repeatable: method != Method::POST,
            method,
            segments: segments.iter().map(|&segment| segment.to_owned()).collect(),
            query: Vec::new(),
            headers: Vec::new(),
            body: Body::Empty,
            is_download: false,
            reads_refusals: false,
        }
    }

    pub fn get(service: Service, segments: &[&str]) -> Self {
        Self::new(Method::GET, service, segments)
    }

    pub fn post(service: Service, segments: &[&str]) -> Self {
        Self::new(Method::POST, service, segments)
    }

    pub fn put(service: Service, segments: &[&str]) -> Self {
        Self::new(Method::PUT, service, segments)
    }

    pub fn patch(service: Service, segments: &[&str]) -> Self {
        Self::new(Method::PATCH, service, segments)
    }

    pub fn delete(service: Service, segments: &[&str]) -> Self {
        Self::new(Method::DELETE, service, segments)
    }

    pub fn query(mut self, key: &str, value: impl ToString) -> Self {
        self.query.push((key.to_owned(), value.to_string()));
        self
    }

    /// Replaces an earlier header of that name.
    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn json(mut self, body: Value) -> Self {
        self.body = Body::Json(body.to_string().into());
        self
    }

    pub fn bytes(mut self, body: Vec<u8>) -> Self {
        self.body = Body::Bytes(body.into());
        self
    }

    /// A body too large for memory. `open` starts it afresh for each attempt. A broken upload
    /// leaves its target half filled, so it is resent only when the service cannot have seen it.
    pub fn stream(mut self, open: impl Fn() -> Chunks + Send + Sync + 'static) -> Self {
        self.body = Body::Stream(Arc::new(open));
        self.repeatable = false;
        self
    }

    /// Nova's 2.x, Cinder's 3.x or Manila's 2.x.
    pub fn microversion(mut self, minor: u16) -> Self {
        self.headers.extend(self.service.microversion_headers(minor));
        self
    }

    /// The reply is a file, whose bytes the caller judges.
    pub fn download(mut self) -> Self {
        self.is_download = true;
        self.header("accept", "*/*")
    }

    /// A refusal comes back as a reply, since in a login it may say how to go on.
    pub(super) fn reading_refusals(self) -> Self {
        Self { reads_refusals: true, ..self }
    }

    /// Marks a POST that does no harm when it arrives twice.
    pub fn repeatable(mut self) -> Self {
        self.repeatable = true;
        self
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Who answered, for messages.
    pub(super) service: &'static str,
    pub(super) url: Url,
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        serde_json::from_slice(&self.body).map_err(|error| self.unreadable(error))
    }

    /// The value under `key` of a JSON object, or the whole body for an empty key.
    pub fn field<T: DeserializeOwned>(&self, key: &str) -> Result<T, ApiError> {
        if key.is_empty() {
            return self.item("", self.json()?);
        }
        let value = self.json::<Value>()?.get_mut(key).map(Value::take);
        let value = value.ok_or_else(|| self.unreadable(format!("it has no `{key}`")))?;
        self.item(key, value)
    }

    fn item<T: DeserializeOwned>(&self, key: &str, mut value: Value) -> Result<T, ApiError> {
        drop_nulls(&mut value);
        serde_json::from_value(value).map_err(|error| self.unreadable(format!("in `{key}`, {error}")))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(super) fn request_id(&self) -> Option<String> {
        let names = ["x-openstack-request-id", "x-compute-request-id", "x-trans-id"];
        names.into_iter().find_map(|name| self.header(name)).map(super::message::tidy)
    }

    pub(super) fn unreadable(&self, why: impl ToString) -> ApiError {
        ApiError::new(self.service, Cause::Unreadable, why.to_string()).at(&self.url).with_request_id(self.request_id())
    }
}

/// Services send null where their references promise an empty value, so a null field counts as absent.
pub(super) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => fields.retain(|_, field| {
            drop_nulls(field);
            !field.is_null()
        }),
        _ => {}
    }
}
