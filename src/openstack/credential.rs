//! The application credentials that `upi` makes for a cluster to log in with. Each belongs to the user who made it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::token::{self, Credential as Listed};
use super::{Op, World};
use crate::base::error::{Error, Result};
use crate::base::random::random_hex;
use crate::clients::cloud::{ApiError, Cloud};
use crate::config::install::credential::{Credential, NAME_PREFIX};
use crate::config::inventory::Cluster;

const DESCRIPTION: &str = "Created by upi for a cluster to log in with. `upi down` deletes it";

pub const OUT_OF_REACH: &str = "is gone, or can only be deleted by the user who made it, with an unrestricted login";

pub fn new_label() -> Result<String> {
    random_hex(8)
}

/// Of all that `upi` has made for the cluster, by whichever user. The record lacks the folder's until the first `up`.
pub fn labels(world: &World, cluster: Option<&Cluster>) -> BTreeSet<String> {
    world.record.credentials.iter().chain(cluster.and_then(|cluster| cluster.credential.as_ref())).cloned().collect()
}

pub fn deletion(id: &str) -> Op {
    Op::with(&id.to_owned(), async |context, id| Ok(token::delete_credential(&context.cloud, id).await?))
}

/// Those with one of the labels that this login can delete.
pub async fn list(cloud: &Cloud, labels: &BTreeSet<String>) -> Result<Vec<Listed>, ApiError> {
    if labels.is_empty() || cloud.is_restricted() {
        return Ok(Vec::new());
    }
    let is_ours = |listed: &Listed| listed.name.strip_prefix(NAME_PREFIX).is_some_and(|label| labels.contains(label));
    Ok(token::list_in_project(cloud).await?.into_iter().filter(is_ours).collect())
}

/// Refuses a login that is known to be unable. It sends no request.
pub fn check_login(cloud: &Cloud) -> Result<()> {
    let why = if cloud.is_restricted() {
        "the login is a restricted application credential, which may not make another"
    } else if token::ordinary_roles(cloud).is_empty() {
        "the user has no role in the project but an administrator's, which a cluster must not get"
    } else {
        return Ok(());
    };
    Err(Error::refused(why).hint("Log in as a member of the project"))
}

/// Without expiry or access rules, and with all of the login's roles but an administrator's.
pub async fn create(cloud: &Cloud, label: &str) -> Result<Credential> {
    let mut made = Credential { label: label.to_owned(), id: String::new(), secret: random_hex(32)? };
    let roles: Vec<Value> = token::ordinary_roles(cloud).iter().map(|role| json!({"id": role.id})).collect();
    let fields = json!({"name": made.name(), "description": DESCRIPTION, "secret": made.secret, "roles": roles});
    made.id = token::create_credential(cloud, &made.name(), fields).await.map_err(explain)?.id;
    Ok(made)
}

fn explain(error: ApiError) -> Error {
    let hint = match error.status() {
        Some(400 | 404) => {
            "Roles that come only from a trust or from single sign-on's groups cannot be handed on. Ask the cloud's \
             operator to give your user a role in the project, or the identity provider an authorization_ttl"
        }
        Some(403) => {
            "A trust or this cloud's policy forbids it. Log in as yourself, or ask the operator for a service user"
        }
        _ => "Run the same command again",
    };
    let mut error = Error::from(error).context("cannot make an application credential");
    error.problems.iter_mut().for_each(|problem| problem.hint = Some(hint.to_owned()));
    error
}

/// The names of those on record that are not among the ones that this login can delete.
pub fn out_of_reach<'a>(labels: &'a BTreeSet<String>, listed: &'a [Listed]) -> impl Iterator<Item = String> {
    let names = labels.iter().map(|label| format!("{NAME_PREFIX}{label}"));
    names.filter(|name| listed.iter().all(|it| it.name != *name))
}
