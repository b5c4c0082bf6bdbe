//! Which replies mean that the service did as it was asked. A proxy's login page comes with a 200 too.

use reqwest::Method;
use serde::de::IgnoredAny;

use super::error::ApiError;
use super::request::{Reply, Request};
use super::service::Service;

/// Passes a 2xx reply that the API documents for this call.
pub fn documented(request: &Request, reply: Reply) -> Result<Reply, ApiError> {
    if request.is_download {
        return Ok(reply);
    }
    if !statuses(request).contains(&reply.status) {
        let (status, method) = (reply.status, &request.method);
        return Err(reply.unreadable(format!("its status is {status}, which the API does not give to this {method}")));
    }
    // The other statuses may come with a page of the service's own, or with nothing.
    let has_document = matches!(reply.status, 200 | 203) && request.method != Method::HEAD;
    if has_document && serde_json::from_slice::<IgnoredAny>(&reply.body).is_err() {
        return Err(reply.unreadable("it is not JSON"));
    }
    Ok(reply)
}

fn statuses(request: &Request) -> &'static [u16] {
    let is_bulk = request.query.iter().any(|(name, _)| name == "bulk-delete");
    match (request.service, &request.method) {
        (Service::ObjectStore, _) if is_bulk => &[200],
        (Service::ObjectStore, &Method::GET | &Method::HEAD) => &[200, 204],
        (Service::ObjectStore, _) => &[201, 202, 204],
        (_, &Method::GET | &Method::HEAD) => &[200, 203],
        (_, &Method::DELETE) => &[202, 204],
        _ => &[200, 201, 202, 204],
    }
}
