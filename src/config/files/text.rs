//! Bytes to text: UTF-8, or UTF-16 with its byte order mark, and any line ending.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::base::error::{Class, Error, Problem, Result};

const GARBLED: [char; 2] = [char::REPLACEMENT_CHARACTER, '\0'];
const MIB: u64 = 1 << 20;
/// A system's whole CA bundle is about a quarter of a mebibyte.
const MAX_TEXT_MIB: u64 = 4;

/// The file's text, with `\n` ending each line. A byte of some older encoding becomes U+FFFD, so that it can stand in a
/// comment; whoever takes a value from the text refuses that with [`is_garbled`].
pub fn read_text(path: &Path) -> Result<String> {
    decode(&path.display().to_string(), &read_bytes(path, MAX_TEXT_MIB)?)
}

/// For a file that has no comments, since all of it is one value.
pub fn read_secret(path: &Path) -> Result<String> {
    let text = read_text(path)?;
    refuse_garbled(&path.display().to_string(), &text).map(|()| text)
}

/// The file as it is, unless it is over `limit_mib`.
pub fn read_bytes(path: &Path, limit_mib: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit_mib * MIB + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::refused(format!("cannot read {}: {error}", path.display())))?;
    if bytes.len() as u64 > limit_mib * MIB {
        let message = format!("{} is larger than the limit of {limit_mib} MiB", path.display());
        return Err(Error::refused(message).hint("check that this is the file you meant"));
    }
    Ok(bytes)
}

/// `name` says in messages where the bytes came from.
pub fn decode(name: &str, bytes: &[u8]) -> Result<String> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    // No comment holds a NUL, and UTF-16 without its mark is full of them.
    refuse_any_of(&['\0'], name, &text).map(|()| text)
}

pub fn is_garbled(text: &str) -> bool {
    text.contains(GARBLED)
}

/// The caller puts the place in front.
pub fn garbled() -> Problem {
    Problem::new("this is not UTF-8 text").hint("save the file as UTF-8, or as UTF-16 with a byte order mark")
}

pub(super) fn garbled_at(name: &str, line: usize) -> Error {
    Error { class: Class::Refused, problems: vec![garbled()] }.context(format!("{name}:{line}"))
}

fn refuse_any_of(characters: &[char], name: &str, text: &str) -> Result<()> {
    text.lines().position(|line| line.contains(characters)).map_or(Ok(()), |index| Err(garbled_at(name, index + 1)))
}

pub(super) fn refuse_garbled(name: &str, text: &str) -> Result<()> {
    refuse_any_of(&GARBLED, name, text)
}
