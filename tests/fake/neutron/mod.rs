//! Neutron: what all its resources share. The rules of each kind are in the modules beside this one.

mod addresses;
mod groups;
mod kinds;
mod lists;
mod networks;
mod ports;
mod routers;

use std::collections::HashMap;

use serde_json::{Value, json};

pub use self::kinds::{BASIC_EXTENSIONS, FURTHER_EXTENSIONS, Kind};
use super::http::{Answer, Json, Reply, Request, assign, contains, keys, merged, push, retain};
use super::{Caller, Cloud, Table, new_id, now};

const LONGEST_TEXT: usize = 255;
const MOST_TAGS: usize = 50;
const LONGEST_OLD_TAG: usize = 60;
const LOST_IN_OLD_BULK_CALLS: [&str; 2] = ["allowed_address_pairs", "binding:vnic_type"];
const NEWER_ATTRIBUTES: [(Kind, &str); 3] = [
    (Kind::SecurityGroup, "stateful"),
    (Kind::SecurityGroup, "shared"),
    (Kind::SecurityGroupRule, "remote_address_group_id"),
];

#[derive(Default)]
pub struct Neutron {
    tables: [Table; Kind::ALL.len()],
    /// By subnet.
    addresses: HashMap<String, addresses::Allocations>,
}

fn error(status: u16, kind: &str, message: &str) -> Box<Reply> {
    Reply::wrap(status, "NeutronError", json!({"type": kind, "message": message, "detail": ""})).into()
}

fn bad_request(message: &str) -> Box<Reply> {
    error(400, "HTTPBadRequest", message)
}

fn invalid(message: &str) -> Box<Reply> {
    error(400, "InvalidInput", &format!("Invalid input for operation: {message}"))
}

fn no_such_path() -> Box<Reply> {
    error(404, "HTTPNotFound", "The resource could not be found.")
}

fn check_attributes(asked: &Value, allowed: impl Fn(&str) -> bool) -> Answer<()> {
    if let Some(key) = keys(asked).find(|key| !allowed(key)) {
        return Err(bad_request(&format!("Unrecognized attribute(s) '{key}'")));
    }
    for key in ["name", "description"].into_iter().filter(|key| asked.get(key).is_some()) {
        if asked[key].as_str().is_none_or(|text| text.chars().count() > LONGEST_TEXT) {
            let reason = format!("{} is not a valid string of at most {LONGEST_TEXT} characters", asked[key]);
            return Err(bad_request(&format!("Invalid input for {key}. Reason: {reason}.")));
        }
    }
    Ok(())
}

impl Cloud {
    pub(super) fn neutron(&mut self, caller: &Caller, request: &Request) -> Answer {
        let parts = request.parts();
        let ["v2.0", parts @ ..] = parts.as_slice() else { return Err(no_such_path()) };
        let parts: Vec<&str> = parts.iter().map(|part| part.trim_end_matches(".json")).collect();
        let extension = |alias: &&str| json!({"alias": alias, "name": alias, "description": "", "links": []});
        match (request.method.as_str(), parts.as_slice()) {
            ("GET", ["extensions"]) => {
                Ok(Reply::wrap(200, "extensions", self.options.extensions.iter().map(extension).collect::<Value>()))
            }
            ("GET", ["extensions", alias]) if self.has(alias) => Ok(Reply::wrap(200, "extension", extension(alias))),
            ("GET", ["quotas", project]) => Ok(self.network_quotas(project, false)),
            ("GET", ["quotas", project, "details"]) if self.has("quota_details") => {
                Ok(self.network_quotas(project, true))
            }
            ("PUT", ["quotas", project]) => self.set_quotas(caller, project, "quota", request),
            (_, [collection, rest @ ..]) => {
                let kind = Kind::at(collection).filter(|kind| kind.extension().is_none_or(|alias| self.has(alias)));
                self.resource(caller, kind.ok_or_else(no_such_path)?, rest, request)
            }
            _ => Err(no_such_path()),
        }
    }

    fn resource(&mut self, caller: &Caller, kind: Kind, rest: &[&str], request: &Request) -> Answer {
        let one = |cloud: &Self, status, id: &str| {
            Ok(Reply::wrap(status, kind.singular(), cloud.show(kind, cloud.find(caller, kind, id)?, &request.query)))
        };
        match (request.method.as_str(), rest) {
            ("GET", []) => self.list(caller, kind, request),
            ("GET", [id]) => one(self, 200, id),
            ("GET", [id, "tags"]) => Ok(Reply::wrap(200, "tags", self.find(caller, kind, id)?["tags"].clone())),
            ("POST", []) => match (request.json.get(kind.singular()), request.json[kind.plural()].items()) {
                (Some(asked), _) => self.create(caller, kind, asked).and_then(|id| one(self, 201, &id)),
                (None, []) => Err(bad_request("Resource body required")),
                (None, all) => self.create_all(caller, kind, all, request),
            },
            (method, [id, rest @ ..]) => {
                self.check_change(caller, kind, id, request)?;
                match (method, kind, rest) {
                    // Train counts the revision of an empty update only after it has made the reply.
                    ("PUT", Kind::Port, []) if self.is_old() && request.json["port"] == json!({}) => {
                        let reply = one(self, 200, id);
                        self.update(caller, kind, id, &request.json["port"]).and(reply)
                    }
                    ("PUT", _, []) => {
                        self.update(caller, kind, id, &request.json[kind.singular()]).and_then(|()| one(self, 200, id))
                    }
                    ("DELETE", _, []) => self.delete(kind, id),
                    (_, _, ["tags", tag @ ..]) if self.has("standard-attr-tag") => self.tag(kind, id, tag, request),
                    ("PUT", Kind::Router, ["add_router_interface"]) => self.add_interface(caller, id, &request.json),
                    ("PUT", Kind::Router, ["remove_router_interface"]) => self.remove_interface(id, &request.json),
                    ("PUT", Kind::Trunk, [action]) => self.change_subports(id, action, &request.json),
                    _ => Err(no_such_path()),
                }
            }
            _ => Err(no_such_path()),
        }
    }

    fn has(&self, extension: &str) -> bool {
        self.options.extensions.contains(extension)
    }

    /// Whether it has Train's faults and limits.
    fn is_old(&self) -> bool {
        !self.has("tag-creation")
    }

    fn lacks(&self, kind: Kind, attribute: &str) -> bool {
        NEWER_ATTRIBUTES.contains(&(kind, attribute)) && self.is_old()
    }

    fn table(&self, kind: Kind) -> &Table {
        &self.neutron.tables[kind as usize]
    }

    pub(super) fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.table(kind).values()
    }

    /// The resource, or null.
    pub(super) fn get(&self, kind: Kind, id: &str) -> &Value {
        self.table(kind).get(id).unwrap_or(&Value::Null)
    }

    fn ids(&self, kind: Kind, wanted: impl Fn(&Value) -> bool) -> Vec<String> {
        self.all(kind).filter(|item| wanted(item)).map(|item| item["id"].text().into()).collect()
    }

    fn visible(&self, caller: &Caller, kind: Kind, item: &Value) -> bool {
        let network = if kind == Kind::Subnet { self.get(Kind::Network, item["network_id"].text()) } else { item };
        caller.may_touch(&item["project_id"])
            || network["shared"] == true
            || network["router:external"] == true
            || kind == Kind::Port && self.get(Kind::Network, item["network_id"].text())["project_id"] == caller.project
    }

    pub(super) fn find(&self, caller: &Caller, kind: Kind, id: &str) -> Answer<&Value> {
        let found = self.table(kind).get(id).filter(|item| self.visible(caller, kind, item));
        found.ok_or_else(|| error(404, &format!("{kind:?}NotFound"), &format!("{kind:?} {id} could not be found.")))
    }

    fn check_change(&self, caller: &Caller, kind: Kind, id: &str, request: &Request) -> Answer<()> {
        let item = self.find(caller, kind, id)?;
        if !caller.may_touch(&item["project_id"]) && (kind, request.method.as_str()) != (Kind::Port, "DELETE") {
            return Err(error(
                403,
                "PolicyNotAuthorized",
                &format!("rule:update_{} is disallowed by policy", kind.singular()),
            ));
        }
        let revision = item["revision_number"].to_string();
        match request.header("if-match").strip_prefix("revision_number=") {
            Some(wanted) if wanted != revision && self.has("revision-if-match") => {
                let message = format!("Constrained to {wanted}, but current revision is {revision}");
                Err(error(412, "RevisionNumberConstraintFailed", &message))
            }
            _ => Ok(()),
        }
    }

    fn create_all(&mut self, caller: &Caller, kind: Kind, all: &[Value], request: &Request) -> Answer {
        let mut made: Vec<String> = Vec::new();
        for asked in all {
            let mut asked = asked.clone();
            if let Some(port) = asked.as_object_mut().filter(|_| kind == Kind::Port && self.is_old()) {
                port.retain(|key, _| !LOST_IN_OLD_BULK_CALLS.contains(&key.as_str()));
            }
            match self.create(caller, kind, &asked) {
                Ok(id) => made.push(id),
                Err(refusal) => {
                    made.iter().for_each(|id| self.remove(kind, id));
                    return Err(refusal);
                }
            }
        }
        let shown = made.iter().map(|id| self.show(kind, self.get(kind, id), &request.query));
        Ok(Reply::wrap(201, &kind.plural(), shown.collect::<Value>()))
    }

    /// Returns the new resource's ID.
    pub(super) fn create(&mut self, caller: &Caller, kind: Kind, asked: &Value) -> Answer<String> {
        let accepts_tags = kind == Kind::Trunk || kind == Kind::Port && !self.is_old();
        if asked.get("tags").is_some() && !accepts_tags {
            return Err(bad_request("Attribute 'tags' not allowed in POST"));
        }
        let defaults = kind.defaults();
        let common = ["name", "description", "project_id", "tenant_id", "tags"];
        check_attributes(asked, |key| defaults.get(key).is_some() && !self.lacks(kind, key) || common.contains(&key))?;
        let project = asked["project_id"].as_str().or(asked["tenant_id"].as_str()).unwrap_or(&caller.project);
        if !caller.may_touch(&project.into()) {
            return Err(bad_request(
                "Specifying 'project_id' other than the authenticated project requires admin privileges",
            ));
        }
        if self.exceeds(project, kind.singular(), || self.used(kind, project) + 1) {
            return Err(error(409, "OverQuota", &format!("Quota exceeded for resources: ['{}'].", kind.singular())));
        }
        let mut item = merged(kind.blank(project), asked);
        // A port's tags are kept only where an extension says so.
        if kind != Kind::Port || !self.has("tag-ports-during-bulk-creation") || item["tags"].is_null() {
            item["tags"] = json!([]);
        }
        match kind {
            Kind::Network if asked["mtu"].is_null() => item["mtu"] = self.options.mtu.into(),
            Kind::Network | Kind::Subnetpool => {}
            Kind::Subnet => self.prepare_subnet(caller, &mut item, asked)?,
            Kind::Port => self.prepare_port(caller, &mut item, asked)?,
            Kind::Trunk => self.prepare_trunk(caller, &item)?,
            Kind::Router => self.set_gateway(caller, &mut item, &Value::Null)?,
            Kind::FloatingIP => self.prepare_floating_ip(caller, &mut item)?,
            Kind::SecurityGroup => self.prepare_group(&item)?,
            Kind::SecurityGroupRule => self.prepare_rule(caller, &mut item)?,
        }
        let id = self.insert(kind, item);
        if kind == Kind::Subnet {
            self.subnet_created(&id);
        }
        Ok(id)
    }

    fn insert(&mut self, kind: Kind, item: Value) -> String {
        let id = item["id"].text().to_string();
        self.neutron.tables[kind as usize].insert(id.clone(), item);
        id
    }

    /// Edits a resource, if it exists, and counts a revision.
    pub(super) fn change(&mut self, kind: Kind, id: &str, edit: impl FnOnce(&mut Value)) {
        if let Some(item) = self.neutron.tables[kind as usize].get_mut(id) {
            edit(item);
            let revision = item["revision_number"].number() + 1;
            assign(item, &json!({"revision_number": revision, "updated_at": now()}));
        }
    }

    fn update(&mut self, caller: &Caller, kind: Kind, id: &str, asked: &Value) -> Answer<()> {
        let before = self.get(kind, id).clone();
        if !asked.is_object() {
            return Err(bad_request("Resource body required"));
        }
        check_attributes(asked, |key| before.get(key).is_some() && !self.lacks(kind, key))?;
        if let Some(key) = keys(asked).find(|key| kind.is_read_only(key)) {
            return Err(bad_request(&format!("Cannot update read-only attribute {key}")));
        }
        if let Some(key) = keys(asked).find(|key| !caller.admin && kind.is_administrators(key)) {
            let message = format!("rule:update_{}:{key} is disallowed by policy", kind.singular());
            return Err(error(403, "PolicyNotAuthorized", &message));
        }
        let mut item = merged(before.clone(), asked);
        match kind {
            Kind::Port => self.update_port(caller, &mut item, &before)?,
            Kind::Subnet if item["gateway_ip"] != before["gateway_ip"] => self.check_gateway_is_free(&before)?,
            Kind::SecurityGroup if item["stateful"] != before["stateful"] => self.check_group_is_free(id)?,
            Kind::Router if asked.get("external_gateway_info").is_some() => {
                self.set_gateway(caller, &mut item, &before)?
            }
            Kind::FloatingIP if asked["port_id"].is_null() && !asked["fixed_ip_address"].is_null() => {
                return Err(error(400, "BadRequest", "fixed_ip_address cannot be specified without a port_id."));
            }
            Kind::FloatingIP if asked.get("port_id").is_some() => {
                item["fixed_ip_address"] = asked["fixed_ip_address"].clone();
                self.bind_floating_ip(caller, &mut item)?;
            }
            _ => {}
        }
        self.change(kind, id, |stored| *stored = item);
        Ok(())
    }

    fn delete(&mut self, kind: Kind, id: &str) -> Answer {
        match kind {
            Kind::Network | Kind::Subnet | Kind::Subnetpool => self.check_network_is_free(kind, id)?,
            Kind::Port => self.check_port_is_free(id)?,
            Kind::Trunk => self.check_trunk_is_free(id)?,
            Kind::Router => self.check_router_is_free(id)?,
            Kind::SecurityGroup => self.check_group_is_free(id)?,
            Kind::FloatingIP | Kind::SecurityGroupRule => {}
        }
        self.remove(kind, id);
        Ok(Reply::empty(204))
    }

    /// Removes a resource and what goes with it, without any check.
    pub(super) fn remove(&mut self, kind: Kind, id: &str) {
        let Some(item) = self.neutron.tables[kind as usize].remove(id) else { return };
        match kind {
            Kind::Network => {
                self.remove_all(Kind::Port, |port| port["network_id"] == id);
                self.remove_all(Kind::Subnet, |subnet| subnet["network_id"] == id);
            }
            Kind::Subnet => self.subnet_removed(&item),
            Kind::Port => self.port_removed(&item),
            Kind::SecurityGroup => {
                self.remove_all(Kind::SecurityGroupRule, |it| {
                    it["security_group_id"] == id || it["remote_group_id"] == id
                });
            }
            Kind::SecurityGroupRule => self.change(Kind::SecurityGroup, item["security_group_id"].text(), |_| ()),
            Kind::FloatingIP => self.floating_ip_removed(&item),
            Kind::Router | Kind::Subnetpool | Kind::Trunk => {}
        }
    }

    fn remove_all(&mut self, kind: Kind, wanted: impl Fn(&Value) -> bool) {
        self.ids(kind, wanted).iter().for_each(|id| self.remove(kind, id));
    }

    fn tag(&mut self, kind: Kind, id: &str, named: &[&str], request: &Request) -> Answer {
        let mut tags = self.get(kind, id)["tags"].clone();
        let given =
            request.json.get("tags").filter(|tags| tags.is_array()).ok_or_else(|| invalid("Invalid tags body."));
        let add = |tags: &mut Value, tag: &Value| {
            if !contains(tags, tag.text()) {
                push(tags, tag.clone());
            }
        };
        match (request.method.as_str(), named) {
            ("PUT", [tag]) => add(&mut tags, &json!(tag)),
            ("POST", []) if self.has("tag-creation") => given?.items().iter().for_each(|tag| add(&mut tags, tag)),
            ("PUT", []) => tags = given?.clone(),
            ("DELETE", []) => tags = json!([]),
            ("DELETE", [tag]) if contains(&tags, tag) => retain(&mut tags, |other| other != tag),
            ("DELETE", [tag]) => return Err(error(404, "TagNotFound", &format!("Tag {tag} could not be found."))),
            _ => return Err(no_such_path()),
        }
        let (all, longest) = (tags.items(), if self.is_old() { LONGEST_OLD_TAG } else { LONGEST_TEXT });
        let unfit = |(at, tag): (usize, &Value)| !(1..=longest).contains(&tag.text().len()) || all[..at].contains(tag);
        if all.iter().enumerate().any(unfit) {
            return Err(invalid(&format!("Tags must be unique, and each at most {longest} characters long.")));
        }
        if all.len() > MOST_TAGS && !self.is_old() {
            let reason = format!("The number of tags exceed the per-resource limit of {MOST_TAGS}");
            return Err(error(400, "BadRequest", &format!("Bad {} request: {reason}.", kind.plural())));
        }
        self.change(kind, id, |item| item["tags"] = tags.clone());
        Ok(match (request.method.as_str(), named) {
            ("DELETE", _) => Reply::empty(204),
            (_, []) => Reply::wrap(200, "tags", tags),
            _ => Reply::json(201, Value::Null),
        })
    }

    fn used(&self, kind: Kind, project: &str) -> i64 {
        self.all(kind).filter(|item| item["project_id"] == project).count() as i64
    }

    fn network_quotas(&self, project: &str, detailed: bool) -> Reply {
        let mut quotas = json!({});
        for kind in Kind::ALL {
            let limit = self.limit(project, kind.singular());
            quotas[kind.singular()] = match detailed {
                true => json!({"limit": limit, "used": self.used(kind, project), "reserved": 0}),
                false => limit.into(),
            };
        }
        Reply::wrap(200, "quota", quotas)
    }
}

impl Kind {
    /// A new resource of this kind with nothing asked for.
    fn blank(self, project: &str) -> Value {
        let mut common = json!({
            "id": new_id(), "project_id": project, "tenant_id": project, "description": "", "tags": [],
            "created_at": now(), "updated_at": now(), "revision_number": 1,
        });
        if !matches!(self, Self::FloatingIP | Self::SecurityGroupRule) {
            common["name"] = "".into();
        }
        merged(common, self.defaults())
    }
}
