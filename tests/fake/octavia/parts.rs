//! A balancer's listeners, pools, monitors and members, and what OVN's provider cannot do.

use serde_json::{Value, json};

use super::{BALANCERS, error, singular};
use crate::fake::http::{Answer, Json, Reply, Request, assign, keys, merged};
use crate::fake::{Caller, Cloud, new_id, now_without_zone};

/// The fields that an update takes, with their defaults.
fn settings(collection: &str) -> Value {
    let own = match collection {
        BALANCERS => json!({"description": ""}),
        "listeners" => json!({
            "description": "", "default_pool_id": null, "allowed_cidrs": null, "connection_limit": -1,
            "timeout_client_data": 50_000, "timeout_member_data": 50_000, "timeout_member_connect": 5000,
        }),
        "pools" => json!({"description": "", "lb_algorithm": null, "session_persistence": null}),
        "healthmonitors" => json!({
            "delay": null, "timeout": null, "max_retries": null, "max_retries_down": 3,
            "http_method": null, "url_path": null, "expected_codes": null,
        }),
        _ => json!({"weight": 1, "backup": false, "monitor_port": null}),
    };
    merged(json!({"name": "", "admin_state_up": true, "tags": []}), &own)
}

fn new_part(collection: &str, balancer: &Value, asked: &Value) -> Value {
    let usual = json!({
        "id": new_id(), "loadbalancer_id": balancer["id"], "project_id": balancer["project_id"],
        "provisioning_status": "ACTIVE", "created_at": &now_without_zone()[..19],
    });
    merged(merged(settings(collection), &usual), asked)
}

fn check_support(balancer: &Value, part: &Value) -> Answer<()> {
    let is_ovn = balancer["provider"] == "ovn";
    let algorithm = part["lb_algorithm"].as_str();
    let unsupported = [
        ("that algorithm", algorithm.is_some_and(|name| (name == "SOURCE_IP_PORT") != is_ovn)),
        ("allowed_cidrs option", is_ovn && !part["allowed_cidrs"].items().is_empty()),
        ("that health monitor type", is_ovn && part["type"].as_str().is_some_and(|kind| kind != "TCP")),
        ("monitor options", is_ovn && !part["monitor_port"].is_null()),
    ];
    match unsupported.into_iter().find(|(_, asked)| *asked) {
        Some((what, _)) => Err(error(501, &format!("Provider {} does not support {what}", balancer["provider"]))),
        None if part["type"] == "TCP" && !part["url_path"].is_null() => {
            Err(error(400, "url_path is not a valid option for health monitors of type TCP"))
        }
        None => Ok(()),
    }
}

impl Cloud {
    pub(super) fn add_part(&mut self, caller: &Caller, collection: &str, asked: &Value) -> Answer {
        let parent = match collection {
            "healthmonitors" => self.balancers_part(caller, "pools", asked["pool_id"].text())?,
            _ => asked.clone(),
        };
        let balancer = self.mutable_balancer(caller, parent["loadbalancer_id"].text())?;
        let part = new_part(collection, &balancer, asked);
        let unique: &[&str] = match collection {
            "listeners" => &["loadbalancer_id", "protocol_port"],
            "healthmonitors" => &["pool_id"],
            _ => &["id"],
        };
        if self.octavia.all(collection).any(|other| unique.iter().all(|key| other[key] == part[key])) {
            return Err(error(409, &format!("Another {} is already there.", singular(collection))));
        }
        self.check_balancers_quota(caller, collection, 1)?;
        self.store_part(caller, collection, &balancer, part).map(|part| Reply::wrap(201, singular(collection), part))
    }

    pub(super) fn update_part(&mut self, caller: &Caller, collection: &str, id: &str, asked: &Value) -> Answer {
        if let Some(key) = keys(asked).find(|key| settings(collection).get(key).is_none()) {
            return Err(error(400, &format!("Unknown attribute for argument {}: {key}", singular(collection))));
        }
        let part = merged(self.balancers_part(caller, collection, id)?, asked);
        let balancer = self.mutable_balancer(caller, part["loadbalancer_id"].text())?;
        self.store_part(caller, collection, &balancer, part).map(|part| Reply::wrap(200, singular(collection), part))
    }

    fn store_part(&mut self, caller: &Caller, collection: &str, balancer: &Value, part: Value) -> Answer<Value> {
        check_support(balancer, &part)?;
        if let Some(pool) = part["default_pool_id"].as_str() {
            self.balancers_part(caller, "pools", pool)?;
        }
        self.octavia.table(collection).insert(part["id"].text().into(), part.clone());
        self.occupy_balancer(balancer["id"].text(), "PENDING_UPDATE", "ACTIVE");
        Ok(self.octavia.shown(collection, &part))
    }

    pub(super) fn delete_part(&mut self, caller: &Caller, collection: &str, id: &str) -> Answer {
        let part = self.balancers_part(caller, collection, id)?;
        let balancer = self.mutable_balancer(caller, part["loadbalancer_id"].text())?;
        for table in self.octavia.tables.values_mut() {
            table.retain(|_, item| item["id"] != id && item["pool_id"] != id);
            table
                .values_mut()
                .filter(|it| it["default_pool_id"] == id)
                .for_each(|it| it["default_pool_id"] = Value::Null);
        }
        self.occupy_balancer(balancer["id"].text(), "PENDING_UPDATE", "ACTIVE");
        Ok(Reply::empty(204))
    }

    /// Replaces the list. A member that stays gets the defaults of `weight`, `backup` and `admin_state_up` again.
    pub(super) fn set_members(&mut self, caller: &Caller, pool_id: &str, request: &Request) -> Answer {
        let pool = self.balancers_part(caller, "pools", pool_id)?;
        let balancer = self.mutable_balancer(caller, pool["loadbalancer_id"].text())?;
        let old = Vec::from_iter(self.octavia.all("members").filter(|it| it["pool_id"] == pool_id).cloned());
        let mut members = Vec::new();
        for asked in request.json["members"].items() {
            let same = old.iter().find(|it| ["address", "protocol_port"].iter().all(|key| it[key] == asked[key]));
            let mut member =
                same.cloned().unwrap_or_else(|| new_part("members", &balancer, &json!({"pool_id": pool_id})));
            let defaults = json!({
                "weight": 1, "backup": false, "admin_state_up": true, "monitor_port": null, "monitor_address": null,
            });
            assign(&mut member, &merged(defaults, asked));
            check_support(&balancer, &member)?;
            members.push((member["id"].text().to_owned(), member));
        }
        self.check_balancers_quota(caller, "members", members.len() as i64 - old.len() as i64)?;
        let table = self.octavia.table("members");
        table.retain(|_, member| member["pool_id"] != pool_id || request.query.flag("additive_only"));
        table.extend(members);
        self.occupy_balancer(balancer["id"].text(), "PENDING_UPDATE", "ACTIVE");
        Ok(Reply::empty(202))
    }
}
