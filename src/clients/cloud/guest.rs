//! What the bootstrap server needs from the cloud: a URL, a token of its own, and proof that both work.

use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::catalog::web_url;
use super::client::{Cloud, path_segments};
use super::error::{ApiError, Cause};
use super::login::{Named, Token};
use super::request::Request;
use super::service::Service;
use super::throttle::Priority;
use super::transport::{Call, Redirects, client, is_trusted};
use super::trust::Trust;
use crate::base::error::Result;
use crate::clients::route::Proxies;
use crate::config::inventory;

const PEER: &str = "the Ignition config's host";

pub struct Download {
    pub body: Vec<u8>,
    /// In PEM, the roots that verified its host, and any that it was sent on to.
    pub roots: Vec<String>,
}

impl Cloud {
    /// A URL under the catalog's public endpoint, whichever interface `upi` itself uses.
    pub fn public_url(&self, service: Service, segments: &[&str]) -> Result<Url> {
        let catalog = &self.inner.keystone.catalog;
        let (mut url, segments) = (catalog.public_root(service)?, path_segments(service, segments)?);
        url.path_segments_mut().map_err(|()| catalog.absent(service))?.pop_if_empty().extend(segments);
        Ok(url)
    }

    /// In PEM, the roots that the endpoints of this session's requests so far lead up to.
    pub fn roots_in_use(&self) -> Vec<String> {
        self.inner.trust.roots_in_use()
    }

    /// Whether this session has seen the certificate of that URL's host.
    pub fn has_met(&self, url: &Url) -> bool {
        url.host_str().is_some_and(|host| self.inner.trust.has_met(host))
    }

    /// The roles that the holder of `token` gets by exchanging it for one of another project, a domain or the system.
    pub async fn roles_within_reach(&self, token: &SecretString) -> Result<Vec<Named>, ApiError> {
        let keystone = &self.inner.keystone;
        if !keystone.can_rescope {
            return Ok(Vec::new());
        }
        let is_denied = |error: &ApiError| matches!(error.status(), Some(400..=405));
        let identity = json!({"methods": ["token"], "token": {"id": token.expose_secret()}});
        let mut roles = Vec::new();
        // A federated token has its system roles already, and Keystone answers 500 when asked for them.
        let system = (!keystone.is_federated).then_some(("system", "system"));
        for (list, kind) in [("projects", "project"), ("domains", "domain")].into_iter().chain(system) {
            let places = match self.list::<Value>(Request::get(Service::Identity, &["auth", list]), list).await {
                Err(error) if is_denied(&error) => continue,
                places => places?,
            };
            for place in places.into_iter().filter(|place| place["id"] != self.project_id()) {
                let scope = place.get("id").map_or(json!({"all": true}), |id| json!({"id": id}));
                match keystone.token_for(identity.clone(), Some(json!({kind: scope})), &self.stop).await {
                    Err(error) if is_denied(&error) => {}
                    exchanged => roles.extend(exchanged?.roles),
                }
            }
        }
        Ok(roles)
    }

    /// A second token, which can be revoked without ending ours.
    pub async fn issue_token(&self) -> Result<Token, ApiError> {
        let token = self.inner.keystone.issue(&self.stop).await?;
        self.inner.issued.lock().await.push(token.value.clone());
        Ok(token)
    }

    /// Revokes what is left of the tokens that this session has issued.
    pub async fn revoke_issued(&self) -> Result<(), ApiError> {
        let issued = self.inner.issued.lock().await.clone();
        for token in issued {
            self.revoke(&token).await?;
        }
        Ok(())
    }

    pub async fn token_for_credential(&self, id: &str, secret: &str) -> Result<Token, ApiError> {
        let identity =
            json!({"methods": ["application_credential"], "application_credential": {"id": id, "secret": secret}});
        self.inner.keystone.token_for(identity, None, &self.stop).await
    }

    /// A token that has ended already counts as revoked.
    pub async fn revoke(&self, token: &SecretString) -> Result<(), ApiError> {
        let request = Request::delete(Service::Identity, &["auth", "tokens"]);
        self.delete(request.header("x-subject-token", token.expose_secret())).await?;
        self.inner.issued.lock().await.retain(|other| other.expose_secret() != token.expose_secret());
        Ok(())
    }

    /// Downloads as Ignition will: always verifying, against the cloud's CA and the system's roots,
    /// with no client certificate and no second login.
    pub async fn fetch_as_guest(
        &self,
        url: &str,
        token: Option<&SecretString>,
        proxy: Option<&inventory::Proxy>,
    ) -> Result<Download, ApiError> {
        let declined = |why: &str| ApiError::new(PEER, Cause::NotSent, why);
        let url = web_url(url).ok_or_else(|| declined("its URL is not an http or https one"))?;
        if token.is_some() && !is_trusted(&url, &self.inner.keystone.catalog.trusted) {
            return Err(declined("tokens go only to the catalog's hosts"));
        }
        // Without a proxy of the guest's, this machine's own is the only way that it has.
        let proxies = proxy.map_or_else(|| self.route().proxies(), |proxy| Ok(Proxies::for_guest(proxy)));
        let trust = Trust::new(&self.inner.ca_certificates, true, true);
        let client = proxies.and_then(|proxies| client(&trust, None, proxies, |builder| builder));
        let client = client.map_err(|error| declined(&error.to_string()))?;
        let request = Request::get(Service::Image, &[]).download();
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
        let retry = transport.retry(&request, &url, &self.stop).first_contact().brief(self.impatient);
        let body = transport.persist(call, retry, &self.stop).await?.body.into();
        Ok(Download { body, roots: trust.roots_in_use() })
    }
}
