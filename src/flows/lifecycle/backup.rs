//! Takes a backup of etcd, and brings it to a folder here.

use std::fs::{self, DirBuilder};
use std::io::{BufWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::running::{RunningCluster, is_running};
use crate::base::error::{Class, Error, Problem, Result};
use crate::base::events::{Progress, Task, Verb};
use crate::base::step::Step;
use crate::clients::kubernetes::BackupFile;
use crate::engine::plan::Outline;
use crate::flows::Pass;

const ATTEMPTS: usize = 3;

pub struct Backup {
    /// A master whose member is healthy.
    pub master: String,
    pub to: PathBuf,
    /// Go ahead while the control plane is rolling out, as it is whenever a master is lost.
    pub force: bool,
}

impl Backup {
    pub fn task(&self) -> Task {
        let detail = format!("on {}, to {}", self.master, self.to.display());
        Task::new(Step::ControlPlane, Verb::Run, "backup-of", "etcd").detail(detail)
    }
}

fn cannot_write(folder: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::failed(format!("cannot write to {}: {error}", folder.display()))
}

impl RunningCluster<'_> {
    /// The whole of `upi backup`.
    pub async fn back_up(&self, to: PathBuf, force: bool) -> Result<()> {
        loop {
            let world = self.observe(&self.machines()).await?;
            world.record.refuse_stopped()?;
            if !is_running(&world) {
                return Err(Error::refused("this cluster is not installed").hint("`upi status` says what to do next"));
            }
            let backup = Backup { master: self.healthy_master(&world).await?, to: to.clone(), force };
            let pass = Pass::of(Step::ControlPlane, Outline::of([(backup.task(), false)]), self.take_backup(&backup));
            if self.run.handle.carry_out(pass).await? {
                return Ok(());
            }
        }
    }

    /// Each file has a hidden name until both have arrived whole, and the snapshot gets its own last.
    pub(super) async fn take_backup(&self, backup: &Backup) -> Result<()> {
        let (events, prefix) = (&self.run.handle.events, format!(".partial-{}.", self.run.infra_id()?));
        prepare(&backup.to, &prefix).map_err(|error| Error { class: Class::Refused, ..error })?;
        let progress = events.begin_task(backup.task());
        let fetching = async {
            let mut arrived = Vec::new();
            for file in self.kube.begin_backup(&self.node_name(&backup.master).await?, backup.force, &progress).await? {
                arrived.push((self.fetch(&file, &backup.to, &prefix, &progress).await?, backup.to.join(&file.name)));
            }
            for (draft, path) in arrived {
                draft.persist_noclobber(&path).map_err(|failure| cannot_write(&path)(failure.error))?;
                events.output("backup", path.display().to_string());
            }
            Ok(())
        };
        let fetched: Result<()> = fetching.await;
        let ended = self.kube.end_backup(&progress).await;
        let hint = "while an operator is progressing, wait for it, or take a backup with `upi backup --force`";
        progress.end(fetched.and(ended)).map_err(|error| error.context("the backup of etcd").hint(hint))
    }

    async fn fetch(&self, file: &BackupFile, to: &Path, prefix: &str, progress: &Progress) -> Result<NamedTempFile> {
        let mut attempt = 1;
        loop {
            let draft = NamedTempFile::with_prefix_in(prefix, to).map_err(cannot_write(to))?;
            let mut writer = BufWriter::new(draft.as_file());
            let fetched = self.kube.fetch_backup(file, &mut writer, progress).await;
            let written = writer.flush().and_then(|()| draft.as_file().sync_all()).map_err(cannot_write(to));
            drop(writer);
            match fetched {
                Err(error) if error.class == Class::Failed && attempt < ATTEMPTS => {
                    self.run.handle.events.warn(Problem::new(format!("{error}; fetching it again")));
                }
                fetched => return fetched.and(written).map(|()| draft),
            }
            attempt += 1;
        }
    }
}

/// Makes sure that the folder takes files, and clears it of what a killed run has left.
fn prepare(folder: &Path, prefix: &str) -> Result<()> {
    let prepared = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        for entry in fs::read_dir(folder)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(prefix) {
                fs::remove_file(entry.path())?;
            }
        }
        NamedTempFile::with_prefix_in(prefix, folder).map(drop)
    };
    prepared().map_err(cannot_write(folder)).map_err(|error| error.hint("name another folder for the backup"))
}
