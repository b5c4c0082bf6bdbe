//! Keeps one live token for all requests. It is the session's `AuthType`.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use openstack::auth::AuthType;
use openstack::{EndpointFilters, ErrorKind};
use reqwest::{Client, RequestBuilder, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::sync::Mutex;

use super::catalog::Catalog;
use super::error::{ApiError, Cause};
use super::login::{Attempt, Issued, Login, Named, Token, Turn, Wire};
use super::request::Request;
use super::service::Service;
use super::settings::Settings;
use super::transport::Transport;
use crate::base::error::{Class, Error, Result};
use crate::base::stop::Stop;

/// A token is renewed this long before its end, or after three quarters of a short life.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);

/// The token in use.
pub struct LiveToken {
    pub token: SecretString,
    bearer: Option<SecretString>,
}

impl LiveToken {
    pub fn with_bearer<'a>(&self, request: &'a Request) -> Cow<'a, Request> {
        self.bearer.as_ref().map_or(Cow::Borrowed(request), |bearer| {
            Cow::Owned(request.clone().header("authorization", format!("Bearer {}", bearer.expose_secret())))
        })
    }
}

struct State {
    login: Login,
    /// A rejected login is kept too: repeating it for each waiting request could lock the account.
    live: Result<Arc<LiveToken>, ApiError>,
    renew_at: Option<Instant>,
}

pub struct Keystone {
    wire: Wire,
    state: Arc<Mutex<State>>,
    /// That of every login but the first.
    scope: Option<Value>,
    /// A token exchanged for another ends when the first does, so a bare one gains nothing by it.
    pub can_renew: bool,
    /// Whether a token of this login can be exchanged for one of another project.
    pub can_rescope: bool,
    pub catalog: Catalog,
    pub project: Named,
    pub user: Named,
    pub is_federated: bool,
    pub roles: Vec<Named>,
    pub restricted: bool,
    pub took_passcode: bool,
}

impl Keystone {
    pub async fn log_in(settings: &Settings, client: Client, transport: Arc<Transport>, stop: &Stop) -> Result<Self> {
        let root = Service::Identity.root(&settings.auth_url, "");
        let wire = Wire { client, transport, root, person: settings.person.clone() };
        let credentials = &settings.credentials;
        let mut login = Login::new(credentials.clone());
        let at = Attempt { wire: &wire, scope: credentials.scope.as_ref(), turn: Turn::First, stop };
        // Exchanging a token without naming a project would lose the project that it has.
        let issued = match credentials.token().filter(|_| at.scope.is_none()) {
            Some(token) => at.describe(token).await,
            None => Box::pin(login.fresh(at)).await,
        };
        let Issued { token, facts } = issued.map_err(first_failure)?;

        let project = facts.project.ok_or_else(|| {
            Error::refused(format!("the credentials of the cloud `{}` name no project", settings.name))
                .hint("set project_id or project_name under `auth` in clouds.yaml, or OS_PROJECT_NAME")
        })?;
        let catalog = Catalog::new(&facts.catalog, settings, &project.id)?;
        let (live, renew_at) = put_to_use(&login, &token, at).await.map_err(first_failure)?;
        Ok(Self {
            state: Arc::new(Mutex::new(State { login, live: Ok(live), renew_at })),
            wire,
            scope: credentials.scope_again(&project.id),
            can_renew: credentials.token().is_none(),
            can_rescope: !credentials.method.is_application_credential(),
            catalog,
            project,
            user: facts.user.named,
            is_federated: facts.user.federation.is_some(),
            roles: token.roles,
            restricted: facts.application_credential["restricted"] == true,
            took_passcode: facts.methods.iter().any(|method| method == "totp"),
        })
    }

    /// The live token. Requests that saw the same one `rejected` share one new login.
    pub async fn live_token(
        self: &Arc<Self>,
        rejected: Option<&Arc<LiveToken>>,
        stop: &Stop,
    ) -> Result<Arc<LiveToken>, ApiError> {
        let mut state = stop.or_abandon(Arc::clone(&self.state).lock_owned()).await.map_err(|_| ApiError::stopped())?;
        let current = state.live.clone()?;
        let has_ended = rejected.is_some_and(|rejected| Arc::ptr_eq(rejected, &current));
        if !self.can_renew || !has_ended && state.renew_at.is_none_or(|when| Instant::now() < when) {
            return Ok(current);
        }
        // A request may be given up, and that must neither close a question nor lose a refresh token.
        let (keystone, stop) = (Arc::clone(self), stop.clone());
        let renewal = tokio::spawn(async move {
            match keystone.renew(&mut state, has_ended, &stop).await.map_err(ApiError::during_login) {
                // Nobody is asked while the token works, since the run may end first.
                Err(error) if error.needs_person() && !has_ended => state.renew_at = None,
                Err(error) if error.needs_person() || error.cause == Cause::Login => state.live = Err(error),
                outcome => outcome?,
            }
            state.live.clone()
        });
        renewal.await.map_err(|_| ApiError::stopped())?
    }

    async fn renew(&self, state: &mut State, has_ended: bool, stop: &Stop) -> Result<(), ApiError> {
        let at = self.attempt(self.scope.as_ref(), stop);
        let issued = if has_ended { state.login.again(at, false).await } else { state.login.fresh(at).await };
        let (live, renew_at) = put_to_use(&state.login, &self.ours(issued?)?, at).await?;
        (state.live, state.renew_at) = (Ok(live), renew_at);
        Ok(())
    }

    /// Another token for the same user and project, which can be revoked without ending ours.
    pub async fn issue(&self, stop: &Stop) -> Result<Token, ApiError> {
        let mut state = stop.or_abandon(self.state.lock()).await.map_err(|_| ApiError::stopped())?;
        self.ours(Box::pin(state.login.again(self.attempt(self.scope.as_ref(), stop), true)).await?)
    }

    pub async fn token_for(&self, identity: Value, scope: Option<Value>, stop: &Stop) -> Result<Token, ApiError> {
        Ok(self.attempt(scope.as_ref(), stop).token_for(identity).await?.token)
    }

    fn attempt<'a>(&'a self, scope: Option<&'a Value>, stop: &'a Stop) -> Attempt<'a> {
        Attempt { wire: &self.wire, scope, turn: Turn::Unattended, stop }
    }

    /// Whoever is at the browser decides whose a later login is.
    fn ours(&self, Issued { token, facts }: Issued) -> Result<Token, ApiError> {
        if facts.user.named.id == self.user.id && facts.project.is_some_and(|project| project.id == self.project.id) {
            return Ok(token);
        }
        let message = format!("the new login is not that of `{}` in `{}`", self.user.name, self.project.name);
        Err(ApiError::new(Service::Identity.name(), Cause::NeedsPerson, message)
            .advising("run the same command again; finished work is kept"))
    }
}

/// With the time at which to renew it.
async fn put_to_use(
    login: &Login,
    token: &Token,
    at: Attempt<'_>,
) -> Result<(Arc<LiveToken>, Option<Instant>), ApiError> {
    let live = LiveToken { token: token.value.clone(), bearer: login.bearer(token, at).await? };
    Ok((Arc::new(live), at.wire.before_end(token, RENEWAL_MARGIN, 4).into_iter().chain(login.refresh_by).min()))
}

fn first_failure(error: ApiError) -> Error {
    let (is_refusal, error) = (error.needs_person(), Error::from(error.during_login()));
    if is_refusal { Error { class: Class::Refused, ..error } } else { error }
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
