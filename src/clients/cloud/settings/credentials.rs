//! How to log in, and to which project.

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::factors::{Factor, Factors};
use super::oauth::{Endpoint, Federation, GrantType};
use super::values::{Entry, Values};
use crate::config::files::yaml::{self, Node};

/// The keys that say who and where, none of which is secret.
pub const NAMING_KEYS: [&str; 20] = [
    "username",
    "user_id",
    "user_domain_name",
    "user_domain_id",
    "project_name",
    "project_id",
    "project_domain_name",
    "project_domain_id",
    "trust_id",
    "application_credential_id",
    "application_credential_name",
    "identity_provider",
    "protocol",
    "client_id",
    "openid_scope",
    "discovery_endpoint",
    "access_token_endpoint",
    "device_authorization_endpoint",
    "oauth2_endpoint",
    "oauth2_client_id",
];
const LASTING_SECRETS: [&str; 5] =
    ["password", "application_credential_secret", "token", "client_secret", "oauth2_client_secret"];
/// These soon end, so the variable's is newer than any file's.
const FLEETING_SECRETS: [&str; 3] = ["passcode", "code", "access_token"];

const TRUST: &str = "OS-TRUST:trust";

#[derive(Clone)]
pub enum Method {
    Keystone(Factors),
    Federated(Box<Federation>),
    /// Keystone's OAuth 2 endpoint, which knows the client by its certificate.
    Certificate(Endpoint),
}

#[derive(Clone)]
pub struct Credentials {
    pub auth_type: String,
    pub method: Method,
    /// Gives a token that every request carries beside Keystone's.
    pub bearer: Option<Endpoint>,
    /// `None` leaves it to the credential, or to the user's default project.
    pub scope: Option<Value>,
    secrets: Vec<SecretString>,
}

impl Credentials {
    pub(super) fn read(values: &mut Values) -> Option<Self> {
        let auth_type = auth_type(values);
        let mut bearer = None;
        let federated = |values: &mut Values, grant| Some(Method::Federated(Federation::read(values, grant)?.into()));
        let method = match auth_type.as_str() {
            "v3multifactor" => Factors::read_listed(values).map(Method::Keystone),
            "v3oidcpassword" => federated(values, Some(GrantType::Password)),
            "v3oidcclientcredentials" => federated(values, Some(GrantType::ClientCredentials)),
            "v3oidcauthcode" => federated(values, Some(GrantType::AuthorizationCode)),
            "v3oidcdeviceauthz" => federated(values, Some(GrantType::DeviceCode)),
            "v3oidcaccesstoken" => federated(values, None),
            "v3oauth2clientcredential" => {
                bearer = Endpoint::with_secret(values);
                bearer.as_ref().and_then(Factors::of_client).map(Method::Keystone)
            }
            "v3oauth2mtlsclientcredential" => Endpoint::with_certificate(values).map(Method::Certificate),
            other => match Factor::named(other) {
                Some(factor) => Factors::read(values, vec![factor]).map(Method::Keystone),
                None => return refuse(values, other),
            },
        };
        let scope = if method.as_ref().is_none_or(Method::takes_scope) { project(values) } else { None };
        let keys = LASTING_SECRETS.into_iter().chain(FLEETING_SECRETS);
        let secrets = keys.filter_map(|key| Some(values.entry(key)?.node.text()?.into())).collect();
        Some(Self { auth_type, method: method?, bearer, scope, secrets })
    }

    /// The scope that leads to `project_id` again, whatever has been renamed since the first login.
    pub fn scope_again(&self, project_id: &str) -> Option<Value> {
        let by_id = || self.method.takes_scope().then(|| json!({"project": {"id": project_id}}));
        self.scope.clone().filter(|_| self.is_trust()).or_else(by_id)
    }

    fn is_trust(&self) -> bool {
        self.scope.as_ref().is_some_and(|scope| scope.get(TRUST).is_some())
    }

    /// Whether gophercloud reads these keys, and they last.
    pub(super) fn suit_the_installer(&self) -> bool {
        let Method::Keystone(factors) = &self.method else { return false };
        let lasts = matches!(factors.methods[..], [Factor::Password | Factor::ApplicationCredential]);
        let is_plain = self.auth_type != "v3multifactor" && self.bearer.is_none() && !self.is_trust();
        lasts && is_plain && factors.passcode.is_none()
    }

    /// The user's token, when that is all there is to log in with.
    pub fn token(&self) -> Option<&SecretString> {
        match &self.method {
            Method::Keystone(factors) if factors.methods == [Factor::Token] => factors.token.as_ref(),
            _ => None,
        }
    }

    pub(super) fn secrets(&self) -> Vec<String> {
        self.secrets.iter().map(|secret| secret.expose_secret().to_owned()).collect()
    }
}

impl Method {
    pub fn is_application_credential(&self) -> bool {
        matches!(self, Self::Keystone(factors) if factors.methods.contains(&Factor::ApplicationCredential))
    }

    /// An application credential has its project, and Keystone refuses a scope beside it.
    fn takes_scope(&self) -> bool {
        !self.is_application_credential() && !matches!(self, Self::Certificate(_))
    }
}

/// Adds the `OS_*` variables that hold a login's codes and its client's secret, also to a named cloud.
pub(super) fn add_secrets_from_variables(values: &mut Values) {
    let missing = ["client_secret", "oauth2_client_secret"].into_iter().filter(|key| !values.has(key));
    for key in missing.chain(FLEETING_SECRETS).collect::<Vec<_>>() {
        let origin = format!("OS_{}", key.to_uppercase());
        if let Ok(text) = std::env::var(&origin) {
            values.set(key, Entry { node: Node::new(0, yaml::Value::Scalar { text, quoted: true }), origin });
        }
    }
}

/// In one spelling. Without the key, the others decide.
fn auth_type(values: &mut Values) -> String {
    let has_credential = values.has("application_credential_id") || values.has("application_credential_name");
    match values.text("auth_type").map(|name| name.to_lowercase()).as_deref() {
        None if has_credential => "v3applicationcredential",
        None | Some("password") if values.has("token") && !values.has("password") => "token",
        None | Some("v3password") => "password",
        Some("applicationcredential") => "v3applicationcredential",
        Some("v3token") => "token",
        Some(other) => other,
    }
    .to_owned()
}

fn refuse<T>(values: &mut Values, auth_type: &str) -> Option<T> {
    let (fault, hint) = match auth_type {
        "v3tokenlessauth" => (
            "gives no token, so it reaches no service but Keystone",
            "with that certificate, use v3oauth2mtlsclientcredential if the cloud has it; or use an application credential",
        ),
        _ => (
            "is not supported",
            "use password, v3applicationcredential, token, v3totp, v3multifactor, v3oidcpassword, v3oidcdeviceauthz, \
             v3oidcauthcode, v3oidcclientcredentials, v3oidcaccesstoken, v3oauth2clientcredential or \
             v3oauth2mtlsclientcredential; with another login, `openstack application credential create` makes a credential",
        ),
    };
    values.reject("auth_type", &format!("`{auth_type}` {fault}"), hint);
    None
}

fn project(values: &mut Values) -> Option<Value> {
    if let Some(id) = values.text("trust_id") {
        return Some(json!({TRUST: {"id": id}}));
    }
    if !values.has("project_id") && !values.has("project_name") {
        ["project_name", "project_id", "trust_id"].into_iter().for_each(|key| values.reject_misspelling_of(key));
        if values.has("system_scope") {
            values.reject(
                "system_scope",
                "gives no project to build in",
                "set project_name or project_id in its place",
            );
        }
    }
    let project = match values.text("project_id") {
        Some(id) => json!({"id": id}),
        None => json!({"name": values.text("project_name")?, "domain": domain(values, "project")}),
    };
    Some(json!({"project": project}))
}

/// The domain of the `user` or the `project`: its own, else the shared one, else the user's, else Keystone's default.
pub(super) fn domain(values: &mut Values, of: &str) -> Value {
    let stems = [&format!("{of}_domain"), "domain", "default_domain", "user_domain"];
    let keys: Vec<String> =
        stems.iter().flat_map(|stem| ["_id", "_name", ""].map(|end| format!("{stem}{end}"))).collect();
    match values.first(&keys) {
        Some((key, id)) if key.ends_with("_id") || key == "default_domain" => json!({"id": id}),
        Some((_, name)) => json!({"name": name}),
        None => json!({"id": "default"}),
    }
}
