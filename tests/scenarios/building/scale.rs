//! `scripts/bench scale` and `reap`. They belong to no tier, since they print times and judge none.

use std::io::Write;
use std::process::Command;

use crate::support::end_state::BUILD;
use crate::support::prelude::*;

const ROUNDS: usize = 3;
const PHASES: [(&str, &str); 3] = [("Build", BUILD), ("Run again", BUILD), ("Remove", "down --yes")];

/// Seconds, `upi`'s own CPU seconds, its peak MB and its requests. The seconds include the fake's work.
fn measure(env: &Env, arguments: &str) -> [f64; 4] {
    let (upi, report) = (env.command(arguments), env.home.path().join("time"));
    let mut timed = Command::new("/usr/bin/time");
    timed.args(["-f", "%e %U %S %M", "-o"]).arg(&report).arg(upi.get_program()).args(upi.get_args());
    timed.current_dir(&env.dir).env_clear().envs(upi.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let requests = env.start(&mut timed).wait().ok().requests.len();
    let text = std::fs::read_to_string(report).unwrap();
    let figures: Vec<f64> = text.split_whitespace().map(|figure| figure.parse().unwrap()).collect();
    [figures[0], figures[1] + figures[2], figures[3] / 1024.0, requests as f64]
}

fn round(workers: usize) -> [[f64; 4]; 3] {
    let cloud = Options { page_size: 1000, ..Options::default() };
    let env = Env::with(Tier::Fake, Setup { workers, cloud, ..Setup::default() });
    PHASES.map(|(phase, arguments)| {
        let figures = measure(&env, arguments);
        let expected = if phase == "Remove" { 0 } else { workers + 4 };
        assert_eq!(env.api().list(Compute, "/servers?status=ACTIVE").len(), expected, "{phase}");
        figures
    })
}

#[test]
#[ignore = "run by scripts/bench scale"]
fn many_workers() {
    let mut table = "| Workers | | Median s | CPU s | Peak MB | Requests |\n|---|---|---|---|---|---|\n".to_owned();
    for workers in [100, 300, 1000] {
        let rounds = [(); ROUNDS].map(|()| round(workers));
        for (at, (phase, _)) in PHASES.iter().enumerate() {
            let [seconds, cpu, peak, requests] = std::array::from_fn(|figure| {
                let mut samples = rounds.map(|round| round[at][figure]);
                samples.sort_by(f64::total_cmp);
                samples[ROUNDS / 2]
            });
            table += &format!("| {workers} | {phase} | {seconds:.2} | {cpu:.2} | {peak:.0} | {requests} |\n");
        }
    }
    // Past the harness, which keeps what `println!` prints.
    write!(std::io::stdout(), "\n{table}").unwrap();
}

#[test]
#[ignore = "run by scripts/bench reap"]
fn many_clusters() {
    let mut table = "| Clusters | | Seconds | CPU s | Peak MB | Requests |\n|---|---|---|---|---|---|\n".to_owned();
    for clusters in [20, 200] {
        let setup = || Setup { cloud: Options { page_size: 1000, ..Options::default() }, ..Setup::default() };
        let first = Env::with(Tier::Fake, setup());
        let others = Vec::from_iter((1..clusters).map(|_| first.neighbour(setup())));
        for env in others.iter().chain([&first]) {
            measure(env, &format!("{BUILD} -e os_disposable=true"));
        }
        for command in ["list", "reap --older-than 0s --dry-run", "reap --older-than 0s --yes"] {
            let [seconds, cpu, peak, requests] = measure(&first, command);
            table += &format!("| {clusters} | `{command}` | {seconds:.2} | {cpu:.2} | {peak:.0} | {requests} |\n");
        }
        assert_eq!(first.api().list(Compute, "/servers"), [] as [Value; 0]);
    }
    write!(std::io::stdout(), "\n{table}").unwrap();
}
