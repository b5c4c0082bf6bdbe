//! `--max-surge`.

use std::io::Write;
use std::time::Instant;

use crate::support::prelude::*;
use crate::support::workload::MIN_AVAILABLE;

scenarios! { both: [after_one_canary_several_go_at_once], fake: [pools_roll_side_by_side] }

/// How many were done, and how many then went at once.
fn rounds(events: &[Value]) -> Vec<(i64, i64)> {
    let rolling = events.iter().filter(|event| event["event"] == "rolling" && event["at_once"] != 0);
    rolling.map(|event| (event["done"].number(), event["at_once"].number())).collect()
}

fn after_one_canary_several_go_at_once(tier: Tier) {
    let env = Env::installed(tier, 5, json!({}));
    env.deploy();
    env.set(json!({"os_image_rhcos": "rhcos-next"}));
    let lows = env.witness(|| {
        let events = env.upi("upgrade --yes --max-surge 3 -o json").ok().events();
        assert_eq!(rounds(&events), [(0, 3), (3, 2)]);
        assert!(events.iter().any(|event| event["done"] == 3 && event["seconds_left"].is_u64()));
    });
    assert!(lows.workers == 5 && lows.pods >= MIN_AVAILABLE, "{lows:?}");
    env.assert_settled(5, "rhcos-next");

    let before = env.worker_ids();
    let run = env.upi("upgrade --yes --max-surge 3 --node-timeout 10s -e os_image_rhcos=rhcos-broken").exits(1);
    assert_eq!(run.requests.iter().filter(|it| it.method == "POST" && it.path.ends_with("/servers")).count(), 1);
    assert_eq!(env.worker_ids(), before);
    env.assert_settled(5, "rhcos-next");
}

fn pools_roll_side_by_side(tier: Tier) {
    let env = Env::installed(tier, 2, json!({"os_compute_pools": [{"name": "infra", "count": 2}]}));
    env.set(json!({"os_image_rhcos": "rhcos-next"}));
    let lows =
        env.witness(|| assert_eq!(rounds(&env.upi("upgrade --yes --max-surge 2 -o json").ok().events()), [(0, 4)]));
    assert_eq!(lows.workers, 4);
    env.upi("plan --check").ok();
    env.upi("rollback --yes").ok().says("Replacing node 2 of 4");
}

/// It belongs to no tier, since it prints times and judges none.
#[test]
#[ignore = "run by scripts/bench upgrade"]
fn twenty_workers() {
    let upgrade = |surge: usize| {
        let guests = GuestSettings { boot_delay: Duration::from_secs(30), ..GuestSettings::default() };
        let env = Env::installed_with(Tier::Fake, 20, guests);
        env.set(json!({"os_image_rhcos": "rhcos-next"}));
        let (began, mut seconds) = (Instant::now(), 0);
        let lows = env.witness(|| {
            let run = env.spawn(&format!("upgrade --yes --max-surge {surge}"));
            while run.is_running() {
                std::thread::sleep(Duration::from_millis(200));
            }
            seconds = began.elapsed().as_secs();
            run.wait().ok();
        });
        env.assert_settled(20, "rhcos-next");
        format!("| {surge} | {seconds} | {} |\n", lows.workers)
    };
    let rows = std::thread::scope(|scope| {
        [1, 5].map(|surge| scope.spawn(move || upgrade(surge))).map(|it| it.join().unwrap())
    });
    // Past the harness, which keeps what `println!` prints.
    write!(std::io::stdout(), "\n| `--max-surge` | Seconds | Fewest Ready workers |\n|---|---|---|\n{}", rows.concat())
        .unwrap();
}
