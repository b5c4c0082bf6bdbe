//! When the certificates in `bootstrap.ign` run out. The installer makes several that last one day.

use std::path::Path;

use jiff::Timestamp;
use x509_parser::pem::Pem;

use super::config::{Config, MAX_MIB, inline_content};
use super::{BOOTSTRAP, CLOUD_CA};
use crate::base::error::{Error, Result};

/// The installer's own certificates. The user's trust bundles may well hold an expired root, to no harm.
const INSTALLER_FOLDER: &str = "/opt/openshift/tls/";

/// The path and the end of the certificate that expires first.
pub fn earliest_expiry(dir: &Path) -> Result<Option<(String, Timestamp)>> {
    let name = dir.join(BOOTSTRAP);
    let (config, mut room, mut expiries) = (Config::load(&name)?, MAX_MIB << 20, Vec::new());
    for file in config.list("/storage/files") {
        let path = file["path"].as_str().filter(|&path| path.starts_with(INSTALLER_FOLDER) && path != CLOUD_CA);
        let Some((path, content)) = path.and_then(|path| Some((path, inline_content(file)?))) else {
            continue;
        };
        room = room.checked_sub(content.len() as u64).ok_or_else(|| {
            let files = format!("{}: the files in {INSTALLER_FOLDER}", name.display());
            Error::refused(format!("{files} unpack to more than the limit of {MAX_MIB} MiB"))
        })?;
        let blocks = Pem::iter_from_buffer(&content).map_while(std::result::Result::ok);
        let end = blocks.filter_map(|block| Some(block.parse_x509().ok()?.validity().not_after.timestamp())).min();
        expiries.extend(end.and_then(|end| Timestamp::from_second(end).ok()).map(|end| (path.to_owned(), end)));
    }
    Ok(expiries.into_iter().min_by_key(|(_, end)| *end))
}
