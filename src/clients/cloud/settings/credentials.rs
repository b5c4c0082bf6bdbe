//! Who logs in, and to which project, in the form that Keystone takes.

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::values::Values;

/// The keys that say who and where, none of which is secret.
pub const NAMING_KEYS: [&str; 11] = [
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
];

const TRUST: &str = "OS-TRUST:trust";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    Password,
    ApplicationCredential,
    Token,
}

#[derive(Clone)]
pub struct Credentials {
    method: Method,
    /// The user or the application credential, without its secret.
    subject: Value,
    secret: SecretString,
    scope: Option<Value>,
}

impl Credentials {
    pub(super) fn read(values: &mut Values) -> Option<Self> {
        let method = method(values)?;
        let (subject, secret_key) = match method {
            Method::Password => (user(values), "password"),
            Method::ApplicationCredential => (application_credential(values), "application_credential_secret"),
            Method::Token => (Some(json!({})), "token"),
        };
        let secret = values.required(secret_key);
        // An application credential has its project, and Keystone refuses a scope beside it.
        let scope = if method == Method::ApplicationCredential { None } else { project(values) };
        Some(Self { method, subject: subject?, secret: secret?.into(), scope })
    }

    pub fn auth_type(&self) -> &'static str {
        match self.method {
            Method::Password => "password",
            Method::ApplicationCredential => "v3applicationcredential",
            Method::Token => "token",
        }
    }

    pub fn identity(&self) -> Value {
        let mut subject = self.subject.clone();
        match self.method {
            Method::Password => {
                subject["password"] = self.secret().into();
                json!({"methods": ["password"], "password": {"user": subject}})
            }
            Method::ApplicationCredential => {
                subject["secret"] = self.secret().into();
                json!({"methods": ["application_credential"], "application_credential": subject})
            }
            Method::Token => json!({"methods": ["token"], "token": {"id": self.secret()}}),
        }
    }

    pub fn scope(&self) -> Option<Value> {
        self.scope.clone()
    }

    /// The scope that leads to `project_id` again, whatever has been renamed since the first login.
    pub fn scope_again(&self, project_id: &str) -> Option<Value> {
        let trust = self.scope.clone().filter(|scope| scope.get(TRUST).is_some());
        trust.or_else(|| self.takes_scope().then(|| json!({"project": {"id": project_id}})))
    }

    pub fn takes_scope(&self) -> bool {
        self.method != Method::ApplicationCredential
    }

    /// The user's token, when that is all there is to log in with.
    pub fn token(&self) -> Option<&SecretString> {
        (self.method == Method::Token).then_some(&self.secret)
    }

    pub(super) fn secret(&self) -> &str {
        self.secret.expose_secret()
    }
}

fn method(values: &mut Values) -> Option<Method> {
    let has_credential = values.has("application_credential_id") || values.has("application_credential_name");
    match values.text("auth_type").map(|name| name.to_lowercase()).as_deref() {
        None if has_credential => Some(Method::ApplicationCredential),
        None | Some("password") if values.has("token") && !values.has("password") => Some(Method::Token),
        None | Some("password" | "v3password") => Some(Method::Password),
        Some("v3applicationcredential" | "applicationcredential") => Some(Method::ApplicationCredential),
        Some("token" | "v3token") => Some(Method::Token),
        Some(other) => {
            let hint = "use password, v3applicationcredential or token; with single sign-on, \
                        `openstack application credential create` makes a credential";
            values.reject("auth_type", &format!("`{other}` is not supported"), hint);
            None
        }
    }
}

fn user(values: &mut Values) -> Option<Value> {
    match values.text("user_id") {
        Some(id) => Some(json!({"id": id})),
        None => Some(json!({"name": values.required("username")?, "domain": domain(values, "user")})),
    }
}

fn application_credential(values: &mut Values) -> Option<Value> {
    match values.text("application_credential_name").filter(|_| !values.has("application_credential_id")) {
        Some(name) => Some(json!({"name": name, "user": user(values)?})),
        None => Some(json!({"id": values.required("application_credential_id")?})),
    }
}

/// `None` leaves it to the user's default project.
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
fn domain(values: &mut Values, of: &str) -> Value {
    let stems = [&format!("{of}_domain"), "domain", "default_domain", "user_domain"];
    let keys: Vec<String> =
        stems.iter().flat_map(|stem| ["_id", "_name", ""].map(|end| format!("{stem}{end}"))).collect();
    match values.first(&keys) {
        Some((key, id)) if key.ends_with("_id") || key == "default_domain" => json!({"id": id}),
        Some((_, name)) => json!({"name": name}),
        None => json!({"id": "default"}),
    }
}
