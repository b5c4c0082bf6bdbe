//! Designate: zones and their record sets. Changes reach the name servers at once.

use serde_json::{Value, json};

use super::http::{Answer, Json, Reply, Request, assign, merged};
use super::{Caller, Cloud, Table, new_id};

/// As the lab has it.
const MIN_TTL: u64 = 600;

#[derive(Default)]
pub struct Designate {
    zones: Table,
    record_sets: Table,
}

fn error(status: u16, kind: &str, message: &str) -> Box<Reply> {
    Box::new(Reply::json(status, json!({"code": status, "type": kind, "message": message})))
}

/// In a filter, a star stands for any text.
fn selects(item: &Value, request: &Request) -> bool {
    ["name", "type", "description"].into_iter().all(|key| {
        request.query.get(key).is_none_or(|pattern| {
            let pattern = regex::escape(pattern).replace(r"\*", ".*");
            regex::Regex::new(&format!("^{pattern}$")).unwrap().is_match(item[key].text())
        })
    })
}

impl Cloud {
    pub(super) fn designate(&mut self, caller: &Caller, request: &Request) -> Answer {
        let (method, parts, longest) = (request.method.as_str(), request.parts(), self.options.page_size);
        let Designate { zones, record_sets } = &mut self.designate;
        let own = |item: &&Value| item["project_id"] == caller.project;
        let list = |key: &str, table: &Table, zone: Option<&str>| {
            let marker = request.query.get("marker").unwrap_or_default();
            let found = table.values().filter(own).filter(|item| {
                item["id"].text() > marker && zone.is_none_or(|zone| item["zone_id"] == zone) && selects(item, request)
            });
            let (page, next) = request.page(found, longest, |item| item["id"].text());
            Ok(Reply::json(200, json!({key: page, "links": next.map_or(json!({}), |next| json!({"next": next}))})))
        };
        let new = |fields: Value| {
            let usual = json!({"id": new_id(), "project_id": caller.project, "description": null, "status": "ACTIVE", "action": "NONE"});
            merged(merged(usual, &fields), &request.json)
        };
        let keep = |table: &mut Table, item: Value| {
            Ok(Reply::json(202, table.entry(item["id"].text().into()).or_insert(item).clone()))
        };
        match (method, parts.as_slice()) {
            ("GET", ["v2", "zones"]) => list("zones", zones, None),
            ("POST", ["v2", "zones"]) => keep(zones, new(json!({}))),
            ("GET", ["v2", "recordsets"]) => list("recordsets", record_sets, None),
            (_, ["v2", "zones", zone, ..]) if zones.get(*zone).filter(own).is_none() => {
                Err(error(404, "zone_not_found", "Could not find Zone"))
            }
            ("GET", ["v2", "zones", zone]) => Ok(Reply::json(200, zones[*zone].clone())),
            ("GET", ["v2", "zones", zone, "recordsets"]) => list("recordsets", record_sets, Some(zone)),
            ("POST", ["v2", "zones", zone, "recordsets"]) => {
                let set = new(json!({"zone_id": zone, "zone_name": zones[*zone]["name"]}));
                if set["ttl"].as_u64().is_some_and(|ttl| ttl < MIN_TTL) {
                    return Err(error(400, "invalid_ttl", &format!("TTL is below the minimum: {MIN_TTL}")));
                }
                if !format!(".{}", set["name"].text()).ends_with(&format!(".{}", zones[*zone]["name"].text())) {
                    return Err(error(
                        400,
                        "invalid_recordset_location",
                        "RecordSet is not contained within it's parent zone",
                    ));
                }
                if record_sets
                    .values()
                    .any(|other| ["zone_id", "name", "type"].iter().all(|key| other[key] == set[key]))
                {
                    return Err(error(409, "duplicate_recordset", "Duplicate RecordSet"));
                }
                keep(record_sets, set)
            }
            ("GET", ["v2", "zones", _, "recordsets", id]) if record_sets.contains_key(*id) => {
                Ok(Reply::json(200, record_sets[*id].clone()))
            }
            ("PUT" | "DELETE", ["v2", "zones", _, "recordsets", id]) => {
                let mut set = record_sets
                    .remove(*id)
                    .ok_or_else(|| error(404, "recordset_not_found", "Could not find RecordSet"))?;
                if method == "DELETE" {
                    return Ok(Reply::json(202, merged(set, &json!({"status": "PENDING", "action": "DELETE"}))));
                }
                assign(&mut set, &request.json);
                keep(record_sets, set)
            }
            _ => Err(error(404, "not_found", "Not Found")),
        }
    }
}
