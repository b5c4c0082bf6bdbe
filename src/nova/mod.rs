//! The `nova` step: OpenStack's compute service on the cluster. It is another cloud than the one that
//! hosts the cluster, and nothing here sees that one's credentials.

mod api;
mod authority;
mod catalog;
mod cells;
mod check;
mod conditions;
mod conf;
mod converge;
mod drains;
mod guests;
mod hosts;
mod ini;
mod inputs;
mod keys;
mod migrations;
mod namespace;
mod objects;
mod readiness;
mod reboots;
mod schema;
mod settings;
mod survey;
mod teardown;
mod workload;

use std::time::Duration;

pub use check::check;
pub use conditions::Condition;
use serde_json::Value;
pub use settings::Settings;
pub use teardown::Extent;
pub use workload::refuse_undeclared;

use self::inputs::{Data, Inputs};
use self::keys::Generated;
use crate::base::error::{Error, Result};
use crate::base::events::{Events, Progress, Task, Verb};
use crate::base::redact::object_without_secrets;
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
    pub async fn open(cluster: &Cluster, access: &Access, events: &Events, stop: &Stop) -> Result<Option<Nova>> {
        let Some(settings) = Settings::of(cluster)? else { return Ok(None) };
        let kube = Kube::open(access, events, stop).await?;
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
    pub async fn render(cluster: &Cluster, access: &Access, events: &Events, stop: &Stop) -> Result<Vec<Value>> {
        let Some(settings) = Settings::of(cluster)? else { return Ok(Vec::new()) };
        let inputs = match settings.existing {
            Some(_) => survey::inputs(&Kube::open(access, events, stop).await?, &settings).await?,
            None => Inputs::new(&settings, &Data::new(), Data::new())?,
        };
        let rendered = objects::render(&settings, &inputs, &Generated::complete(Data::new())?, &[])?;
        Ok(rendered.into_iter().map(|rendered| object_without_secrets(rendered.object, objects::CONFIG)).collect())
    }

    fn begin(&self, verb: Verb, kind: &'static str, name: &str) -> Progress {
        self.events.begin(Step::Nova, verb, kind, name)
    }

    /// Waits as a task of its own, which is not shown if there is nothing to wait for.
    async fn wait(&self, kind: &'static str, name: &str, look: impl AsyncFn() -> Result<Standing>) -> Result<()> {
        if let Ok(Standing::Ready) = self.stop.or_abandon(look()).await? {
            return Ok(());
        }
        let progress = self.begin(Verb::Wait, kind, name);
        progress.end(self.until(&progress, look).await)
    }

    /// A failed request is one more thing to wait for.
    async fn until(&self, progress: &Progress, look: impl AsyncFn() -> Result<Standing>) -> Result<()> {
        let look = async || match self.stop.or_abandon(look()).await? {
            Ok(Standing::Ready) => Ok(None),
            Ok(Standing::Broken(error)) => Err(error),
            Ok(Standing::Waiting(obstacle)) => Ok(Some(obstacle)),
            Err(error) => Ok(Some(error.to_string())),
        };
        let waited = self.stop.wait(self.patience).told(progress).failing("it was not done").until(look).await;
        waited.map_err(|error| error.hint("the same command goes on from here"))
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

/// One change that `plan` shows.
pub fn change(verb: Verb, kind: &'static str, name: &str, detail: &str) -> Task {
    Task::new(Step::Nova, verb, kind, name).detail(detail)
}
