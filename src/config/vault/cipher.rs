//! Ansible Vault's formats 1.1 and 1.2.

use std::num::NonZeroU32;

use ctr::cipher::{KeyIvInit, StreamCipher};
use data_encoding::HEXLOWER_PERMISSIVE as HEX;
use ring::{hmac, pbkdf2};

pub const MARK: &str = "$ANSIBLE_VAULT;";
const ROUNDS: NonZeroU32 = NonZeroU32::new(10_000).unwrap();

pub struct Envelope {
    salt: Vec<u8>,
    signature: Vec<u8>,
    ciphertext: Vec<u8>,
}

impl Envelope {
    /// Any white space may part the lines, since YAML folds those of a value that lacks its `|`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let header = Vec::from_iter(words.next()?.strip_prefix(MARK)?.split(';'));
        if !matches!(header[..], ["1.1" | "1.2", "AES256", ..]) {
            return None;
        }
        let body = HEX.decode(String::from_iter(words).as_bytes()).ok()?;
        let mut parts = body.split(|byte| *byte == b'\n').map(|part| HEX.decode(part).ok());
        Some(Self { salt: parts.next()??, signature: parts.next()??, ciphertext: parts.next()?? })
    }

    /// `None` for a wrong password, which cannot be told from an altered text.
    pub fn open(&self, password: &[u8]) -> Option<Vec<u8>> {
        let mut derived = [0; 80];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, &self.salt, password, &mut derived);
        let (key, rest) = derived.split_at(32);
        let (signing_key, counter) = rest.split_at(32);
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, signing_key), &self.ciphertext, &self.signature).ok()?;
        let mut plain = self.ciphertext.clone();
        ctr::Ctr128BE::<aes::Aes256>::new_from_slices(key, counter).ok()?.apply_keystream(&mut plain);
        let padding = usize::from(*plain.last()?);
        plain.truncate(plain.len().checked_sub(padding)?);
        Some(plain)
    }
}
