//! What every method needs: Keystone's token API, the way to other hosts, and the person who may be asked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use reqwest::{Client, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::person::Person;
use crate::base::stop::Stop;
use crate::clients::cloud::catalog;
use crate::clients::cloud::error::{ApiError, Cause};
use crate::clients::cloud::request::{Reply, Request};
use crate::clients::cloud::service::Service;
use crate::clients::cloud::throttle::Priority;
use crate::clients::cloud::time::timestamp;
use crate::clients::cloud::transport::{Call, Redirects, Transport};

const RECEIPT: &str = "openstack-auth-receipt";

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

#[derive(Default, Deserialize)]
pub struct User {
    #[serde(flatten)]
    pub named: Named,
    #[serde(rename = "OS-FEDERATION")]
    pub federation: Option<Value>,
}

/// What Keystone says of a token.
#[derive(Deserialize)]
pub struct Facts {
    expires_at: String,
    pub project: Option<Named>,
    #[serde(default)]
    pub user: User,
    #[serde(default)]
    pub methods: Vec<String>,
    #[serde(default)]
    roles: Vec<Named>,
    #[serde(default)]
    pub application_credential: Value,
    #[serde(default)]
    pub catalog: Vec<catalog::Entry>,
}

pub struct Issued {
    pub token: Token,
    pub facts: Facts,
}

/// Keystone's word that the methods were right, but too few.
pub struct Receipt {
    id: SecretString,
    /// Any one of these sets of methods would do.
    pub rules: Vec<Vec<String>>,
}

impl Receipt {
    pub fn unmet(&self) -> ApiError {
        let rules: Vec<String> = self.rules.iter().map(|rule| rule.join(" and ")).collect();
        let message = format!("the user's multi-factor rules demand {}", rules.join(", or "));
        ApiError::new(Service::Identity.name(), Cause::Status(401), message)
            .advising("log in by those methods, or have the cloud's operator add a rule that allows this one")
    }
}

pub struct Wire {
    pub client: Client,
    pub transport: Arc<Transport>,
    /// Keystone's, with its version.
    pub root: Url,
    pub person: Option<Arc<dyn Person>>,
}

impl Wire {
    /// The moment that lies `margin` before the token's end, or one of `parts` of a short life.
    pub fn before_end(&self, token: &Token, margin: Duration, parts: u32) -> Option<Instant> {
        // A token that seems to be over already shows a wrong clock; a 401 will tell its real end.
        let life = Duration::try_from(token.expires.duration_since(self.transport.now())).ok()?;
        Instant::now().checked_add(life - margin.min(life / parts))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    First,
    Unattended,
    /// The login has ended, and a person may be asked.
    Attended,
}

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub wire: &'a Wire,
    pub scope: Option<&'a Value>,
    pub turn: Turn,
    pub stop: &'a Stop,
}

/// Something that only a person has.
pub struct Need {
    /// As in "it needs ...".
    pub what: &'static str,
    /// How to go on without a terminal.
    pub way_on: &'static str,
}

impl Attempt<'_> {
    /// Secrets are sent on to no other host.
    pub async fn send(&self, peer: &'static str, request: &Request, url: &Url) -> Result<Reply, ApiError> {
        let Wire { client, transport, .. } = self.wire;
        let redirects = Redirects::Within(std::slice::from_ref(url));
        let call = Call { client, peer, request, url, token: None, redirects, priority: Priority::Urgent };
        let retry = transport.retry(request, url, self.stop);
        transport.persist(call, if self.turn == Turn::First { retry.first_contact() } else { retry }, self.stop).await
    }

    pub fn keystone_url(&self, segments: &[&str]) -> Url {
        let mut url = self.wire.root.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    async fn ask_keystone(&self, request: Request) -> Result<Reply, ApiError> {
        let mut url = self.keystone_url(&["auth", "tokens"]);
        url.set_query((self.turn != Turn::First).then_some("nocatalog"));
        self.send(Service::Identity.name(), &request, &url).await
    }

    pub async fn present(
        &self,
        identity: Value,
        receipt: Option<Receipt>,
    ) -> Result<Result<Issued, Receipt>, ApiError> {
        let mut auth = json!({"identity": identity});
        if let Some(scope) = self.scope {
            auth["scope"] = scope.clone();
        }
        let mut request = Request::post(Service::Identity, &[]).json(json!({"auth": auth})).repeatable();
        if let Some(receipt) = receipt {
            request = request.header(RECEIPT, receipt.id.expose_secret());
        }
        let reply = self.ask_keystone(request.reading_refusals()).await?;
        match (reply.status, reply.header(RECEIPT)) {
            (401, Some(id)) => Ok(Err(Receipt { id: self.secret(id), rules: reply.field("required_auth_methods")? })),
            (400.., _) => Err(ApiError::from_reply(&reply, None, None)),
            _ => self.read(&reply, None).map(Ok),
        }
    }

    /// For an identity that nothing can be added to.
    pub async fn token_for(&self, identity: Value) -> Result<Issued, ApiError> {
        self.present(identity, None).await?.map_err(|receipt| receipt.unmet())
    }

    pub async fn exchange(&self, token: &SecretString) -> Result<Issued, ApiError> {
        self.token_for(json!({"methods": ["token"], "token": {"id": token.expose_secret()}})).await
    }

    /// Takes a token as it is, with the project that it has.
    pub async fn describe(&self, token: &SecretString) -> Result<Issued, ApiError> {
        let request = Request::get(Service::Identity, &[]).header("x-auth-token", token.expose_secret());
        self.read(&self.ask_keystone(request.header("x-subject-token", token.expose_secret())).await?, Some(token))
    }

    pub fn read(&self, reply: &Reply, known: Option<&SecretString>) -> Result<Issued, ApiError> {
        let facts: Facts = reply.field("token")?;
        let value = known.cloned().or_else(|| reply.header("x-subject-token").map(|value| self.secret(value)));
        let value = value.ok_or_else(|| reply.unreadable("it has no X-Subject-Token header"))?;
        let expires = timestamp(&facts.expires_at).ok_or_else(|| reply.unreadable("`expires_at` is not a time"))?;
        Ok(Issued { token: Token { value, expires, roles: facts.roles.clone() }, facts })
    }

    /// From now on it is hidden from all output.
    pub fn secret(&self, text: &str) -> SecretString {
        self.wire.person.iter().for_each(|person| person.keep_secret(text));
        text.into()
    }

    /// Whoever is at the terminal, if this turn may trouble them.
    pub fn person(&self, need: &Need) -> Result<&dyn Person, ApiError> {
        let person = self.wire.person.as_deref().filter(|person| self.turn != Turn::Unattended && person.is_there());
        person.ok_or_else(|| self.lacks(need, "there is no terminal to ask on"))
    }

    /// `given` by the settings, which serves once, or else typed after `question`.
    pub async fn obtain(
        &self,
        given: &mut Option<SecretString>,
        need: &Need,
        question: &str,
    ) -> Result<SecretString, ApiError> {
        if let Some(given) = given.take() {
            return Ok(self.secret(given.expose_secret().trim()));
        }
        let person = self.person(need)?;
        loop {
            match person.ask_secret(&format!("{}{question}: ", self.preface())).await {
                Some(typed) if typed.is_empty() => {}
                Some(typed) => return Ok(typed.into()),
                None => return Err(self.lacks(need, "none was typed")),
            }
        }
    }

    /// Says why a run that is under way asks.
    pub fn preface(&self) -> &'static str {
        if self.turn == Turn::First { "" } else { "The login has expired. " }
    }

    pub fn lacks(&self, need: &Need, why: &str) -> ApiError {
        let message = match self.turn {
            _ if self.stop.reason().is_some() => return ApiError::stopped(),
            Turn::First => format!("the login needs {}, and {why}", need.what),
            _ => format!("the login has expired; a new one needs {}, and {why}", need.what),
        };
        ApiError::new(Service::Identity.name(), Cause::NeedsPerson, message).advising(need.way_on)
    }
}
