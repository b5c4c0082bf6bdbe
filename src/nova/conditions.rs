//! How Nova stands, for `status` and `test`.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::catalog::Catalog;
use super::drains::is_drained;
use super::objects::Stage;
use super::settings::HostPool;
use super::survey::{Observed, Wanted};
use super::{Nova, Standing, hosts, readiness, reboots};
use crate::base::error::{Error, Result};
use crate::clients::kubernetes::{Effect, some_of};

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Condition {
    pub name: &'static str,
    pub ready: bool,
    /// Empty when it is ready.
    pub reason: String,
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:20}{}", self.name, if self.ready { "yes".into() } else { format!("no: {}", self.reason) })
    }
}

impl Condition {
    /// Stands for them all, when the settings or the cluster cannot be read.
    pub fn unknown(error: Error) -> Condition {
        Condition::new("InputsReady", Err(error))
    }

    fn new(name: &'static str, obstacle: Result<Option<String>>) -> Condition {
        let obstacle = obstacle.unwrap_or_else(|error| Some(error.to_string()));
        Condition { name, ready: obstacle.is_none(), reason: obstacle.unwrap_or_default() }
    }
}

/// A report must not wait out the retries that a change would.
pub async fn briefly<T>(look: impl Future<Output = Result<T>>) -> Result<T> {
    const DEADLINE: Duration = Duration::from_secs(20);
    let late = || Error::failed(format!("Nova's cloud did not answer within {} s", DEADLINE.as_secs()));
    tokio::time::timeout(DEADLINE, look).await.map_err(|_| late())?
}

fn name(stage: Stage) -> &'static str {
    match stage {
        Stage::Access => "AccessReady",
        Stage::Schema => "SchemaReady",
        Stage::Cells => "CellsMapped",
        Stage::UpgradeCheck => "UpgradeChecked",
        Stage::Conductors => "ConductorsReady",
        Stage::Services => "ServicesReady",
        Stage::Api => "ApiReady",
        Stage::Isolation => "CpusIsolated",
        Stage::HostDaemons => "HostDaemonsReady",
        Stage::Guards => "DrainsGuarded",
        Stage::Compute => "ComputeReady",
        Stage::Discovery => "DiscoveryDone",
        Stage::DataMigrations => "DataMigrated",
    }
}

impl Nova {
    /// What cannot be found out is a condition that is not ready, with the reason.
    pub async fn conditions(&self) -> Vec<Condition> {
        let survey = match self.survey().await {
            Ok(survey) => survey,
            Err(error) => return vec![Condition::unknown(error)],
        };
        let mut conditions = vec![Condition::new("InputsReady", survey.permit(&self.settings).map(|()| None))];
        for stage in survey.wanted.chunk_by(|a, b| a.stage == b.stage) {
            let obstacle = self.stage_obstacle(stage, &survey).await;
            conditions.extend(stage.first().map(|wanted| Condition::new(name(wanted.stage), obstacle)));
        }
        let api_runs = conditions.iter().all(|it| it.name != name(Stage::Api) || it.ready);
        let api = briefly(self.api(&survey.inputs)).await;
        let api = || api.as_ref().map_err(Error::clone);
        if let Some(plane) = &self.settings.control_plane {
            let missing = async {
                let changes = Catalog::read(api()?, &self.settings).await?.edits(Some(plane))?.changes();
                Ok(changes
                    .first()
                    .map(|change| format!("Keystone's {} endpoint differs from the inventory", change.name)))
            };
            conditions.push(Condition::new("EndpointRegistered", briefly(missing).await));
        }
        let hosts = self.settings.hosts();
        let down = async {
            if !api_runs {
                return Ok(Some("Nova's API is not ready to be asked".into()));
            }
            let (records, mapped) = (api()?.hosts().await?, api()?.mapped_hosts().await?);
            let idle = |host: &&String| {
                !mapped.contains(host) || records.iter().any(|it| it.host == **host && it.disabled_by_us())
            };
            let idle: Vec<&String> = hosts.iter().filter(idle).collect();
            Ok(hosts::not_up(&records, &hosts)
                .or((!idle.is_empty()).then(|| format!("up, but given no guests: {}", some_of(&idle)))))
        };
        conditions.push(Condition::new("HostsUp", briefly(down).await));
        if !self.settings.pools.is_empty() {
            let is_cordoned =
                |pool: &HostPool| survey.hosts_of(&pool.name).iter().any(|it| is_drained(&survey.nodes, it));
            let held = async {
                let asks = self.settings.pools.iter().any(is_cordoned);
                if asks { self.held_drains(api()?, &survey.nodes).await } else { Ok(None) }
            };
            conditions.push(Condition::new("NoDrainHeld", briefly(held).await));
        }
        conditions
    }

    async fn stage_obstacle(&self, stage: &[Wanted], survey: &Observed) -> Result<Option<String>> {
        let mut config = "";
        for Wanted { object, live, effect, .. } in stage {
            let title = object.title();
            let Some(live) = live else { return Ok(Some(format!("{title} does not exist"))) };
            if *effect != Effect::Nothing && !readiness::has_failed(live) {
                return Ok(Some(format!("{title} differs from the inventory")));
            }
            let obstacle = match live.kind.name {
                "MachineConfig" => {
                    config = live.name();
                    None
                }
                "MachineConfigPool" => {
                    let pool = self.settings.pools.iter().find(|pool| pool.name == live.name());
                    pool.and_then(|pool| reboots::obstacle(&live.value, config, &survey.nodes, &pool.hosts))
                }
                _ if readiness::obstacle(live, 0).is_none() => None,
                _ => match self.standing(object, survey).await? {
                    Standing::Ready => None,
                    Standing::Waiting(obstacle) => Some(obstacle),
                    Standing::Broken(error) => return Err(error),
                },
            };
            if let Some(obstacle) = obstacle {
                return Ok(Some(format!("{title}: {obstacle}")));
            }
        }
        Ok(None)
    }
}
