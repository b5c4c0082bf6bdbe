//! The secrets that `upi` makes once for a cluster, and then reads back from it.

use data_encoding::{BASE64, HEXLOWER};
use pem::{EncodeConfig, LineEnding, Pem};
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};

use super::authority::{self, Pair};
use super::inputs::Data;
use crate::base::error::{Error, Result};

/// The Secret that holds them.
pub const SECRET: &str = "nova-generated";
/// Shared with Neutron's metadata agent, unless the inventory names another.
pub const METADATA: &str = "metadata_secret";
/// A certificate's key in the Secret, and that of its private key.
type Names = [&'static str; 2];
/// Two authorities, so that the console proxy, which faces the users, holds nothing that a migration accepts.
pub const MIGRATION_CA: Names = ["migration_ca", "migration_ca_key"];
pub const CONSOLE_CA: Names = ["console_ca", "console_ca_key"];
pub const CONSOLE_CLIENT: Names = ["console_client", "console_client_key"];
/// Present where Nova ran before it had authorities. QEMU cannot add TLS to the console of a running guest.
const PLAIN_CONSOLES: &str = "plain_consoles";
const KEY_TYPE: &str = "ecdsa-sha2-nistp256";

#[derive(Clone)]
pub struct Generated(pub Data);

impl Generated {
    /// Keeps what the cluster has, and makes whatever is missing.
    pub fn complete(have: Data) -> Result<Self> {
        let mut all = Self(have);
        if !all.0.is_empty() && !all.0.contains_key(METADATA) && !all.0.contains_key(CONSOLE_CA[0]) {
            all.0.insert(PLAIN_CONSOLES.into(), "true".into());
        }
        all.pair(["authorized_keys", "identity"], || ssh_key(""))?;
        all.pair(["known_hosts", "host_key"], || ssh_key("* "))?;
        // Another cluster's authority may be trusted beside ours, so their names differ.
        let create = |purpose| authority::create(&format!("Nova {purpose} CA {}", random::<8>()?)).map_err(unusable);
        all.pair(MIGRATION_CA, || create("migration"))?;
        if all.held(CONSOLE_CA).is_none() {
            all.0.remove(CONSOLE_CLIENT[0]);
        }
        let console = all.pair(CONSOLE_CA, || create("console"))?;
        all.pair(CONSOLE_CLIENT, || authority::issue_client("nova-novncproxy", &console).map_err(unusable))?;
        for key in ["salt", METADATA] {
            all.0.entry(key.into()).or_insert(random::<32>()?);
        }
        Ok(all)
    }

    fn held(&self, [public, private]: Names) -> Option<Pair> {
        self.0.get(public).cloned().zip(self.0.get(private).cloned())
    }

    fn pair(&mut self, names: Names, make: impl FnOnce() -> Result<Pair>) -> Result<Pair> {
        let pair = self.held(names).map_or_else(make, Ok)?;
        self.0.extend(names.map(String::from).into_iter().zip([pair.0.clone(), pair.1.clone()]));
        Ok(pair)
    }

    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map(String::as_str).unwrap_or_default()
    }

    pub fn may_have_plain_consoles(&self) -> bool {
        self.0.contains_key(PLAIN_CONSOLES)
    }

    /// Changes with `text`, yet lets nobody who reads it test guesses at a password in the text.
    pub fn fingerprint(&self, text: &str) -> String {
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, self.get("salt").as_bytes());
        HEXLOWER.encode(&ring::hmac::sign(&key, text.as_bytes()).as_ref()[..8])
    }
}

fn unusable(error: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot make the keys of the Secret {SECRET}: {error}"))
}

fn random<const BYTES: usize>() -> Result<String> {
    let mut bytes = [0; BYTES];
    SystemRandom::new().fill(&mut bytes).map_err(unusable)?;
    Ok(HEXLOWER.encode(&bytes))
}

/// A public line, and its private key in PKCS #8, which OpenSSH reads. P-256 is allowed in FIPS mode, unlike Ed25519.
fn ssh_key(line_start: &str) -> Result<Pair> {
    let (algorithm, random) = (&ECDSA_P256_SHA256_ASN1_SIGNING, SystemRandom::new());
    let document = EcdsaKeyPair::generate_pkcs8(algorithm, &random).map_err(unusable)?;
    let pair = EcdsaKeyPair::from_pkcs8(algorithm, document.as_ref(), &random).map_err(unusable)?;
    let mut public = Vec::new();
    for field in [KEY_TYPE.as_bytes(), b"nistp256", pair.public_key().as_ref()] {
        public.extend(u32::try_from(field.len()).map_err(unusable)?.to_be_bytes());
        public.extend(field);
    }
    let unix = EncodeConfig::new().set_line_ending(LineEnding::LF);
    let private = pem::encode_config(&Pem::new("PRIVATE KEY", document.as_ref()), unix);
    Ok((format!("{line_start}{KEY_TYPE} {}\n", BASE64.encode(&public)), private))
}
