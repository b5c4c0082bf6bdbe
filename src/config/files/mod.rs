//! Files as people save them: any common encoding in, messages with file and line out.

mod duration;
pub mod json;
#[cfg(test)]
mod tests;
mod text;
pub mod yaml;

use std::io::Write;
use std::path::Path;

pub use duration::parse_duration;
pub use text::{decode, garbled, is_garbled, read_bytes, read_secret, read_text};

use crate::base::error::{Error, Result};

/// Levels of lists and maps, in YAML and JSON alike.
const MAX_DEPTH: usize = 64;

/// As [`replace_private`], for a place that the user chose: a link stays a link, and its target is replaced.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    replace_private(&path.canonicalize().unwrap_or_else(|_| path.to_owned()), bytes)
}

/// Replaces `path` in one step with a file that only its owner can read. A link's target is left alone.
pub fn replace_private(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(folder_of(path))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))
}

/// Saves `bytes` as `path`, or as `path.2` and so on, so that no earlier backup is lost.
pub fn back_up(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut candidate = path.to_owned();
    for number in 2_usize.. {
        match std::fs::read(&candidate) {
            Ok(kept) if kept == bytes => break,
            Err(_) if !candidate.exists() => return write_private(&candidate, bytes),
            _ => candidate = path.with_added_extension(number.to_string()),
        }
    }
    Ok(())
}

/// The folder that holds `path`, which is `.` for a bare file name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
