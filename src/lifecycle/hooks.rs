//! The user's commands before and after a step or phase, and the user's own checks.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::script::Script;
use crate::engine::events::{Events, Verb};
use crate::engine::step::Step;
use crate::error::Result;
use crate::inventory::{Cluster, Hook, Moment, PHASES, UserCheck};
use crate::stop::Stop;

#[derive(Clone)]
pub struct Hooks {
    hooks: Arc<[Hook]>,
    infra_id: String,
    dir: PathBuf,
    events: Events,
    stop: Stop,
    failed: Arc<AtomicBool>,
}

impl Hooks {
    pub fn new(cluster: &Cluster, dir: &Path, events: Events, stop: Stop) -> Hooks {
        Hooks {
            hooks: cluster.hooks.clone().into(),
            infra_id: cluster.infra_id.clone().unwrap_or_default(),
            dir: std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned()),
            events,
            stop,
            failed: Arc::default(),
        }
    }

    /// Runs the hooks of that moment in the inventory's order, each as a task, and stops at the first that fails.
    pub async fn run(&self, moment: Moment, point: &str, node: Option<&str>) -> Result<()> {
        let when = moment.word();
        let name = format!("{when} {point}{}", node.map(|node| format!(" of {node}")).unwrap_or_default());
        for hook in self.hooks.iter().filter(|hook| hook.is_at(moment, point)) {
            let step = Step::parse_up(point).or(Step::parse_down(point)).unwrap_or(Step::ComputeNodes);
            let progress = self.events.begin(step, Verb::Run, "hook", &name);
            let mut script = self.script(&hook.command, hook.timeout, node);
            script.environment.extend([("UPI_MOMENT", when.to_owned()), ("UPI_HOOK", point.to_owned())]);
            let outcome = script.run(&self.stop, &|line| progress.say(line)).await;
            self.failed.fetch_or(outcome.is_err(), Ordering::Relaxed);
            progress.end(outcome.map_err(|error| {
                error.context(format!("the hook {name}")).hint("mend it under os_hooks and run the same command again")
            }))?;
        }
        Ok(())
    }

    /// A failed hook stops a flow where it stands, while other failures undo it.
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    /// The name and command of each hook of a life-cycle phase, for a preview.
    pub fn of_phases(&self) -> impl Iterator<Item = (String, String)> {
        self.hooks.iter().filter(|hook| PHASES.contains(&hook.point.as_str())).map(Hook::line)
    }

    pub async fn check(&self, check: &UserCheck, node: Option<&str>) -> Result<()> {
        self.script(&check.command, check.timeout, node).run(&self.stop, &|_| {}).await
    }

    fn script<'a>(&'a self, command: &'a [String], timeout: Duration, node: Option<&str>) -> Script<'a> {
        let environment = vec![
            ("UPI_INFRA_ID", self.infra_id.clone()),
            ("UPI_DIR", self.dir.display().to_string()),
            ("UPI_NODE", node.unwrap_or_default().to_owned()),
            ("KUBECONFIG", self.dir.join("auth/kubeconfig").display().to_string()),
        ];
        Script { command, timeout, dir: &self.dir, environment }
    }
}
