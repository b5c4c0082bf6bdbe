//! The `nova` step: OpenStack's compute service on the cluster. It is another cloud than the one that
//! hosts the cluster, and nothing here sees that one's credentials.

mod api;
mod authority;
mod catalog;
mod check;
mod conditions;
mod conf;
mod converge;
mod guests;
mod hosts;
mod ini;
mod inputs;
mod keys;
mod namespace;
mod objects;
mod readiness;
mod reboots;
mod schema;
mod settings;
mod survey;
mod teardown;
mod workload;

use std::path::Path;
use std::time::Duration;

pub use check::check;
pub use conditions::Condition;
use futures::future::BoxFuture;
use serde_json::Value;
pub use teardown::Extent;
pub use workload::refuse_undeclared;

use self::inputs::{Data, Inputs};
use self::keys::Generated;
use self::settings::Settings;
use crate::base::error::{Error, Result};
use crate::base::events::{Events, Progress, Task, Verb};
use crate::base::step::Step;
use crate::base::stop::Stop;
use crate::clients::kubernetes::{Access, Kube};
use crate::config::inventory::Cluster;

/// For one Job, rollout or migration. Images are large, and a MachineConfig reboots nodes one by one.
const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Nova {
    settings: Settings,
    kube: Kube,
    events: Events,
    stop: Stop,
    patience: Duration,
    /// Pools that have had hosts, and may have left the inventory.
    former_pools: Vec<String>,
}

impl Nova {
    /// `None` for a cluster that does not ask for Nova. Makes no request.
    pub async fn open(cluster: &Cluster, dir: &Path, events: &Events, stop: &Stop) -> Result<Option<Nova>> {
        let Some(settings) = Settings::of(cluster)? else { return Ok(None) };
        let kube = Kube::open(&Access::of(cluster, dir), events.clone(), stop.clone()).await?;
        Ok(Some(Nova {
            settings,
            kube,
            events: events.clone(),
            stop: stop.clone(),
            patience: PATIENCE,
            former_pools: Vec::new(),
        }))
    }

    /// The objects that `up` would apply, in its order and without their secrets. The cluster is asked
    /// only for the user's existing ConfigMap and Secret.
    pub async fn render(cluster: &Cluster, dir: &Path, events: &Events, stop: &Stop) -> Result<Vec<Value>> {
        let Some(settings) = Settings::of(cluster)? else { return Ok(Vec::new()) };
        let inputs = match settings.existing {
            Some(_) => {
                survey::inputs(&Kube::open(&Access::of(cluster, dir), events.clone(), stop.clone()).await?, &settings)
                    .await?
            }
            None => Inputs::new(&settings, &Data::new(), Data::new())?,
        };
        let rendered = objects::render(&settings, &inputs, &Generated::complete(Data::new())?)?;
        Ok(rendered.into_iter().map(|rendered| objects::without_secrets(rendered.object)).collect())
    }

    fn begin(&self, verb: Verb, kind: &'static str, name: &str) -> Progress {
        self.events.begin(Step::Nova, verb, kind, name)
    }

    /// Waits as a task of its own, which is not shown if there is nothing to wait for.
    async fn wait<'a>(&self, kind: &'static str, name: &str, look: &Look<'a, '_>) -> Result<()> {
        if let Ok(Standing::Ready) = self.stop.or_abandon(look()).await? {
            return Ok(());
        }
        let progress = self.begin(Verb::Wait, kind, name);
        progress.end(self.until(&progress, look).await)
    }

    /// A failed request is one more thing to wait for.
    async fn until<'a>(&self, progress: &Progress, look: &Look<'a, '_>) -> Result<()> {
        let began = tokio::time::Instant::now();
        loop {
            let obstacle = match self.stop.or_abandon(look()).await? {
                Ok(Standing::Ready) => return Ok(()),
                Ok(Standing::Broken(error)) => return Err(error),
                Ok(Standing::Waiting(obstacle)) => obstacle,
                Err(error) => error.to_string(),
            };
            if began.elapsed() >= self.patience {
                let message = format!("gave up after {} s: {obstacle}", self.patience.as_secs());
                return Err(Error::failed(message).hint("the same command goes on from here"));
            }
            progress.say(obstacle);
            self.stop.sleep((began.elapsed() / 10).clamp(Duration::from_millis(250), Duration::from_secs(3))).await?;
        }
    }
}

enum Standing {
    Ready,
    Waiting(String),
    /// Waiting would not help.
    Broken(Error),
}

impl Standing {
    fn unless(obstacle: Option<String>) -> Standing {
        obstacle.map_or(Standing::Ready, Standing::Waiting)
    }
}

type Look<'a, 'f> = dyn Fn() -> BoxFuture<'a, Result<Standing>> + Sync + 'f;

/// One change that `plan` shows.
pub struct Change {
    pub verb: Verb,
    pub kind: &'static str,
    pub name: String,
    pub detail: String,
}

impl Change {
    pub fn new(verb: Verb, kind: &'static str, name: &str, detail: &str) -> Change {
        Change { verb, kind, name: name.to_owned(), detail: detail.to_owned() }
    }

    /// Puts `changes` in a row after `tasks`.
    pub fn append(tasks: &mut Vec<Task>, changes: &[Change]) {
        for Change { verb, kind, name, detail } in changes {
            let (id, name, detail) = (tasks.len(), name.clone(), detail.clone());
            tasks.push(Task {
                id,
                step: Step::Nova,
                verb: *verb,
                kind,
                count: 1,
                name,
                detail,
                needs: id.checked_sub(1).into_iter().collect(),
            });
        }
    }
}
