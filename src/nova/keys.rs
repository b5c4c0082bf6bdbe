//! The secrets that `upi` makes once for a cluster, and then reads back from it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};

use crate::error::{Error, Result};

/// The Secret that holds them.
pub const SECRET: &str = "nova-generated";
const KEY_TYPE: &str = "ecdsa-sha2-nistp256";

#[derive(Clone)]
pub struct Generated(pub BTreeMap<String, String>);

impl Generated {
    /// Keeps what the cluster has, and makes whatever is missing.
    pub fn complete(mut have: BTreeMap<String, String>) -> Result<Self> {
        let random = SystemRandom::new();
        let no_randomness = || Error::failed("cannot make Nova's migration keys: the system gives no random numbers");
        for (private, public, prefix) in [("identity", "authorized_keys", ""), ("host_key", "known_hosts", "* ")] {
            if !have.contains_key(private) || !have.contains_key(public) {
                let (pem, line) = ssh_key(&random).ok_or_else(no_randomness)?;
                have.extend([(private.into(), pem), (public.into(), format!("{prefix}{line}\n"))]);
            }
        }
        if !have.contains_key("salt") {
            let mut salt = [0; 32];
            random.fill(&mut salt).map_err(|_| no_randomness())?;
            have.insert("salt".into(), STANDARD.encode(salt));
        }
        Ok(Self(have))
    }

    /// Changes with `text`, yet lets nobody who reads it test guesses at a password in the text.
    pub fn fingerprint(&self, text: &str) -> String {
        let salt = self.0.get("salt").map(String::as_bytes).unwrap_or_default();
        let tag = ring::hmac::sign(&ring::hmac::Key::new(ring::hmac::HMAC_SHA256, salt), text.as_bytes());
        tag.as_ref().iter().take(8).map(|byte| format!("{byte:02x}")).collect()
    }
}

/// A private key in PKCS #8, which OpenSSH reads, and its public line. P-256 is allowed in FIPS mode, unlike Ed25519.
fn ssh_key(random: &SystemRandom) -> Option<(String, String)> {
    let document = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, random).ok()?;
    let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, document.as_ref(), random).ok()?;
    let mut public = Vec::new();
    for field in [KEY_TYPE.as_bytes(), b"nistp256", pair.public_key().as_ref()] {
        public.extend(u32::try_from(field.len()).ok()?.to_be_bytes());
        public.extend(field);
    }
    let lines: String = document.as_ref().chunks(48).map(|chunk| STANDARD.encode(chunk) + "\n").collect();
    let label = "PRIVATE KEY";
    Some((
        format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n"),
        format!("{KEY_TYPE} {}", STANDARD.encode(public)),
    ))
}
