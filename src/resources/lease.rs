//! Lets one run at a time build a cluster, whichever machine it is on.
//!
//! A run adds its tag to the master group and then reads the tags of every group of that name. Of two runs that do
//! this at once, at least one sees the other and steps back.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::Mutex;

use super::identity::holds_record;
use super::neutron;
use super::owner::Owner;
use super::security_group::SecurityGroup;
use crate::cloud::Cloud;
use crate::engine::graph::Kind;
use crate::error::Result;
use crate::stop::Stop;

const PREFIX: &str = "upi-lease=";
const LIFE_SECONDS: i64 = 60;
const RENEW_EVERY: Duration = Duration::from_secs(20);

pub struct Lease {
    cloud: Cloud,
    /// Stands for one folder on one machine. The folder's lock is ours, so a lease in this name is a dead run's.
    holder: String,
    owner: Owner,
    held: Mutex<Option<Held>>,
}

struct Held {
    group_id: String,
    tag: String,
}

pub enum Attempt {
    /// With the number of groups that bear the master group's name.
    Won { groups: usize },
    /// With whether the other run's tag is on the very group that was tried.
    Lost { same_group: bool },
}

pub fn is_lease(tag: &str) -> bool {
    tag.starts_with(PREFIX)
}

impl Lease {
    pub fn new(cloud: &Cloud, holder: &str, owner: &Owner) -> Self {
        // A run that is being stopped must still be able to let go, and a renewal that queued would come too late.
        let cloud = cloud.with_stop(Stop::default()).urgent();
        Self { cloud, holder: holder.to_owned(), owner: owner.clone(), held: Mutex::default() }
    }

    pub async fn is_held(&self) -> bool {
        self.held.lock().await.is_some()
    }

    /// Whether `tag` is the unexpired lease of another run.
    pub fn is_anothers(&self, tag: &str) -> bool {
        let parts = tag.strip_prefix(PREFIX).and_then(|rest| rest.split_once('-'));
        parts.is_some_and(|(holder, expiry)| {
            holder != self.holder && expiry.parse().is_ok_and(|expiry: i64| expiry > self.cloud.now().as_second())
        })
    }

    fn fresh_tag(&self) -> String {
        format!("{PREFIX}{}-{}", self.holder, self.cloud.now().as_second() + LIFE_SECONDS)
    }

    /// The master group and its duplicates, under their given name.
    pub async fn groups(&self) -> Result<Vec<SecurityGroup>> {
        let (cloud, name) = (&self.cloud, self.owner.named("master").unwrap_or_default());
        let named: Vec<SecurityGroup> =
            neutron::list(cloud, &[("name", &name), ("project_id", cloud.project_id())]).await?;
        if named.iter().any(|group| holds_record(&group.common)) {
            return Ok(named);
        }
        let mut renamed: Vec<SecurityGroup> = neutron::list_in_project(cloud).await?;
        renamed.retain(|group| self.owner.owns(&group.common, false) && holds_record(&group.common));
        renamed.iter_mut().for_each(|group| group.common.name.clone_from(&name));
        Ok(if renamed.is_empty() { named } else { renamed })
    }

    /// Tries once. `also` are further tags to add in the same call.
    pub async fn attempt(&self, group_id: &str, also: &[String]) -> Result<Attempt> {
        let tag = self.fresh_tag();
        *self.held.lock().await = Some(Held { group_id: group_id.to_owned(), tag: tag.clone() });
        neutron::add_tags(&self.cloud, Kind::Record, group_id, &[std::slice::from_ref(&tag), also].concat()).await?;
        let groups = self.groups().await?;
        let taken = |group: &&SecurityGroup| group.common.tags.iter().any(|tag| self.is_anothers(tag));
        if groups.iter().any(|group| taken(&group)) {
            self.release().await?;
            return Ok(Attempt::Lost { same_group: groups.iter().filter(taken).any(|g| g.common.id == group_id) });
        }
        for group in &groups {
            self.remove_dead(group).await?;
        }
        Ok(Attempt::Won { groups: groups.len() })
    }

    /// Removes the tags that killed runs left.
    pub async fn remove_dead(&self, group: &SecurityGroup) -> Result<()> {
        let held = self.held.lock().await;
        let is_dead = |tag: &&String| {
            is_lease(tag) && !self.is_anothers(tag) && held.as_ref().is_none_or(|held| held.tag != **tag)
        };
        let dead: Vec<String> = group.common.tags.iter().filter(is_dead).cloned().collect();
        Ok(neutron::remove_tags(&self.cloud, Kind::Record, &group.common.id, &dead).await?)
    }

    pub async fn release(&self) -> Result<()> {
        match self.held.lock().await.take() {
            Some(Held { group_id, tag }) => {
                Ok(neutron::remove_tags(&self.cloud, Kind::Record, &group_id, &[tag]).await?)
            }
            None => Ok(()),
        }
    }

    /// Renews the lease, whenever it is held, for as long as `work` takes.
    pub async fn keep_during<T>(&self, work: impl Future<Output = T>) -> T {
        let work = async {
            let result = work.await;
            // Waits out a renewal that is under way, which would otherwise leave its tag behind.
            drop(self.held.lock().await);
            result
        };
        tokio::select! {
            result = work => result,
            never = self.renew() => match never {},
        }
    }

    async fn renew(&self) -> Infallible {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            if let Some(held) = self.held.lock().await.as_mut() {
                let tag = self.fresh_tag();
                // A failure is tried again next time, well before the lease runs out.
                if neutron::add_tags(&self.cloud, Kind::Record, &held.group_id, std::slice::from_ref(&tag))
                    .await
                    .is_ok()
                {
                    let old = std::mem::replace(&mut held.tag, tag);
                    _ = neutron::remove_tags(&self.cloud, Kind::Record, &held.group_id, &[old]).await;
                }
            }
        }
    }
}
