//! Runs that are interrupted, and runs that meet each other.

use std::io::{PipeReader, Read, Write};
use std::process::Command;

use crate::support::end_state::{BUILD, each_case};
use crate::support::prelude::*;
use crate::support::run::Running;
use crate::support::snapshot::assert_same;

scenarios! {
    both: [two_machines_at_once_build_one_cluster],
    fake: [
        a_signal_lets_open_requests_return, a_signal_ends_a_wait_for_the_cluster, a_second_signal_ends_the_run_at_once,
        a_second_run_in_the_folder_is_refused, two_machines_at_once_remove_one_cluster,
        a_bootstrap_that_another_run_retires_stays_away, a_hangup_ends_the_hook_and_writes_the_report,
        under_nohup_a_hangup_changes_nothing, a_stuck_reader_holds_up_neither_the_work_nor_its_end,
    ],
    slow: [two_machines_converge_whenever_the_second_starts, another_machine_takes_over_from_a_killed_run]
}

/// What `upi` inherits must not depend on whether the tests themselves run under `nohup`.
const HEEDED: &str = "--default-signal=HUP";

/// Starts `arguments` through `env`, whose `signals` option says which are heeded or ignored.
fn spawn_with(env: &Env, signals: &str, arguments: &str) -> Running {
    let (upi, mut command) = (env.command(arguments), Command::new("/usr/bin/env"));
    command.arg(signals).arg(upi.get_program()).args(upi.get_args()).current_dir(&env.dir).env_clear();
    env.start(command.envs(upi.get_envs().filter_map(|(key, value)| Some((key, value?)))))
}

/// Starts `command`, and returns while its first write to `path` is open.
fn caught_at(env: &Env, command: &str, path: &str, action: &str) -> Running {
    env.faults(json!({"rules": [{"write": true, "path": path, "times": 1, "action": action, "seconds": 1}]}));
    let (earlier, running) = (env.requests().len(), spawn_with(env, HEEDED, command));
    running.until("the write", || env.requests()[earlier..].iter().any(|request| request.fault.is_some()));
    running
}

fn a_signal_lets_open_requests_return(tier: Tier) {
    let expected = Env::built(tier).end_state();
    each_case(&[("HUP", 129), ("INT", 130), ("TERM", 143)], |(signal, code)| {
        let env = Env::small(tier);
        let interrupt = |command: &str, path: &str| {
            let running = caught_at(&env, command, path, "delay-request");
            running.signal(signal);
            let run = running.wait().exits(*code).says("run the same command again");
            assert!(run.requests.iter().all(|request| request.status != 0 || !request.is_write()), "{run}");
        };
        interrupt(BUILD, "/subnets");
        assert!(env.api().list(Compute, "/servers").is_empty(), "nothing new is begun");
        assert!(env.snapshot().iter().all(|line| !line.contains("upi-lease")), "the lease is given back");
        env.upi(BUILD).ok();
        assert_same(&env.end_state(), &expected);
        interrupt("down --yes", "/servers/");
        env.upi("down --yes").ok();
        env.assert_nothing_left();
    });
}

fn a_signal_ends_a_wait_for_the_cluster(tier: Tier) {
    let env = Env::built(tier);
    let running = env.spawn("up");
    running.until("it asks the cluster", || env.kube_connections() > 0);
    running.signal("INT");
    running.wait().exits(130).says("run the same command again");
    env.guests();
    env.upi("up").ok();
    env.assert_blameless();
}

fn a_second_signal_ends_the_run_at_once(tier: Tier) {
    let env = Env::small(tier);
    let running = caught_at(&env, BUILD, "/subnets", "hang");
    running.signal("INT");
    running.until_it_says("open requests");
    running.signal("TERM");
    running.wait().exits(143).never_says("cannot create");
    env.upi(BUILD).ok();
    assert_same(&env.end_state(), &Env::built(tier).end_state());
}

/// Starts `BUILD`, and returns once a hook runs. It ends when the file `go` appears.
fn at_a_hook(env: &Env, signals: &str) -> Running {
    let hook = "echo $$ >pid; echo the hook runs; until [ -e go ]; do /bin/sleep 0.1; done";
    env.set(json!({"os_hooks": [{"after": "network", "run": hook, "timeout": "5m"}]}));
    let running = spawn_with(env, signals, &format!("{BUILD} --junit up.xml"));
    running.until_it_says(": the hook runs");
    running
}

fn a_hangup_ends_the_hook_and_writes_the_report(tier: Tier) {
    let env = Env::small(tier);
    let running = at_a_hook(&env, HEEDED);
    running.signal("HUP");
    running.wait().exits(129).says("run the same command again");
    assert!(env.read("up.xml").contains("interrupted"));
    let status = format!("/proc/{}/status", env.read("pid").trim());
    eventually("the hook to end", || !std::fs::read_to_string(&status).is_ok_and(|it| !it.contains("zombie")));
}

fn under_nohup_a_hangup_changes_nothing(tier: Tier) {
    let env = Env::small(tier);
    let running = at_a_hook(&env, "--ignore-signal=HUP");
    running.signal("HUP");
    env.write("go", "");
    running.wait().ok();
}

/// Starts `arguments` with a pipe for stdout that is already full.
fn unread(env: &Env, arguments: &str) -> (Running, PipeReader) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    // Linux's pipes hold sixteen pages.
    writer.write_all(&[b'\n'; 16 * 4096]).unwrap();
    (env.start_writing_to(&mut env.command(arguments), Some(writer.into())), reader)
}

fn a_stuck_reader_holds_up_neither_the_work_nor_its_end(tier: Tier) {
    each_case(&["TERM", "INT", "timeout", "read"], |end| {
        let env = Env::small(tier);
        if *end == "timeout" {
            let (running, _reader) = unread(&env, "up --output json --timeout 1s");
            running.wait().exits(1).blames("--timeout").says("its reader has stopped reading");
            return;
        }
        let (running, mut reader) = unread(&env, &format!("{BUILD} --output json --junit up.xml"));
        running.until("the work is done", || env.dir.join("up.xml").exists());
        if *end == "read" {
            let mut events = String::new();
            reader.read_to_string(&mut events).unwrap();
            assert!(events.trim_end().lines().last().unwrap().contains(r#""event":"done""#), "{events}");
            running.wait().ok();
        } else {
            running.signal(end);
            running.wait().exits(if *end == "INT" { 130 } else { 143 }).says("its reader has stopped reading");
        }
    });
}

fn a_second_run_in_the_folder_is_refused(tier: Tier) {
    let env = Env::small(tier);
    let _first = caught_at(&env, BUILD, "/subnets", "hang");
    env.forget();
    for command in [BUILD, "down --yes"] {
        env.upi(command).exits(2).blames("another upi is at work");
    }
    env.upi("plan").ok();
}

/// The argument for a copy of the installer's folder, which stands for another machine.
pub fn elsewhere(env: &Env) -> &'static str {
    for name in ["inventory.yaml", "metadata.json", "bootstrap.ign", "master.ign", "worker.ign", "auth/kubeconfig"] {
        env.write(&format!("../copy/{name}"), env.read(name));
    }
    "--dir ../copy"
}

/// The second starts once the first has made so many requests.
fn race(env: &Env, command: &str, head_start: usize) {
    let (second, earlier) = (format!("{command} {}", elsewhere(env)), env.requests().len());
    let first = env.spawn(command);
    eventually("the head start", || env.requests().len() >= earlier + head_start || !first.is_running());
    env.upi(&second).ok();
    first.wait().ok();
}

fn two_machines_at_once_build_one_cluster(tier: Tier) {
    let [calm, env] = [(); 2].map(|()| Env::small(tier));
    [&calm, &env].iter().for_each(|env| env.set(json!({"os_cp_nodes_number": 1})));
    calm.upi(BUILD).ok();
    // Both find nothing, and both make the master group.
    let slow_start =
        json!({"method": "POST", "path": "/security-groups", "times": 2, "action": "delay-request", "seconds": 0.5});
    env.faults(json!({"rules": [slow_start]}));
    race(&env, BUILD, 0);
    assert_same(&env.end_state(), &calm.end_state());
}

fn two_machines_at_once_remove_one_cluster(tier: Tier) {
    let env = Env::built(tier);
    env.leftovers();
    env.faults(json!({"latency_ms": 5}));
    race(&env, "down --yes --delete-volumes", 0);
    env.assert_nothing_left();
}

fn two_machines_converge_whenever_the_second_starts(tier: Tier) {
    let calm = Env::small(tier);
    calm.guests();
    calm.upi("up").ok();
    let expected = calm.end_state();
    each_case(&[0, 0, 0, 0, 1, 5, 10, 15, 20, 30, 40, 50, 60, 70, 80, 100], |head_start| {
        let env = Env::small(tier);
        env.guests();
        env.faults(json!({"latency_ms": 10}));
        race(&env, "up", *head_start);
        assert_same(&env.end_state(), &expected);
        env.assert_blameless();
    });
}

/// The run reads the record, and the other run ends the bootstrap before it has read the servers.
fn a_bootstrap_that_another_run_retires_stays_away(tier: Tier) {
    let env = Env::built(tier);
    let (api, group) = (env.api(), env.own("security-groups", "master"));
    let delete = |name| api.delete(Compute, &format!("/servers/{}", api.server(&env.name(name))["id"].text()));
    delete("worker-0");
    let late = json!({"path": "/servers/detail", "skip": 1, "times": 1, "action": "delay-request", "seconds": 1});
    env.faults(json!({"rules": [late]}));
    let running = env.spawn(BUILD);
    running.until("it has read the ports under its lease", || {
        let mut since = env.requests().into_iter().skip_while(|request| request.fault.is_none());
        since.any(|request| request.path.starts_with("/v2.0/ports"))
    });
    api.put(Network, &format!("/v2.0/security-groups/{}/tags/upi-phase=bootstrapped", group["id"].text()), Value::Null);
    delete("bootstrap");
    running.wait().ok();
    assert!(api.list(Compute, "/servers?name=bootstrap").is_empty());
    assert_eq!(api.server(&env.name("worker-0"))["status"], "ACTIVE");
}

/// It has to wait for the dead run's lease to run out.
fn another_machine_takes_over_from_a_killed_run(tier: Tier) {
    let env = Env::small(tier);
    env.faults(json!({"rules": [{"method": "POST", "path": "/servers$", "times": 1, "action": "kill-after"}]}));
    env.upi(BUILD).exits(-9);
    env.upi(&format!("{BUILD} {}", elsewhere(&env))).ok().says("Another upi is at work on this cluster");
    assert_same(&env.end_state(), &Env::built(tier).end_state());
}
