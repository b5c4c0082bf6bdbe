//! Requests to the Nova that runs on the cluster, as its administrator.

use serde::Deserialize;
use serde_json::{Value, json};

use super::Nova;
use super::inputs::Inputs;
use crate::base::error::{Error, Result};
use crate::clients::cloud::{self, Cloud, Request, Service};

/// From here on, the hosts of a cell that does not answer are listed as unknown instead of left out.
const MICROVERSION: u16 = 69;
const CONCURRENCY: usize = 4;
/// From here on, the event of a failed action says why.
const WITH_DETAILS: u16 = 84;

/// Why we disabled a host. Its text tells such a host from one that an operator disabled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Removal,
    Drain,
}

impl Reason {
    fn text(self) -> &'static str {
        match self {
            Reason::Removal => "upi is removing this host",
            Reason::Drain => "upi found this host cordoned",
        }
    }
}

pub struct Api {
    pub cloud: Cloud,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Record {
    /// Absent while its cell does not answer.
    pub id: Option<String>,
    pub binary: String,
    pub host: String,
    status: String,
    state: Option<String>,
    disabled_reason: Option<String>,
}

impl Record {
    pub fn is_up(&self) -> bool {
        self.state.as_deref() == Some("up")
    }

    pub fn is_enabled(&self) -> bool {
        self.status == "enabled"
    }

    pub fn reason(&self) -> Option<Reason> {
        [Reason::Removal, Reason::Drain].into_iter().find(|it| self.disabled_reason.as_deref() == Some(it.text()))
    }

    pub fn disabled_by_us(&self) -> bool {
        self.reason().is_some()
    }

    fn id(&self) -> Result<&str> {
        self.id.as_deref().ok_or_else(|| Error::failed(format!("Nova cannot reach the cell of {}", self.host)))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Guest {
    pub id: String,
    #[serde(default)]
    pub name: String,
    pub status: String,
    #[serde(rename = "OS-EXT-STS:task_state")]
    pub task: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Migration {
    #[serde(default)]
    pub id: u64,
    pub instance_uuid: String,
    pub status: String,
    pub migration_type: Option<String>,
    pub source_compute: Option<String>,
}

impl Migration {
    pub fn is_live(&self) -> bool {
        self.migration_type.as_deref() == Some("live-migration")
    }
}

impl Nova {
    /// Logs in with the `nova` block's account alone: no `clouds.yaml` and no `OS_*` variable has a say.
    pub(super) async fn api(&self, inputs: &Inputs) -> Result<Api> {
        let (keystone, account) = (&self.settings.keystone, &self.settings.keystone.admin);
        let url = keystone.admin_url.as_ref().unwrap_or(&inputs.keystone_url);
        let ours = self.settings.control_plane.as_ref();
        let compute = ours
            .map(|plane| if keystone.admin_interface == "internal" { &plane.internal_url } else { &plane.public_url });
        let password = inputs.reveal(&account.password)?;
        let ca_file = keystone.ca_file.as_ref().map(|path| path.display().to_string());
        let values = [
            ("auth_url", url),
            ("identity_endpoint_override", url),
            ("username", &account.username),
            ("password", &password),
            ("project_name", &account.project),
            ("user_domain_name", &account.user_domain),
            ("project_domain_name", &account.project_domain),
            ("region_name", &self.settings.region),
            ("interface", &keystone.admin_interface),
        ];
        let optional = [("compute_endpoint_override", compute), ("cacert", ca_file.as_ref())];
        let values: Vec<_> =
            values.into_iter().chain(optional.into_iter().filter_map(|(key, value)| Some((key, value?)))).collect();
        let settings = cloud::Settings::explicit("nova.keystone", &values)?;
        let cloud =
            Cloud::connect(&settings, self.kube.route(), CONCURRENCY, self.events.clone(), self.stop.clone()).await;
        let cloud = cloud.map_err(|mut error| {
            for problem in &mut error.problems {
                problem.hint = Some("check nova.keystone in the inventory".into());
            }
            error.context("the Keystone of the cluster's Nova")
        })?;
        cloud.check_endpoint(Service::Compute).map_err(|error| {
            let hint = match cloud.has(Service::Compute) {
                true => "register an HTTPS endpoint, or accept the internal one with nova.keystone.admin.interface: internal",
                false => "set nova.region to the region of the control plane that the hosts join",
            };
            Error::refused(error.to_string()).hint(hint).context("the cluster's Nova")
        })?;
        Ok(Api { cloud })
    }
}

fn get(path: &[&str]) -> Request {
    Request::get(Service::Compute, path).microversion(MICROVERSION)
}

impl Api {
    pub async fn records(&self) -> Result<Vec<Record>> {
        let listed = self.cloud.list(get(&["os-services"]), "services").await;
        listed.map_err(|error| match error.status() {
            Some(403) => {
                Error::from(error).hint("give the account the admin role, or name another in nova.keystone.admin")
            }
            _ => error.into(),
        })
    }

    pub async fn hosts(&self) -> Result<Vec<Record>> {
        Ok(self.records().await?.into_iter().filter(|record| record.binary == "nova-compute").collect())
    }

    /// The hosts that are mapped to a cell. Nova lists no other hypervisor.
    pub async fn mapped_hosts(&self) -> Result<Vec<String>> {
        let all: Vec<Value> = self.cloud.list(get(&["os-hypervisors", "detail"]), "hypervisors").await?;
        Ok(all
            .iter()
            .filter_map(|hypervisor| Some(hypervisor.pointer("/service/host")?.as_str()?.to_owned()))
            .collect())
    }

    /// Enables it if there is no reason.
    pub async fn set_disabled(&self, record: &Record, reason: Option<Reason>) -> Result<()> {
        let body = match reason {
            None => json!({"status": "enabled"}),
            Some(reason) => json!({"status": "disabled", "disabled_reason": reason.text()}),
        };
        let request = Request::put(Service::Compute, &["os-services", record.id()?]).microversion(MICROVERSION);
        self.cloud.send(request.json(body)).await?;
        Ok(())
    }

    /// Nova refuses while the host has a guest, and otherwise removes its mapping and resource provider too.
    pub async fn delete(&self, record: &Record) -> Result<()> {
        let request = Request::delete(Service::Compute, &["os-services", record.id()?]).microversion(MICROVERSION);
        Ok(self.cloud.delete(request).await?)
    }

    /// Of every project.
    pub async fn guests(&self, record: &Record) -> Result<Vec<Guest>> {
        // A filtered list would leave a silent cell's guests out.
        record.id()?;
        let request = get(&["servers", "detail"]).query("all_tenants", true).query("host", &record.host);
        Ok(self.cloud.list(request, "servers").await?)
    }

    /// Those to or from the host that have not ended.
    pub async fn migrations(&self, host: &str) -> Result<Vec<Migration>> {
        const ENDED: [&str; 7] = ["completed", "confirmed", "reverted", "error", "failed", "cancelled", "done"];
        let all: Vec<Migration> = self.cloud.list(get(&["os-migrations"]).query("host", host), "migrations").await?;
        Ok(all.into_iter().filter(|migration| !ENDED.contains(&migration.status.as_str())).collect())
    }

    pub async fn is_occupied(&self, record: &Record) -> Result<bool> {
        Ok(!self.guests(record).await?.is_empty() || !self.migrations(&record.host).await?.is_empty())
    }

    /// In bytes, of a live migration that is running.
    pub async fn memory_left(&self, migration: &Migration) -> Result<Option<u64>> {
        let path = ["servers", &migration.instance_uuid, "migrations"];
        let running: Vec<Value> = self.cloud.list(get(&path), "migrations").await?;
        Ok(running.iter().find_map(|it| it.get("memory_remaining_bytes")?.as_u64()))
    }

    pub async fn abort(&self, migration: &Migration) -> Result<()> {
        let path = ["servers", &migration.instance_uuid, "migrations", &migration.id.to_string()];
        self.cloud.send(Request::delete(Service::Compute, &path).microversion(MICROVERSION)).await?;
        Ok(())
    }

    /// What Nova says went wrong in the last thing that was asked of the guest.
    pub async fn last_failure(&self, guest: &str) -> Result<Option<String>> {
        let actions: Vec<Value> =
            self.cloud.list(get(&["servers", guest, "os-instance-actions"]), "instanceActions").await?;
        let Some(id) = actions.first().and_then(|action| action.get("request_id")?.as_str()) else { return Ok(None) };
        let request = get(&["servers", guest, "os-instance-actions", id]).microversion(WITH_DETAILS);
        let action: Value = self.cloud.send(request).await?.json()?;
        let mut events = action.pointer("/instanceAction/events").and_then(Value::as_array).into_iter().flatten();
        Ok(events.find_map(|event| Some(event.get("details")?.as_str()?.to_owned())))
    }

    pub async fn act(&self, guest: &str, action: Value) -> Result<()> {
        let request = Request::post(Service::Compute, &["servers", guest, "action"]).microversion(MICROVERSION);
        self.cloud.send(request.json(action)).await?;
        Ok(())
    }
}
