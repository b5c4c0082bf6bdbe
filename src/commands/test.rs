//! `upi test`.

use std::collections::BTreeSet;

use serde_json::json;

use super::{App, Exit};
use crate::base::error::Result;
use crate::base::events::Verb;
use crate::base::step::Step;
use crate::flows::lifecycle::RunningCluster;
use crate::flows::lifecycle::health::{self, Check};
use crate::planning::desired::plan::Intent;

pub async fn run(app: &App) -> Result<Exit> {
    let (run, settings) = app.run_and_settings().await?;
    let running = RunningCluster::open(&run).await?;
    let intent = Intent::new(Step::UP, run.cluster.machines());
    let world = run.observe(&intent.machines).await?;
    let checks = if world.record.stopped.is_some() {
        vec![health::of_cloud(run.plan(&intent, &world), &[])]
    } else {
        // An API that does not answer fails a check of its own.
        let nodes = running.plan_nodes(&[Step::ApproveCsrs].into(), &world, &BTreeSet::new()).await.unwrap_or_default();
        let mut checks = vec![health::of_cloud(run.plan(&intent, &world), &nodes.tasks(0))];
        checks.extend(running.test(&world).await?);
        checks.extend(Box::pin(run.check_credential(running.kube(), &settings)).await);
        checks
    };
    let passed = checks.iter().all(|check| check.faults.is_empty());

    // As tasks, the checks become JUnit's cases.
    for check in checks.iter().filter(|_| app.global.junit.is_some()) {
        app.events.begin(Step::InstallComplete, Verb::Run, "check", &check.name).end(check.outcome()).ok();
    }
    if app.reporter.is_json() {
        let entry =
            |check: &Check| json!({"name": check.name, "passed": check.faults.is_empty(), "faults": check.faults});
        app.reporter.document(&json!({"passed": passed, "checks": Vec::from_iter(checks.iter().map(entry))}));
    } else {
        app.reporter.print(&Vec::from_iter(checks.iter().map(lines)).join("\n"));
    }
    Ok(if passed { Exit::Done } else { Exit::Found })
}

fn lines(check: &Check) -> String {
    let faults: String = check.faults.iter().map(|fault| format!("\n        {fault}")).collect();
    format!("{:<6}{}{faults}", if check.faults.is_empty() { "ok" } else { "FAIL" }, check.name)
}
