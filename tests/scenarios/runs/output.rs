//! What people and scripts read: lines, JSON, JUnit and exit statuses, through pipes and on a terminal.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use quick_junit::{Report, TestCaseStatus};
use regex::Regex;

use crate::fake::PASSWORD;
use crate::support::prelude::*;
use crate::support::run::{Run, binary};

scenarios! {
    fake: [
        each_json_line_stands_alone,
        a_command_that_changes_nothing_prints_one_document,
        plain_lines_end_with_a_summary,
        a_failure_reaches_every_reader_without_escapes_or_secrets,
        a_closed_pipe_stops_nothing,
        a_terminal_is_asked_and_no_color_is_obeyed,
    ],
}

const UP: &str = "up --until compute-nodes";

/// Each case's name and outcome.
pub fn junit(xml: &str) -> Vec<(String, String)> {
    let report = Report::deserialize_from_str(xml).unwrap_or_else(|error| panic!("{error}: {xml}"));
    let outcome = |status: &TestCaseStatus| match status {
        TestCaseStatus::Success { .. } => "passed".to_owned(),
        TestCaseStatus::Skipped { .. } => "skipped".to_owned(),
        TestCaseStatus::NonSuccess { message, .. } => format!("failed: {}", message.as_ref().unwrap().as_str()),
    };
    report.test_suites[0].test_cases.iter().map(|case| (case.name.as_str().to_owned(), outcome(&case.status))).collect()
}

pub fn outcome(cases: &[(String, String)], name: &str) -> String {
    cases.iter().find(|case| case.0 == name).unwrap_or_else(|| panic!("no {name} in {cases:?}")).1.clone()
}

fn each_json_line_stands_alone(tier: Tier) {
    let env = Env::of(tier, "4.14", 2);
    let run = env.upi(&format!("{UP} --output json --junit reports/up.xml")).ok();
    assert_eq!(run.stderr, "");
    let (events, schema) = (run.events(), include_str!("../../../docs/json.md"));
    for event in &events {
        assert_eq!(event["schema_version"], 1, "{event}");
        event["time"].text().parse::<jiff::Timestamp>().unwrap();
        assert_ne!(event["event"], "request", "requests are shown only with -v");
        for word in event.as_object().unwrap().keys().map(String::as_str).chain([event["event"].text()]) {
            assert!(schema.contains(&format!("`{word}`")), "docs/json.md lacks `{word}`, of {event}");
        }
    }
    let of = |name: &'static str| events.iter().filter(move |event| event["event"] == name);
    let ids = |tasks: Vec<&Value>, key| {
        tasks.iter().map(|task| task[key].as_u64()).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(
        ids(of("planned").flat_map(|plan| plan["tasks"].items()).collect(), "id"),
        ids(of("finished").collect(), "task")
    );
    let worker =
        of("finished").find(|event| event["name"] == env.name("worker-0") && event["kind"] == "server").unwrap();
    assert_eq!([&worker["step"], &worker["verb"]], ["compute-nodes", "create"]);

    let (first, last) = (&events[0], events.last().unwrap());
    assert_eq!([&first["event"], &first["infra_id"], &first["project"]], ["target", &env.infra_id, &env.project]);
    assert_eq!((last["event"].text(), &last["exit_code"], &last["problems"]), ("done", &json!(0), &json!([])));
    assert!(last["counts"].items().contains(&json!({"verb": "create", "kind": "port", "count": 8})), "{last}");

    let cases = junit(&env.read("reports/up.xml"));
    assert!(cases.iter().all(|case| case.1 == "passed"), "{cases:?}");
    assert_eq!(outcome(&cases, "control-plane"), "passed");
    assert_eq!(env.dir.join(".upi/events.jsonl").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(env.read(".upi/events.jsonl").contains(r#""event":"request""#));
}

fn a_command_that_changes_nothing_prints_one_document(tier: Tier) {
    let env = Env::new(tier);
    let commands =
        [("plan --check", 3, "actions"), ("status", 0, "steps"), ("list", 0, "clusters"), ("config", 0, "cloud")];
    for (command, code, key) in commands {
        let document = env.upi(&format!("{command} --output json")).exits(code).writes_nothing().json();
        assert!(document["schema_version"] == 1 && !document[key].is_null(), "{document}");
    }
    env.set(json!({"os_subnet_range": "10.0.0.0/99"}));
    let error = env.upi("plan --output json --junit plan.xml").exits(2).json()["error"].take();
    assert!(error["exit_code"] == 2 && error["problems"][0]["message"].text().contains("os_subnet_range"), "{error}");
    assert!(outcome(&junit(&env.read("plan.xml")), "upi plan").contains("os_subnet_range"));
    assert_eq!(env.upi("up --output json").exits(2).events().last().unwrap()["problems"], error["problems"]);
}

fn plain_lines_end_with_a_summary(tier: Tier) {
    let env = Env::of(tier, "4.14", 1);
    let run = env.upi(&format!("{UP} -v")).ok().never_says("\x1b").says("7 ports").says("5 servers");
    for pattern in [
        r"(?m)^\d\d:\d\d:\d\d \[control-plane\] Created server \S+-master-2 ",
        r"(?m)^\d\d:\d\d:\d\d \w+ POST \S*/servers: 202 ",
        r"(?m)^  compute-nodes +\d+\.\ds$",
        r"Critical path:\n +\S+s  create security group \S+-master\n +\S+s  (create|update) ",
        r"\nDone in .*, \d+ requests\n$",
    ] {
        assert!(Regex::new(pattern).unwrap().is_match(&run.stderr), "no {pattern} in {run}");
    }
    assert!(run.stdout.lines().all(|line| line.starts_with("DNS record: ")), "only results belong on stdout: {run}");
    env.upi(UP).ok().says("Nothing to change").never_says("GET");
    let quiet = env.upi("down --yes -q").ok();
    assert_eq!(quiet.stdout + &quiet.stderr, "");
}

fn a_failure_reaches_every_reader_without_escapes_or_secrets(tier: Tier) {
    let env = Env::of(tier, "4.14", 1);
    let token = format!("gAAAAA{}", "Canary".repeat(12));
    let message = format!("no </failure> & ]]> \x1b[2J\u{9b}0m\u{202e}\u{ffff}\r\0 for {PASSWORD} or {token}");
    let refusal = json!({"method": "POST", "path": "/servers$", "body": "-worker-0", "action": "refuse", "status": 400,
                         "reply": {"badRequest": {"message": message}}});
    env.faults(json!({"rules": [refusal]}));
    let text = env
        .upi(&format!("{UP} -v --junit up.xml"))
        .exits(1)
        .blames("error: ")
        .says("hint: ")
        .says("no </failure> & ]]>");
    let cases = junit(&env.read("up.xml"));
    assert!(outcome(&cases, "compute-nodes").contains("no </failure> & ]]>"), "{cases:?}");
    assert_eq!(outcome(&cases, "control-plane"), "passed");
    let json = env.upi(&format!("{UP} -v --output json")).exits(1);
    assert!(json.events().iter().any(|event| event["event"] == "failed" && event["name"] == env.name("worker-0")));
    for output in [text.stderr, json.stdout, json.stderr, env.read("up.xml"), env.read(".upi/events.jsonl")] {
        assert!(!output.contains(['\x1b', '\u{9b}', '\u{202e}', '\u{ffff}', '\r', '\0']), "{output:?}");
        assert!(!output.contains(PASSWORD) && !output.contains("Canary"), "{output}");
    }
}

fn a_closed_pipe_stops_nothing(tier: Tier) {
    let env = Env::new(tier);
    let closed = || std::io::pipe().unwrap().1;
    let status = env.command(&format!("{UP} --output json")).stdout(closed()).stderr(closed()).status().unwrap();
    assert_eq!(status.code(), Some(0));
    env.assert_golden("4.14");
    for command in ["config", "completions bash", "--help"] {
        let output = env.command(command).stdout(closed()).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()), "{command}");
    }
    let full = env.command("config").stdout(File::create("/dev/full").unwrap()).output().unwrap();
    assert_eq!(full.status.code(), Some(1), "a result that was lost is a failure");
    assert_eq!(env.command("down --yes").stdout(closed()).stderr(closed()).status().unwrap().code(), Some(0));
    env.assert_nothing_left();
}

/// Through util-linux's `script`, which gives it a terminal.
fn on_terminal(env: &Env, arguments: &str, typed: &str, variables: &[(&str, &str)]) -> Run {
    let (usual, keys) = (env.command(""), env.home.path().join("keys"));
    fs::write(&keys, typed).unwrap();
    let mut script = Command::new("/usr/bin/script");
    script.args(["-qec", &format!("\"$UPI\" {arguments}"), "/dev/null"]).current_dir(&env.dir).env_clear();
    script.envs(usual.get_envs().filter_map(|(key, value)| Some((key, value?)))).envs(variables.iter().copied());
    env.start(script.env("UPI", binary()).env("TERM", "xterm").stdin(File::open(keys).unwrap())).wait()
}

fn a_terminal_is_asked_and_no_color_is_obeyed(tier: Tier) {
    let env = Env::of(tier, "4.14", 0);
    let colour = Regex::new(r"\x1b\[[0-9;]*m").unwrap();
    env.hypervisor(json!({"boot_seconds": 0.5}));
    let built = on_terminal(&env, UP, "", &[("NO_COLOR", "1")]).ok().says("━").never_says("[control-plane]");
    assert!(!colour.is_match(&built.stdout), "{built}");
    let declined = on_terminal(&env, "down", "\n", &[]).exits(2).says("delete server").says("[y/N]").writes_nothing();
    assert!(colour.is_match(&declined.stdout), "{declined}");
    on_terminal(&env, "down", "yes\n", &[]).ok();
    env.assert_nothing_left();
}
