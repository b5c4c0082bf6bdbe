//! What a replacement may change about a machine, and the record of it on the machine's own server.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::inventory::{Machine, RootVolume};

// Keys of Nova metadata. They are written in the creating call, so no server is ever without its record.
const PREFIX: &str = "upi-v1-";
const UPGRADE: &str = "upgrade";
const MADE_BY: &str = "made-by";

/// Each is a name or an ID.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub flavor: String,
    pub image: String,
    pub zone: Option<String>,
    pub volume: Option<Volume>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub size_gib: u32,
    pub kind: Option<String>,
    pub zone: Option<String>,
}

/// A specification, and how the machine came by it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Build {
    pub spec: Spec,
    /// The number of the last upgrade or rollback that changed it; 0 if none has.
    pub upgrade: u32,
    /// What `upi rollback` returns it to.
    pub previous: Option<Spec>,
}

impl Spec {
    pub fn of(machine: &Machine) -> Spec {
        let pick = |list: &[String]| machine.pick(list).map(str::to_owned);
        let pool = &machine.pool;
        let volume = |it: &RootVolume| Volume { size_gib: it.size_gib, kind: pick(&it.types), zone: pick(&it.zones) };
        let (flavor, image) = (pool.flavor.clone(), pool.image.clone());
        Spec { flavor, image, zone: pick(&pool.zones), volume: pool.root_volume.as_ref().map(volume) }
    }
}

impl Build {
    /// For a server that is `spec` now.
    pub fn read(spec: Spec, metadata: &BTreeMap<String, String>) -> Build {
        let get = |key: &str| metadata.get(&format!("{PREFIX}{key}")).cloned();
        let size = get("previous-volume-size").and_then(|size| size.parse().ok());
        let volume = size.map(|size_gib| Volume {
            size_gib,
            kind: get("previous-volume-type"),
            zone: get("previous-volume-zone"),
        });
        let previous = get("previous-flavor").zip(get("previous-image"));
        Build {
            spec,
            upgrade: get(UPGRADE).and_then(|number| number.parse().ok()).unwrap_or_default(),
            previous: previous.map(|(flavor, image)| Spec { flavor, image, zone: get("previous-zone"), volume }),
        }
    }

    /// `machine` as this build, marked as the work of the pass that `token` stands for.
    pub fn apply(&self, machine: &Machine, token: &str) -> Machine {
        let Spec { flavor, image, zone, volume } = self.spec.clone();
        let mut pool = (*machine.pool).clone();
        (pool.flavor, pool.image, pool.zones) = (flavor, image, Vec::from_iter(zone));
        pool.root_volume = volume.map(|Volume { size_gib, kind, zone }| RootVolume {
            size_gib,
            types: Vec::from_iter(kind),
            zones: Vec::from_iter(zone),
        });
        let previous = self.previous.as_ref();
        let volume = previous.and_then(|spec| spec.volume.as_ref());
        let record = [
            (MADE_BY, Some(token.to_owned())),
            (UPGRADE, Some(self.upgrade.to_string())),
            ("previous-flavor", previous.map(|spec| spec.flavor.clone())),
            ("previous-image", previous.map(|spec| spec.image.clone())),
            ("previous-zone", previous.and_then(|spec| spec.zone.clone())),
            ("previous-volume-size", volume.map(|volume| volume.size_gib.to_string())),
            ("previous-volume-type", volume.and_then(|volume| volume.kind.clone())),
            ("previous-volume-zone", volume.and_then(|volume| volume.zone.clone())),
        ];
        pool.metadata.extend(record.into_iter().filter_map(|(key, value)| Some((format!("{PREFIX}{key}"), value?))));
        Machine { pool: Arc::new(pool), ..machine.clone() }
    }
}

/// The token of the pass that made a server, if one did.
pub fn made_by(metadata: &BTreeMap<String, String>) -> Option<&str> {
    metadata.get(&format!("{PREFIX}{MADE_BY}")).map(String::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_reads_as_it_was_released() {
        let record = [
            ("upi-v1-made-by", "5f3a"),
            ("upi-v1-upgrade", "2"),
            ("upi-v1-previous-flavor", "m1.large"),
            ("upi-v1-previous-image", "rhcos"),
            ("upi-v1-previous-zone", "az1"),
            ("upi-v1-previous-volume-size", "40"),
            ("upi-v1-previous-volume-type", "ssd"),
        ];
        let metadata = record.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let now = Spec { flavor: "f".into(), image: "i".into(), zone: None, volume: None };
        let volume = Some(Volume { size_gib: 40, kind: Some("ssd".into()), zone: None });
        let previous =
            Some(Spec { flavor: "m1.large".into(), image: "rhcos".into(), zone: Some("az1".into()), volume });
        assert_eq!(Build::read(now.clone(), &metadata), Build { spec: now.clone(), upgrade: 2, previous });
        assert_eq!(made_by(&metadata), Some("5f3a"));
        assert_eq!(Build::read(now.clone(), &BTreeMap::new()), Build { spec: now, upgrade: 0, previous: None });
    }
}
