//! The keys of OpenID Connect, and of Keystone's OAuth 2 endpoint.

use reqwest::Url;
use secrecy::SecretString;

use super::checked_url;
use super::values::Values;

#[derive(Clone)]
pub struct Client {
    pub id: String,
    /// A public client has none.
    pub secret: Option<SecretString>,
}

/// Where Keystone gives a client its token.
#[derive(Clone)]
pub struct Endpoint {
    pub url: Url,
    pub client: Client,
}

impl Endpoint {
    pub(super) fn with_secret(values: &mut Values) -> Option<Self> {
        let secret = values.required("oauth2_client_secret");
        Self::read(values, secret.map(Into::into))
    }

    pub(super) fn with_certificate(values: &mut Values) -> Option<Self> {
        if !values.has("cert") {
            values.reject("auth_type", "needs a client certificate", "set `cert` and `key`, or OS_CERT and OS_KEY");
        }
        Self::read(values, None)
    }

    fn read(values: &mut Values, secret: Option<SecretString>) -> Option<Self> {
        let (url, id) = (values.required("oauth2_endpoint"), values.required("oauth2_client_id"));
        Some(Self { url: checked_url(values, "oauth2_endpoint", &url?)?, client: Client { id: id?, secret } })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GrantType {
    Password,
    ClientCredentials,
    AuthorizationCode,
    DeviceCode,
}

impl GrantType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Password => "password",
            Self::ClientCredentials => "client_credentials",
            Self::AuthorizationCode => "authorization_code",
            Self::DeviceCode => "urn:ietf:params:oauth:grant-type:device_code",
        }
    }
}

/// Keystone's side of single sign-on.
#[derive(Clone)]
pub struct Federation {
    pub identity_provider: String,
    pub protocol: String,
    /// The user's, and later the last that the provider gave.
    pub access_token: Option<SecretString>,
    /// `None` where the user brings the access token.
    pub provider: Option<Provider>,
}

/// The identity provider's side.
#[derive(Clone)]
pub struct Provider {
    pub grant: GrantType,
    pub client: Client,
    pub scope: String,
    /// The field of its reply that Keystone is shown.
    pub token_field: String,
    pub discovery_endpoint: Option<Url>,
    pub token_endpoint: Option<Url>,
    pub device_endpoint: Option<Url>,
    /// Only ever discovered.
    pub authorization_endpoint: Option<Url>,
    pub user: Option<(String, SecretString)>,
    /// The field of the password grant that takes a one-time code.
    pub otp_key: Option<String>,
    /// That code, or the authorization code. It serves one login.
    pub code: Option<SecretString>,
    pub redirect_uri: Option<String>,
    pub code_challenge_method: Option<String>,
    pub refresh_token: Option<SecretString>,
}

impl Federation {
    pub(super) fn read(values: &mut Values, grant: Option<GrantType>) -> Option<Self> {
        let (identity_provider, protocol) = (values.required("identity_provider"), values.required("protocol"));
        let (access_token, provider) = match grant {
            Some(grant) => (None, Some(Provider::read(values, grant)?)),
            None => (Some(values.required("access_token")?.trim().into()), None),
        };
        Some(Self { identity_provider: identity_provider?, protocol: protocol?, access_token, provider })
    }
}

impl Provider {
    fn read(values: &mut Values, grant: GrantType) -> Option<Self> {
        let is_device = grant == GrantType::DeviceCode;
        let mut url = |key: &str, needed: bool| {
            if needed && !values.has(key) && !values.has("discovery_endpoint") {
                let hint = "it is the identity provider's URL that ends in /.well-known/openid-configuration";
                values.reject("auth_type", &format!("needs discovery_endpoint or {key}"), hint);
            }
            values.text(key).and_then(|text| checked_url(values, key, &text))
        };
        let discovery_endpoint = url("discovery_endpoint", false);
        let token_endpoint = url("access_token_endpoint", true);
        let device_endpoint = url("device_authorization_endpoint", is_device);
        let code_challenge_method = values.text("code_challenge_method").filter(|_| is_device);
        if code_challenge_method.as_deref().is_some_and(|method| !matches!(method, "S256" | "plain")) {
            values.reject("code_challenge_method", "is not known", "use S256 or plain");
        }
        let (user, code_keys) = match grant {
            GrantType::Password => {
                (values.required("username").zip(values.required("password").map(Into::into)), &["passcode"][..])
            }
            _ => (None, &["code", "authorization_code"][..]),
        };
        Some(Self {
            grant,
            client: Client { id: values.required("client_id")?, secret: values.text("client_secret").map(Into::into) },
            scope: values.first(&["openid_scope", "scope"]).map_or_else(|| "openid profile".into(), |(_, it)| it),
            token_field: values.text("access_token_type").unwrap_or_else(|| "access_token".into()),
            discovery_endpoint,
            token_endpoint,
            device_endpoint,
            authorization_endpoint: None,
            user,
            otp_key: values.text("idp_otp_key").filter(|_| grant == GrantType::Password),
            code: values.first(code_keys).map(|(_, code)| code.into()),
            redirect_uri: values.text("redirect_uri"),
            code_challenge_method,
            refresh_token: None,
        })
    }
}
