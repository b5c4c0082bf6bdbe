//! Files as people save them: any common encoding in, messages with file and line out.

mod duration;
pub mod json;
mod text;
pub mod yaml;

use std::io::Write;
use std::path::Path;

pub use duration::parse_duration;
pub use text::{decode, read_bytes, read_text};

use crate::error::{Error, Result};

/// Replaces `path` in one step with a file that only its owner can read.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> std::io::Result<()> {
        // A link stays a link: it is its target that gets replaced.
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut file = tempfile::NamedTempFile::new_in(folder_of(&target))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(&target)?;
        Ok(())
    };
    write().map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))
}

/// The folder that holds `path`, which is `.` for a bare file name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
