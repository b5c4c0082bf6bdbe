//! The cluster's own login to OpenStack: making it for the installer, proving it, and replacing it in a running cluster.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use super::lifecycle::health::Check;
use super::lifecycle::is_running;
use super::{ClusterHandle, Pass, Run};
use crate::base::error::{Error, Origin, Problem, Result};
use crate::base::events::{Task, Verb};
use crate::base::step::Step;
use crate::clients::cloud::{Cloud, Settings};
use crate::clients::kubernetes::{CLOUD_SECRET, Kube, Operator, some_of};
use crate::config::install::credential::{Credential, NAME_PREFIX};
use crate::engine::plan::Outline;
use crate::openstack::kind::Kind;
use crate::openstack::record::{Change, credential_tag};
use crate::openstack::{World, credential, token};

const STEP: Step = Step::SecurityGroups;
/// The operators copy it within seconds, and then restart their pods.
const ADOPTION_LIMIT: Duration = Duration::from_secs(20 * 60);

fn task(verb: Verb, name: impl Into<String>) -> Task {
    Task::new(STEP, verb, Kind::Credential.name(), name)
}

impl ClusterHandle {
    /// Logs in with those keys, and asks Neutron something.
    async fn prove(&self, settings: &Settings, origin: &str, keys: &[(&str, &String)]) -> Result<()> {
        let (settings, route) = (settings.with_login(origin, keys)?, self.cloud.route());
        let other = Cloud::connect(&settings, route, 1, self.events.clone(), self.stop.clone()).await?;
        if other.project_id() != self.cloud.project_id() {
            let message = format!("it leads to the project `{}`", other.project_name());
            return Err(Error::failed(message).of(Origin::Rejection));
        }
        Ok(other.has_extension("security-group").await.map(drop)?)
    }

    /// One that does not work is taken back.
    async fn make_credential(&self, settings: &Settings, label: &str) -> Result<Credential> {
        let made = credential::create(&self.cloud, label).await?;
        match self.prove(settings, &made.name(), &made.keys()).await {
            Ok(()) => Ok(made),
            Err(error) => {
                token::delete_credential(&self.cloud, &made.id).await?;
                let hint =
                    "A user's multi-factor rules must name `application_credential` alone; ask the cloud's operator";
                Err(Error::failed(format!("the new application credential does not work: {error}")).hint(hint))
            }
        }
    }

    /// Leaves a credential that works in the folder, as the cloud `name`.
    pub async fn provide_credential(&self, settings: &Settings, dir: &Path, name: &str) -> Result<()> {
        let (file, earlier) = (Credential::file(dir), Credential::load(dir));
        if earlier.is_none() && file.exists() {
            return Err(Error::refused(format!("{} is not one that upi wrote", file.display())).hint("Move it away"));
        }
        let (place, authorities) = (settings.place(self.cloud.region()), settings.ca_certificates());
        let save = |credential: &Credential| credential.save(dir, name, place.clone(), authorities);
        if let Some(earlier) = earlier.as_ref().filter(|earlier| !earlier.id.is_empty()) {
            match self.prove(settings, &file.display().to_string(), &earlier.keys()).await {
                Err(error) if error.has(Origin::Rejection) => {}
                proof => return proof.and_then(|()| save(earlier)),
            }
        }
        credential::check_login(&self.cloud)?;
        let label = earlier.map_or_else(credential::new_label, |earlier| Ok(earlier.label))?;
        let planned = Credential { label, id: String::new(), secret: String::new() };
        let making = async {
            // Its name is written down first, so that what a killed run made is found.
            save(&planned)?;
            for unusable in credential::list(&self.cloud, &[planned.label.clone()].into()).await? {
                token::delete_credential(&self.cloud, &unusable.id).await?;
            }
            save(&self.make_credential(settings, &planned.label).await?)
        };
        let making = async { self.events.begin_task(task(Verb::Create, planned.name())).end(making.await) };
        let outline = Outline::of([(task(Verb::Create, planned.name()), false)]);
        self.carry_out(Pass::of(STEP, outline, making)).await.map(drop)
    }
}

impl Run {
    /// The whole of `upi credentials rotate`.
    pub async fn rotate_credential(&self, settings: &Settings) -> Result<()> {
        let (handle, kube) = (&self.handle, self.kube().await?);
        credential::check_login(&handle.cloud)?;
        loop {
            let world = self.observe(&self.cluster.machines()).await?;
            world.record.refuse_stopped()?;
            let Some(group) = world.master_group().filter(|_| is_running(&world)) else {
                return Err(Error::refused("this cluster is not installed").hint("`upi status` says what to do next"));
            };
            let Some(stored) = kube.insist(|| kube.cloud_secret()).await? else {
                return Err(Error::refused(format!(
                    "the cluster has no {CLOUD_SECRET}, so there is nothing to rotate"
                ))
                .hint("With `platform: none` it needs none"));
            };
            stored.login()?;
            let rotation = Rotation::plan(self, &kube, &world, &group.common.id).await?;
            if handle.carry_out(Pass::of(STEP, rotation.outline(), rotation.perform(settings))).await? {
                return Ok(());
            }
        }
    }

    /// `None` for a cluster that stores no login, or cannot be asked.
    pub async fn check_credential(&self, kube: &Kube, settings: &Settings) -> Option<Check> {
        let stored = kube.briefly(kube.cloud_secret()).await.ok()??;
        let faults = async {
            let keys = stored.login()?;
            let keys: Vec<(&str, &String)> = keys.iter().map(|(key, value)| (key.as_str(), value)).collect();
            let fault =
                |error| format!("{CLOUD_SECRET} does not log in: {error}; `upi credentials rotate` replaces it");
            Ok(Vec::from_iter(self.handle.prove(settings, CLOUD_SECRET, &keys).await.err().map(fault)))
        };
        Some(Check::new("credential", faults.await))
    }

    /// A bootstrap server would hand the cluster the folder's credential, which `down` may have deleted since.
    pub(super) async fn refuse_dead_credential(&self) -> Result<()> {
        let Some(own) = Credential::load(&self.dir).filter(|own| !own.id.is_empty()) else { return Ok(()) };
        let file = Credential::file(&self.dir);
        match self.handle.cloud.token_for_credential(&own.id, &own.secret).await {
            Err(error) if matches!(error.status(), Some(401 | 404)) => {
                Err(Error::refused(format!("the credential in {} no longer logs in", file.display())).hint(
                    "The Ignition configs hold it, so make them anew in an empty folder with `upi prepare`. If the \
                     installer was not given that file, delete it",
                ))
            }
            outcome => Ok(outcome.map(drop)?),
        }
    }
}

struct Rotation<'a> {
    run: &'a Run,
    kube: &'a Kube,
    group_id: &'a str,
    label: String,
    /// Of all that `upi` has made for this cluster, by whichever user.
    old_labels: BTreeSet<String>,
    /// Those of them that are this user's.
    old: Vec<token::Credential>,
}

impl<'a> Rotation<'a> {
    async fn plan(run: &'a Run, kube: &'a Kube, world: &World, group_id: &'a str) -> Result<Self> {
        let old_labels = credential::labels(world, Some(&run.cluster));
        let old = credential::list(&run.handle.cloud, &old_labels).await?;
        Ok(Self { run, kube, group_id, label: credential::new_label()?, old_labels, old })
    }

    fn tasks(&self) -> [Task; 3] {
        [
            task(Verb::Create, format!("{NAME_PREFIX}{}", self.label)),
            Task::new(STEP, Verb::Update, "secret", CLOUD_SECRET),
            Task::new(STEP, Verb::Wait, "cluster", "operators"),
        ]
    }

    fn outline(&self) -> Outline {
        let deletions = self.old.iter().map(|old| task(Verb::Delete, &old.name));
        Outline::of(self.tasks().into_iter().chain(deletions).map(|task| (task, false)))
    }

    /// A run that is cut short leaves a login that works, and the next deletes whatever it made.
    async fn perform(&self, settings: &Settings) -> Result<()> {
        let (Run { handle, dir, .. }, kube, [making, storing, waiting]) = (self.run, self.kube, self.tasks());
        // An operator that is unwell already has another cause, or needs this very change.
        let mut ailing = kube.insist(|| kube.operators()).await?;
        ailing.retain(|operator| operator.fault().is_some() || operator.is_progressing());
        let new = async {
            Change { add: vec![credential_tag(&self.label)], remove: Vec::new() }
                .write(&handle.cloud, self.group_id)
                .await?;
            handle.make_credential(settings, &self.label).await
        };
        let new = handle.events.begin_task(making).end(new.await).map_err(Error::after_changes)?;
        let adoption = async {
            handle.events.begin_task(storing).end(kube.store_credential(&new).await)?;
            if Credential::load(dir).is_some() {
                new.supersede(dir)?;
            }
            let look = async || {
                let (stale, operators) = futures::try_join!(kube.stale_copies(&new.id), kube.operators())?;
                let unsettled = operators.iter().filter(|it| !it.stable(kube.now())).map(Operator::name);
                let unsettled = Vec::from_iter(unsettled.filter(|name| ailing.iter().all(|it| it.name() != *name)));
                Ok(match (stale.is_empty(), unsettled.is_empty()) {
                    (false, _) => Some(format!("yet to be copied into {}", some_of(&stale))),
                    (_, false) => Some(format!("waiting for operators to settle: {}", some_of(&unsettled))),
                    _ => None,
                })
            };
            let progress = handle.events.begin_task(waiting);
            let failure = "the operators did not take up the new credential, so the old one is kept";
            progress.end(kube.wait(failure, &progress, ADOPTION_LIMIT, look).await)?;
            self.delete_old().await
        };
        adoption.await.map_err(Error::after_changes)
    }

    async fn delete_old(&self) -> Result<()> {
        let ClusterHandle { cloud, events, .. } = &self.run.handle;
        self.run.handle.keep_lease().await?;
        for old in &self.old {
            let deleting = async { Ok(token::delete_credential(cloud, &old.id).await?) };
            events.begin_task(task(Verb::Delete, &old.name)).end(deleting.await)?;
        }
        for name in credential::out_of_reach(&self.old_labels, &self.old) {
            events.warn(Problem::new(format!("the application credential {name} {}", credential::OUT_OF_REACH)));
        }
        if self.old.is_empty() {
            events.note(
                "upi has deleted no earlier login; revoke the cluster's old one yourself, if nothing else uses it",
            );
        }
        let remove = self.old_labels.iter().map(|label| credential_tag(label)).collect();
        Change { add: Vec::new(), remove }.write(cloud, self.group_id).await
    }
}
