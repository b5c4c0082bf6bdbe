//! The device flow of RFC 8628: a person approves the login in a browser, while we ask whether they have.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use secrecy::ExposeSecret;

use super::attempt::{Attempt, Need, Turn};
use super::oauth::{self, Answer, PROVIDER};
use super::oidc::{ask_for_token, undiscovered};
use crate::base::random::random_hex;
use crate::clients::cloud::error::{ApiError, Cause};
use crate::clients::cloud::settings::Provider;

/// The RFC's default, and what `slow_down` adds.
const INTERVAL_SECONDS: u32 = 5;
const USUAL_LIFE_SECONDS: u32 = 600;

const APPROVAL: Need = Need {
    what: "an approval in a browser",
    way_on: "run the same command again, and open the link that it shows; finished work is kept",
};

pub async fn authorize(provider: &Provider, at: Attempt<'_>) -> Result<Answer, ApiError> {
    // Whoever starts a run expects the link, also in a pipe. Later, only a terminal suggests that someone looks.
    let person = match at.wire.person.as_deref() {
        Some(person) if at.turn == Turn::First => person,
        _ => at.person(&APPROVAL)?,
    };
    let url = provider.device_endpoint.as_ref().ok_or_else(|| undiscovered("device_authorization_endpoint"))?;
    let verifier = random_hex(32).map_err(|error| ApiError::new(PROVIDER, Cause::NotSent, error.to_string()))?;
    let verifier = at.secret(&verifier);
    let hashed = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.expose_secret().as_bytes()));
    let mut form = vec![("client_id", &*provider.client.id), ("scope", &provider.scope)];
    if let Some(method) = &provider.code_challenge_method {
        let challenge = if method == "plain" { verifier.expose_secret() } else { &hashed };
        form.extend([("code_challenge_method", &**method), ("code_challenge", challenge)]);
    }
    let offer = oauth::post(PROVIDER, url, &provider.client, &form, at).await?;
    let offer = offer
        .granted("check client_id, client_secret and openid_scope, and that the client may use the device flow")?;

    let (device_code, user_code) = (at.secret(offer.required("device_code")?), offer.required("user_code")?);
    // The second name is Google's.
    let link = offer.text("verification_uri_complete").or(offer.text("verification_url"));
    let link = link.map_or_else(|| offer.required("verification_uri"), Ok)?;
    person.tell(&format!("{}To log in, open {link} and confirm the code {user_code}", at.preface()));

    let mut form = vec![("grant_type", provider.grant.name()), ("device_code", device_code.expose_secret())];
    form.extend(provider.code_challenge_method.as_ref().map(|_| ("code_verifier", verifier.expose_secret())));
    let (began, life) = (Instant::now(), offer.seconds("expires_in").unwrap_or(USUAL_LIFE_SECONDS));
    let mut interval = offer.seconds("interval").unwrap_or(INTERVAL_SECONDS).max(1);
    while began.elapsed().as_secs() < life.into() {
        at.stop.sleep(Duration::from_secs(interval.min(life).into())).await.map_err(|_| ApiError::stopped())?;
        let answer = ask_for_token(provider, &form, at).await?;
        match answer.text("error") {
            Some("authorization_pending") => {}
            Some("slow_down") => interval = interval.saturating_add(INTERVAL_SECONDS),
            Some("expired_token") => break,
            _ => return answer.granted(APPROVAL.way_on),
        }
    }
    Err(at.lacks(&APPROVAL, "none came in time"))
}
