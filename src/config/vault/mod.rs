//! Files and values that Ansible Vault has encrypted. No password is looked for until one of them is met.

mod cipher;
mod passwords;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use self::cipher::{Envelope, MARK};
pub use self::passwords::Options;
use crate::base::error::{Error, Result};
use crate::config::files::yaml::Node;

/// Each takes milliseconds on purpose.
const MOST_TEXTS: usize = 1000;

#[derive(Clone, Default)]
pub struct Vault(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    options: Options,
    passwords: Option<Result<Vec<String>>>,
    opened: HashMap<String, Option<Vec<u8>>>,
    secrets: Secrets,
}

#[derive(Clone, Default)]
pub struct Secrets {
    /// The values of `upi`'s and Ansible's own keys in an encrypted file, many of which are words such as `worker`.
    pub settings: BTreeSet<String>,
    pub others: BTreeSet<String>,
}

impl Secrets {
    fn add(&mut self, node: &Node, is_setting: bool) {
        let text = node.text().filter(|_| node.boolean().is_none()).map(str::to_owned);
        if is_setting {
            self.settings.extend(text)
        } else {
            self.others.extend(text)
        }
        node.items().iter().for_each(|item| self.add(item, is_setting));
        // A hook's moment is the name of a step, which events must still show.
        for (key, value) in
            node.entries().iter().filter(|(key, _)| !is_setting || !["before", "after"].contains(&&**key))
        {
            self.add(value, is_setting || key == "nova" || key.starts_with("os_") || key.starts_with("ansible_"));
        }
    }
}

pub fn is_encrypted(text: &str) -> bool {
    text.trim_start().starts_with(MARK)
}

impl Vault {
    pub fn new(options: Options) -> Self {
        Self(Arc::new(Mutex::new(State { options, ..State::default() })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Every password is tried, whatever its label. The caller says in an error where the text is.
    pub fn open(&self, text: &str) -> Result<Vec<u8>> {
        let State { options, passwords, opened, secrets } = &mut *self.state();
        let envelope = Envelope::parse(text).ok_or_else(|| {
            Error::refused("this is not a whole text of Ansible Vault 1.1 or 1.2")
                .hint("encrypt it again with ansible-vault")
        })?;
        let passwords = passwords.get_or_insert_with(|| options.passwords()).clone()?;
        if passwords.is_empty() {
            return Err(Error::refused("this is encrypted with Ansible Vault, and no password was given")
                .hint("pass --vault-password-file, --vault-id or --ask-vault-pass"));
        }
        if opened.len() >= MOST_TEXTS && !opened.contains_key(text) {
            return Err(Error::refused(format!("this is past the limit of {MOST_TEXTS} encrypted files and values"))
                .hint("encrypt whole files in place of single values"));
        }
        secrets.others.extend(passwords.iter().cloned());
        let plain = opened
            .entry(text.to_owned())
            .or_insert_with(|| passwords.iter().find_map(|it| envelope.open(it.as_bytes())));
        plain.clone().ok_or_else(|| {
            Error::refused("no vault password that was given opens this")
                .hint("check the password, and that the text is unaltered")
        })
    }

    /// Counts each value in what was decrypted as a secret.
    pub fn guard(&self, decrypted: &Node) {
        self.state().secrets.add(decrypted, false);
    }

    pub fn secrets(&self) -> Secrets {
        self.state().secrets.clone()
    }
}
