//! OpenShift reboots a node for a change of its kernel's arguments, and its drain moves no guest.
//! So a host is out of service for as long as such a reboot lies ahead of it.

use serde_json::{Value, json};

use super::api::{Api, Reason};
use super::objects::{POOL, Stage, isolation};
use super::survey::{Observed, is_compute};
use super::{Nova, Standing, change, guests};
use crate::base::error::{Error, Result};
use crate::base::events::{Task, Verb};
use crate::clients::kubernetes::{Effect, NODES, Node, Object, some_of, text};

/// One of the notes that the machine-config operator keeps on a Node.
fn noted<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    node.metadata.annotations.get(&format!("machineconfiguration.openshift.io/{key}")).map(String::as_str)
}

pub fn is_machine_config(object: &Object) -> bool {
    object.is("MachineConfig") || object.is("MachineConfigPool")
}

/// Until each of `hosts` has rebooted with what the MachineConfigPool renders from the MachineConfig whose
/// name starts with `config`. The pool's own counts may not include a new node yet.
pub fn obstacle(pool: &Value, config: &str, nodes: &[Node], hosts: &[String]) -> Option<String> {
    let ours = isolation::config_prefix(text(pool, "/metadata/name").unwrap_or_default());
    let sources = pool.pointer("/spec/configuration/source").and_then(Value::as_array).into_iter().flatten();
    let sources: Vec<&str> = sources.filter_map(|it| text(it, "/name")).filter(|it| it.starts_with(&ours)).collect();
    if sources.is_empty() || !sources.iter().all(|source| source.starts_with(config)) {
        return Some("OpenShift has yet to render its config".into());
    }
    let rendered = text(pool, "/spec/configuration/name");
    let state = |host: &String| {
        let Some(node) = nodes.iter().find(|node| node.name() == host) else {
            return Some(format!("{host} (no Node)"));
        };
        let has_config = ["currentConfig", "desiredConfig"].iter().all(|key| noted(node, key) == rendered);
        match noted(node, "state") {
            Some("Done") if has_config => None,
            Some(state @ ("Degraded" | "Unreconcilable")) => Some(format!("{host} ({state})")),
            _ => Some(host.clone()),
        }
    };
    let behind: Vec<String> = hosts.iter().filter_map(state).collect();
    let paused = if pool.pointer("/spec/paused") == Some(&json!(true)) { "; the pool is paused" } else { "" };
    (!behind.is_empty()).then(|| format!("yet to reboot with the pool's config: {}{paused}", some_of(&behind)))
}

/// The running hosts that this `up` will reboot.
fn rebooting(survey: &Observed) -> Vec<String> {
    let changed = survey.wanted.iter().filter(|it| it.effect != Effect::Nothing).map(|it| &it.object);
    let changed = changed.chain(survey.surplus()).filter(|object| is_machine_config(object));
    let pools: Vec<&str> = changed.filter_map(|object| object.label(POOL)).collect();
    let running = survey.wanted.iter().filter_map(|it| it.live.as_ref()).filter(|live| is_compute(live));
    let running = running.filter_map(|live| live.label(POOL)).filter(|pool| pools.contains(pool));
    running.flat_map(|pool| survey.hosts_of(pool)).collect()
}

pub fn changes(survey: &Observed) -> Vec<Task> {
    let disabled = |host: &String| change(Verb::Update, "compute-host", host, "disabled until it has rebooted");
    rebooting(survey).iter().map(disabled).collect()
}

impl Nova {
    pub(super) async fn refuse_reboots(&self, survey: &Observed, api: &Api) -> Result<()> {
        let hosts = rebooting(survey);
        if hosts.is_empty() {
            return Ok(());
        }
        let mut refusals = Vec::new();
        for record in api.hosts().await?.iter().filter(|record| hosts.contains(&record.host)) {
            let guests = api.guests(record).await?;
            if !guests.is_empty() {
                let why = format!("a change of cpu_dedicated_set reboots {}, which has guests", record.host);
                let hint = "add a pool with the new set, and prune this one into it";
                refusals.push(guests::refusal(&why, &guests, hint));
            }
        }
        Error::all(refusals)
    }

    /// Leaves the hosts that it reboots disabled.
    pub(super) async fn isolate(&self, survey: &Observed, api: &Api) -> Result<()> {
        let hosts = rebooting(survey);
        if !hosts.is_empty() {
            self.disable(api, &hosts, Reason::Removal).await?;
            // A guest may have come since the first look.
            if let Err(refusal) = self.refuse_reboots(survey, api).await {
                return Error::all([refusal].into_iter().chain(self.enable(api, &hosts).await.err()));
            }
        }
        self.stage(survey, Stage::Isolation).await?;
        for pool in &self.settings.pools {
            let of_pool = |object: &&Object| is_machine_config(object) && object.label(POOL) == Some(&pool.name);
            // At once, so that the nodes reboot once for both the new set and the end of the old.
            for old in survey.surplus().filter(of_pool) {
                self.remove(old).await?;
            }
            let wanted: Vec<&Object> = survey.wanted.iter().map(|wanted| &wanted.object).filter(of_pool).collect();
            if let [config, machines] = wanted[..] {
                // A host that has been let into service has the config. Its next reboot is for OpenShift's own
                // reasons, and may wait for the `--watch` that follows this `up`.
                let records = api.hosts().await?;
                let has_config = |host: &String| {
                    !hosts.contains(host)
                        && records.iter().any(|it| it.host == *host && it.reason() != Some(Reason::Removal))
                };
                let awaited = Vec::from_iter(pool.hosts.iter().filter(|host| !has_config(host)).cloned());
                self.wait_for_reboots(machines, config.name(), &awaited).await?;
            }
        }
        Ok(())
    }

    /// For hosts that join their pools as these are on the cluster, whatever the inventory says by now.
    pub(super) async fn wait_until_isolated(&self, survey: &Observed, hosts: &[String]) -> Result<()> {
        let pools = survey.wanted.iter().filter_map(|it| it.live.as_ref()).filter(|it| it.is("MachineConfigPool"));
        for pool in pools {
            let members = hosts.iter().filter(|host| survey.is_in_pool(&self.settings, pool.name(), host));
            let members: Vec<String> = members.cloned().collect();
            if !members.is_empty() {
                self.wait_for_reboots(pool, &isolation::config_prefix(pool.name()), &members).await?;
            }
        }
        Ok(())
    }

    async fn wait_for_reboots(&self, pool: &Object, config: &str, hosts: &[String]) -> Result<()> {
        let look = async || {
            let live = self.kube.get(&pool.path()).await?.unwrap_or_default();
            Ok(Standing::unless(obstacle(&live, config, &self.kube.list::<Node>(NODES).await?.items, hosts)))
        };
        self.wait(pool.kind.noun, pool.name(), look).await
    }

    /// A node whose pool vanishes under it is left degraded, so each returns to the pool `worker` first.
    pub(super) async fn hand_back_nodes(&self, pool: &Object) -> Result<()> {
        let nobody = json!({"spec": {"nodeSelector": {"matchLabels": {"nova.upi/selects-no-node": ""}}}});
        self.kube.patch(&pool.path(), &nobody).await?;
        let prefix = format!("rendered-{}-", pool.name());
        let look = async || {
            let nodes = self.kube.list::<Node>(NODES).await?.items;
            // What follows the prefix is a digest, unless the config is that of a pool with a longer name.
            let ours = |config: &str| config.strip_prefix(&prefix).is_some_and(|rest| !rest.contains('-'));
            let has_ours =
                |node: &&Node| ["currentConfig", "desiredConfig"].iter().any(|it| noted(node, it).is_some_and(ours));
            let left: Vec<&str> = nodes.iter().filter(has_ours).map(Node::name).collect();
            Ok(Standing::unless((!left.is_empty()).then(|| format!("rebooting as plain workers: {}", some_of(&left)))))
        };
        self.wait(pool.kind.noun, pool.name(), look).await
    }
}
