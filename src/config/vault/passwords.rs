//! Vault passwords, from wherever Ansible takes them.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use configparser::ini::Ini;

use crate::base::error::{Error, Result};
use crate::config::files::{folder_of, read_secret, read_text};

const PROMPTS: [&str; 2] = ["prompt", "prompt_ask_vault_pass"];
const NO_LABEL: &str = "default";

#[derive(clap::Args, Debug, Clone, Default)]
#[group(id = "vault")]
pub struct Options {
    /// A file that holds a password of Ansible Vault, or a program that prints one
    #[arg(long, alias = "vault-pass-file", global = true, value_name = "FILE")]
    vault_password_file: Vec<String>,
    /// Such a file or program with a label, or LABEL@prompt to be asked
    #[arg(long, global = true, value_name = "LABEL@SOURCE")]
    vault_id: Vec<String>,
    /// Ask for a password of Ansible Vault
    #[arg(long, alias = "ask-vault-password", global = true)]
    ask_vault_pass: bool,
}

/// The first `ansible.cfg`, under the variables that override it.
#[derive(Default)]
struct Settings {
    file: Ini,
    folder: PathBuf,
}

fn has_mode(path: &Path, bits: u32) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & bits != 0)
}

fn expand(path: &str) -> PathBuf {
    path.strip_prefix("~/").zip(std::env::home_dir()).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}

impl Settings {
    fn load() -> Result<Self> {
        let named = std::env::var("ANSIBLE_CONFIG").ok().map(|path| expand(&path));
        let named = named.map(|path| if path.is_dir() { path.join("ansible.cfg") } else { path });
        // It can name a program to run, so as in Ansible it does not count where anyone could have put it.
        let here = (!has_mode(Path::new("."), 0o002)).then(|| "./ansible.cfg".into());
        let mut places =
            named.into_iter().chain(here).chain(["~/.ansible.cfg", "/etc/ansible/ansible.cfg"].map(expand));
        let Some(path) = places.find(|path| path.is_file()) else { return Ok(Self::default()) };
        let mut file = Ini::new();
        file.set_inline_comment_symbols(Some(&[';']));
        file.read(read_text(&path)?).map_err(|why| Error::refused(format!("{}: {why}", path.display())))?;
        Ok(Self { file, folder: folder_of(&path).to_owned() })
    }

    /// With the folder that a relative path in it starts from.
    fn get(&self, key: &str) -> Option<(String, &Path)> {
        let variable = std::env::var(format!("ANSIBLE_{}", key.to_uppercase())).ok().map(|it| (it, Path::new(".")));
        variable.or_else(|| Some((self.file.get("defaults", key)?, &*self.folder))).filter(|it| !it.0.is_empty())
    }
}

impl Options {
    /// Reads the files, runs the programs and asks the questions.
    pub(super) fn passwords(&self) -> Result<Vec<String>> {
        let settings = Settings::load()?;
        let listed = settings.get("vault_identity_list").map(|it| it.0).unwrap_or_default();
        let ids =
            listed.split(',').map(str::trim).filter(|id| !id.is_empty()).chain(self.vault_id.iter().map(|it| &**it));
        let ids = ids.map(|id| id.split_once('@').unwrap_or((NO_LABEL, id))).map(|(label, source)| match source {
            _ if PROMPTS.contains(&source) => ask(label),
            _ => from_file(label, &expand(source)),
        });
        let usual = settings.get("vault_password_file").map(|(path, folder)| folder.join(expand(&path)));
        let files = self.vault_password_file.iter().map(|path| expand(path)).chain(usual);
        let mut passwords: Vec<String> =
            ids.chain(files.map(|path| from_file(NO_LABEL, &path))).collect::<Result<_>>()?;
        let is_true = |(word, _): (String, _)| ["1", "true", "yes", "on"].contains(&&*word.to_lowercase());
        if self.ask_vault_pass || (passwords.is_empty() && settings.get("ask_vault_pass").is_some_and(is_true)) {
            passwords.push(ask(NO_LABEL)?);
        }
        Ok(passwords)
    }
}

fn ask(label: &str) -> Result<String> {
    let terminal = console::Term::stderr();
    if !terminal.is_term() {
        return Err(
            Error::refused("there is no terminal to ask for the vault password on").hint("pass --vault-password-file")
        );
    }
    let answer = terminal
        .write_str(&format!("Vault password ({}): ", label.escape_debug()))
        .and_then(|()| terminal.read_secure_line());
    answer
        .map(|it| it.trim().to_owned())
        .map_err(|error| Error::refused(format!("cannot ask for the vault password: {error}")))
}

fn from_file(label: &str, path: &Path) -> Result<String> {
    let password =
        if path.is_file() && has_mode(path, 0o111) { run(label, path)? } else { read_secret(path)?.trim().to_owned() };
    if password.is_empty() {
        Err(Error::refused(format!("{} gave an empty vault password", path.display())))
    } else {
        Ok(password)
    }
}

/// It keeps the terminal, since it may ask for a passphrase.
fn run(label: &str, program: &Path) -> Result<String> {
    let is_client = program.file_stem().is_some_and(|stem| stem.to_string_lossy().ends_with("-client"));
    let mut command = Command::new(Path::new(".").join(program));
    command.args(if is_client { vec!["--vault-id", label] } else { Vec::new() });
    let failed =
        |why: String| Error::refused(format!("the vault password's program {} failed: {why}", program.display()));
    let output = command.stdin(Stdio::inherit()).stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| {
        failed(error.to_string()).hint("if the file holds the password itself, run `chmod -x` on it")
    })?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).trim_matches(['\r', '\n']).to_owned()),
        false => Err(failed(output.status.to_string())),
    }
}
