//! What all of Neutron's kinds share: their common fields, and listing, creating and tagging.

use std::cmp::Reverse;
use std::net::IpAddr;

use futures::future::try_join_all;
use ipnet::IpNet;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::owner::Claim;
use super::{Context, Op, World};
use crate::base::error::{Problem, Result};
use crate::base::events::Verb;
use crate::base::redact::shell_word;
use crate::base::step::Step;
use crate::clients::cloud::{ApiError, Cloud, Request, Service};
use crate::openstack::kind::{Key, Kind, Known};
use crate::openstack::plan::{Draft, Finding, Planner};

const COMMON_FIELDS: [&str; 7] = ["id", "name", "description", "tags", "project_id", "tenant_id", "created_at"];
/// Keeps a URL well under the 8 KiB that proxies allow.
const VALUES_PER_QUERY: usize = 40;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Common {
    pub id: String,
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    project_id: Option<String>,
    tenant_id: Option<String>,
    pub created_at: String,
}

impl Common {
    pub fn project(&self) -> &str {
        self.project_id.as_deref().or(self.tenant_id.as_deref()).unwrap_or_default()
    }

    /// For people: its name, or its ID if it has none.
    pub fn label(&self) -> &str {
        if self.name.is_empty() { &self.id } else { &self.name }
    }
}

/// Some fields are a number in one reply and its text in another.
pub fn number<T: std::str::FromStr>(value: &Value) -> Option<T> {
    value.as_str().map_or_else(|| value.to_string().parse().ok(), |text| text.parse().ok())
}

/// A bare address stands for itself alone.
pub fn range(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

pub trait Resource: DeserializeOwned + Send {
    const KIND: Kind;
    /// The fields read beside the common ones. Any that a listing filters by must be among them.
    const FIELDS: &'static [&'static str];
    /// Further ones, which would be most of the cost of listing a crowded project.
    const BULKY_FIELDS: &'static [&'static str] = &[];
    fn common(&self) -> &Common;
}

/// A kind's path segment; empty for another service's.
pub fn collection(kind: Kind) -> &'static str {
    match kind {
        Kind::SecurityGroup | Kind::Record => "security-groups",
        Kind::Rules => "security-group-rules",
        Kind::Network => "networks",
        Kind::Subnet => "subnets",
        Kind::SubnetPool => "subnetpools",
        Kind::Router => "routers",
        Kind::Trunk => "trunks",
        Kind::FloatingIp => "floatingips",
        Kind::Port | Kind::RouterInterface => "ports",
        _ => "",
    }
}

pub fn has(kind: Kind) -> bool {
    !collection(kind).is_empty()
}

/// Whether this cloud has the kind at all. One with only provider networks has no routers, for example.
async fn is_offered(cloud: &Cloud, kind: Kind) -> Result<bool, ApiError> {
    match kind {
        Kind::Router | Kind::FloatingIp => cloud.has_extension("router").await,
        Kind::Trunk => cloud.has_extension("trunk").await,
        Kind::SubnetPool => cloud.has_extension("subnet_allocation").await,
        _ => Ok(true),
    }
}

pub fn plural(kind: Kind) -> String {
    collection(kind).replace('-', "_")
}

pub fn singular(kind: Kind) -> String {
    plural(kind).trim_end_matches('s').to_owned()
}

fn passes(item: &Value, key: &str, wanted: &str) -> bool {
    let all = |field: &str| item[field].as_array().into_iter().flatten();
    match (key, &item[key]) {
        ("tags-any", _) => wanted.split(',').any(|tag| all("tags").any(|own| own == tag)),
        ("not-tags", _) => !all("tags").any(|own| own == wanted),
        ("fixed_ips", _) => wanted.split_once('=').is_some_and(|(part, value)| all(key).any(|ip| ip[part] == value)),
        ("project_id", Value::Null) => item["tenant_id"] == wanted,
        (_, Value::Array(values)) => values.iter().any(|value| value == wanted),
        (_, Value::Bool(value)) => wanted.parse() == Ok(*value),
        (_, value) => value == wanted,
    }
}

/// Filters with different keys must all match; of those with one key, any. They are applied here too, since a
/// Neutron without filter validation silently ignores those that its plugin does not know.
pub async fn list<T: Resource>(cloud: &Cloud, filters: &[(&str, &str)]) -> Result<Vec<T>, ApiError> {
    list_fields(cloud, filters, T::BULKY_FIELDS).await
}

/// Without their bulky fields; see [`read_whole`].
pub async fn list_in_project<T: Resource>(cloud: &Cloud) -> Result<Vec<T>, ApiError> {
    list_fields(cloud, &[("project_id", cloud.project_id())], &[]).await
}

async fn list_fields<T: Resource>(cloud: &Cloud, filters: &[(&str, &str)], more: &[&str]) -> Result<Vec<T>, ApiError> {
    let request = listing(T::KIND, filters, &[&COMMON_FIELDS, T::FIELDS, more].concat());
    // Asking for the extension first would cost every cloud a round trip.
    match cloud.list_where(request, &plural(T::KIND), &|item| passes_all(item, filters)).await {
        Err(error) if !error.is_outage() && !is_offered(cloud, T::KIND).await? => Ok(Vec::new()),
        listed => listed,
    }
}

fn listing(kind: Kind, filters: &[(&str, &str)], fields: &[&str]) -> Request {
    let query = filters.iter().copied().chain(fields.iter().map(|field| ("fields", *field)));
    query.fold(Request::get(Service::Network, &[collection(kind)]), |request, (key, value)| request.query(key, value))
}

fn passes_all(item: &Value, filters: &[(&str, &str)]) -> bool {
    let passes_key = |key: &str| filters.iter().any(|(other, wanted)| *other == key && passes(item, key, wanted));
    filters.chunk_by(|a, b| a.0 == b.0).all(|same| passes_key(same[0].0))
}

/// Gives those of a project's listing that are `wanted` their bulky fields, and leaves out any that has gone since.
pub async fn read_whole<T: Resource>(
    cloud: &Cloud,
    items: Vec<T>,
    wanted: &dyn Fn(&Common) -> bool,
) -> Result<Vec<T>, ApiError> {
    if T::BULKY_FIELDS.is_empty() {
        return Ok(items);
    }
    let whole =
        async |item: T| if wanted(item.common()) { get(cloud, &item.common().id).await } else { Ok(Some(item)) };
    Ok(try_join_all(items.into_iter().map(whole)).await?.into_iter().flatten().collect())
}

/// Those whose `field` has any of `values`. With no value there is no request.
pub async fn list_by<T: Resource>(cloud: &Cloud, field: &str, values: &[String]) -> Result<Vec<T>, ApiError> {
    list_by_without(cloud, field, values, None).await
}

/// The same, but for those that have `tag`.
pub async fn list_by_without<T: Resource>(
    cloud: &Cloud,
    field: &str,
    values: &[String],
    tag: Option<&str>,
) -> Result<Vec<T>, ApiError> {
    let mut values: Vec<(&str, &str)> = values.iter().map(|value| (field, value.as_str())).collect();
    values.sort_unstable();
    values.dedup();
    let without = tag.map(|tag| ("not-tags", tag));
    let queries: Vec<_> = values.chunks(VALUES_PER_QUERY).map(|chunk| [chunk, without.as_slice()].concat()).collect();
    let lists = try_join_all(queries.iter().map(|filters| list::<T>(cloud, filters))).await?;
    Ok(lists.into_iter().flatten().collect())
}

/// Those that any of `references` names, by name or by ID.
pub async fn list_named<T: Resource>(cloud: &Cloud, references: &[String]) -> Result<Vec<T>, ApiError> {
    let ids: Vec<String> = references.iter().filter(|text| looks_like_id(text)).cloned().collect();
    let (named, by_id) = tokio::try_join!(list_by(cloud, "name", references), list_by(cloud, "id", &ids))?;
    Ok(merged([named, by_id]))
}

pub fn looks_like_id(text: &str) -> bool {
    matches!(text.len(), 32 | 36) && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

/// The lists as one, with each item once.
pub fn merged<T: Resource>(lists: impl IntoIterator<Item = Vec<T>>) -> Vec<T> {
    let mut seen = std::collections::HashSet::new();
    lists.into_iter().flatten().filter(|item| seen.insert(item.common().id.clone())).collect()
}

pub async fn get<T: Resource>(cloud: &Cloud, id: &str) -> Result<Option<T>, ApiError> {
    cloud.find(Request::get(Service::Network, &[collection(T::KIND), id]), &singular(T::KIND)).await
}

/// Creates `key` with our mark. After an uncertain reply it is looked for by name and mark.
pub async fn create<T: Resource>(context: &Context, key: &Key, mut fields: Value) -> Result<T> {
    let cloud = &context.cloud;
    let mark = fields["description"].as_str().map_or_else(|| context.owner.mark(), str::to_owned);
    fields["description"] = json!(mark);
    let mut filters = vec![("description", mark.as_str()), ("project_id", cloud.project_id())];
    if T::KIND != Kind::FloatingIp {
        fields["name"] = json!(key.name);
        filters.push(("name", &key.name));
    }
    let request = Request::post(Service::Network, &[collection(T::KIND)]).json(json!({ singular(T::KIND): fields }));
    let look = || async { Ok(keep(list::<T>(cloud, &filters).await?.into_iter(), |item| age(item.common())).0) };
    let made: T = cloud.create(request, &singular(T::KIND), look).await?;
    context.learn(key, Known::id(&made.common().id));
    Ok(made)
}

pub fn update_request(kind: Kind, id: &str, fields: Value) -> Request {
    Request::put(Service::Network, &[collection(kind), id]).json(json!({ singular(kind): fields }))
}

pub async fn delete(cloud: &Cloud, kind: Kind, id: &str) -> Result<(), ApiError> {
    cloud.delete(Request::delete(Service::Network, &[collection(kind), id])).await
}

/// Never replaces the whole list, which would lose a tag that someone else has just added.
pub async fn add_tags(cloud: &Cloud, kind: Kind, id: &str, tags: &[String]) -> Result<(), ApiError> {
    if tags.len() > 1 && cloud.has_extension("tag-creation").await? {
        let request = Request::post(Service::Network, &[collection(kind), id, "tags"]);
        match cloud.send(request.json(json!({ "tags": tags })).repeatable()).await {
            // A policy written before this call existed may allow only the older one.
            Err(error) if error.status() == Some(403) => {}
            result => return result.map(drop),
        }
    }
    for tag in tags {
        cloud.send(Request::put(Service::Network, &[collection(kind), id, "tags", tag])).await?;
    }
    Ok(())
}

pub async fn remove_tags(cloud: &Cloud, kind: Kind, id: &str, tags: &[String]) -> Result<(), ApiError> {
    for tag in tags {
        cloud.delete(Request::delete(Service::Network, &[collection(kind), id, "tags", tag])).await?;
    }
    Ok(())
}

pub fn age(item: &Common) -> (String, String) {
    (item.created_at.clone(), item.id.clone())
}

/// Splits twins into the one with the lowest rank and the rest. Ranks end in the ID, so two runs choose alike.
pub fn keep<T, R: Ord>(twins: impl Iterator<Item = T>, rank: impl Fn(&T) -> R) -> (Option<T>, Vec<T>) {
    let mut twins: Vec<T> = twins.collect();
    twins.sort_by_cached_key(rank);
    let mut twins = twins.into_iter();
    (twins.next(), twins.collect())
}

/// The item that stands for a key.
pub struct Match<'a, T> {
    pub item: &'a T,
    /// False for one that the user brought under a name from the inventory. That one is used and left as it is.
    pub ours: bool,
}

/// Picks among the items that bear `key`'s name, and plans the removal of our own duplicates.
///
/// `in_use` scores an item; the highest is kept, and one that scores at all is never removed.
pub fn choose<'a, T: Resource>(
    planner: &mut Planner,
    world: &World,
    step: Step,
    key: &Key,
    items: impl IntoIterator<Item = &'a T>,
    in_use: impl Fn(&T) -> usize,
) -> Option<Match<'a, T>> {
    let (mut ours, mut users) = (Vec::new(), Vec::new());
    for item in items.into_iter().filter(|item| item.common().name == key.name) {
        match world.owner.claim(item.common(), true) {
            Claim::Ours => ours.push(item),
            Claim::Users if item.common().project() == world.owner.project_id => users.push(item),
            Claim::Users => {}
            Claim::Cluster(other) => planner.refuse(
                step,
                Problem::new(format!("{} `{}` belongs to the cluster {other}", key.kind.noun(), key.name)).hint(format!(
                    "Give this cluster other names in the inventory or netid.json, or remove that one with `upi down --infra-id {}`",
                    shell_word(other)
                )),
            ),
        }
    }
    let (kept, twins) = keep(ours.into_iter(), |item| (Reverse(in_use(item)), age(item.common())));
    for twin in twins {
        let common = twin.common();
        if world.owner.marked(&common.description) && in_use(twin) == 0 {
            planner.add(Draft::duplicate(step, key, &common.id));
        } else {
            let message = format!("a second {} has this name ({}); it is not used", key.kind.noun(), common.id);
            planner.note(step, Finding::Foreign, &key.name, message);
        }
    }
    if kept.is_none() && users.len() > 1 {
        planner.refuse(step, super::reference::ambiguous(key, users.iter().map(|item| item.common().id.as_str())));
    }
    let found =
        kept.map(|item| Match { item, ours: true }).or(users.first().map(|item| Match { item: *item, ours: false }))?;
    planner.found(key, Known::id(&found.item.common().id));
    Some(found)
}

/// Plans those of `wanted` that the item lacks; all of them for an item that is still to be made.
pub fn plan_tags<T: Resource>(
    planner: &mut Planner,
    step: Step,
    key: &Key,
    found: Option<&Match<T>>,
    wanted: &[String],
) {
    let lacks = |tag: &&String| found.is_none_or(|found| found.ours && !found.item.common().tags.contains(tag));
    let tags: Vec<String> = wanted.iter().filter(lacks).cloned().collect();
    if !tags.is_empty() {
        let detail = format!("tag {}", tags.join(", "));
        let op = Op::Tag(vec![key.clone()], tags);
        planner.add(Draft::new(step, Verb::Update, key, op).detail(detail).needs([key.clone()]));
    }
}
