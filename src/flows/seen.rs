//! What this run saw or made a moment ago. A listing can lag, or be wrongly empty, so such a thing is gone only
//! once its own URL says so.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::future::try_join_all;

use crate::clients::cloud::{ApiError, Cloud};
use crate::openstack::World;
use crate::openstack::kind::{Kind, Knowledge};
use crate::openstack::neutron::{self, Resource};
use crate::openstack::server::{self, Server};

/// The given name of each kind and ID.
type Names = HashMap<(Kind, String), String>;

#[derive(Clone, Default)]
pub struct Seen(Arc<Mutex<Names>>);

impl Seen {
    fn names(&self) -> MutexGuard<'_, Names> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn remember(&self, world: &World) {
        fn add<T: Resource>(names: &mut Names, items: &[T]) {
            names.extend(items.iter().map(|it| ((T::KIND, it.common().id.clone()), it.common().name.clone())));
        }
        let mut names = Names::new();
        add(&mut names, &world.groups);
        add(&mut names, &world.networks);
        add(&mut names, &world.subnets);
        add(&mut names, &world.subnet_pools);
        add(&mut names, &world.routers);
        add(&mut names, &world.ports);
        add(&mut names, &world.trunks);
        add(&mut names, &world.floating_ips);
        names.extend(world.servers.iter().map(|it| ((Kind::Server, it.id.clone()), it.name.clone())));
        names.extend(world.server_groups.iter().map(|it| ((Kind::ServerGroup, it.id.clone()), it.name.clone())));
        names.extend(world.images.iter().map(|it| ((Kind::Image, it.id.clone()), it.name.clone())));
        *self.names() = names;
    }

    pub fn remember_made(&self, knowledge: &Knowledge) {
        let mut names = self.names();
        for (key, known) in knowledge.iter().filter(|(_, known)| !known.id.is_empty()) {
            let kind = if key.kind == Kind::Ignition { Kind::Image } else { key.kind };
            names.entry((kind, known.id.clone())).or_insert_with(|| key.name.clone());
        }
    }

    pub fn has_any(&self, kind: Kind) -> bool {
        self.names().keys().any(|(other, _)| *other == kind)
    }

    /// `listed`, and those that it lacks and that still exist. `wanted` picks by name those that it should have had.
    pub async fn complete<T>(
        &self,
        kind: Kind,
        mut listed: Vec<T>,
        id_of: fn(&T) -> &String,
        wanted: impl Fn(&str) -> bool,
        get: impl AsyncFn(&str) -> Result<Option<T>, ApiError>,
    ) -> Result<Vec<T>, ApiError> {
        let lacking: Vec<String> = {
            let (names, present) = (self.names(), listed.iter().map(id_of).collect::<HashSet<_>>());
            let lacking =
                names.iter().filter(|((other, id), name)| *other == kind && !present.contains(id) && wanted(name));
            lacking.map(|((_, id), _)| id.clone()).collect()
        };
        let found = try_join_all(lacking.iter().map(|id| get(id))).await?;
        for (id, found) in lacking.into_iter().zip(found) {
            match found {
                Some(item) => listed.push(item),
                None => _ = self.names().remove(&(kind, id)),
            }
        }
        Ok(listed)
    }

    pub async fn neutron<T: Resource>(
        &self,
        cloud: &Cloud,
        listed: Vec<T>,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<T>, ApiError> {
        self.complete(T::KIND, listed, |item| &item.common().id, wanted, async |id| neutron::get(cloud, id).await).await
    }

    pub async fn servers(
        &self,
        cloud: &Cloud,
        listed: Vec<Server>,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Server>, ApiError> {
        let get = async |id: &str| Ok(server::get(cloud, id).await?.filter(|server| !server.is_gone()));
        self.complete(Kind::Server, listed, |server| &server.id, wanted, get).await
    }

    /// Between two observations: the servers that match `pattern` or are `wanted`, under their given names.
    pub async fn list_servers(
        &self,
        cloud: &Cloud,
        pattern: &str,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Server>, ApiError> {
        let mut servers = self.servers(cloud, server::list(cloud, pattern).await?, wanted).await?;
        let names = self.names();
        for server in &mut servers {
            if let Some(given) = names.get(&(Kind::Server, server.id.clone())) {
                server.name.clone_from(given);
            }
        }
        Ok(servers)
    }
}
