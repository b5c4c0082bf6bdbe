//! A teardown's look into the services that a cluster can do without, any of which may be absent, closed or down.

use crate::base::error::Error;
use crate::base::step::Step;
use crate::clients::cloud::{ApiError, Cloud, Service};
use crate::config::inventory::Cluster;
use crate::flows::ClusterHandle;
use crate::flows::observe::when;
use crate::openstack::container::{self, Container};
use crate::openstack::kind::Kind;
use crate::openstack::load_balancer::{self, LoadBalancer};
use crate::openstack::owner::Owner;
use crate::openstack::plan::{Finding, Note};
use crate::openstack::storage::{self, MANILA_CLUSTER_KEY, Stored};
use crate::openstack::{World, dns, root_volume};
use crate::planning::teardown::stakes::{self, Stake};
use crate::planning::teardown::{Gaps, Removal};

type Listing<T> = Result<Vec<T>, ApiError>;

pub(super) struct Listings {
    balancers: Listing<LoadBalancer>,
    containers: Listing<Container>,
    volumes: Listing<Stored>,
    shares: Listing<Stored>,
    record_sets: Listing<dns::RecordSet>,
}

impl ClusterHandle {
    /// `world` is what has been seen of the cluster so far.
    pub(super) async fn list_side_services(
        &self,
        cluster: Option<&Cluster>,
        removal: &Removal,
        world: &World,
    ) -> Listings {
        let infra_id = self.owner.infra_id.as_deref().unwrap_or_default();
        let [octavia, swift, cinder, manila, designate] =
            [Service::LoadBalancer, Service::ObjectStore, Service::Volume, Service::Share, Service::Dns].map(
                |service| {
                    let stake = stakes::of(service, cluster, removal, world);
                    let hurried = removal.hurried || stake == Stake::Slight;
                    (stake != Stake::Nothing, if hurried { self.cloud.impatient() } else { self.cloud.clone() })
                },
            );
        let (balancers, containers, volumes, shares, record_sets) = tokio::join!(
            when(octavia.0, balancers(&octavia.1, &self.owner, removal)),
            when(swift.0, container::list(&swift.1, infra_id)),
            when(cinder.0, volumes(&cinder.1, infra_id, removal)),
            when(manila.0, shares(&manila.1, infra_id)),
            when(designate.0, dns::list_marked(&designate.1, &self.owner)),
        );
        Listings { balancers, containers, volumes, shares, record_sets }
    }
}

/// Members matter only in a balancer that stays.
async fn balancers(cloud: &Cloud, owner: &Owner, removal: &Removal) -> Listing<LoadBalancer> {
    match removal.steps.contains(&Step::Network) {
        true => load_balancer::list(cloud).await,
        false => load_balancer::list_with_parts(cloud, owner).await,
    }
}

async fn volumes(cloud: &Cloud, infra_id: &str, removal: &Removal) -> Listing<Stored> {
    let asked = |step| removal.steps.contains(&step);
    if !asked(Step::Volumes) && !asked(Step::Image) {
        return root_volume::list(cloud, infra_id).await;
    }
    let (volumes, snapshots) = tokio::try_join!(
        storage::list(cloud, Kind::Volume, None),
        when(asked(Step::Volumes), storage::list(cloud, Kind::Snapshot, None))
    )?;
    Ok([volumes, snapshots].concat())
}

async fn shares(cloud: &Cloud, infra_id: &str) -> Listing<Stored> {
    let shares = storage::list(cloud, Kind::Share, Some((MANILA_CLUSTER_KEY, infra_id))).await?;
    let snapshots = when(!shares.is_empty(), storage::list(cloud, Kind::ShareSnapshot, None)).await?;
    Ok([shares, snapshots].concat())
}

impl Listings {
    /// Adds to `world` what was read, and returns what was not.
    pub(super) fn add_to(self, world: &mut World, cloud: &Cloud, cluster: Option<&Cluster>, removal: &Removal) -> Gaps {
        let mut judge = Judge { cloud, cluster, removal, world: &*world, gaps: Gaps::default() };
        let balancers = judge.read(self.balancers, Service::LoadBalancer, Step::LoadBalancers, "load balancers");
        let containers = judge.read(self.containers, Service::ObjectStore, Step::Containers, "containers");
        let volumes = judge.read(self.volumes, Service::Volume, Step::Volumes, "volumes");
        let shares = judge.read(self.shares, Service::Share, Step::Volumes, "shares");
        let record_sets = judge.read(self.record_sets, Service::Dns, Step::Dns, "DNS records");
        let gaps = judge.gaps;
        (world.balancers, world.containers, world.record_sets) = (balancers, containers, record_sets);
        world.stored = [volumes, shares].concat();
        gaps
    }
}

struct Judge<'a> {
    cloud: &'a Cloud,
    cluster: Option<&'a Cluster>,
    removal: &'a Removal,
    world: &'a World,
    gaps: Gaps,
}

impl Judge<'_> {
    fn read<T>(&mut self, listing: Listing<T>, service: Service, step: Step, what: &str) -> Vec<T> {
        let stake = stakes::of(service, self.cluster, self.removal, self.world);
        let outcome = match listing {
            _ if stake == Stake::Nothing => return Vec::new(),
            _ if self.cloud.is_turned_off(service) => Ok("is turned off in the cloud's settings"),
            Ok(_) if stake == Stake::Certain && !self.cloud.has(service) => {
                Err(Error::failed(format!("the catalog does not list {}", service.name())))
            }
            Ok(items) => return items,
            Err(error) if stake != Stake::Certain && error.is_closed_to_user() => Ok("is closed to this user"),
            Err(_) if stake == Stake::Slight => Ok("could not be read"),
            Err(error) => Err(Error::from(error)),
        };
        match outcome {
            Ok(why) => {
                let message = format!("{why}, so any {what} that the cluster has there are left");
                self.gaps.skipped.push(Note { step, finding: Finding::Skipped, name: service.name().into(), message });
            }
            Err(mut error) => {
                let way_out = format!("`has_{}: false` in clouds.yaml leaves {} out", service.key(), service.name());
                for problem in &mut error.problems {
                    let first = problem.hint.take().map(|hint| format!("{hint}. ")).unwrap_or_default();
                    problem.hint = Some(format!("{first}If the cluster has nothing there, {way_out}"));
                }
                self.gaps.unread.push(error.context(format!("cannot look for the cluster's {what}")));
            }
        }
        Vec::new()
    }
}
