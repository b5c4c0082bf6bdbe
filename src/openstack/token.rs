//! The token in the bootstrap shim. It lies in Nova's user data, so it is the narrowest that the cloud allows.

use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::server::{CREDENTIAL_KEY, POOL_KEY, Server};
use super::{Context, Op, World, ignition};
use crate::base::error::{Error, Problem, Result};
use crate::base::events::Verb;
use crate::base::random::random_hex;
use crate::base::step::Step;
use crate::clients::cloud::{ApiError, Cloud, Named, Request, Service, Token, Tolerant};
use crate::config::files;
use crate::openstack::kind::Kind;
use crate::openstack::plan::{Draft, Planner};

const CREDENTIAL_LIFE: SignedDuration = SignedDuration::from_hours(3);
const MOST_MIX_UPS: u32 = 3;
const MIX_UP_PAUSE: Duration = Duration::from_millis(100);
/// The microversion from which Nova shows a server's user data, by default to administrators.
const SHOWS_USER_DATA: u16 = 3;

/// What a credential may do with its roles.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    OneDownload,
    Project,
}

/// One of ours.
#[derive(Debug, Clone, Deserialize)]
pub struct Credential {
    #[serde(default)]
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

/// Why a way to the config could not be used.
pub enum Failure {
    /// The cloud does not allow it, so a wider one may do.
    Denied(Error),
    /// The download got 401.
    Unauthorized(Error),
    /// These roles will not do, and others may.
    Forbidden(Error),
    Final(Error),
}

impl Failure {
    pub fn into_error(self) -> Error {
        let (Self::Denied(error) | Self::Unauthorized(error) | Self::Forbidden(error) | Self::Final(error)) = self;
        error
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        let is_final = error.is_outage() || error.is_stopped() || error.needs_person();
        if is_final { Self::Final(error.into()) } else { Self::Denied(error.into()) }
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
async fn list_own<T: serde::de::DeserializeOwned + Send>(cloud: &Cloud, collection: &str) -> Result<Vec<T>, ApiError> {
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
    let here = list_in_project(cloud).await?.into_iter();
    Ok(here.filter(|credential| credential.name.starts_with(&name_prefix(infra_id))).collect())
}

/// Keystone's listing spans all of the user's projects.
pub async fn list_in_project(cloud: &Cloud) -> Result<Vec<Credential>, ApiError> {
    let all: Vec<Credential> = list_own(cloud, "application_credentials").await?;
    Ok(all.into_iter().filter(|credential| credential.project_id.as_deref() == Some(cloud.project_id())).collect())
}

/// Where plain tokens wait to be revoked, one a line. Keystone revokes a token only for someone who shows it.
pub fn plain_file(dir: &std::path::Path, infra_id: &str) -> PathBuf {
    dir.join(".upi").join(format!("{infra_id}-bootstrap-token"))
}

fn plain_tokens(context: &Context) -> Option<PathBuf> {
    Some(plain_file(context.ignition.dir.as_deref()?, context.owner.infra_id.as_deref()?))
}

/// `admin`, Swift's `ResellerAdmin`, a vendor's `cloud_admin` and the like, and the role of OpenStack's own services.
fn is_privileged(role: &Named) -> bool {
    let name = role.name.to_lowercase();
    name.contains("admin") || name == "service"
}

/// Any process on the bootstrap server can read its user data.
pub fn refuse_privileged(roles: &[Named]) -> Result<()> {
    let Some(role) = roles.iter().find(|role| is_privileged(role)) else { return Ok(()) };
    Err(Error::refused(format!(
        "the only token to be had gives the role `{}`, and any process on the bootstrap server could read it",
        role.name
    ))
    .hint(
        "Log in without an administrator's role; or by password, as a member of the project who may make application \
         credentials; or serve bootstrap.ign yourself and set `os_ignition_url`",
    ))
}

/// Whether this login may be able to make a credential with fewer rights than an administrator's.
pub fn can_narrow(cloud: &Cloud) -> bool {
    !cloud.is_restricted() && !cloud.roles().iter().all(is_privileged)
}

pub fn ordinary_roles(cloud: &Cloud) -> Vec<&Named> {
    cloud.roles().iter().filter(|role| !is_privileged(role)).collect()
}

/// The sets of roles to try for a credential, from the least: each ordinary role alone, then all of them.
pub fn role_choices(cloud: &Cloud, scope: Scope, proven: bool, in_glance: bool) -> Vec<Vec<&Named>> {
    let rank = |role: &Named| match role.name.to_lowercase().as_str() {
        // Glance's default policy refuses a reader, so it is worth a try only where no access rule confines the role.
        "reader" if proven && scope == Scope::Project => 0,
        "member" => 1,
        "_member_" => 2,
        _ => 3,
    };
    let mut ordinary = ordinary_roles(cloud);
    ordinary.sort_by_key(|role| (rank(role), &role.name));
    // Unproven, the first choice is final. Glance takes a member, but each cloud has its own role for Swift.
    let alone = ordinary.iter().filter(|role| ordinary.len() > 1 && (proven || in_glance && rank(role) < 3));
    alone.map(|role| vec![*role]).chain((!ordinary.is_empty()).then(|| ordinary.clone())).collect()
}

/// `path` is that of the one download from Glance.
pub async fn credential(context: &Context, scope: Scope, roles: &[&Named], path: &str) -> Result<Grant, Failure> {
    let cloud = &context.cloud;
    if cloud.is_restricted() {
        return Err(Failure::Denied(Error::failed("the login is a restricted one, which may not make another")));
    }
    // With a secret of our own making, a credential whose reply was lost can still be used.
    let (secret, infra_id) = (random_hex(32)?, context.owner.infra_id.as_deref().unwrap_or_default());
    let name = format!("{}{}", name_prefix(infra_id), random_hex(4)?);
    let expires = Timestamp::from_second((cloud.now() + CREDENTIAL_LIFE).as_second()).unwrap_or(Timestamp::MAX);
    let roles: Vec<Value> = roles.iter().map(|role| json!({"id": role.id})).collect();
    let mut fields = json!({
        "name": name, "description": context.owner.mark(), "secret": secret, "expires_at": expires, "roles": roles,
    });
    if scope == Scope::OneDownload {
        fields["access_rules"] = json!([{"service": "image", "method": "GET", "path": path}]);
    }
    let credential = create_credential(cloud, &name, fields).await?;
    let failure = match cloud.token_for_credential(&credential.id, &secret).await {
        // Keystone adds the roles that ours imply.
        Ok(token) => match refuse_privileged(&token.roles) {
            Ok(()) => return Ok(Grant { token, credential: Some(credential) }),
            Err(error) => Failure::Forbidden(error),
        },
        Err(error) => error.into(),
    };
    delete_credential(cloud, &credential.id).await.map_err(Error::from)?;
    Err(failure)
}

pub async fn create_credential(cloud: &Cloud, name: &str, fields: Value) -> Result<Credential, ApiError> {
    let request = Request::post(Service::Identity, &["users", cloud.user_id(), "application_credentials"]);
    let request = request.json(json!({ "application_credential": fields }));
    let look = || async { Ok(list_in_project(cloud).await?.into_iter().find(|credential| credential.name == name)) };
    let mut mix_ups = 0;
    loop {
        match cloud.create(request.clone(), "application_credential", &look).await {
            // A threaded Keystone keeps one token for all its open requests, so now and then it judges ours by
            // someone else's. That says nothing about what the cloud allows.
            Err(error) if matches!(error.status(), Some(400 | 403)) && mix_ups < MOST_MIX_UPS => mix_ups += 1,
            outcome => return outcome,
        }
        tokio::time::sleep(MIX_UP_PAUSE * mix_ups).await;
    }
}

/// A token with all of the login's roles. Its holder can exchange it for the user's roles elsewhere, so those count.
pub async fn plain(context: &Context) -> Result<Grant, Failure> {
    let cloud = &context.cloud;
    let token = cloud.issue_token().await?;
    refuse_privileged(&token.roles).map_err(Failure::Denied)?;
    refuse_privileged(&cloud.roles_within_reach(&token.value).await?).map_err(Failure::Denied)?;
    if let Some(file) = plain_tokens(context) {
        let lines = format!("{}{}\n", std::fs::read_to_string(&file).unwrap_or_default(), token.value.expose_secret());
        // If this fails, so does the write.
        _ = std::fs::create_dir_all(files::folder_of(&file));
        if let Err(error) = files::write_private(&file, lines.as_bytes()) {
            let lasts = format!("the shim's token cannot be saved, so no later run can revoke it: {error}");
            context.events.warn(Problem::new(lasts));
        }
    }
    Ok(Grant { token, credential: None })
}

/// Takes back a grant that will not be used.
pub async fn withdraw(cloud: &Cloud, grant: &Grant) -> Result<(), ApiError> {
    match &grant.credential {
        Some(credential) => delete_credential(cloud, &credential.id).await,
        None => cloud.revoke(&grant.token.value).await,
    }
}

/// Its tokens stop working with it.
pub async fn delete_credential(cloud: &Cloud, id: &str) -> Result<(), ApiError> {
    cloud.delete(Request::delete(Service::Identity, &["users", cloud.user_id(), "application_credentials", id])).await
}

/// Credentials that a killed run made for a bootstrap server that it never created.
pub fn plan_unused(bootstrap: &Server, world: &World, planner: &mut Planner) {
    let keep = bootstrap.metadata.get(CREDENTIAL_KEY);
    if world.credentials.iter().any(|credential| Some(&credential.name) != keep) {
        let op =
            Op::with(&keep.cloned().unwrap_or_default(), async |context, keep| revoke(context, Some(keep), &[]).await);
        planner
            .add(Draft::new(Step::Bootstrap, Verb::Delete, &Kind::Token.key(&bootstrap.name), op).detail("not in use"));
    }
}

/// With `keep`, only the other credentials go, and plain tokens stay.
pub async fn revoke(context: &Context, keep: Option<&str>, image_ids: &[String]) -> Result<()> {
    let cloud = &context.cloud;
    // A credential that landed late names an image that has gone already.
    let mut paths = image_ids.to_vec();
    let infra_id = context.owner.infra_id.as_deref().unwrap_or_default();
    let credentials = list_all(cloud, infra_id).await?;
    if keep.is_none() && (credentials.is_empty() || cloud.is_restricted()) {
        revoke_embedded(context).await?;
        for id in image_ids {
            ignition::remove_copy(cloud, infra_id, id).await?;
        }
    }
    for credential in credentials {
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
            cloud.revoke(&SecretString::from(token)).await?;
        }
        std::fs::remove_file(&file).map_err(fault)?;
    }
    if keep.is_none() {
        cloud.revoke_issued().await?;
    }
    Ok(())
}

/// An administrator, such as one who reaps others' clusters, can read the token in a shim of ours and revoke it.
async fn revoke_embedded(context: &Context) -> Result<()> {
    let cloud = &context.cloud;
    let Some(name) = context.owner.named("bootstrap").filter(|_| cloud.is_admin()) else { return Ok(()) };
    let request = Request::get(Service::Compute, &["servers", "detail"]).query("name", format!("^{name}$"));
    let token_of = |server: &Value| {
        let shim = BASE64_STANDARD.decode(server["OS-EXT-SRV-ATTR:user_data"].as_str()?).ok()?;
        let shim: Value = serde_json::from_slice(&shim).ok()?;
        Some(SecretString::from(shim.pointer("/ignition/config/merge/0/httpHeaders/0/value")?.as_str()?))
    };
    let servers: Vec<Value> = cloud.list(request.microversion(SHOWS_USER_DATA), "servers").await?;
    // A shim that the user wrote may hold the token that they work with.
    let ours = servers.iter().filter(|server| server["name"] == name && server["metadata"][POOL_KEY].is_string());
    for token in ours.filter_map(token_of).collect::<Vec<_>>() {
        cloud.revoke(&token).await?;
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
            let request = Request::delete(Service::Identity, &["users", cloud.user_id(), "access_rules", &rule.id]);
            // Still in use, by a credential that the user made.
            cloud.delete(request).await.unless(403)?;
        }
    }
    Ok(())
}

/// Ends every access that was granted to these images.
pub fn revocation(image_ids: Vec<String>) -> Op {
    Op::new(async move |context, _| revoke(context, None, &image_ids).await)
}
