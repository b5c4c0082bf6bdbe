//! Bytes to text: UTF-8 or UTF-16, with or without a byte order mark, and any line ending.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{Error, Result};

const MIB: u64 = 1 << 20;
/// A system's whole CA bundle is about a quarter of a mebibyte.
const MAX_TEXT_MIB: u64 = 4;

/// The file's text, with `\n` ending each line.
pub fn read_text(path: &Path) -> Result<String> {
    decode(&path.display().to_string(), &read_bytes(path, MAX_TEXT_MIB)?)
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
    let decoded = match bytes {
        [0xEF, 0xBB, 0xBF, rest @ ..] => utf8(rest),
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes),
        _ => utf8(bytes),
    };
    let readable = match decoded {
        Ok(text) => match text.split_once('\0') {
            None => return Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
            Some((before, _)) => before.to_owned(),
        },
        Err(before) => before,
    };
    let line = readable.matches('\n').count() + 1;
    Err(Error::refused(format!("{name}:{line}: this is not UTF-8 or UTF-16 text")).hint("save the file as UTF-8"))
}

/// Fails with the text before the fault. An accent in some older encoding is let pass in a comment,
/// where nothing has to be guessed about it.
fn utf8(bytes: &[u8]) -> Result<String, String> {
    let mut text = String::with_capacity(bytes.len());
    for line in bytes.split_inclusive(|&byte| byte == b'\n') {
        if line.utf8_chunks().next().is_some_and(|start| !start.invalid().is_empty() && !opens_comment(start.valid())) {
            return Err(text);
        }
        text.push_str(&String::from_utf8_lossy(line));
    }
    Ok(text)
}

fn opens_comment(line: &str) -> bool {
    let all_closed = |code: &str| ['\'', '"'].iter().all(|&quote| code.matches(quote).count().is_multiple_of(2));
    line.trim_start().starts_with('#') || line.split_once(" #").is_some_and(|(code, _)| all_closed(code))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        let Ok(character) = character else { return Err(text) };
        text.push(character);
    }
    if odd_byte.is_empty() { Ok(text) } else { Err(text) }
}
