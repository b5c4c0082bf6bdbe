//! Which names are those of secrets.

/// A name that ends in one of these is that of a secret, where `password_file` or `private_network` is not.
const ENDINGS: [&str; 10] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "apikey",
    "api_key",
    "secret_key",
    "private_key",
];
const LAST_WORDS: [&str; 2] = ["pass", "pw"];
const SECRET_WORDS: [&str; 8] =
    ["pass", "secret", "token", "credential", "private", "cookie", "transport_url", "connection"];
/// Options that Nova or one of its libraries treats as secret, in any section.
const SECRET_NAMES: [&str; 14] = [
    "access_token",
    "approle_role_id",
    "approle_secret_id",
    "authorization_code",
    "backend_argument",
    "code",
    "connection",
    "fixed_key",
    "passcode",
    "password",
    "secret",
    "slave_connection",
    "sql_connection",
    "token",
];
const SECRET_ENDINGS: [&str; 6] = ["_password", "_secret", "_secret_key", "_token_id", "hmac_keys", "transport_url"];
/// Switches that only sound like secrets.
const NO_SECRETS: [&str; 2] = ["inject_password", "enable_instance_password"];

/// Whether an option of Nova may only come from a file or a Secret.
pub fn holds_secret(option: &str) -> bool {
    let option = &*option.to_ascii_lowercase().replace('-', "_");
    (SECRET_NAMES.contains(&option) || SECRET_ENDINGS.iter().any(|end| option.ends_with(end)))
        && !NO_SECRETS.contains(&option)
}

/// Surely enough that its value is hidden wherever it turns up.
pub fn names_secret(name: &str) -> bool {
    let name = name.to_lowercase().replace('-', "_");
    ENDINGS.iter().any(|ending| name.ends_with(ending))
        || name.rsplit(['_', '/', '.']).next().is_some_and(|word| LAST_WORDS.contains(&word))
}

/// Likely enough that its value is hidden where it stands.
pub(super) fn may_name_secret(key: &str) -> bool {
    let key = key.to_lowercase();
    SECRET_WORDS.iter().any(|word| key.contains(word)) || key.ends_with("_key") || holds_secret(&key)
}
