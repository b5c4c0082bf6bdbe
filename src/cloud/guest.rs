//! What the bootstrap server needs from the cloud: a URL, a token of its own, and proof that both work.

use reqwest::{Client, NoProxy, Proxy, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::catalog::web_url;
use super::client::{Cloud, absent, path_segments};
use super::error::{ApiError, Cause};
use super::keystone::Token;
use super::request::Request;
use super::service::Service;
use super::settings::trusting;
use super::throttle::Priority;
use super::transport::{Call, Redirects, client_builder, is_trusted};
use crate::error::Result;
use crate::inventory;

const PEER: &str = "the Ignition config's host";

impl Cloud {
    /// A URL under the catalog's public endpoint, whichever interface `upi` itself uses.
    pub fn public_url(&self, service: Service, segments: &[&str]) -> Result<Url> {
        let mut url = self.inner.keystone.catalog.public_roots.get(&service).ok_or_else(|| absent(service))?.clone();
        let segments = path_segments(service, segments)?;
        url.path_segments_mut().map_err(|()| absent(service))?.pop_if_empty().extend(segments);
        Ok(url)
    }

    /// A second login, whose token can be revoked without ending ours.
    pub async fn issue_token(&self) -> Result<Token, ApiError> {
        self.inner.keystone.issue(&self.stop).await
    }

    pub async fn token_for_credential(&self, id: &str, secret: &str) -> Result<Token, ApiError> {
        let identity =
            json!({"methods": ["application_credential"], "application_credential": {"id": id, "secret": secret}});
        self.inner.keystone.token_for(identity, None, &self.stop).await
    }

    /// A token that has ended already counts as revoked.
    pub async fn revoke(&self, token: &SecretString) -> Result<(), ApiError> {
        let request = Request::delete(Service::Identity, &["auth", "tokens"]);
        self.delete(request.header("x-subject-token", token.expose_secret())).await
    }

    /// Downloads as Ignition will: always verifying, against the cloud's CA and the system's roots,
    /// with no client certificate and no second login.
    pub async fn fetch_as_guest(
        &self,
        url: &str,
        token: Option<&SecretString>,
        proxy: Option<&inventory::Proxy>,
    ) -> Result<Vec<u8>, ApiError> {
        let declined = |why: &str| ApiError::new(PEER, Cause::NotSent, why);
        let url = web_url(url).ok_or_else(|| declined("its URL is not an http or https one"))?;
        if token.is_some() && !is_trusted(&url, &self.inner.keystone.catalog.trusted) {
            return Err(declined("tokens go only to the catalog's hosts"));
        }
        let client = self.guest_client(proxy).map_err(|error| ApiError::from_transport(PEER, &url, error))?;
        let request = Request::get(Service::Image, &[]).header("accept", "*/*");
        let call = Call {
            client: &client,
            peer: PEER,
            request: &request,
            url: &url,
            token,
            redirects: Redirects::WithoutToken,
            priority: Priority::Urgent,
        };
        let transport = &self.inner.transport;
        let retry = transport.retry(&request, &url, &self.stop).first_contact();
        Ok(transport.persist(call, retry, &self.stop).await?.body.into())
    }

    /// Without a proxy of the guest's, this machine's own is the only way that it has.
    fn guest_client(&self, proxy: Option<&inventory::Proxy>) -> reqwest::Result<Client> {
        let mut builder = trusting(client_builder(), &self.inner.ca_certificates)?;
        if let Some(proxy) = proxy {
            let except = || NoProxy::from_string(&proxy.no_proxy.join(","));
            builder = builder.no_proxy();
            // Ignition uses the HTTP proxy for HTTPS too, unless that has its own.
            if let Some(url) = proxy.https.as_ref().or(proxy.http.as_ref()) {
                builder = builder.proxy(Proxy::https(url)?.no_proxy(except()));
            }
            if let Some(url) = &proxy.http {
                builder = builder.proxy(Proxy::http(url)?.no_proxy(except()));
            }
        }
        builder.build()
    }
}
