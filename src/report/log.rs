//! The private log of events in `DIR/.upi/`: the current file and the one before it.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 4 << 20;

/// The older file, then the current one.
fn files(folder: &Path) -> [PathBuf; 2] {
    ["events.1.jsonl", "events.jsonl"].map(|name| folder.join(".upi").join(name))
}

pub fn logged_events(folder: &Path) -> String {
    let contents = files(folder).map(|file| fs::read(file).unwrap_or_default());
    String::from_utf8_lossy(&contents.concat()).into_owned()
}

pub struct Log {
    folder: PathBuf,
    file: File,
    size: u64,
}

impl Log {
    pub fn open(folder: &Path) -> io::Result<Self> {
        DirBuilder::new().mode(0o700).create(folder.join(".upi")).ok();
        let [_, current] = files(folder);
        if current.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("not a regular file"));
        }
        let file = OpenOptions::new().create(true).append(true).mode(0o600).open(current)?;
        Ok(Self { folder: folder.to_owned(), size: file.metadata()?.len(), file })
    }

    pub fn append(&mut self, line: &str) -> io::Result<()> {
        if self.size >= MAX_BYTES {
            let [older, current] = files(&self.folder);
            fs::rename(current, older)?;
            *self = Self::open(&self.folder)?;
        }
        self.size += line.len() as u64 + 1;
        self.file.write_all(format!("{line}\n").as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_log_is_private_and_bounded() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = Log::open(folder.path()).unwrap();
        let line = "x".repeat((1 << 20) - 1);
        (0..20).for_each(|_| log.append(&line).unwrap());
        assert_eq!(fs::read_dir(folder.path().join(".upi")).unwrap().count(), 2);
        for file in files(folder.path()).map(|path| path.metadata().unwrap()) {
            assert_eq!((file.len(), file.permissions().mode() & 0o777), (MAX_BYTES, 0o600));
        }
    }
}
