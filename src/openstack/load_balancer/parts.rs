//! Each service's pool, listener and monitor, which are all compared and written alike.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::plan::{STEP, Spec, add_in_turn};
use super::requests::{self, collection, get_part, list_parts, singular};
use super::service::{self, Audience, Service};
use super::{LoadBalancer, text};
use crate::base::error::Result;
use crate::base::events::{Progress, Verb};
use crate::clients::cloud::{self, ApiError, Request};
use crate::config::inventory::Provider;
use crate::openstack::kind::{Key, Kind, Known};
use crate::openstack::owner::Owner;
use crate::openstack::plan::{Draft, Finding, Planner};
use crate::openstack::{Context, Op};

const OCTAVIA: cloud::Service = cloud::Service::LoadBalancer;

#[derive(Clone)]
struct Part {
    kind: Kind,
    service: &'static Service,
    balancer: Spec,
}

pub(super) fn plan(spec: &Spec, found: Option<&LoadBalancer>, owner: &Owner, planner: &mut Planner) {
    for service in service::of(spec.purpose) {
        let (pool, listener) =
            (found.and_then(|it| it.pool(service, owner)), found.and_then(|it| it.listener(service)));
        if let Some(other) = listener.map(|it| text(it, "protocol")).filter(|protocol| *protocol != "TCP") {
            let message =
                format!("is served by a listener for {other}, not TCP; delete that, and `upi up` makes its own");
            planner.note(STEP, Finding::Drift, &service.name(owner), message);
        }
        let parts = [
            (Kind::MemberPool, pool.map(|pool| &pool.fields)),
            (Kind::Listener, listener),
            (Kind::HealthMonitor, pool.and_then(|pool| pool.monitor.as_ref())),
        ];
        for (kind, present) in parts {
            Part { kind, service, balancer: spec.clone() }.plan(
                found.map(LoadBalancer::family).zip(present),
                owner,
                planner,
            );
        }
    }
    found.into_iter().for_each(|balancer| plan_others(spec, balancer, owner, planner));
}

/// Removes our own duplicates, and reports what others have added.
fn plan_others(spec: &Spec, balancer: &LoadBalancer, owner: &Owner, planner: &mut Planner) {
    let (key, services) = (spec.key(owner), || service::of(spec.purpose));
    let pool_id = |service| balancer.pool(service, owner).map(|pool| text(&pool.fields, "id"));
    for listener in
        balancer.own_listeners.iter().filter(|it| services().all(|ours| balancer.listener(ours) != Some(it)))
    {
        let port = &listener["protocol_port"];
        let mut private = services().filter(|service| service.audience == Audience::Nodes);
        if private.any(|service| pool_id(service) == Some(text(listener, "default_pool_id"))) {
            let message =
                format!("leads from port {port} to the config server; delete listener {}", text(listener, "id"));
            planner.note(STEP, Finding::Drift, &key.name, message);
        } else {
            planner.note(STEP, Finding::Foreign, &key.name, format!("also listens on port {port}"));
        }
    }
    for pool in balancer.own_pools.iter().map(|pool| &pool.fields) {
        let id = text(pool, "id");
        let is_used = services().any(|service| pool_id(service) == Some(id))
            || balancer.own_listeners.iter().any(|listener| listener["default_pool_id"] == id);
        if owner.marked(text(pool, "description")) && !is_used {
            let op = removal(Kind::MemberPool, id, &key);
            let draft = Draft::new(STEP, Verb::Delete, &Kind::MemberPool.key(text(pool, "name")), op);
            add_in_turn(planner, STEP, &key, draft.detail(format!("duplicate {id}")));
        }
    }
}

/// In words, those of the fields `wanted` that `present` does not have.
pub(super) fn differences(wanted: &Value, present: &Value) -> Vec<String> {
    let words = |value: &Value| match value {
        Value::Array(items) if !items.is_empty() => {
            Vec::from_iter(BTreeSet::from_iter(items.iter().filter_map(Value::as_str))).join(" ")
        }
        Value::Array(_) | Value::Null => "none".to_owned(),
        Value::String(text) => format!("`{text}`"),
        other => other.to_string(),
    };
    let fields =
        wanted.as_object().into_iter().flatten().map(|(field, value)| (field, words(value), words(&present[field])));
    let differing = fields.filter(|(_, wanted, present)| wanted != present);
    let phrase = |(field, wanted, present): (&String, String, String)| match field.as_str() {
        "name" => format!("name it back from {present}"),
        _ => format!("{field} {wanted} in place of {present}"),
    };
    differing.map(phrase).collect()
}

fn removal(kind: Kind, id: &str, balancer: &Key) -> Op {
    let (request, balancer) = (Request::delete(OCTAVIA, &["lbaas", collection(kind), id]), balancer.clone());
    Op::new(async move |context, progress| {
        let send = async |_: &LoadBalancer| context.cloud.delete(request.clone()).await;
        requests::change((&context.cloud, &context.stop), &context.id(&balancer)?, progress, send).await
    })
}

impl Part {
    fn key(&self, owner: &Owner) -> Key {
        self.kind.key(self.service.name(owner))
    }

    /// The pool that a listener or a monitor hangs on.
    fn pool(&self, owner: &Owner) -> Option<Key> {
        (self.kind != Kind::MemberPool).then(|| Kind::MemberPool.key(self.service.name(owner)))
    }

    /// The fields that can be changed later.
    fn settings(&self, provider: Provider, pool_id: Option<&str>, owner: &Owner) -> Value {
        let mut fields = match self.kind {
            Kind::Listener => self.service.listener(provider, self.balancer.nodes, &self.balancer.api_sources),
            Kind::MemberPool => self.service.pool(provider),
            _ => self.service.monitor(provider),
        };
        (fields["name"], fields["admin_state_up"]) = (self.service.name(owner).into(), true.into());
        if self.kind == Kind::Listener {
            fields["default_pool_id"] = pool_id.unwrap_or("the new pool").into();
        }
        fields
    }

    fn plan(self, found: Option<(Provider, &Value)>, owner: &Owner, planner: &mut Planner) {
        let (key, balancer, pool) = (self.key(owner), self.balancer.key(owner), self.pool(owner));
        let is_unfit = |(provider, present): &(Provider, &Value)| {
            self.kind == Kind::HealthMonitor && present["type"] != self.service.monitor_type(*provider)
        };
        if let Some((_, present)) = found.filter(is_unfit) {
            let draft = Draft::new(STEP, Verb::Delete, &key, removal(self.kind, text(present, "id"), &balancer));
            add_in_turn(planner, STEP, &balancer, draft.detail(format!("its type is {}", text(present, "type"))));
        }
        let draft = match found.filter(|found| !is_unfit(found)) {
            None => {
                let detail = format!("port {} of {}", self.service.port, balancer.name);
                Draft::create(STEP, &key, self.op(None)).detail(detail)
            }
            Some((provider, present)) => {
                let id = text(present, "id");
                planner.found(&key, Known::id(id));
                let pool_id = pool.as_ref().and_then(|pool| planner.id(pool));
                let mut changes = differences(&self.settings(provider, pool_id, owner), present);
                changes.extend((present["provisioning_status"] == "ERROR").then(|| "it is in ERROR".to_owned()));
                if changes.is_empty() || (self.kind == Kind::Listener && present["protocol"] != "TCP") {
                    return;
                }
                Draft::new(STEP, Verb::Update, &key, self.op(Some(id.to_owned()))).detail(changes.join(", "))
            }
        };
        add_in_turn(planner, STEP, &balancer, draft.needs(pool));
    }

    fn op(self, id: Option<String>) -> Op {
        Op::new(async move |context, progress| self.write(context, id.as_deref(), progress).await)
    }

    /// Updates the part `id`, or creates one.
    async fn write(&self, context: &Context, id: Option<&str>, progress: &Progress) -> Result<()> {
        let (cloud, owner, kind) = (&context.cloud, &context.owner, self.kind);
        let pool_id = self.pool(owner).map(|pool| context.id(&pool)).transpose()?;
        let send = async |balancer: &LoadBalancer| {
            let settings = self.settings(balancer.family(), pool_id.as_deref(), owner);
            let Some(id) = id else { return self.create(context, balancer, pool_id.as_deref(), settings).await };
            let request = Request::put(OCTAVIA, &["lbaas", collection(kind), id]);
            cloud.send(request.json(json!({ singular(kind): settings }))).await.map(drop)
        };
        requests::change((cloud, &context.stop), &context.id(&self.balancer.key(owner))?, progress, send).await
    }

    async fn create(
        &self,
        context: &Context,
        balancer: &LoadBalancer,
        pool_id: Option<&str>,
        mut fields: Value,
    ) -> Result<(), ApiError> {
        let (cloud, owner, kind, balancer_id) = (&context.cloud, &context.owner, self.kind, &balancer.common.id);
        if kind == Kind::HealthMonitor {
            (fields["pool_id"], fields["type"]) = (pool_id.into(), self.service.monitor_type(balancer.family()).into());
        } else {
            (fields["loadbalancer_id"], fields["protocol"]) = (json!(balancer_id), "TCP".into());
            fields["description"] = owner.mark().into();
        }
        if kind == Kind::Listener {
            fields["protocol_port"] = self.service.port.into();
        }
        fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let look = || async {
            if kind == Kind::HealthMonitor {
                let pool = get_part(cloud, Kind::MemberPool, pool_id.unwrap_or_default()).await?.unwrap_or_default();
                return get_part(cloud, kind, text(&pool, "healthmonitor_id")).await;
            }
            Ok(list_parts(cloud, kind, balancer_id).await?.into_iter().find(|part| part["name"] == fields["name"]))
        };
        let request = Request::post(OCTAVIA, &["lbaas", collection(kind)]).json(json!({ singular(kind): fields }));
        let made: Value = cloud.create(request, singular(kind), look).await?;
        context.learn(&self.key(owner), Known::id(text(&made, "id")));
        Ok(())
    }
}
