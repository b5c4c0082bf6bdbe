//! What to do next about the guests of a host that must be emptied.

use std::collections::BTreeSet;

use super::api::{Guest, Migration};
use crate::base::error::{Error, Problem};

#[derive(Debug, PartialEq, Eq)]
pub enum Next<'a> {
    Empty,
    Wait(String),
    MigrateLive(String),
    MigrateCold(String),
    Confirm(String),
    /// It was sent away, and is still here.
    Stayed(&'a Guest),
    Refuse(Error),
}

/// Names every guest, since each needs the operator's attention.
pub fn refusal(why: &str, guests: &[Guest], hint: &str) -> Error {
    let listed: Vec<String> =
        guests.iter().map(|guest| format!("{} ({}, {})", guest.name, guest.id, guest.status)).collect();
    Error {
        class: crate::base::error::Class::Refused,
        problems: vec![Problem::new(format!("{why}: {}", listed.join(", "))).hint(hint)],
    }
}

/// One guest moves at a time. `tried` holds those that have been sent away once.
pub fn next<'a>(host: &str, guests: &'a [Guest], migrations: &[Migration], tried: &BTreeSet<String>) -> Next<'a> {
    let idle = |test: &dyn Fn(&Guest) -> bool| -> Vec<Guest> {
        guests.iter().filter(|guest| guest.task.is_none() && test(guest)).cloned().collect()
    };
    let immovable = idle(&|guest| !["ACTIVE", "PAUSED", "SHUTOFF", "BUILD"].contains(&guest.status.as_str()));
    if !immovable.is_empty() {
        let why = format!("{host} has guests in a state that cannot be migrated");
        return Next::Refuse(refusal(&why, &immovable, "bring them to ACTIVE or SHUTOFF, or delete them"));
    }
    if let Some(arrived) = migrations.iter().find(|migration| migration.status == "finished") {
        let guest = &arrived.instance_uuid;
        // A resize is its owner's to confirm or revert, and until then its old disk is here.
        return if arrived.migration_type.as_deref() == Some("migration")
            && arrived.source_compute.as_deref() == Some(host)
        {
            Next::Confirm(guest.clone())
        } else {
            Next::Refuse(
                Error::refused(format!("{host} holds part of an unconfirmed resize of {guest}"))
                    .hint("confirm or revert it"),
            )
        };
    }
    if let Some(busy) = guests.iter().find(|guest| guest.task.is_some() || guest.status == "BUILD") {
        return Next::Wait(format!(
            "{} is {}; {} to go",
            busy.name,
            busy.task.as_deref().unwrap_or("being built"),
            guests.len()
        ));
    }
    if let Some(migration) = migrations.first() {
        return Next::Wait(format!("the migration of {} is {}", migration.instance_uuid, migration.status));
    }
    if let Some(stayed) = guests.iter().find(|guest| tried.contains(&guest.id)) {
        return Next::Stayed(stayed);
    }
    match guests.first() {
        None => Next::Empty,
        Some(guest) if guest.status == "SHUTOFF" => Next::MigrateCold(guest.id.clone()),
        Some(guest) => Next::MigrateLive(guest.id.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guest(name: &str, status: &str, task: Option<&str>) -> Guest {
        Guest { id: name.into(), name: name.into(), status: status.into(), task: task.map(Into::into) }
    }

    fn migration(kind: &str, status: &str) -> Migration {
        Migration {
            id: 1,
            instance_uuid: "a".into(),
            status: status.into(),
            migration_type: Some(kind.into()),
            source_compute: Some("h".into()),
        }
    }

    fn first<'a>(guests: &'a [Guest], migrations: &[Migration]) -> Next<'a> {
        next("h", guests, migrations, &BTreeSet::new())
    }

    #[test]
    fn running_guests_move_live_and_stopped_ones_cold() {
        assert_eq!(first(&[guest("a", "PAUSED", None)], &[]), Next::MigrateLive("a".into()));
        assert_eq!(first(&[guest("a", "SHUTOFF", None)], &[]), Next::MigrateCold("a".into()));
        assert_eq!(first(&[], &[migration("migration", "finished")]), Next::Confirm("a".into()));
        assert_eq!(first(&[], &[]), Next::Empty);
    }

    #[test]
    fn a_host_is_not_empty_while_anything_is_under_way() {
        assert!(matches!(first(&[], &[migration("live-migration", "running")]), Next::Wait(_)));
        assert!(matches!(first(&[guest("a", "BUILD", None)], &[]), Next::Wait(_)));
        assert!(matches!(
            first(&[guest("a", "ACTIVE", None), guest("b", "MIGRATING", Some("migrating"))], &[]),
            Next::Wait(_)
        ));
    }

    #[test]
    fn nothing_moves_unless_everything_can() {
        let Next::Refuse(error) = first(&[guest("a", "ACTIVE", None), guest("b", "SUSPENDED", None)], &[]) else {
            panic!()
        };
        assert!(error.to_string().ends_with("b (b, SUSPENDED)"), "{error}");
        assert!(matches!(first(&[], &[migration("resize", "finished")]), Next::Refuse(_)));
        assert!(matches!(next("h", &[guest("a", "ACTIVE", None)], &[], &["a".into()].into()), Next::Stayed(_)));
    }
}
