//! The keys of Keystone's own methods, of which a login may need several.

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::credentials::domain;
use super::oauth::Endpoint;
use super::values::Values;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Factor {
    Password,
    Totp,
    ApplicationCredential,
    Token,
}

impl Factor {
    /// By its `auth_type`.
    pub(super) fn named(auth_type: &str) -> Option<Self> {
        match auth_type.strip_prefix("v3").unwrap_or(auth_type) {
            "applicationcredential" => Some(Self::ApplicationCredential),
            name => name.parse().ok(),
        }
    }

    /// Keystone's name for it.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Has no `Debug`, because of the credential's secret.
#[derive(Clone, Default)]
pub struct Factors {
    pub methods: Vec<Factor>,
    pub user: Option<Value>,
    pub password: Option<SecretString>,
    /// It serves one login.
    pub passcode: Option<SecretString>,
    pub application_credential: Value,
    pub token: Option<SecretString>,
}

impl Factors {
    pub(super) fn read(values: &mut Values, methods: Vec<Factor>) -> Option<Self> {
        let mut factors = Self::default();
        if methods.iter().any(|method| matches!(method, Factor::Password | Factor::Totp)) {
            // Keystone may ask for the one that `methods` lacks.
            factors.user = user(values);
            factors.password = values.text("password").map(Into::into);
            factors.passcode = values.text("passcode").map(Into::into);
        }
        for method in &methods {
            match method {
                Factor::Password => factors.password = Some(values.required("password")?.into()),
                Factor::Totp => {}
                Factor::ApplicationCredential => factors.application_credential = application_credential(values)?,
                Factor::Token => factors.token = Some(values.required("token")?.into()),
            }
        }
        Some(Self { methods, ..factors })
    }

    /// Those of `auth_methods`: a list, or in a variable names with commas between them.
    pub(super) fn read_listed(values: &mut Values) -> Option<Self> {
        let items = values.entry("auth_methods").map(|entry| entry.node.items()).unwrap_or_default();
        let names = match items {
            [] => values.required("auth_methods")?,
            items => items.iter().map(|item| item.text().unwrap_or_default()).collect::<Vec<_>>().join(","),
        };
        let mut methods = Vec::new();
        for name in names.split(',').map(|name| name.trim().to_lowercase()) {
            let Some(method) = Factor::named(&name) else {
                let hint = "list some of v3password, v3totp, v3applicationcredential and v3token";
                values.reject("auth_methods", &format!("has `{name}`, which is no method"), hint);
                return None;
            };
            methods.extend((!methods.contains(&method)).then_some(method));
        }
        Self::read(values, methods)
    }

    /// To Keystone, an OAuth 2 client is an application credential.
    pub(super) fn of_client(endpoint: &Endpoint) -> Option<Self> {
        let secret = endpoint.client.secret.as_ref()?.expose_secret();
        let application_credential = json!({"id": endpoint.client.id, "secret": secret});
        Some(Self { methods: vec![Factor::ApplicationCredential], application_credential, ..Self::default() })
    }
}

fn user(values: &mut Values) -> Option<Value> {
    match values.text("user_id") {
        Some(id) => Some(json!({"id": id})),
        None => Some(json!({"name": values.required("username")?, "domain": domain(values, "user")})),
    }
}

fn application_credential(values: &mut Values) -> Option<Value> {
    let named = match values.text("application_credential_name").filter(|_| !values.has("application_credential_id")) {
        Some(name) => user(values).map(|user| json!({"name": name, "user": user})),
        None => values.required("application_credential_id").map(|id| json!({"id": id})),
    };
    let secret = values.required("application_credential_secret");
    let mut credential = named?;
    credential["secret"] = secret?.into();
    Some(credential)
}
