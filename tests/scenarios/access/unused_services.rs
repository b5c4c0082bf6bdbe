//! Every command, while one service that the cluster never used is down.

use crate::fake::http::Service;
use crate::support::end_state::each_case;
use crate::support::prelude::*;

scenarios! {
    fake: [no_command_needs_any_unused_service],
    slow: [no_command_needs_an_unused_service_however_it_fails],
}

const OPTIONAL: [Service; 5] = [Volume, ObjectStore, LoadBalancer, Dns, Share];

/// A cluster's whole life. The limit is far below the minutes that a needed service is waited for.
fn live_without(tier: Tier, services: &[Service], fault: &Value) {
    let env = Env::with(tier, Setup { workers: 2, ..Setup::small() });
    env.set(json!({"os_disposable": true}));
    env.set_cloud(json!({"api_timeout": 5}));
    env.guests();
    let rule = |service: &Service| crate::fake::http::merged(json!({"service": service.name()}), fault);
    env.faults(json!({"rules": Vec::from_iter(services.iter().map(rule))}));
    let run = |command: &str| env.upi(&format!("{command} --timeout 100s")).ok();

    for command in ["init -i second.yaml", "check", "plan", "up", "up", "plan --check", "status", "test", "list"] {
        let run = run(command);
        assert!(run.requests.iter().all(|request| request.fault.is_none()), "it asked a service in vain: {run}");
    }
    // These take a short look for root volumes that the inventory no longer tells of.
    run("replace worker-0 --yes");
    run("upgrade --yes -e os_image_rhcos=rhcos-next");
    run("rollback --yes");
    run("up --prune --yes -e os_compute_nodes_number=1");
    run("gather").says("not gathered");
    run("down bootstrap --yes");
    // Only the user can say that the cluster made nothing for itself in a service that cannot be asked.
    let switch = |service: &Service| (format!("has_{}", service.name().replace('-', "_")), json!(false));
    env.set_cloud(services.iter().map(switch).collect());
    for command in ["plan --down", "reap --older-than 0s --dry-run", "down --yes"] {
        run(command);
    }
    env.faults(json!({}));
    env.assert_nothing_left();
}

fn no_command_needs_any_unused_service(tier: Tier) {
    live_without(tier, &OPTIONAL, &json!({"action": "refuse", "status": 503}));
}

fn no_command_needs_an_unused_service_however_it_fails(tier: Tier) {
    let faults = [
        json!({"action": "refuse", "status": 500}),
        json!({"action": "refuse", "status": 200, "reply": "<html>Down for maintenance</html>"}),
        json!({"action": "drop-request"}),
        json!({"action": "hang"}),
    ];
    let together = faults.iter().map(|fault| (OPTIONAL.as_slice(), fault));
    let cases: Vec<_> = OPTIONAL.chunks(1).map(|alone| (alone, &faults[0])).chain(together).collect();
    each_case(&cases, |(services, fault)| live_without(tier, services, fault));
}
