//! Remembers where the folder's cluster is. In any other project `down` would find nothing, and `up` would build a
//! second cluster with the same keys.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::ClusterHandle;
use crate::base::error::{Error, Result};
use crate::config::files;

#[derive(PartialEq, Serialize, Deserialize)]
struct Note {
    /// The cluster's, so that a later one in the same folder is not bound by it.
    mark: String,
    project_id: String,
    project: String,
    region: Option<String>,
}

impl Note {
    fn place(&self) -> String {
        let region = self.region.as_ref().map(|region| format!(" in {region}")).unwrap_or_default();
        format!("the project `{}` ({}){region}", self.project, self.project_id)
    }
}

impl ClusterHandle {
    fn note_file(&self) -> Option<PathBuf> {
        Some(self.ignition.dir.as_deref()?.join(".upi/project.json"))
    }

    fn here(&self) -> Note {
        Note {
            mark: self.owner.mark(),
            project_id: self.cloud.project_id().to_owned(),
            project: self.cloud.project_name().to_owned(),
            region: self.cloud.region().map(str::to_owned),
        }
    }

    fn note(&self) -> Result<Option<Note>> {
        let Some(file) = self.note_file().filter(|file| file.exists()) else { return Ok(None) };
        serde_json::from_str(&files::read_text(&file)?).map(Some).map_err(|error| {
            Error::refused(format!("{} is damaged: {error}", file.display()))
                .hint("Delete it, and make sure that the cloud's settings lead to the cluster's project")
        })
    }

    fn is_about_us(&self, note: &Note) -> bool {
        self.owner.marks().contains(&note.mark)
    }

    /// Whether a run in this folder has seen the cluster, or begun it.
    pub(super) fn expects_cluster(&self) -> bool {
        self.note().is_ok_and(|note| note.is_some_and(|note| self.is_about_us(&note)))
    }

    pub fn refuse_another_project(&self) -> Result<()> {
        let (Some(note), here) = (self.note()?.filter(|note| self.is_about_us(note)), self.here()) else {
            return Ok(());
        };
        if (&note.project_id, &note.region) == (&here.project_id, &here.region) {
            return Ok(());
        }
        let file = self.note_file().unwrap_or_default();
        Err(Error::refused(format!(
            "this folder's cluster is in {}, but the login is to {}",
            note.place(),
            here.place()
        ))
        .hint(format!(
            "Check --cloud, OS_CLOUD and OS_REGION_NAME. To move the cluster, run `upi down` in its project \
                 first; if it is gone from there already, delete {}",
            file.display()
        )))
    }

    /// For when the cluster has been seen here, or is about to be made. Without a writable `.upi/` nothing is kept.
    pub(super) fn note_project(&self) {
        let here = self.here();
        if let Some(file) = self.note_file().filter(|_| self.note().is_ok_and(|note| note.as_ref() != Some(&here))) {
            _ = files::write_private(&file, serde_json::json!(here).to_string().as_bytes());
        }
    }

    /// For when nothing of the cluster is left here.
    pub(super) fn forget_project(&self) {
        if let Some(file) = self.note_file().filter(|_| self.expects_cluster()) {
            _ = fs::remove_file(file);
        }
    }
}
