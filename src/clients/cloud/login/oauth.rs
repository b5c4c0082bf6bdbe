//! OAuth 2's one kind of call: a client posts a form, and gets a document or a named error.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::attempt::Attempt;
use crate::clients::cloud::error::ApiError;
use crate::clients::cloud::request::{Reply, Request};
use crate::clients::cloud::service::Service;
use crate::clients::cloud::settings::{Client, Endpoint};

pub const PROVIDER: &str = "the identity provider";

pub struct Answer {
    reply: Reply,
    document: Value,
}

/// The client's secret goes as Basic authentication, unescaped, as `openstack` sends it.
pub async fn post(
    peer: &'static str,
    url: &Url,
    client: &Client,
    form: &[(&str, &str)],
    at: Attempt<'_>,
) -> Result<Answer, ApiError> {
    let mut body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
    let mut request = Request::post(Service::Identity, &[]).repeatable().reading_refusals();
    if let Some(secret) = &client.secret {
        let pair = BASE64_STANDARD.encode(format!("{}:{}", client.id, secret.expose_secret()));
        request = request.header("authorization", format!("Basic {pair}"));
    } else if form.iter().all(|(name, _)| *name != "client_id") {
        body = form_urlencoded::Serializer::new(body).append_pair("client_id", &client.id).finish();
    }
    let request = request.bytes(body.into_bytes()).header("content-type", "application/x-www-form-urlencoded");
    let reply = at.send(peer, &request, url).await?;
    Ok(Answer { document: reply.json().unwrap_or_default(), reply })
}

impl Answer {
    pub fn text(&self, field: &str) -> Option<&str> {
        self.document[field].as_str().filter(|text| !text.is_empty())
    }

    pub fn required(&self, field: &str) -> Result<&str, ApiError> {
        self.text(field).ok_or_else(|| self.reply.unreadable(format!("it has no `{field}`")))
    }

    /// Some providers write their numbers as text.
    pub fn seconds(&self, field: &str) -> Option<u32> {
        let number = self.document[field].as_u64().and_then(|number| number.try_into().ok());
        number.or_else(|| self.text(field)?.parse().ok())
    }

    pub fn is_refusal(&self) -> bool {
        self.reply.status >= 400
    }

    pub fn granted(self, advice: &'static str) -> Result<Self, ApiError> {
        if !self.is_refusal() {
            return Ok(self);
        }
        let error = ApiError::from_reply(&self.reply, None, None).advising(advice);
        Err(match self.text("error").zip(self.text("error_description")) {
            Some((name, description)) => error.saying(&format!("{name}: {description}")),
            None => error,
        })
    }
}

/// From Keystone's own endpoint.
pub async fn client_token(endpoint: &Endpoint, at: Attempt<'_>) -> Result<SecretString, ApiError> {
    let form = [("grant_type", "client_credentials")];
    let answer = post(Service::Identity.name(), &endpoint.url, &endpoint.client, &form, at).await?;
    let answer = answer.granted("check oauth2_endpoint, oauth2_client_id, and the client's secret or certificate")?;
    Ok(at.secret(answer.required("access_token")?))
}
