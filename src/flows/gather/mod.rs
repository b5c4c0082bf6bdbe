//! One archive of evidence about a cluster. Whatever cannot be read is named in it, and stops nothing else.

mod bundle;
mod cloud;
mod cluster;
mod machines;
mod services;

use std::fs;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::base::error::{Error, Problem, Result};
use crate::base::stop::Stop;
use crate::clients::kubernetes::Access;
use crate::config::files;
use crate::flows::ClusterHandle;
use crate::planning::teardown::Removal;
use crate::report::{self, Reporter};

enum Content {
    Text(String),
    Json(Value),
}

/// A file's name in the archive, and what it holds or why it is missing.
type Piece = (String, Result<Content>);

pub struct Sources<'a> {
    pub infra_id: &'a str,
    /// Or why the cloud cannot be reached.
    pub handle: Result<&'a ClusterHandle>,
    /// The installer's folder and its resolved inventory, unless the cluster is known only by its ID.
    pub folder: Option<(&'a Path, &'a Value)>,
    /// The way to its API, on the same condition.
    pub access: Option<Access>,
    pub ssh: bool,
}

pub struct Gathered {
    pub files: Vec<String>,
    pub missing: Vec<String>,
    pub diagnosis: Option<String>,
}

pub fn default_path(dir: &Path, infra_id: &str) -> PathBuf {
    dir.join(format!("upi-gather-{infra_id}-{}.tar.gz", Timestamp::now().strftime("%Y%m%d-%H%M%S")))
}

pub async fn write(path: &Path, sources: Sources<'_>, reporter: &Reporter, stop: &Stop) -> Result<Gathered> {
    let Sources { infra_id, handle, folder, access, ssh } = sources;
    let mut diagnosis = None;
    let from_cloud = async {
        let handle = handle?;
        let (world, unread) = Box::pin(handle.survey(None, &Removal::of(&[], false))).await?;
        let mut pieces = Box::pin(cloud::evidence(&handle.cloud, &world, unread)).await;
        if ssh {
            let found = Box::pin(machines::evidence(handle, &world)).await;
            pieces.extend(found.pieces);
            diagnosis = found.diagnosis;
        }
        Ok(pieces)
    };
    let from_cluster = async {
        let Some(access) = &access else { return Vec::new() };
        Box::pin(cluster::evidence(access, &reporter.events(), stop)).await
    };
    let (pieces, more) = tokio::join!(from_cloud, from_cluster);
    let mut pieces = pieces.unwrap_or_else(|error| vec![("openstack/".to_owned(), Err(error))]);
    pieces.extend(more);
    if let Some((dir, inventory)) = folder {
        pieces.push(("upi/inventory.json".to_owned(), Ok(Content::Json(inventory.clone()))));
        pieces.push(("upi/events.jsonl".to_owned(), Ok(Content::Text(report::logged_events(dir)))));
    }

    let (mut files, mut missing) = (Vec::new(), Vec::new());
    for (name, content) in pieces {
        match content {
            Ok(Content::Text(text)) => files.push((name, reporter.safe_text(&text))),
            Ok(Content::Json(value)) => files.push((name, reporter.safe_json(value))),
            Err(error) => missing.push(format!("{name}: {error}")),
        }
    }
    for gap in &missing {
        reporter.events().warn(Problem::new(format!("not gathered: {gap}")));
    }
    diagnosis.iter().for_each(|diagnosis| reporter.events().warn(Problem::new(diagnosis)));
    let version = env!("CARGO_PKG_VERSION");
    let about = json!({
        "infra_id": infra_id, "upi_version": version, "time": Timestamp::now(), "missing": missing,
        "diagnosis": diagnosis,
    });
    files.insert(0, ("about.json".to_owned(), reporter.safe_json(about)));
    let archive = pack(&format!("upi-gather-{infra_id}"), &files)
        .and_then(|archive| fs::create_dir_all(files::folder_of(path)).map(|()| archive))
        .map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))?;
    files::write_private(path, &archive)?;
    Ok(Gathered { files: files.into_iter().map(|(name, _)| name).collect(), missing, diagnosis })
}

fn pack(top: &str, files: &[(String, String)]) -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (name, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(Timestamp::now().as_second().unsigned_abs());
        archive.append_data(&mut header, format!("{}/{name}", file_name(top)), text.as_bytes())?;
    }
    archive.into_inner()?.finish()
}

/// A name from the cloud must not become a path.
fn file_name(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}
