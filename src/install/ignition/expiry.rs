//! When the certificates in `bootstrap.ign` run out. The installer makes several that last one day.

use std::path::Path;

use jiff::Timestamp;
use x509_parser::pem::Pem;

use super::config::{Config, inline_content};
use super::{BOOTSTRAP, CLOUD_CA};
use crate::error::Result;

/// The installer's own certificates. The user's trust bundles may well hold an expired root, to no harm.
const INSTALLER_FOLDER: &str = "/opt/openshift/tls/";

/// The path and the end of the certificate that expires first.
pub fn earliest_expiry(dir: &Path) -> Result<Option<(String, Timestamp)>> {
    let config = Config::load(&dir.join(BOOTSTRAP))?;
    let expiries = config.list("/storage/files").iter().filter_map(|file| {
        let path = file.get("path")?.as_str().filter(|&path| path.starts_with(INSTALLER_FOLDER) && path != CLOUD_CA)?;
        let content = inline_content(file)?;
        let blocks = Pem::iter_from_buffer(&content).map_while(std::result::Result::ok);
        let end = blocks.filter_map(|block| Some(block.parse_x509().ok()?.validity().not_after.timestamp())).min()?;
        Some((path.to_owned(), Timestamp::from_second(end).ok()?))
    });
    Ok(expiries.min_by_key(|(_, end)| *end))
}
