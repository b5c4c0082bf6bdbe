//! Which of Nova's options are secrets, both to show the inventory and to write `nova.conf`.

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

/// Whether an option of this name may only come from a file or a Secret.
pub fn holds_secret(option: &str) -> bool {
    let option = &*option.to_ascii_lowercase().replace('-', "_");
    (SECRET_NAMES.contains(&option) || SECRET_ENDINGS.iter().any(|end| option.ends_with(end)))
        && !NO_SECRETS.contains(&option)
}
