//! Nova: microversions, and everything but servers.

mod boot;
mod power;
mod servers;

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::{Value, json};

pub use self::servers::Machine;
use self::servers::Server;
use super::http::{Answer, Json, Reply, Request, assign, merged, only};
use super::{Caller, Cloud, Table, new_id};

const POLICIES: [&str; 4] = ["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"];

/// The lab's `hypervisor` settings, and one more.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hypervisor {
    boot_seconds: f64,
    /// How often servers with each name suffix go to ERROR.
    fail: BTreeMap<String, u32>,
    delete_seconds: f64,
}

#[derive(Default)]
pub struct Nova {
    servers: HashMap<String, Server>,
    /// Server IDs in the order of creation.
    order: BTreeMap<u64, String>,
    flavors: Table,
    groups: Table,
    /// By user and name.
    key_pairs: BTreeMap<(String, String), Value>,
}

/// A request with its caller and the number after `2.` in its microversion.
struct Call<'a> {
    caller: &'a Caller,
    request: &'a Request,
    version: u32,
}

fn not_found() -> Box<Reply> {
    Reply::fault(404, "The resource could not be found.")
}

fn invalid(field: &str, reason: &str) -> Box<Reply> {
    Reply::fault(400, &format!("Invalid input for field/attribute {field}. {reason}"))
}

fn unexpected(field: &str, key: &str) -> Box<Reply> {
    invalid(field, &format!("Additional properties are not allowed ('{key}' was unexpected)"))
}

/// Before microversion 2.75, any other is ignored.
fn is_parameter(collection: &str, key: &str) -> bool {
    let own: &[&str] = match collection {
        "servers" => {
            &["name", "status", "all_tenants", "changes-since", "tags", "tags-any", "uuid", "ip", "project_id"]
        }
        "flavors" => &["is_public", "minRam", "minDisk"],
        "os-server-groups" => &["all_projects", "offset"],
        _ => &[],
    };
    own.contains(&key) || ["limit", "marker", "sort_key", "sort_dir"].contains(&key)
}

impl Cloud {
    pub(super) fn nova(&mut self, caller: &Caller, request: &Request) -> Answer {
        let newer = request.header("openstack-api-version").strip_prefix("compute ");
        let highest = self.options.microversion;
        let version = match newer.unwrap_or(request.header("x-openstack-nova-api-version")) {
            "" => 1,
            "latest" => highest,
            asked => asked
                .strip_prefix("2.")
                .and_then(|minor| minor.parse().ok())
                .filter(|it| *it <= highest)
                .ok_or_else(|| {
                    Reply::fault(
                        406,
                        &format!(
                            "Version {asked} is not supported by the API. Minimum is 2.1 and maximum is 2.{highest}."
                        ),
                    )
                })?,
        };
        let reply = self.compute(&Call { caller, request, version })?;
        Ok(reply
            .header("openstack-api-version", &format!("compute 2.{version}"))
            .header("x-openstack-nova-api-version", &format!("2.{version}")))
    }

    fn compute(&mut self, call: &Call) -> Answer {
        let Call { caller, request, version } = *call;
        let parts = request.parts();
        let ["v2.1", parts @ ..] = parts.as_slice() else { return Err(not_found()) };
        if version >= 75
            && let Some((key, _)) =
                request.query.0.iter().find(|(key, _)| !is_parameter(parts.first().unwrap_or(&""), key))
        {
            return Err(unexpected("query", key));
        }
        match (request.method.as_str(), parts) {
            ("GET", ["servers"] | ["servers", "detail"]) => self.list_servers(call, parts.len() == 2),
            ("POST", ["servers"]) => self.create_server(call),
            (_, ["servers", id, rest @ ..]) => self.one_server(call, id, rest),
            (_, ["flavors", rest @ ..]) => self.flavors(call, rest),
            (_, ["os-server-groups", rest @ ..]) => self.server_groups(call, rest),
            (_, ["os-keypairs", rest @ ..]) => self.key_pairs(call, rest),
            ("GET", ["os-availability-zone"]) => Ok(self.zones()),
            ("GET", ["limits"]) => Ok(self.compute_limits(&caller.project)),
            ("PUT", ["os-quota-sets", project]) => self.set_quotas(caller, project, "quota_set", request),
            _ => Err(not_found()),
        }
    }

    pub(super) fn zones(&self) -> Reply {
        let zone = |name| json!({"zoneName": name, "zoneState": {"available": true}, "hosts": null});
        Reply::wrap(200, "availabilityZoneInfo", self.options.zones.iter().map(zone).collect::<Value>())
    }

    pub(super) fn add_flavor(&mut self, fields: &Value) -> Value {
        let defaults = json!({
            "id": new_id(), "swap": 0, "OS-FLV-EXT-DATA:ephemeral": 0, "OS-FLV-DISABLED:disabled": false,
            "os-flavor-access:is_public": true, "rxtx_factor": 1.0, "description": null, "extra_specs": {},
        });
        let flavor = merged(defaults, fields);
        self.nova.flavors.entry(flavor["id"].text().into()).or_insert(flavor).clone()
    }

    fn flavors(&mut self, call: &Call, rest: &[&str]) -> Answer {
        let show = |flavor: &Value| {
            let mut shown = flavor.clone();
            shown.as_object_mut().filter(|_| call.version < 61).map(|fields| fields.remove("extra_specs"));
            shown
        };
        match (call.request.method.as_str(), rest) {
            ("GET", [] | ["detail"]) => {
                let marker = call.request.query.get("marker").unwrap_or_default();
                let found = self.nova.flavors.values().filter(|flavor| flavor["id"].text() > marker);
                let (page, next) = call.request.page(found, self.options.page_size, |flavor| flavor["id"].text());
                let shown =
                    page.into_iter().map(|it| if rest.is_empty() { only(it, &["id", "name"]) } else { show(it) });
                Ok(Reply::list("flavors", shown.collect(), &self.root(call.request.service), next))
            }
            ("POST", []) if call.caller.admin => {
                Ok(Reply::wrap(200, "flavor", self.add_flavor(&call.request.json["flavor"])))
            }
            (method, [id, rest @ ..]) => {
                let flavor = self.nova.flavors.get_mut(*id);
                let flavor = flavor.ok_or_else(|| Reply::fault(404, &format!("Flavor {id} could not be found.")))?;
                match (method, rest) {
                    ("GET", []) => return Ok(Reply::wrap(200, "flavor", show(flavor))),
                    ("GET", ["os-extra_specs"]) => {}
                    ("POST", ["os-extra_specs"]) if call.caller.admin => {
                        assign(&mut flavor["extra_specs"], &call.request.json["extra_specs"]);
                    }
                    _ => return Err(not_found()),
                }
                Ok(Reply::wrap(200, "extra_specs", flavor["extra_specs"].clone()))
            }
            _ => Err(not_found()),
        }
    }

    fn members(&self, group: &str) -> impl Iterator<Item = &str> {
        let members = self.nova.servers.iter().filter(move |(_, server)| server.group.as_deref() == Some(group));
        members.map(|(id, _)| id.as_str())
    }

    fn server_groups(&mut self, call: &Call, rest: &[&str]) -> Answer {
        let Call { caller, request, version } = *call;
        let show = |cloud: &Self, group: &Value| {
            let policy = match version {
                64.. => json!({"policy": group["policy"], "rules": {}}),
                _ => json!({"policies": [group["policy"]], "metadata": {}}),
            };
            let mut shown = merged(only(group, &["id", "name", "project_id", "user_id"]), &policy);
            shown["members"] = cloud.members(group["id"].text()).collect();
            shown
        };
        match (request.method.as_str(), rest) {
            // This list pages by offset, and does not say that there is more.
            ("GET", []) => {
                let everyone = caller.admin && request.query.get("all_projects").is_some();
                let own = self.nova.groups.values().filter(|group| everyone || group["project_id"] == caller.project);
                let offset = request.query.get("offset").and_then(|offset| offset.parse().ok()).unwrap_or(0);
                let (page, _) = request.page(own.skip(offset), self.options.page_size, |group| group["id"].text());
                Ok(Reply::wrap(200, "server_groups", page.into_iter().map(|it| show(self, it)).collect::<Value>()))
            }
            ("POST", []) => {
                let asked = &request.json["server_group"];
                let policy = if version >= 64 { &asked["policy"] } else { &asked["policies"][0] };
                if !POLICIES[..if version >= 15 { 4 } else { 2 }].contains(&policy.text()) {
                    return Err(invalid(
                        "server_group",
                        &format!("{policy} is not a policy of microversion 2.{version}"),
                    ));
                }
                if self.exceeds(&caller.project, "server_groups", || self.groups_used(&caller.project) + 1) {
                    return Err(Reply::fault(403, "Quota exceeded, too many server groups."));
                }
                let id = new_id();
                let group = json!({"id": id, "name": asked["name"], "policy": policy, "project_id": caller.project, "user_id": caller.user});
                self.nova.groups.insert(id, group.clone());
                Ok(Reply::wrap(200, "server_group", show(self, &group)))
            }
            (method, [id]) => {
                let group = self.nova.groups.get(*id).filter(|group| caller.may_touch(&group["project_id"]));
                let group =
                    group.ok_or_else(|| Reply::fault(404, &format!("Instance group {id} could not be found.")))?;
                if method == "GET" {
                    return Ok(Reply::wrap(200, "server_group", show(self, group)));
                }
                self.nova.groups.remove(*id);
                Ok(Reply::empty(204))
            }
            _ => Err(not_found()),
        }
    }

    fn key_pairs(&mut self, call: &Call, rest: &[&str]) -> Answer {
        let (user, pairs) = (&call.caller.user, &mut self.nova.key_pairs);
        match (call.request.method.as_str(), rest) {
            ("GET", []) => {
                let own =
                    pairs.iter().filter(|((owner, _), _)| owner == user).map(|(_, pair)| json!({"keypair": pair}));
                Ok(Reply::wrap(200, "keypairs", own.collect::<Value>()))
            }
            ("GET", [name]) => match pairs.get(&(user.clone(), name.to_string())) {
                Some(pair) => Ok(Reply::wrap(200, "keypair", pair.clone())),
                None => Err(Reply::fault(404, &format!("Keypair {name} not found for user {user}"))),
            },
            ("POST", []) => {
                let pair = &call.request.json["keypair"];
                pairs.insert((user.clone(), pair["name"].text().into()), pair.clone());
                Ok(Reply::wrap(201, "keypair", pair.clone()))
            }
            _ => Err(not_found()),
        }
    }

    fn groups_used(&self, project: &str) -> i64 {
        self.nova.groups.values().filter(|group| group["project_id"] == project).count() as i64
    }

    /// The sum of a flavor's field over the project's servers; without a field, their number.
    fn compute_used(&self, project: &str, field: Option<&str>) -> i64 {
        let own = self.nova.servers.values().filter(|server| server.fields["tenant_id"] == project);
        own.map(|server| field.map_or(1, |field| server.flavor[field].number())).sum()
    }

    fn compute_limits(&self, project: &str) -> Reply {
        let limit = |name| self.limit(project, name);
        let absolute = json!({
            "maxTotalInstances": limit("instances"), "totalInstancesUsed": self.compute_used(project, None),
            "maxTotalCores": limit("cores"), "totalCoresUsed": self.compute_used(project, Some("vcpus")),
            "maxTotalRAMSize": limit("ram"), "totalRAMUsed": self.compute_used(project, Some("ram")),
            "maxServerGroups": limit("server_groups"), "totalServerGroupsUsed": self.groups_used(project),
            "maxServerGroupMembers": limit("server_group_members"), "maxServerMeta": 128, "maxTotalKeypairs": 100,
        });
        Reply::wrap(200, "limits", json!({"rate": [], "absolute": absolute}))
    }
}
