//! The token in the bootstrap shim. It lies in Nova's user data, so it is the narrowest that the cloud allows.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

use super::server::{CREDENTIAL_KEY, Server};
use super::{Context, Op, World};
use crate::cloud::{ApiError, Cloud, Request, Service, Token};
use crate::engine::events::Verb;
use crate::engine::graph::Kind;
use crate::engine::plan::{Draft, Planner};
use crate::engine::step::Step;
use crate::error::{Error, Problem, Result};
use crate::files;

const CREDENTIAL_LIFE: SignedDuration = SignedDuration::from_hours(3);
const MOST_MIX_UPS: u32 = 3;

/// From the narrowest to the widest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    OneDownload,
    Credential,
    Plain,
}

impl Scope {
    pub const ALL: [Scope; 3] = [Scope::OneDownload, Scope::Credential, Scope::Plain];

    pub fn describe(self) -> &'static str {
        match self {
            Scope::OneDownload => "an application credential that can only download the config",
            Scope::Credential => "an application credential without access rules",
            Scope::Plain => "a plain token of its own",
        }
    }
}

/// One of ours.
#[derive(Debug, Clone, Deserialize)]
pub struct Credential {
    #[serde(default, deserialize_with = "super::neutron::or_default")]
    access_rules: Vec<AccessRule>,
    pub id: String,
    pub name: String,
    project_id: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
struct AccessRule {
    id: String,
    path: String,
}

pub struct Grant {
    pub token: Token,
    pub credential: Option<Credential>,
}

/// Why a scope could not be used.
pub enum Failure {
    /// The cloud does not allow it, so a wider one may do.
    Denied(Error),
    Final(Error),
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        if error.is_outage() || error.is_stopped() { Self::Final(error.into()) } else { Self::Denied(error.into()) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

fn name_prefix(infra_id: &str) -> String {
    format!("upi-{infra_id}-bootstrap:")
}

/// A listing of the user's own. A cloud that lacks or forbids it has let us make nothing there.
async fn list_own<T: serde::de::DeserializeOwned>(cloud: &Cloud, collection: &str) -> Result<Vec<T>, ApiError> {
    match cloud.list(Request::get(Service::Identity, &["users", cloud.user_id(), collection]), collection).await {
        Err(error) if matches!(error.status(), Some(403 | 404 | 405 | 501)) => Ok(Vec::new()),
        result => result,
    }
}

/// Those that this login can delete.
pub async fn list(cloud: &Cloud, infra_id: &str) -> Result<Vec<Credential>, ApiError> {
    if cloud.is_restricted() { Ok(Vec::new()) } else { list_all(cloud, infra_id).await }
}

async fn list_all(cloud: &Cloud, infra_id: &str) -> Result<Vec<Credential>, ApiError> {
    let all: Vec<Credential> = list_own(cloud, "application_credentials").await?;
    // The listing spans all of the user's projects.
    let here = all.into_iter().filter(|credential| credential.project_id.as_deref() == Some(cloud.project_id()));
    Ok(here.filter(|credential| credential.name.starts_with(&name_prefix(infra_id))).collect())
}

/// Where plain tokens wait to be revoked, one a line. Keystone revokes a token only for someone who shows it.
pub fn plain_file(dir: &std::path::Path, infra_id: &str) -> PathBuf {
    dir.join(".upi").join(format!("{infra_id}-bootstrap-token"))
}

fn plain_tokens(context: &Context) -> Option<PathBuf> {
    Some(plain_file(context.guest.dir.as_deref()?, context.owner.infra_id.as_deref()?))
}

/// `service` and `path` are those of the one download.
pub async fn grant(context: &Context, scope: Scope, service: &str, path: &str) -> Result<Grant, Failure> {
    let cloud = &context.cloud;
    if scope == Scope::Plain {
        let token = cloud.issue_token().await?;
        if let Some(file) = plain_tokens(context) {
            let lines =
                format!("{}{}\n", std::fs::read_to_string(&file).unwrap_or_default(), token.value.expose_secret());
            // If this fails, so does the write.
            _ = std::fs::create_dir_all(files::folder_of(&file));
            if let Err(error) = files::write_private(&file, lines.as_bytes()) {
                context.events.note(format!(
                    "The shim's token cannot be kept for revoking, so it lasts until it expires: {error}"
                ));
            }
        }
        return Ok(Grant { token, credential: None });
    }
    // With a secret of our own making, a credential whose reply was lost can still be used.
    let (secret, infra_id) = (random_hex(32)?, context.owner.infra_id.as_deref().unwrap_or_default());
    let name = format!("{}{}", name_prefix(infra_id), random_hex(4)?);
    let expires = Timestamp::from_second((cloud.now() + CREDENTIAL_LIFE).as_second()).unwrap_or(Timestamp::MAX);
    let mut fields =
        json!({"name": name, "description": context.owner.mark(), "secret": secret, "expires_at": expires});
    if scope == Scope::OneDownload {
        fields["access_rules"] = json!([{"service": service, "method": "GET", "path": path}]);
    }
    let request = Request::post(Service::Identity, &["users", cloud.user_id(), "application_credentials"]);
    let request = request.json(json!({ "application_credential": fields }));
    let look = || async { Ok(list(cloud, infra_id).await?.into_iter().find(|credential| credential.name == name)) };
    let mut mix_ups = 0;
    let credential: Credential = loop {
        match cloud.create(request.clone(), "application_credential", &look).await {
            Err(error) if has_anothers_roles(&error) && mix_ups < MOST_MIX_UPS => mix_ups += 1,
            outcome => break outcome?,
        }
    };
    match cloud.token_for_credential(&credential.id, &secret).await {
        Ok(token) => Ok(Grant { token, credential: Some(credential) }),
        Err(error) => {
            delete_credential(cloud, &credential.id).await?;
            Err(error.into())
        }
    }
}

/// A threaded Keystone keeps one token for all its open requests, so now and then it gives the credential the roles
/// of someone else's token, and refuses those. That says nothing about what the cloud allows.
fn has_anothers_roles(error: &ApiError) -> bool {
    error.status() == Some(400) && error.to_string().contains("Could not find role assignment")
}

pub fn random_hex(bytes: usize) -> Result<String> {
    let mut random = vec![0; bytes];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut random)
        .map_err(|_| Error::failed("the system gives no random numbers"))?;
    Ok(hex(&random))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Takes back a grant that will not be used.
pub async fn withdraw(cloud: &Cloud, grant: &Grant) -> Result<(), ApiError> {
    match &grant.credential {
        Some(credential) => delete_credential(cloud, &credential.id).await,
        None => cloud.revoke(&grant.token.value).await,
    }
}

/// Its tokens stop working with it.
async fn delete_credential(cloud: &Cloud, id: &str) -> Result<(), ApiError> {
    cloud.delete(Request::delete(Service::Identity, &["users", cloud.user_id(), "application_credentials", id])).await
}

/// Credentials that a killed run made for a bootstrap server that it never created.
pub fn plan_unused(bootstrap: &Server, world: &World, planner: &mut Planner) {
    let keep = bootstrap.metadata.get(CREDENTIAL_KEY);
    if world.credentials.iter().any(|credential| Some(&credential.name) != keep) {
        let op = Op::RevokeTokens { keep: Some(keep.cloned().unwrap_or_default()), image_ids: Vec::new() };
        planner
            .add(Draft::new(Step::Bootstrap, Verb::Delete, &Kind::Token.key(&bootstrap.name), op).detail("not in use"));
    }
}

/// With `keep`, only the other credentials go, and plain tokens stay.
pub async fn revoke(context: &Context, keep: Option<&str>, image_ids: &[String]) -> Result<()> {
    let cloud = &context.cloud;
    // A credential that landed late names an image that has gone already.
    let mut paths = image_ids.to_vec();
    for credential in list_all(cloud, context.owner.infra_id.as_deref().unwrap_or_default()).await? {
        if cloud.is_restricted() {
            // Failing here would keep the config, and all that is removed after it, for a token that ends by itself.
            let (name, hours) = (&credential.name, CREDENTIAL_LIFE.as_hours());
            let left =
                Problem::new(format!("`{name}` is left: a restricted application credential cannot delete another"));
            context
                .events
                .warn(left.hint(format!("It expires {hours} hours after it was made; a password login can delete it")));
        } else if Some(credential.name.as_str()) != keep {
            delete_credential(cloud, &credential.id).await?;
            paths.extend(credential.access_rules.into_iter().filter(|_| keep.is_none()).map(|rule| rule.path));
        }
    }
    delete_access_rules(cloud, &paths).await?;
    if let Some(file) = plain_tokens(context).filter(|file| keep.is_none() && file.exists()) {
        let fault = |error: std::io::Error| Error::failed(format!("{}: {error}", file.display()));
        for token in std::fs::read_to_string(&file).map_err(fault)?.lines() {
            match cloud.revoke(&SecretString::from(token)).await {
                Err(error) if error.status() == Some(404) => {}
                result => result?,
            }
        }
        std::fs::remove_file(&file).map_err(fault)?;
    }
    Ok(())
}

/// Keystone keeps a rule after its credential has gone. Those go whose path holds any of `parts`.
pub async fn delete_access_rules(cloud: &Cloud, parts: &[String]) -> Result<(), ApiError> {
    if parts.is_empty() {
        return Ok(());
    }
    for rule in list_own::<AccessRule>(cloud, "access_rules").await? {
        if parts.iter().any(|part| rule.path.contains(part)) {
            match cloud
                .delete(Request::delete(Service::Identity, &["users", cloud.user_id(), "access_rules", &rule.id]))
                .await
            {
                // Still in use, by a credential that the user made.
                Err(error) if error.status() == Some(403) => {}
                result => result?,
            }
        }
    }
    Ok(())
}
