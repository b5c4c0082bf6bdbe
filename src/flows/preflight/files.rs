//! The Ignition configs that the new servers will get.

use jiff::SignedDuration;

use super::{Case, Findings};
use crate::base::error::Error;
use crate::config::install::ignition::earliest_expiry;
use crate::config::inventory::Role;
use crate::openstack::server::Start;
use crate::openstack::{Op, ignition};

/// They last a day, and the cluster starts to rotate them some hours before its end.
const LITTLE_TIME: SignedDuration = SignedDuration::from_hours(12);
const REGENERATE: &str = "Run `upi down` if anything was built, then make the files anew in an empty folder with `upi prepare` or \
                          `openshift-install create ignition-configs`";

pub async fn unusable_configs(case: &Case<'_>) -> Vec<Error> {
    let handle = &case.run.handle;
    let shims = case.ops().filter_map(|op| match op {
        Op::Boot(spec, None | Some(Start::Replace(_))) => {
            ignition::check(&handle.cloud, &handle.ignition, spec.hosted.as_ref()?, &spec.machine).err()
        }
        _ => None,
    });
    let dead = if case.boots(Role::Bootstrap) { case.run.refuse_dead_credential().await.err() } else { None };
    Box::pin(case.run.check_node_configs(&case.booting)).await.into_iter().chain(shims).chain(dead).collect()
}

pub fn check_certificates(case: &Case, findings: &mut Findings) {
    if !case.boots(Role::Bootstrap) || case.run.is_forecast {
        return;
    }
    let (path, end) = match earliest_expiry(&case.run.dir) {
        Ok(Some(earliest)) => earliest,
        Ok(None) => return,
        // The plan itself reports a file that cannot be read.
        Err(error) => {
            let unreported = error.problems.into_iter().filter(|problem| !case.plan.problems.contains(problem));
            return unreported.for_each(|problem| findings.fault(problem.message, REGENERATE));
        }
    };
    let (file, left) = (case.run.dir.join("bootstrap.ign"), end.duration_since(case.run.handle.cloud.now()));
    let span = format!("{} h {} min", left.as_hours().abs(), left.as_mins().abs() % 60);
    if !left.is_positive() {
        findings.fault(format!("{}: the certificate {path} expired at {end}, {span} ago", file.display()), REGENERATE);
    } else if left < LITTLE_TIME {
        let message = format!("{}: the certificate {path} expires at {end}, in {span}", file.display());
        findings.warn(message, "An install that runs into that fails; new Ignition files last 24 hours");
    }
}
