//! Where the image comes from, and which checksums it must have.

use std::fmt;
use std::path::PathBuf;

use reqwest::Url;
use serde_json::Value;

use crate::base::error::{Error, Result};
use crate::clients::installer::{self, INSTALLER};
use crate::config::files;
use crate::config::inventory::{ImageOrigin, ImageSource};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    File(PathBuf),
    Url(Url),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source {
    pub location: Location,
    /// Each is the SHA-256 either of the file as it is fetched or of its decompressed form.
    pub checksums: Vec<String>,
}

impl Source {
    pub async fn resolve(wanted: &ImageSource) -> Result<Source> {
        let mut source = match &wanted.origin {
            ImageOrigin::File(path) => Source { location: Location::File(path.clone()), checksums: Vec::new() },
            ImageOrigin::Url(url) => Source { location: url_location(url)?, checksums: Vec::new() },
            ImageOrigin::Stream(Some(path)) => from_stream(&files::read_text(path)?, &wanted.architecture)
                .map_err(|error| error.context(path.display()))?,
            ImageOrigin::Stream(None) => from_stream(&installer::stream_metadata().await?, &wanted.architecture)
                .map_err(|error| error.context(INSTALLER))?,
        };
        source.checksums.extend(wanted.sha256.iter().map(|sum| sum.to_ascii_lowercase()));
        Ok(source)
    }

    /// Without a checksum, only TLS vouches for what is downloaded.
    pub fn needs_https(&self) -> bool {
        self.checksums.is_empty()
    }

    /// For an image's property, which the whole project can read and Nova limits to 255 characters.
    pub fn label(&self) -> String {
        let text = match &self.location {
            Location::File(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            url => url.to_string(),
        };
        text.chars().skip(text.chars().count().saturating_sub(255)).collect()
    }
}

/// Leaves out the parts of a URL that can hold a password or a signature.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Location::File(path) => path.display().fmt(f),
            Location::Url(url) => write!(f, "{}{}", url.origin().ascii_serialization(), url.path()),
        }
    }
}

fn url_location(text: &str) -> Result<Location> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(Location::Url).ok_or_else(|| Error::refused("the image's location is not an http or https URL"))
}

fn from_stream(text: &str, architecture: &str) -> Result<Source> {
    let hint = "Use what `openshift-install coreos print-stream-json` prints";
    let stream: Value = serde_json::from_str(text)
        .map_err(|error| Error::refused(format!("the stream metadata is not JSON: {error}")).hint(hint))?;
    let formats = |entry: &Value| entry.pointer("/artifacts/openstack/formats")?.as_object().cloned();
    let Some(offered) = formats(&stream["architectures"][architecture]) else {
        let all = stream["architectures"].as_object().into_iter().flatten();
        let others: Vec<&str> =
            all.filter(|(_, entry)| formats(entry).is_some()).map(|(name, _)| name.as_str()).collect();
        let error = Error::refused(format!("the stream metadata has no OpenStack image for {architecture}"));
        return Err(match others.as_slice() {
            [] => error.hint(hint),
            others => error.hint(format!("Set os_image_source.architecture to one of: {}", others.join(", "))),
        });
    };
    let disk = ["qcow2.gz", "qcow2.xz", "qcow2"]
        .into_iter()
        .find_map(|format| offered.get(format))
        .or(offered.values().next());
    let field = |key: &str| disk?.get("disk")?.get(key)?.as_str();
    let (Some(location), Some(sha256)) = (field("location"), field("sha256")) else {
        return Err(Error::refused("the stream metadata's OpenStack image has no location or no sha256").hint(hint));
    };
    let checksums = [sha256].into_iter().chain(field("uncompressed-sha256")).map(str::to_ascii_lowercase).collect();
    Ok(Source { location: url_location(location)?, checksums })
}
