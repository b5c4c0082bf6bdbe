//! Keeps a second `upi` from changing the same cluster from the same folder.

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use ring::digest;

use crate::base::error::{Error, Result};

/// The lock is on the folder itself, so it needs no write access and outlives a deleted `.upi/`.
pub struct FolderLock {
    _held: Option<Arc<File>>,
}

/// A process works in one folder, and may take its lock again while it has it.
static HELD: Mutex<Weak<File>> = Mutex::new(Weak::new());

impl FolderLock {
    pub fn take(dir: &Path) -> Result<Self> {
        let mut held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = held.upgrade().or_else(|| File::open(dir).ok().map(Arc::new));
        // Any other error is that of a network file system, which cannot lock a folder.
        if let Some(Err(TryLockError::WouldBlock)) = folder.as_deref().map(File::try_lock) {
            return Err(Error::refused(format!("another upi is at work in {}", dir.display()))
                .hint("Wait for it to end, or stop it; `upi status` and `upi plan` can run beside it"));
        }
        *held = folder.as_ref().map(Arc::downgrade).unwrap_or_default();
        Ok(Self { _held: folder })
    }
}

/// The same for every run that [`FolderLock`] keeps apart, and different for any other.
pub fn holder_name(dir: &Path) -> String {
    let mut facts = format!("{:?}", dir.canonicalize().ok());
    for file in ["/proc/sys/kernel/random/boot_id", "/proc/sys/kernel/hostname"] {
        facts += &fs::read_to_string(file).unwrap_or_default();
    }
    #[cfg(unix)]
    if let Ok(folder) = fs::metadata(dir) {
        use std::os::unix::fs::MetadataExt;
        // Two containers on one host can have the same name and path for different folders.
        facts += &format!("{}:{}", folder.dev(), folder.ino());
    }
    data_encoding::HEXLOWER.encode(&digest::digest(&digest::SHA256, facts.as_bytes()).as_ref()[..6])
}
