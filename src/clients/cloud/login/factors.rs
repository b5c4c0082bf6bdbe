//! Keystone's own methods, alone or together, and the further ones that a receipt asks for.

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::Proof;
use super::attempt::{Attempt, Need, Receipt};
use crate::clients::cloud::error::ApiError;
use crate::clients::cloud::settings::{Factor, Factors};

/// Each wrong code may count towards locking the account.
const MOST_TRIES: u32 = 3;

pub const PASSCODE: Need = Need {
    what: "a one-time code",
    way_on: "run the same command again on a terminal, or with a new code in OS_PASSCODE; finished work is kept",
};
const PASSWORD: Need =
    Need { what: "the user's password", way_on: "put `password` under `auth` in clouds.yaml, or export OS_PASSWORD" };

pub(super) async fn log_in(factors: &mut Factors, at: Attempt<'_>) -> Result<Proof, ApiError> {
    let (mut wanted, mut receipt, mut tries) = (factors.methods.clone(), None, 0);
    loop {
        let is_typed = wanted.contains(&Factor::Totp) && factors.passcode.is_none();
        let mut identity = json!({"methods": wanted.iter().map(|factor| factor.name()).collect::<Vec<_>>()});
        for &factor in &wanted {
            identity[factor.name()] = proof(factors, factor, at).await?;
        }
        // A code cannot be sent again, so every later token has to come from this one.
        let once = factors.methods.contains(&Factor::Totp) && !factors.methods.contains(&Factor::ApplicationCredential);
        let unscoped = json!("unscoped");
        let scope = if once { Some(&unscoped) } else { at.scope };
        tries += u32::from(is_typed);
        match (Attempt { scope, ..at }).present(identity, receipt.take()).await {
            Ok(Ok(issued)) => {
                return Ok(if once { Proof::Unscoped(issued.token) } else { Proof::Scoped(issued.into()) });
            }
            Ok(Err(given)) => {
                wanted = missing(factors, &given).ok_or_else(|| given.unmet())?;
                factors.methods.extend(&wanted);
                receipt = Some(given);
            }
            // The code was mistyped, or came after the receipt's end.
            Err(error) if is_typed && tries < MOST_TRIES && matches!(error.status(), Some(401 | 404)) => {
                at.person(&PASSCODE)?.tell("Keystone refused the login. Try the next code.");
                wanted.clone_from(&factors.methods);
            }
            Err(error) if once && error.status() == Some(401) => {
                return Err(error.advising("check the user and any password; a one-time code lasts about 30 seconds"));
            }
            Err(error) => return Err(error),
        }
    }
}

async fn proof(factors: &mut Factors, factor: Factor, at: Attempt<'_>) -> Result<Value, ApiError> {
    let mut user = factors.user.clone().unwrap_or_default();
    let name = user["name"].as_str().or(user["id"].as_str()).unwrap_or_default().to_owned();
    let (key, secret) = match (factor, &factors.password) {
        (Factor::ApplicationCredential, _) => return Ok(factors.application_credential.clone()),
        (Factor::Token, _) => return Ok(json!({"id": factors.token.as_ref().map(ExposeSecret::expose_secret)})),
        (Factor::Password, Some(password)) => ("password", password.clone()),
        (Factor::Password, None) => {
            ("password", at.obtain(&mut None, &PASSWORD, &format!("Password of {name}")).await?)
        }
        (Factor::Totp, _) => {
            ("passcode", at.obtain(&mut factors.passcode, &PASSCODE, &format!("One-time code of {name}")).await?)
        }
    };
    user[key] = secret.expose_secret().into();
    Ok(json!({"user": user}))
}

/// The fewest further methods that meet one of the rules, of those that a named user can give.
fn missing(factors: &Factors, receipt: &Receipt) -> Option<Vec<Factor>> {
    let lacking = |rule: &Vec<String>| {
        let all: Vec<Factor> = rule.iter().map(|name| name.parse().ok()).collect::<Option<_>>()?;
        let lacking: Vec<Factor> = all.into_iter().filter(|factor| !factors.methods.contains(factor)).collect();
        let can_give = lacking.iter().all(|factor| matches!(factor, Factor::Password | Factor::Totp));
        (can_give && factors.user.is_some() && !lacking.is_empty()).then_some(lacking)
    };
    receipt.rules.iter().filter_map(lacking).min_by_key(Vec::len)
}
