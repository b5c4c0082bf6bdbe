//! Logs in, and keeps one live token for all requests. It is the session's `AuthType`.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::Timestamp;
use openstack::auth::AuthType;
use openstack::{EndpointFilters, ErrorKind};
use reqwest::{Client, RequestBuilder, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::catalog::{self, Catalog};
use super::error::{ApiError, Cause};
use super::request::{Reply, Request};
use super::service::Service;
use super::settings::{Credentials, Settings};
use super::throttle::Priority;
use super::time::timestamp;
use super::transport::{Call, Redirects, Transport};
use crate::base::error::{Error, Result};
use crate::base::stop::Stop;

/// A token is renewed this long before its end, or after three quarters of a short life.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);

#[derive(Debug, Clone)]
pub struct Token {
    pub value: SecretString,
    pub expires: Timestamp,
    pub roles: Vec<Named>,
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Named {
    pub id: String,
    #[serde(default)]
    pub name: String,
}

#[derive(Deserialize)]
struct Grant {
    expires_at: String,
    project: Option<Named>,
    #[serde(default)]
    user: Named,
    #[serde(default)]
    roles: Vec<Named>,
    #[serde(default)]
    application_credential: Value,
    #[serde(default)]
    catalog: Vec<catalog::Entry>,
}

/// The token in use.
pub struct LiveToken {
    pub token: SecretString,
    renew_at: Option<Instant>,
}

/// The way to Keystone's token API.
struct TokenApi {
    client: Client,
    transport: Arc<Transport>,
    url: Url,
}

pub struct Keystone {
    api: TokenApi,
    credentials: Credentials,
    /// A rejected login is kept too: repeating it for each waiting request could lock the account.
    live: Mutex<Result<Arc<LiveToken>, ApiError>>,
    pub catalog: Catalog,
    pub project: Named,
    pub user: Named,
    pub roles: Vec<Named>,
    pub restricted: bool,
}

impl Keystone {
    pub async fn log_in(settings: &Settings, client: Client, transport: Arc<Transport>, stop: &Stop) -> Result<Self> {
        let mut url = Service::Identity.root(&settings.auth_url, "");
        url.set_path(&format!("{}/auth/tokens", url.path()));
        let api = TokenApi { client, transport, url };
        let credentials = settings.credentials.clone();

        // Exchanging a token without naming a project would lose the project that it has.
        let own_token = credentials.token().filter(|_| credentials.scope().is_none());
        let request = match own_token {
            Some(token) => Request::get(Service::Identity, &[]).header("x-subject-token", token.expose_secret()),
            None => login_request(credentials.identity(), credentials.scope()),
        };
        let call = api.call(&request, &api.url, own_token);
        let retry = api.transport.retry(&request, &api.url, stop).first_contact();
        let reply = api.transport.persist(call, retry, stop).await.map_err(ApiError::during_login)?;
        let (token, grant) = read_grant(&reply, own_token)?;

        let project = grant.project.ok_or_else(|| {
            Error::refused(format!("the credentials of the cloud `{}` name no project", settings.name))
                .hint("set project_id or project_name under `auth` in clouds.yaml, or OS_PROJECT_NAME")
        })?;
        let catalog = Catalog::new(&grant.catalog, settings, &project.id)?;
        let live = Mutex::new(Ok(api.live_token(token)));
        let restricted = grant.application_credential["restricted"] == true;
        Ok(Self { api, credentials, live, catalog, project, user: grant.user, roles: grant.roles, restricted })
    }

    /// A token exchanged for another ends when the first does, so nothing is gained by it.
    pub fn can_renew(&self) -> bool {
        self.credentials.token().is_none()
    }

    /// The live token. Requests that saw the same one `rejected` share one new login.
    pub async fn live_token(&self, rejected: Option<&Arc<LiveToken>>, stop: &Stop) -> Result<Arc<LiveToken>, ApiError> {
        let mut slot = stop.or_abandon(self.live.lock()).await.map_err(|_| ApiError::stopped())?;
        let current = slot.clone()?;
        let due = current.renew_at.is_some_and(|when| Instant::now() >= when);
        if !self.can_renew() || !due && !rejected.is_some_and(|rejected| Arc::ptr_eq(rejected, &current)) {
            return Ok(current);
        }
        let renewed = self.issue(stop).await.map(|token| self.api.live_token(token)).map_err(ApiError::during_login);
        if !renewed.as_ref().is_err_and(|error| error.cause != Cause::Login) {
            slot.clone_from(&renewed);
        }
        renewed
    }

    /// Whether a token of this login can be exchanged for one of another project.
    pub fn can_rescope(&self) -> bool {
        self.credentials.takes_scope()
    }

    /// Another token for the same user and project.
    pub async fn issue(&self, stop: &Stop) -> Result<Token, ApiError> {
        self.token_for(self.credentials.identity(), self.credentials.scope_again(&self.project.id), stop).await
    }

    pub async fn token_for(&self, identity: Value, scope: Option<Value>, stop: &Stop) -> Result<Token, ApiError> {
        let (api, request) = (&self.api, login_request(identity, scope));
        let mut url = api.url.clone();
        url.set_query(Some("nocatalog"));
        let retry = api.transport.retry(&request, &url, stop);
        let reply = api.transport.persist(api.call(&request, &url, None), retry, stop).await?;
        Ok(read_grant(&reply, None)?.0)
    }
}

impl TokenApi {
    fn call<'a>(&'a self, request: &'a Request, url: &'a Url, token: Option<&'a SecretString>) -> Call<'a> {
        let redirects = Redirects::Within(std::slice::from_ref(&self.url));
        Call {
            client: &self.client,
            peer: Service::Identity.name(),
            request,
            url,
            token,
            redirects,
            priority: Priority::Urgent,
        }
    }

    fn live_token(&self, token: Token) -> Arc<LiveToken> {
        // A token that seems to be over already shows a wrong clock; a 401 will tell its real end.
        let life = Duration::try_from(token.expires.duration_since(self.transport.now())).ok();
        let renew_at = life.and_then(|life| Instant::now().checked_add(life - RENEWAL_MARGIN.min(life / 4)));
        Arc::new(LiveToken { token: token.value, renew_at })
    }
}

fn login_request(identity: Value, scope: Option<Value>) -> Request {
    let auth = match scope {
        Some(scope) => json!({"identity": identity, "scope": scope}),
        None => json!({"identity": identity}),
    };
    Request::post(Service::Identity, &[]).json(json!({"auth": auth})).repeatable()
}

fn read_grant(reply: &Reply, known: Option<&SecretString>) -> Result<(Token, Grant), ApiError> {
    let grant: Grant = reply.field("token")?;
    let value = known.cloned().or_else(|| reply.header("x-subject-token").map(SecretString::from));
    let value = value.ok_or_else(|| reply.unreadable("it has no X-Subject-Token header"))?;
    let expires = timestamp(&grant.expires_at).ok_or_else(|| reply.unreadable("`expires_at` is not a time"))?;
    Ok((Token { value, expires, roles: grant.roles.clone() }, grant))
}

/// The handle that rust-openstack's session holds.
pub struct Shared(pub Arc<Keystone>);

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keystone").field("project", &self.0.project).finish_non_exhaustive()
    }
}

impl Shared {
    async fn live_token(&self) -> openstack::Result<Arc<LiveToken>> {
        let live = self.0.live_token(None, &Stop::default()).await;
        live.map_err(|error| openstack::Error::new(ErrorKind::AuthenticationFailed, error.to_string()))
    }
}

#[async_trait]
impl AuthType for Shared {
    async fn authenticate(&self, _: &Client, request: RequestBuilder) -> openstack::Result<RequestBuilder> {
        Ok(request.header("x-auth-token", self.live_token().await?.token.expose_secret()))
    }

    /// The region and the interface were applied when the catalog was read.
    async fn get_endpoint(&self, _: &Client, service_type: &str, _: &EndpointFilters) -> openstack::Result<Url> {
        let service = Service::ALL.into_iter().find(|service| service.types().any(|kind| kind == service_type));
        let root = service.and_then(|service| self.0.catalog.root(service).ok());
        root.ok_or_else(|| openstack::Error::new(ErrorKind::EndpointNotFound, service_type))
    }

    async fn refresh(&self, _: &Client) -> openstack::Result<()> {
        self.live_token().await.map(drop)
    }
}
