//! Stopping, pausing, suspending and shelving, and their ways back.

use std::time::Duration;

use serde_json::json;

use crate::fake::Cloud;
use crate::fake::http::{Answer, Json, Reply};

/// Each action, the states that it starts from, its task, and the status and state that it ends in.
const SWITCHES: [(&str, &[&str], &str, &str, &str); 8] = [
    ("os-stop", &["active", "error"], "powering-off", "SHUTOFF", "stopped"),
    ("os-start", &["stopped"], "powering-on", "ACTIVE", "active"),
    ("pause", &["active"], "pausing", "PAUSED", "paused"),
    ("unpause", &["paused"], "unpausing", "ACTIVE", "active"),
    ("suspend", &["active"], "suspending", "SUSPENDED", "suspended"),
    ("resume", &["suspended"], "resuming", "ACTIVE", "active"),
    ("shelve", &["active", "stopped", "paused", "suspended"], "shelving", "SHELVED_OFFLOADED", "shelved_offloaded"),
    ("unshelve", &["shelved_offloaded"], "unshelving", "ACTIVE", "active"),
];

impl Cloud {
    /// The status changes only after the reply, and until then a further action is refused.
    pub(super) fn switch(&mut self, id: &str, action: &str) -> Answer<()> {
        let known = SWITCHES.into_iter().find(|it| it.0 == action);
        let (_, from, task, status, state) =
            known.ok_or_else(|| Reply::fault(400, &format!("There is no such action: {action}")))?;
        let (server, action) =
            (self.nova.servers.get_mut(id).ok_or_else(super::not_found)?, action.trim_start_matches("os-"));
        let busy =
            |how: String| Err(Reply::fault(409, &format!("Cannot '{action}' instance {id} while it is in {how}")));
        if server.fields["locked"] == true {
            return Err(Reply::fault(409, &format!("Instance {id} is locked")));
        }
        match (server.fields["OS-EXT-STS:vm_state"].text(), server.fields["OS-EXT-STS:task_state"].as_str()) {
            (now, _) if !from.contains(&now) => return busy(format!("vm_state {now}")),
            (_, Some(task)) => return busy(format!("task_state {task}")),
            _ => {}
        }
        let time = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6f").to_string();
        server.actions.insert(0, json!({"action": action, "instance_uuid": id, "start_time": time}));
        self.set_server(id, json!({"OS-EXT-STS:task_state": task}));
        let (id, end) =
            (id.to_owned(), json!({"status": status, "OS-EXT-STS:vm_state": state, "OS-EXT-STS:task_state": null}));
        self.later(Duration::ZERO, move |cloud| cloud.set_server(&id, end));
        Ok(())
    }
}
