//! Manila: shares and their snapshots, as far as teardown needs them. The lab has no Manila to compare with.

use serde_json::{Value, json};

use super::cinder::listing;
use super::http::{Answer, Reply, Request, merged};
use super::{Caller, Cloud, Table, new_id, now_without_zone};

#[derive(Default)]
pub struct Manila {
    shares: Table,
    snapshots: Table,
}

impl Cloud {
    pub(super) fn manila(&mut self, caller: &Caller, request: &Request) -> Answer {
        let (parts, pages) = (request.parts(), self.pages(request));
        let ["v2", _, plural @ ("shares" | "snapshots"), rest @ ..] = parts.as_slice() else {
            return Err(Reply::fault(404, "The resource could not be found."));
        };
        let singular = plural.trim_end_matches('s');
        let dependents =
            self.manila.snapshots.values().filter(|it| rest.iter().any(|id| it["share_id"] == *id)).count();
        let table = if singular == "share" { &mut self.manila.shares } else { &mut self.manila.snapshots };
        let own = |item: &&Value| item["project_id"] == caller.project;
        match (request.method.as_str(), rest) {
            ("GET", [] | ["detail"]) => Ok(listing(plural, table.values().filter(own), &pages, request)),
            ("POST", []) => {
                let id = new_id();
                let defaults = json!({
                    "id": id, "name": null, "status": "available", "metadata": {}, "project_id": caller.project,
                    "created_at": now_without_zone(),
                });
                Ok(Reply::wrap(
                    200,
                    singular,
                    table.entry(id).or_insert(merged(defaults, &request.json[singular])).clone(),
                ))
            }
            (_, [id]) if table.get(*id).filter(own).is_none() => {
                Err(Reply::fault(404, &format!("{singular} {id} could not be found.")))
            }
            ("GET", [id]) => Ok(Reply::wrap(200, singular, table[*id].clone())),
            ("DELETE", [_]) if dependents > 0 => {
                Err(Reply::fault(403, &format!("Invalid share: Share still has {dependents} dependent snapshots.")))
            }
            ("DELETE", [id]) => {
                table.remove(*id);
                Ok(Reply::empty(202))
            }
            _ => Err(Reply::fault(404, "The resource could not be found.")),
        }
    }
}
