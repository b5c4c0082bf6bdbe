//! `up` and `plan`: applies the objects stage by stage, each once the one before it is ready.

use futures::FutureExt;
use serde_json::Value;

use super::api::Api;
use super::catalog::Catalog;
use super::objects::{HOST_IMAGES, POOL, Stage};
use super::survey::{Observed, Wanted, is_retired};
use super::{Change, Nova, keys, readiness, reboots, schema};
use crate::base::error::{Error, Problem, Result};
use crate::base::events::Verb;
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
    /// Changes nothing.
    pub async fn plan(&self) -> Result<Vec<Change>> {
        let survey = self.survey().await?;
        survey.permit(&self.settings)?;
        let api = self.api(&survey.inputs).await?;
        self.refuse_reboots(&survey, &api).await?;
        let mut changes: Vec<Change> = (survey.wanted.iter())
            .filter_map(|it| Some(Change::new(verb(&it.object, it.effect)?, it.object.kind.noun, it.object.name(), "")))
            .collect();
        if let Some(plane) = &self.settings.control_plane {
            changes.extend(Catalog::read(&api, &self.settings).await?.edits(Some(plane))?.changes());
        }
        changes.extend(reboots::changes(&survey));
        let hosts = self.settings.hosts();
        let retired =
            survey.nodes.iter().filter(|node| is_retired(node) && hosts.iter().any(|host| host == node.name()));
        changes.extend(retired.map(|node| Change::new(Verb::Update, "node", node.name(), "back into Nova")));
        if stranded(&survey).is_empty() {
            changes
                .extend(survey.surplus().map(|object| Change::new(Verb::Delete, object.kind.noun, object.name(), "")));
        }
        Ok(changes)
    }

    pub async fn up(&self) -> Result<()> {
        let survey = self.survey().await?;
        survey.permit(&self.settings)?;
        let api = self.api(&survey.inputs).await?;
        if let Some(plane) = &self.settings.control_plane {
            Catalog::read(&api, &self.settings).await?.edits(Some(plane))?;
        }
        self.refuse_reboots(&survey, &api).await?;
        self.converge(&survey, &api).await.map_err(Error::after_changes)
    }

    /// Waits until new hosts can take guests.
    pub(super) async fn bring_in(&self, hosts: &[String]) -> Result<()> {
        let survey = self.survey().await?;
        let api = self.api(&survey.inputs).await?;
        self.wait_until_isolated(&survey, hosts).await?;
        self.recall(&survey.nodes, hosts).await?;
        self.wait_until_up(&api, hosts).await?;
        // As it is on the cluster: the inventory may name an image whose schema has yet to be made.
        let job = survey.wanted.iter().find(|it| it.stage == Stage::Discovery && it.effect == Effect::Nothing);
        self.discover(&api, job.map(|wanted| &wanted.object), &survey, hosts).await?;
        self.enable(&api, hosts).await
    }

    async fn converge(&self, survey: &Observed, api: &Api) -> Result<()> {
        let (plane, hosts) = (self.settings.control_plane.as_ref(), self.settings.hosts());
        self.stage(survey, Stage::Access).await?;
        self.point_to_metadata_secret(survey);
        self.stage(survey, Stage::Schema).await?;
        self.record_schema(survey).await?;
        for stage in [Stage::Cells, Stage::UpgradeCheck, Stage::Conductors, Stage::Services, Stage::Api] {
            self.stage(survey, stage).await?;
        }
        if plane.is_some() {
            self.register(api, plane).await?;
        }
        self.isolate(survey, api).await?;
        self.recall(&survey.nodes, &hosts).await?;
        self.stage(survey, Stage::HostDaemons).await?;
        self.stage(survey, Stage::Compute).await?;
        self.wait_until_up(api, &hosts).await?;
        self.stage(survey, Stage::Discovery).await?;
        let job = survey.wanted.iter().find(|wanted| wanted.stage == Stage::Discovery);
        self.discover(api, job.map(|wanted| &wanted.object), survey, &hosts).await?;
        self.enable(api, &hosts).await?;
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
        self.wait(object.kind.noun, object.name(), &|| self.standing(object, survey).boxed()).await
    }

    async fn record_schema(&self, survey: &Observed) -> Result<()> {
        let Some(plane) = &self.settings.control_plane else { return Ok(()) };
        for wanted in survey.wanted.iter().filter(|wanted| wanted.stage == Stage::Schema && wanted.object.is("Job")) {
            let Some(value) = self.kube.get(&wanted.object.path()).await? else { continue };
            let pods = self.pods_of(&Object { value, ..wanted.object }).await?;
            let Some(version) = readiness::result(&pods) else { continue };
            let history = survey.history().with(version, &schema::images(plane));
            if let Some(record) = history.object(&self.settings.namespace).filter(|_| history != survey.history()) {
                self.kube.apply(&record).await?;
            }
        }
        Ok(())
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
        let isolated = |object: &Object| {
            reboots::is_machine_config(object)
                && self.settings.pools.iter().any(|pool| object.label(POOL) == Some(&pool.name))
        };
        for object in survey.surplus().filter(|object| !isolated(object)) {
            self.remove(object).await?;
        }
        Ok(())
    }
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
