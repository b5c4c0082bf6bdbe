//! Single sign-on: an access token from the identity provider, for which Keystone gives a token of its own.

use std::time::{Duration, Instant};

use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::attempt::{Attempt, Need, Token, Turn};
use super::factors::PASSCODE;
use super::oauth::{self, Answer, PROVIDER};
use super::{Proof, device};
use crate::clients::cloud::catalog::web_url;
use crate::clients::cloud::error::{ApiError, Cause};
use crate::clients::cloud::request::Request;
use crate::clients::cloud::service::Service;
use crate::clients::cloud::settings::{Federation, GrantType, Provider};
use crate::clients::cloud::transport::is_downgrade;

const ACCESS_TOKEN: Need = Need {
    what: "a new access token",
    way_on: "run the same command again with a new token in OS_ACCESS_TOKEN; finished work is kept",
};
const CODE: Need = Need {
    what: "an authorization code",
    way_on: "run the same command again on a terminal, or with a new code in OS_CODE; finished work is kept",
};

pub(super) async fn log_in(
    federation: &mut Federation,
    refresh_by: &mut Option<Instant>,
    at: Attempt<'_>,
) -> Result<Proof, ApiError> {
    let Federation { identity_provider, protocol, access_token, provider } = federation;
    let url =
        at.keystone_url(&["OS-FEDERATION", "identity_providers", identity_provider, "protocols", protocol, "auth"]);
    if let Some(provider) = provider {
        *access_token = access_token.take().filter(|_| !repeats(provider));
        *refresh_by = None;
        if let Some(answer) = refresh(provider, at).await? {
            *access_token = Some(keep(provider, &answer, refresh_by, at)?);
        }
    }
    // An access token may well outlast the token that Keystone gave for it.
    if let Some(held) = access_token {
        match show(held, &url, at).await {
            Err(error) if error.status() == Some(401) && at.turn != Turn::First => *access_token = None,
            outcome => return outcome.map(Proof::Unscoped),
        }
    }
    let new = match provider {
        Some(provider) => {
            let answer = grant(provider, at).await?;
            keep(provider, &answer, refresh_by, at)?
        }
        None => at.obtain(&mut None, &ACCESS_TOKEN, "Access token").await?,
    };
    show(access_token.insert(new), &url, at).await.map(Proof::Unscoped)
}

/// Whether the grant needs no person.
fn repeats(provider: &Provider) -> bool {
    matches!(provider.grant, GrantType::Password | GrantType::ClientCredentials) && provider.otp_key.is_none()
}

async fn show(access_token: &SecretString, url: &Url, at: Attempt<'_>) -> Result<Token, ApiError> {
    let bearer = format!("Bearer {}", access_token.expose_secret());
    let request = Request::post(Service::Identity, &[]).header("authorization", bearer).repeatable();
    let reply = at.send(Service::Identity.name(), &request, url).await.map_err(|error| match error.status() {
        Some(400..=404) => error.advising(
            "check identity_provider and protocol, that the access token has not expired, and that the cloud takes this \
             client's tokens and maps this user",
        ),
        _ => error,
    })?;
    Ok(at.read(&reply, None)?.token)
}

/// Returns the token for Keystone, and keeps the refresh token where the grant cannot be repeated.
fn keep(
    provider: &mut Provider,
    answer: &Answer,
    refresh_by: &mut Option<Instant>,
    at: Attempt<'_>,
) -> Result<SecretString, ApiError> {
    if let Some(token) = answer.text("refresh_token").filter(|_| !repeats(provider)) {
        provider.refresh_token = Some(at.secret(token));
        // By default, Keycloak's end after half the life of Keystone's tokens. Zero is for ever.
        let life = answer.seconds("refresh_expires_in").filter(|seconds| *seconds > 0);
        *refresh_by = life.and_then(|seconds| Instant::now().checked_add(Duration::from_secs(seconds.into()) * 3 / 4));
    }
    Ok(at.secret(answer.required(&provider.token_field)?))
}

/// `None` without a refresh token, or once the provider has ended it.
async fn refresh(provider: &mut Provider, at: Attempt<'_>) -> Result<Option<Answer>, ApiError> {
    let Some(token) = provider.refresh_token.clone() else { return Ok(None) };
    let form = [("grant_type", "refresh_token"), ("refresh_token", token.expose_secret())];
    let answer = ask_for_token(provider, &form, at).await?;
    // A refresh need not give an ID token.
    let answer = Some(answer).filter(|answer| !answer.is_refusal() && answer.text(&provider.token_field).is_some());
    provider.refresh_token.take_if(|_| answer.is_none());
    Ok(answer)
}

async fn grant(provider: &mut Provider, at: Attempt<'_>) -> Result<Answer, ApiError> {
    discover(provider, at).await?;
    let code = match (provider.grant, &provider.user) {
        (GrantType::DeviceCode, _) => return device::authorize(provider, at).await,
        (GrantType::AuthorizationCode, _) => {
            let question = code_question(provider);
            Some(at.obtain(&mut provider.code, &CODE, &question).await?)
        }
        (_, Some((name, _))) if provider.otp_key.is_some() => {
            Some(at.obtain(&mut provider.code, &PASSCODE, &format!("One-time code of {name}")).await?)
        }
        _ => None,
    };
    let mut form = vec![("grant_type", provider.grant.name())];
    form.extend(code.as_ref().map(|code| (provider.otp_key.as_deref().unwrap_or("code"), code.expose_secret())));
    if let Some((name, password)) = &provider.user {
        form.extend([
            ("username", &**name),
            ("password", password.expose_secret()),
            ("client_id", &provider.client.id),
        ]);
    }
    let advice = if provider.grant == GrantType::AuthorizationCode {
        form.extend(provider.redirect_uri.as_deref().map(|uri| ("redirect_uri", uri)));
        "an authorization code works once, and soon ends: give a new one in OS_CODE; also check redirect_uri and the client"
    } else {
        form.push(("scope", &provider.scope));
        "check client_id, client_secret, openid_scope, and any user and password; `upi config` shows what was read"
    };
    ask_for_token(provider, &form, at).await?.granted(advice)
}

fn code_question(provider: &Provider) -> String {
    let Some(mut page) = provider.authorization_endpoint.clone() else { return "Authorization code".into() };
    let query = [("response_type", "code"), ("client_id", &provider.client.id), ("scope", &provider.scope)];
    page.query_pairs_mut()
        .extend_pairs(query)
        .extend_pairs(provider.redirect_uri.iter().map(|it| ("redirect_uri", it)));
    format!("Log in at {page}\nAuthorization code")
}

pub async fn ask_for_token(provider: &Provider, form: &[(&str, &str)], at: Attempt<'_>) -> Result<Answer, ApiError> {
    let url = provider.token_endpoint.as_ref().ok_or_else(|| undiscovered("token_endpoint"))?;
    oauth::post(PROVIDER, url, &provider.client, form, at).await
}

pub fn undiscovered(field: &str) -> ApiError {
    unfit(format!("its discovery document has no `{field}`"))
        .advising("check discovery_endpoint, or set access_token_endpoint and any device_authorization_endpoint")
}

fn unfit(why: String) -> ApiError {
    ApiError::new(PROVIDER, Cause::NotSent, why)
}

/// Fills in, once, the endpoints that the settings do not name.
async fn discover(provider: &mut Provider, at: Attempt<'_>) -> Result<(), ApiError> {
    let Some(url) = provider.discovery_endpoint.take() else { return Ok(()) };
    let document = async { at.send(PROVIDER, &Request::get(Service::Identity, &[]), &url).await?.json::<Value>() };
    let document = document.await.map_err(|error| {
        error.advising("check discovery_endpoint: it is the whole URL, which ends in /.well-known/openid-configuration")
    })?;
    let (grant, listed) = (provider.grant.name(), document["grant_types_supported"].as_array());
    if listed.is_some_and(|listed| !listed.is_empty() && listed.iter().all(|name| name != grant)) {
        return Err(unfit(format!("its discovery document does not list the grant `{grant}`")).advising(
            "choose another auth_type; if it has the grant all the same, set access_token_endpoint in place of discovery_endpoint",
        ));
    }
    for (field, endpoint) in [
        ("token_endpoint", &mut provider.token_endpoint),
        ("device_authorization_endpoint", &mut provider.device_endpoint),
        ("authorization_endpoint", &mut provider.authorization_endpoint),
    ] {
        let found = document[field].as_str().and_then(web_url).filter(|_| endpoint.is_none());
        if found.as_ref().is_some_and(|found| is_downgrade(&url, found)) {
            return Err(unfit(format!("its `{field}` is not HTTPS, so secrets would travel in clear")).advising(
                "set access_token_endpoint and any device_authorization_endpoint in place of discovery_endpoint",
            ));
        }
        *endpoint = endpoint.take().or(found);
    }
    Ok(())
}
