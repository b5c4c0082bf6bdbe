//! What the cloud has to choose from, and the choice that is safe to make for the user.

use crate::base::error::Result;
use crate::clients::cloud::{Cloud, Request, Service};
use crate::config::inventory::RECOMMENDED_DISK_GIB;
use crate::openstack::flavor::{self, Flavor};
use crate::openstack::image;
use crate::openstack::network::Network;

/// In GiB. The installer refuses less.
const DISK_NEEDED: u64 = 25;

/// One of the values that a key can have.
pub struct Choice {
    pub name: String,
    pub id: String,
    pub detail: String,
}

/// The choices for one key.
pub struct Menu {
    pub choices: Vec<Choice>,
    /// Every name and ID that the cloud has, suitable or not.
    pub valid: Vec<String>,
    pub guess: Option<String>,
}

pub struct Offers {
    flavors: Vec<Flavor>,
    images: Vec<image::Image>,
    networks: Vec<Network>,
}

impl Offers {
    /// `named_image` may be one that a listing leaves out.
    pub async fn fetch(cloud: &Cloud, named_image: Option<String>) -> Result<Self> {
        let external = Request::get(Service::Network, &["networks"]).query("router:external", true);
        let (flavors, mut images, networks) = tokio::try_join!(
            flavor::list(cloud),
            image::list(cloud, "status", "active"),
            cloud.list(external, "networks")
        )?;
        let unlisted =
            |name: &String| !name.contains("://") && !images.iter().any(|it| [&it.name, &it.id].contains(&name));
        let unlisted = Vec::from_iter(named_image.filter(unlisted));
        images.extend(
            image::list_named(cloud, &unlisted, &unlisted).await?.into_iter().filter(|it| it.status == "active"),
        );
        Ok(Self { flavors, images, networks })
    }

    /// The smallest that is large enough comes first. One that needs a root volume comes last.
    pub fn flavors(&self, (vcpus, ram): (u64, u64)) -> Menu {
        let mut suitable: Vec<&Flavor> = self.flavors.iter().filter(|it| it.vcpus >= vcpus && it.ram >= ram).collect();
        suitable.sort_by_key(|it| {
            (it.disk < DISK_NEEDED, it.disk < RECOMMENDED_DISK_GIB, it.ram, it.vcpus, it.disk, &it.name)
        });
        let describe =
            |it: &Flavor| format!("{} vCPUs, {} GiB of memory, {} GiB of disk", it.vcpus, it.ram / 1024, it.disk);
        let choices =
            suitable.iter().map(|it| Choice { name: it.name.clone(), id: it.id.clone(), detail: describe(it) });
        Menu::new(choices.collect(), self.flavors.iter().map(|it| [&it.name, &it.id]), |choices| choices.first())
    }

    pub fn lacks_disk(&self, flavor: &str) -> bool {
        self.flavors.iter().any(|it| (it.name == flavor || it.id == flavor) && it.disk < DISK_NEEDED)
    }

    /// Another image's release may not be the installer's, so only the guide's names are guessed.
    pub fn images(&self, cluster_name: &str) -> Menu {
        let is_coreos =
            |name: &str| ["rhcos", "coreos", "fcos", "scos"].iter().any(|word| name.to_lowercase().contains(word));
        let likely = self.images.iter().filter(|it| is_coreos(&it.name));
        let choices =
            likely.map(|it| Choice { name: it.name.clone(), id: it.id.clone(), detail: it.created_at.clone() });
        Menu::new(choices.collect(), self.images.iter().map(|it| [&it.name, &it.id]), |choices| {
            [format!("rhcos-{cluster_name}"), "rhcos".to_owned()].iter().find_map(|name| {
                let mut named = choices.iter().filter(|choice| choice.name == *name);
                named.next().filter(|_| named.next().is_none())
            })
        })
    }

    pub fn external_networks(&self) -> Menu {
        let all = || self.networks.iter().map(|network| &network.common);
        let choices = all().map(|it| Choice { name: it.name.clone(), id: it.id.clone(), detail: it.id.clone() });
        Menu::new(choices.collect(), all().map(|it| [&it.name, &it.id]), |choices| {
            choices.first().filter(|_| choices.len() == 1)
        })
    }
}

impl Menu {
    fn new<'a>(
        choices: Vec<Choice>,
        all: impl Iterator<Item = [&'a String; 2]>,
        guess: impl FnOnce(&[Choice]) -> Option<&Choice>,
    ) -> Self {
        let mut menu = Self { valid: all.flatten().cloned().collect(), guess: None, choices };
        menu.guess = guess(&menu.choices).map(|choice| menu.value(choice));
        menu
    }

    /// Its name, unless that is not unique.
    pub fn value(&self, choice: &Choice) -> String {
        let unique = !choice.name.is_empty() && self.valid.iter().filter(|name| **name == choice.name).count() == 1;
        if unique { choice.name.clone() } else { choice.id.clone() }
    }
}
