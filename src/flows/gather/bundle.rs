//! Unpacks what a machine sends, so that every file of it passes the redactor. None of its names is trusted.

use std::io::{self, Read};
use std::path::{Component, Path};

use flate2::read::GzDecoder;

use crate::base::error::{Error, Result};

pub const LARGEST_PACKED: u64 = 256 << 20;
const LARGEST_UNPACKED: u64 = 1 << 30;
/// These hold the pull secret, in encodings that no redactor knows.
const LEFT_OUT: [&str; 3] = ["rendered-assets", "bootstrap/mcs", "machineconfigs"];

/// Each file's path below the bundle's top folder, and its text.
pub fn unpack(packed: &[u8]) -> Result<Vec<(String, String)>> {
    files(packed).map_err(|error| Error::failed(format!("what it sent cannot be unpacked: {error}")))
}

fn files(packed: &[u8]) -> io::Result<Vec<(String, String)>> {
    let (mut files, mut room) = (Vec::new(), LARGEST_UNPACKED);
    for entry in tar::Archive::new(GzDecoder::new(packed).take(LARGEST_UNPACKED)).entries()? {
        let entry = entry?;
        let name = plain(&entry.path()?);
        if !entry.header().entry_type().is_file() || name.is_empty() || LEFT_OUT.iter().any(|it| name.contains(it)) {
            continue;
        }
        let (name, content): (&str, Box<dyn Read>) = match name.strip_suffix(".gz") {
            Some(name) => (name, Box::new(GzDecoder::new(entry))),
            None => (&name, Box::new(entry)),
        };
        let mut bytes = Vec::new();
        // A log that was cut short is still evidence.
        _ = content.take(room).read_to_end(&mut bytes);
        room -= bytes.len() as u64;
        if room == 0 {
            return Err(io::Error::other(format!("it holds over {} MiB", LARGEST_UNPACKED >> 20)));
        }
        files.push((name.to_owned(), String::from_utf8_lossy(&bytes).into_owned()));
    }
    Ok(files)
}

fn plain(path: &Path) -> String {
    let parts = path.components().skip(1).filter(|part| matches!(part, Component::Normal(_)));
    let parts = parts.map(|part| part.as_os_str().to_string_lossy().replace(char::is_control, "_"));
    parts.collect::<Vec<_>>().join("/")
}
