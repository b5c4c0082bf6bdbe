//! What a template puts into a hook reaches it as data, and is never shown.

use crate::support::prelude::*;

scenarios! {
    fake: [
        a_value_reaches_a_hook_whole_and_never_runs, a_hook_is_shown_as_written,
        a_value_that_cannot_be_passed_is_refused, a_hook_that_overruns_ends_with_all_that_it_started,
    ]
}

const ODD: &str = "a  b; echo >ran $(echo >ran) `echo >ran` 'c\" \\ * #";

fn before_groups(commands: impl IntoIterator<Item = Value>) -> Value {
    commands.into_iter().map(|run| json!({"before": "security-groups", "run": run})).collect()
}

fn a_value_reaches_a_hook_whole_and_never_runs(tier: Tier) {
    let env = Env::small(tier);
    let (one, within) = (format!("<{ODD}>"), format!("<-{ODD}->"));
    let cases = [
        ("printf '<%s>' {{ odd }}", one.clone()),
        ("printf '<%s>' {{ odd | quote }}", one.clone()),
        ("printf '<%s>' {{ quoted }}", one.clone()),
        ("printf '<%s>' '-{{ odd }}-'", within.clone()),
        ("printf '<%s>' \"-{{ odd }}-\"", within.clone()),
        ("printf '<%s>' \"$(printf %s '-{{ odd }}-')\"", within.clone()),
        ("# It's a comment\nprintf '<%s>' \\'{{ odd }}", format!("<'{ODD}>")),
        (
            "IFS= read -r line <<END\nit's {{ odd }}\nEND\nprintf '<%s>' \"$line\" {{ odd }}",
            format!("<it's {ODD}>{one}"),
        ),
        ("/bin/sh -c \"printf '<%s>' {{ odd | quote }}\"", one.clone()),
        ("printf '<%s>' {{ ['x y', odd] | map('quote') | join(' ') }}", format!("<x y>{one}")),
        ("printf '<%s>' {% if odd %}$(({{ 2 }} + 1)){% endif %}", "<3>".to_owned()),
    ];
    let scripts = cases.iter().enumerate().map(|(n, (script, _))| json!(format!("exec >out-{n}\n{script}")));
    let indirect = [json!("{{ script }}"), json!(["/bin/sh", "-c", "printf '<%s>' \"$0\" >out-list", "{{ odd }}"])];
    env.set(json!({
        "odd": "{{ lookup('env', 'ODD') }}", "quoted": "{{ odd | quote }}", "script": "printf '<%s>' {{ odd }} >out-named",
        "shared_hooks": before_groups(scripts.chain(indirect)), "os_hooks": "{{ shared_hooks + [] }}",
    }));
    let run = env.start(env.command("up security-groups").env("ODD", ODD)).wait();
    assert!(!env.dir.join("ran").exists(), "{run}");
    run.ok();
    for (n, (script, expected)) in cases.iter().enumerate() {
        assert_eq!(&env.read(&format!("out-{n}")), expected, "{script}");
    }
    assert_eq!([env.read("out-named"), env.read("out-list")], [one.clone(), one]);
}

fn a_hook_is_shown_as_written(tier: Tier) {
    const SECRET: &str = "Opaque-71-value";
    let env = Env::small(tier);
    let written = "echo sent {{ lookup('env', 'ANY_NAME') }} >&2; exit 1";
    env.set(json!({"os_hooks": before_groups([json!(written), json!(["login", "{{ lookup('env', 'ANY_NAME') }}"])])}));
    let upi = |arguments: &str| env.start(env.command(arguments).env("ANY_NAME", SECRET)).wait().never_says(SECRET);
    upi("plan").ok().says(written).says("login {{ lookup('env', 'ANY_NAME') }}");
    upi("up security-groups -v").exits(1).blames("sent [hidden]");
    assert!(!env.read(".upi/events.jsonl").contains(SECRET));
}

fn a_value_that_cannot_be_passed_is_refused(tier: Tier) {
    let env = Env::small(tier);
    for (script, cause) in
        [("echo $(({{ infraID }}))", "a whole number"), ("cat <<'END'\n{{ infraID }}\nEND", "a quoted here-document")]
    {
        env.set(json!({"os_hooks": before_groups([json!(script)])}));
        env.upi("up").exits(2).blames("os_hooks[0].run").says(cause).writes_nothing();
    }
}

fn a_hook_that_overruns_ends_with_all_that_it_started(tier: Tier) {
    let env = Env::small(tier);
    let script = "/bin/sleep 600 & echo $! >child; wait";
    env.set(json!({"os_hooks": [{"before": "security-groups", "run": script, "timeout": "2s"}]}));
    env.upi("up security-groups").exits(1).blames("did not finish within 2s");
    let command_line = format!("/proc/{}/cmdline", env.read("child").trim());
    eventually("the hook's child to end", || std::fs::read(&command_line).unwrap_or_default().is_empty());
}
