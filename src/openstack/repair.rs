//! The fields of one Neutron resource that are to be set back, and how the plan words that.

use std::fmt::Display;

use serde_json::{Map, Value};

use super::Op;
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::openstack::kind::Key;
use crate::openstack::plan::{Draft, Planner};

#[derive(Default)]
pub struct Repair {
    fields: Map<String, Value>,
    details: Vec<String>,
}

impl Repair {
    pub fn of_flag(field: &str, present: Option<bool>) -> Self {
        let mut repair = Self::default();
        repair.switch_on(field, present);
        repair
    }

    pub fn plan(self, step: Step, key: &Key, planner: &mut Planner) {
        self.draft(step, key).into_iter().for_each(|draft| planner.add(draft));
    }

    /// `change` names the new value, and each value that goes.
    pub fn set(&mut self, field: &str, value: Value, change: impl Into<String>) {
        self.fields.insert(field.to_owned(), value);
        self.details.push(change.into());
    }

    /// For a flag that must be on. One that the cloud does not have is `None`.
    pub fn switch_on(&mut self, field: &str, present: Option<bool>) {
        if present == Some(false) {
            self.set(field, true.into(), format!("{field} true in place of false"));
        }
    }

    /// Whatever needs `key` waits for the repair.
    pub fn draft(self, step: Step, key: &Key) -> Option<Draft> {
        let op = Op::Update(key.clone(), self.fields.into());
        let draft = Draft::new(step, Verb::Update, key, op).detail(self.details.join(", ")).provides([key.clone()]);
        (!self.details.is_empty()).then_some(draft)
    }
}

pub fn listed(values: impl IntoIterator<Item = impl Display>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(", ")
}
