//! The user's commands before and after a step or phase, and the user's own checks.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::base::error::Result;
use crate::base::events::{Events, Verb};
use crate::base::redact::Redactor;
use crate::base::step::Step;
use crate::base::stop::Stop;
use crate::clients::script::Script;
use crate::config::inventory::{Cluster, Command, Hook, Moment, PHASES, UserCheck};

#[derive(Clone)]
pub struct Hooks {
    hooks: Arc<[Hook]>,
    infra_id: String,
    dir: PathBuf,
    kubeconfig: PathBuf,
    events: Events,
    stop: Stop,
    failed: Arc<AtomicBool>,
}

impl Hooks {
    pub fn new(cluster: &Cluster, dir: &Path, events: Events, stop: Stop) -> Hooks {
        let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
        Hooks {
            hooks: cluster.hooks.clone().into(),
            infra_id: cluster.infra_id.clone().unwrap_or_default(),
            kubeconfig: cluster.kubeconfig_in(&dir),
            dir,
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
            let facts = [("UPI_NODE", node.unwrap_or_default()), ("UPI_MOMENT", when), ("UPI_HOOK", point)];
            let outcome = self.execute(&hook.command, hook.timeout, &facts, &|line| progress.say(line)).await;
            self.failed.fetch_or(outcome.is_err(), Ordering::Relaxed);
            progress.end(outcome.map_err(|error| {
                error.context(format!("the hook {name}")).hint("mend it under os_hooks and run the same command again")
            }))?;
        }
        Ok(())
    }

    /// The name and command of each hook of that moment.
    pub fn lines(&self, moment: Moment, point: &str) -> Vec<(String, String)> {
        Hook::lines(&self.hooks, moment, point)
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
        self.execute(&check.command, check.timeout, &[("UPI_NODE", node.unwrap_or_default())], &|_| {}).await
    }

    async fn execute(
        &self,
        command: &Command,
        timeout: Duration,
        facts: &[(&str, &str)],
        say: &(dyn Fn(&str) + Sync),
    ) -> Result<()> {
        let mut environment = vec![
            ("UPI_INFRA_ID".to_owned(), self.infra_id.clone()),
            ("UPI_DIR".to_owned(), self.dir.display().to_string()),
            ("KUBECONFIG".to_owned(), self.kubeconfig.display().to_string()),
        ];
        environment.extend(facts.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        environment.extend(command.values.iter().cloned());
        let redactor = Redactor::strict(&command.private);
        let script = Script { command: &command.words, timeout, dir: &self.dir, environment };
        script.run(&self.stop, &|line| say(&redactor.scrub(line))).await.map_err(|mut error| {
            error.problems.iter_mut().for_each(|problem| problem.message = redactor.scrub(&problem.message));
            error
        })
    }
}
