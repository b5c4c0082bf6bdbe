//! A cell that leaves the inventory is unmapped, which Nova refuses while it has hosts. By then other changes were made.

use super::objects::{CELL, POOL};
use super::settings::Settings;
use super::survey::{Observed, is_compute};
use crate::base::error::Error;
use crate::clients::kubernetes::some_of;

/// For pools that have left the inventory with their cell. One that stays is refused for moving.
pub fn inhabited(survey: &Observed, settings: &Settings) -> Vec<Error> {
    let Some(plane) = &settings.control_plane else { return Vec::new() };
    let refusals = survey.surplus().filter(|object| is_compute(object)).filter_map(|set| {
        let cell = set.label(CELL).filter(|cell| plane.cells.iter().all(|kept| kept.name != *cell))?;
        let hosts = Some(survey.hosts_of(set.label(POOL)?)).filter(|hosts| !hosts.is_empty())?;
        let message = format!("nova.control_plane.cells lacks {cell}, which still has hosts: {}", some_of(&hosts));
        Some(
            Error::refused(message).hint("put it back until its guests are gone and `upi up --prune` has removed them"),
        )
    });
    refusals.collect()
}
