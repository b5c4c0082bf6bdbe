//! `up` and `plan`: applies the objects stage by stage, each once the one before it is ready.

use serde_json::Value;

use super::api::Api;
use super::catalog::Catalog;
use super::conditions::briefly;
use super::drains::is_drained;
use super::objects::{HOST_IMAGES, POOL, Stage, guards};
use super::survey::{Observed, Wanted, is_compute, is_retired};
use super::{Nova, change, keys, readiness, reboots, schema};
use crate::base::error::{Error, Problem, Result};
use crate::base::events::{Task, Verb};
use crate::clients::kubernetes::{Effect, Object, some_of};

/// A host can be up a moment before it has written the record that discovery looks for.
const DISCOVERIES: usize = 5;

fn verb(object: &Object, effect: Effect) -> Option<Verb> {
    match effect {
        Effect::Nothing => None,
        Effect::Create | Effect::Replace if object.is("Job") => Some(Verb::Run),
        Effect::Create => Some(Verb::Create),
        Effect::Update | Effect::Replace => Some(Verb::Update),
    }
}

impl Nova {
    /// Changes nothing. `leaving` are the workers that the same run prunes, or makes anew.
    pub async fn plan(&self, leaving: &[String]) -> Result<Vec<Task>> {
        let (survey, api, mut changes) = self.vet().await?;
        let of = |verb, object: &Object| change(verb, object.kind.noun, object.name(), "");
        changes.splice(..0, survey.wanted.iter().filter_map(|it| Some(of(verb(&it.object, it.effect)?, &it.object))));
        let migrates = survey.job(Stage::Schema).is_some_and(|job| job.effect != Effect::Nothing);
        if migrates || self.schema_record(&survey).await?.is_some() {
            changes.push(change(
                Verb::Update,
                "config-map",
                schema::RECORD,
                "which images have run against which schema",
            ));
        }
        changes.extend(reboots::changes(&survey));
        changes.extend(self.plan_hosts(&survey, &api, leaving).await);
        let passing = Vec::from_iter(leaving.iter().filter_map(|host| self.passing_guard(host)));
        let guards = survey.wanted.iter().filter(|it| it.stage == Stage::Guards).map(|it| &it.object);
        changes.extend(guards.filter(|it| passing.iter().any(|name| name == it.name())).map(|it| of(Verb::Delete, it)));
        let stays = stranded(&survey).iter().any(|host| !leaving.contains(host));
        changes.extend(survey.surplus().filter(|it| !stays || self.isolates_a_pool(it)).map(|it| of(Verb::Delete, it)));
        Ok(changes)
    }

    /// Refuses what cannot be done. Also returns the changes to Keystone's catalog.
    async fn vet(&self) -> Result<(Observed, Api, Vec<Task>)> {
        let survey = self.survey().await?;
        survey.permit(&self.settings)?;
        let (api, mut changes) = (self.api(&survey.inputs).await?, Vec::new());
        if let Some(plane) = &self.settings.control_plane {
            changes = Catalog::read(&api, &self.settings).await?.edits(Some(plane))?.changes();
        }
        self.refuse_reboots(&survey, &api).await?;
        Ok((survey, api, changes))
    }

    /// What brings the hosts into service. A Nova that does not answer may be what the rest of the plan mends.
    async fn plan_hosts(&self, survey: &Observed, api: &Api, leaving: &[String]) -> Vec<Task> {
        let hosts = self.settings.hosts();
        let retired = survey.nodes.iter().filter(|node| is_retired(node) && hosts.iter().any(|it| it == node.name()));
        let mut changes =
            Vec::from_iter(retired.map(|node| change(Verb::Update, "node", node.name(), "back into Nova")));
        let asking = briefly(async { futures::try_join!(api.hosts(), api.mapped_hosts()) });
        let has_run = survey.live.iter().any(is_compute);
        let Some((records, mapped)) = (if has_run { asking.await.ok() } else { None }) else { return changes };
        let serving = uncordoned(survey, &hosts);
        let disabled = records.iter().filter(|record| record.disabled_by_us() && serving.contains(&record.host));
        changes.extend(disabled.map(|record| change(Verb::Update, "compute-host", &record.host, "enable it again")));
        let job = survey.job(Stage::Discovery).filter(|job| job.effect == Effect::Nothing);
        let job = job.filter(|_| hosts.iter().any(|host| !mapped.contains(host) || leaving.contains(host)));
        changes.extend(job.map(|job| change(Verb::Run, "job", job.object.name(), "for the hosts that are in no cell")));
        changes
    }

    fn isolates_a_pool(&self, object: &Object) -> bool {
        reboots::is_machine_config(object) && self.settings.pools.iter().any(|it| object.label(POOL) == Some(&it.name))
    }

    pub async fn up(&self) -> Result<()> {
        let (survey, api, _) = self.vet().await?;
        self.converge(&survey, &api).await.map_err(Error::after_changes)
    }

    /// Waits until new hosts can take guests.
    pub(super) async fn bring_in(&self, hosts: &[String]) -> Result<()> {
        let survey = self.survey().await?;
        let api = self.api(&survey.inputs).await?;
        self.wait_until_isolated(&survey, hosts).await?;
        self.recall(&survey.nodes, hosts).await?;
        let names = Vec::from_iter(hosts.iter().map(|host| guards::name(&self.settings.infra_id, host)));
        let missing = survey.wanted.iter().filter(|it| it.stage == Stage::Guards && it.effect == Effect::Create);
        for guard in missing.filter(|it| names.iter().any(|name| name == it.object.name())) {
            self.change(&guard.object, Effect::Create).await?;
        }
        self.wait_until_up(&api, hosts).await?;
        // As it is on the cluster: the inventory may name an image whose schema has yet to be made.
        let job = survey.job(Stage::Discovery).filter(|job| job.effect == Effect::Nothing);
        self.discover(&api, job.map(|wanted| &wanted.object), &survey, hosts).await?;
        self.enable(&api, hosts).await
    }

    async fn converge(&self, survey: &Observed, api: &Api) -> Result<()> {
        let (plane, hosts) = (self.settings.control_plane.as_ref(), self.settings.hosts());
        self.stage(survey, Stage::Access).await?;
        self.point_to_metadata_secret(survey);
        self.stage(survey, Stage::Schema).await?;
        if let Some(record) = self.schema_record(survey).await? {
            self.kube.apply(&record).await?;
        }
        for stage in [Stage::Cells, Stage::UpgradeCheck, Stage::Conductors, Stage::Services, Stage::Api] {
            self.stage(survey, stage).await?;
        }
        if plane.is_some() {
            self.register(api, plane).await?;
        }
        self.isolate(survey, api).await?;
        self.recall(&survey.nodes, &hosts).await?;
        self.stage(survey, Stage::HostDaemons).await?;
        self.stage(survey, Stage::Guards).await?;
        self.stage(survey, Stage::Compute).await?;
        self.wait_until_up(api, &hosts).await?;
        self.stage(survey, Stage::Discovery).await?;
        self.discover(api, survey.job(Stage::Discovery).map(|wanted| &wanted.object), survey, &hosts).await?;
        self.enable(api, &uncordoned(survey, &hosts)).await?;
        for wanted in survey.wanted.iter().filter(|wanted| held_back(wanted).is_some()) {
            self.change(&wanted.object, Effect::Update).await?;
            self.settle(&wanted.object, survey).await?;
        }
        self.stage(survey, Stage::DataMigrations).await?;
        self.prune(survey).await
    }

    /// Once, when the secret is made.
    fn point_to_metadata_secret(&self, survey: &Observed) {
        let generated = survey.live.iter().find(|live| live.is("Secret") && live.name() == keys::SECRET);
        let is_new = generated.is_none_or(|secret| secret.value["data"][keys::METADATA].is_null());
        if is_new && self.settings.control_plane.as_ref().is_some_and(|plane| plane.metadata_secret.is_none()) {
            self.events.note(format!(
                "Neutron's metadata agent needs what `oc -n {} extract secret/{} --keys={} --to=-` prints",
                self.settings.namespace,
                keys::SECRET,
                keys::METADATA
            ));
        }
    }

    pub(super) async fn stage(&self, survey: &Observed, stage: Stage) -> Result<()> {
        let all = || survey.wanted.iter().filter(move |wanted| wanted.stage == stage);
        for wanted in all() {
            match held_back(wanted) {
                None => self.change(&wanted.object, wanted.effect).await?,
                Some(object) => {
                    let effect = self.kube.effect(&object, wanted.live.as_ref().map(|live| &live.value)).await?;
                    self.change(&object, effect).await?;
                }
            }
        }
        for wanted in all().filter(|wanted| ["Job", "Deployment", "DaemonSet"].contains(&wanted.object.kind.name)) {
            self.settle(&wanted.object, survey).await?;
        }
        Ok(())
    }

    async fn change(&self, object: &Object, effect: Effect) -> Result<()> {
        let Some(verb) = verb(object, effect) else { return Ok(()) };
        self.stop.check()?;
        let work = async {
            if effect == Effect::Replace
                && let Some(value) = self.kube.get(&object.path()).await?
            {
                self.kube.remove(&Object { value, ..*object }).await?;
            }
            self.kube.apply(object).await.map(drop)
        };
        let progress = self.begin(verb, object.kind.noun, object.name());
        progress.end(work.await.map_err(|kube_error| Error::from(kube_error).context(object.title())))
    }

    async fn settle(&self, object: &Object, survey: &Observed) -> Result<()> {
        self.wait(object.kind.noun, object.name(), async || self.standing(object, survey).await).await
    }

    /// The history as the schema's Job has left it, unless that is on record.
    async fn schema_record(&self, survey: &Observed) -> Result<Option<Object>> {
        let Some((plane, job)) = self.settings.control_plane.as_ref().zip(survey.job(Stage::Schema)) else {
            return Ok(None);
        };
        let Some(value) = self.kube.get(&job.object.path()).await? else { return Ok(None) };
        let pods = self.pods_of(&Object { value, ..job.object }).await?;
        let history = readiness::result(&pods).map(|version| survey.history().with(version, &schema::images(plane)));
        Ok(history.filter(|history| *history != survey.history()).and_then(|it| it.object(&self.settings.namespace)))
    }

    async fn discover(&self, api: &Api, job: Option<&Object>, survey: &Observed, hosts: &[String]) -> Result<()> {
        let unmapped = async || {
            let mapped = api.mapped_hosts().await?;
            let missing: Vec<&String> = hosts.iter().filter(|host| !mapped.contains(host)).collect();
            Ok::<_, Error>((!missing.is_empty()).then(|| format!("in no cell yet: {}", some_of(&missing))))
        };
        for round in 0..=DISCOVERIES {
            let Some(obstacle) = unmapped().await? else { break };
            let Some(job) = job else {
                let hint = "run `nova-manage cell_v2 discover_hosts --by-service` on their control plane, or `upi up nova` if it is this one";
                self.events.warn(Problem::new(obstacle).hint(hint));
                break;
            };
            if round == DISCOVERIES {
                return Err(Error::failed(obstacle).hint("the logs of their nova-compute pods should say why"));
            }
            self.change(job, Effect::Replace).await?;
            self.settle(job, survey).await?;
        }
        Ok(())
    }

    async fn prune(&self, survey: &Observed) -> Result<()> {
        let stranded = stranded(survey);
        if !stranded.is_empty() {
            let message =
                format!("Nova still runs on {}, whose pool the inventory does not give it", some_of(&stranded));
            let hint = "remove the pool or set its count to 0; `upi up --prune` then moves the guests away";
            self.events.warn(Problem::new(message).hint(hint));
            return Ok(());
        }

        for object in survey.surplus().filter(|object| !self.isolates_a_pool(object)) {
            self.remove(object).await?;
        }
        Ok(())
    }
}

/// A host that is being drained is not put back into service.
fn uncordoned(survey: &Observed, hosts: &[String]) -> Vec<String> {
    hosts.iter().filter(|host| !is_drained(&survey.nodes, host)).cloned().collect()
}

/// The hosts of pools that are no longer Nova's. Nothing is pruned while their guests may need it.
fn stranded(survey: &Observed) -> Vec<String> {
    survey.former_pools().into_iter().flat_map(|pool| survey.hosts_of(pool)).collect()
}

/// A Deployment as it is applied before the hosts have their new image, if they are to get one.
fn held_back(wanted: &Wanted) -> Option<Object> {
    const ANNOTATIONS: &str = "/spec/template/metadata/annotations";
    let before: &Value =
        wanted.live.as_ref().filter(|live| live.is("Deployment"))?.value.pointer(ANNOTATIONS)?.get(HOST_IMAGES)?;
    let mut object = wanted.object.clone();
    let after = object.value.pointer_mut(ANNOTATIONS)?.get_mut(HOST_IMAGES).filter(|after| **after != *before)?;
    *after = before.clone();
    Some(object)
}
