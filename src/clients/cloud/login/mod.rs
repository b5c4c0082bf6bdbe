//! Gets a token by any method, and again for as long as the method allows.

mod attempt;
mod device;
mod factors;
mod oauth;
mod oidc;

use std::time::{Duration, Instant};

pub use attempt::{Attempt, Issued, Named, Token, Turn, Wire};
use secrecy::SecretString;

use super::error::ApiError;
use super::settings::{Credentials, Method};

/// A guest's token has to outlast its boot: it is worth this much, or half of a short life.
const GUESTS_MARGIN: Duration = Duration::from_secs(900);

/// What a method gives.
enum Proof {
    Scoped(Box<Issued>),
    /// It is exchanged for the project's. Unlike a trust's token, it can be exchanged again.
    Unscoped(Token),
}

/// What is left of the credentials, and what logins have added to them. It is never written down.
pub struct Login {
    credentials: Credentials,
    unscoped: Option<Token>,
    /// When that one has too little life left for a guest.
    stale_at: Option<Instant>,
    /// When the provider's refresh token should have been used.
    pub refresh_by: Option<Instant>,
}

impl Login {
    pub fn new(credentials: Credentials) -> Self {
        Self { credentials, unscoped: None, stale_at: None, refresh_by: None }
    }

    /// Goes through the whole method, so the token has a whole life.
    pub async fn fresh(&mut self, at: Attempt<'_>) -> Result<Issued, ApiError> {
        let proof = match &mut self.credentials.method {
            Method::Keystone(factors) => factors::log_in(factors, at).await?,
            Method::Federated(federation) => oidc::log_in(federation, &mut self.refresh_by, at).await?,
            Method::Certificate(endpoint) => {
                Proof::Scoped(at.describe(&oauth::client_token(endpoint, at).await?).await?.into())
            }
        };
        match proof {
            Proof::Scoped(issued) => Ok(*issued),
            Proof::Unscoped(token) => {
                self.stale_at = at.wire.before_end(&token, GUESTS_MARGIN, 2);
                at.exchange(&self.unscoped.insert(token).value).await
            }
        }
    }

    /// Troubles a person only when nothing else is left.
    pub async fn again(&mut self, at: Attempt<'_>, for_guest: bool) -> Result<Issued, ApiError> {
        match self.fresh(Attempt { turn: Turn::Unattended, ..at }).await {
            Err(error) if error.needs_person() => {}
            outcome => return outcome,
        }
        // An exchanged token ends when the first does.
        let is_stale = for_guest && self.stale_at.is_some_and(|when| Instant::now() >= when);
        if let Some(token) = self.unscoped.as_ref().filter(|_| !is_stale) {
            match at.exchange(&token.value).await {
                Err(error) if matches!(error.status(), Some(401 | 404)) => {}
                outcome => return outcome,
            }
        }
        self.fresh(Attempt { turn: Turn::Attended, ..at }).await
    }

    /// The token that goes with Keystone's into each request, for services that take only OAuth 2.
    pub async fn bearer(&self, token: &Token, at: Attempt<'_>) -> Result<Option<SecretString>, ApiError> {
        Ok(match (&self.credentials.bearer, &self.credentials.method) {
            (Some(endpoint), _) => Some(oauth::client_token(endpoint, at).await?),
            (None, Method::Certificate(_)) => Some(token.value.clone()),
            (None, _) => None,
        })
    }
}
