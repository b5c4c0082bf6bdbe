//! Vault and INI, with the real `ansible-vault` and `ansible-inventory`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::support::end_state::each_case;
use crate::support::prelude::*;

scenarios! {
    fake: [a_broken_ini_file_is_refused_by_its_line],
    slow: [
        each_way_to_give_the_password_opens_files_and_values,
        an_encrypted_inventory_installs_and_shows_none_of_its_values,
        ini_values_have_ansibles_types,
        every_inventory_reads_as_ansible_reads_it,
    ],
}

const PASSWORD: &str = "open sesame, 4711";

fn ansible(env: &Env, words: &str) -> String {
    let (program, arguments) = words.split_once(' ').unwrap();
    let mut command = Command::new(program);
    command.args(arguments.split(' ')).current_dir(&env.dir).env("HOME", env.home.path()).env("LC_ALL", "C.UTF-8");
    let output = command.output().unwrap();
    assert!(output.status.success(), "{words}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn host_variables(env: &Env, file: &str) -> Value {
    serde_json::from_str(&ansible(env, &format!("ansible-inventory -i {file} --host localhost"))).unwrap()
}

fn write_program(env: &Env, name: &str, script: &str) {
    env.write(name, format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(env.dir.join(name), fs::Permissions::from_mode(0o700)).unwrap();
}

fn each_way_to_give_the_password_opens_files_and_values(tier: Tier) {
    let env = Env::new(tier);
    env.write("pw", format!("\u{feff}  {PASSWORD} \r\n"));
    env.write("../plain", PASSWORD);
    env.write("wrong", "another");
    write_program(&env, "print", &format!("echo '{PASSWORD}'"));
    write_program(&env, "keyring-client.sh", &format!(r#"[ "$*" = "--vault-id prod" ] && echo '{PASSWORD}'"#));
    write_program(&env, "fails", "echo ran > evidence; exit 3");
    env.upi("config --vault-password-file fails").ok();
    assert!(!env.dir.join("evidence").exists(), "nothing was encrypted");

    let unread = ansible(&env, "ansible-vault encrypt_string --vault-id prod@../plain --name unread x");
    env.write("group_vars/all/unread.yml", unread);
    env.upi("config").ok();
    let count =
        ansible(&env, "ansible-vault encrypt_string --vault-id prod@../plain --name os_compute_nodes_number 17");
    env.write("host_vars/localhost/value.yml", count);
    env.upi("up")
        .exits(2)
        .blames("value.yml:1: os_compute_nodes_number")
        .says("--vault-password-file")
        .writes_nothing();
    env.write("host_vars/localhost/whole.yml", "os_network_mtu: 1402\n");
    ansible(&env, "ansible-vault encrypt --vault-password-file ../plain host_vars/localhost/whole.yml");

    let opens = |arguments: &str, variable: Option<(&str, &str)>| {
        let run = env.start(env.command(&format!("plan --until compute-nodes {arguments}")).envs(variable)).wait();
        run.ok().says("worker-16").never_says("worker-17").never_says(PASSWORD);
    };
    opens("--vault-password-file pw", None);
    opens("--vault-id dev@wrong --vault-id other@~/plain", None);
    opens("--vault-password-file print", None);
    opens("--vault-id prod@keyring-client.sh", None);
    opens("", Some(("ANSIBLE_VAULT_PASSWORD_FILE", "pw")));
    opens("", Some(("ANSIBLE_VAULT_IDENTITY_LIST", "dev@wrong, prod@pw")));
    for (arguments, why) in [
        ("--vault-password-file wrong", "no vault password that was given opens this"),
        ("--vault-password-file absent", "cannot read absent"),
        ("--vault-password-file fails", "fails failed: exit status: 3"),
        ("--ask-vault-pass", "no terminal"),
    ] {
        env.upi(&format!("up {arguments}")).exits(2).blames("whole.yml").blames(why).writes_nothing();
    }
    env.write("../.ansible.cfg", "[defaults]\nvault_password_file: plain ; beside this file\n");
    opens("", None);
    env.write("ansible.cfg", "[defaults]\nvault_identity_list = dev@wrong\n");
    env.upi("config").exits(2);
    fs::set_permissions(&env.dir, fs::Permissions::from_mode(0o777)).unwrap();
    opens("", None);
    env.upi("init --dir fresh -e @host_vars/localhost/whole.yml").exits(2).blames("would be written out");
}

fn an_encrypted_inventory_installs_and_shows_none_of_its_values(tier: Tier) {
    let env = Env::new(tier);
    let hooks = json!([{"after": "network", "run": "echo {{ word }} {{ code }} | while read -r it; do echo $it; echo $it > seen; done"}]);
    let secrets = ["marzipan", "Zq7-kept-close", "x9.registry.example"];
    env.set(json!({"word": secrets[0], "code": secrets[1], "os_hooks": hooks, "os_compute": {"metadata": {"site": secrets[2], "w": "{{ word }}"}}}));
    env.write("../pw", PASSWORD);
    env.write("../.ansible.cfg", "[defaults]\nvault_password_file=~/pw\n");
    ansible(&env, "ansible-vault encrypt inventory.yaml");
    env.guests();
    let wrong = "config -e os_compute_nodes_number={{word}} -e os_subnet_range={{code}}";
    let commands = [
        "config",
        "config -o json",
        "plan",
        "plan -o json",
        "up -v",
        "status",
        "test",
        "outputs",
        "gather --archive a.tgz",
    ];
    let mut shown = Vec::from_iter(
        commands
            .map(|command| env.upi(command).ok())
            .into_iter()
            .chain([env.upi(wrong).exits(2)])
            .map(|run| run.stdout + &run.stderr),
    );
    assert_eq!(env.read("seen"), "marzipan Zq7-kept-close\n");
    assert_eq!(env.api().server(&env.name("worker-0"))["metadata"]["site"], secrets[2]);
    let archive = flate2::read::GzDecoder::new(fs::File::open(env.dir.join("a.tgz")).unwrap());
    shown.extend([env.read(".upi/events.jsonl"), std::io::read_to_string(archive).unwrap()]);
    let leaks = Vec::from_iter(
        shown.iter().flat_map(|text| text.lines()).filter(|line| secrets.iter().any(|it| line.contains(it))),
    );
    assert!(leaks.is_empty(), "{leaks:#?}");
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

/// In `[all:vars]`, and on the host's line.
fn ini_of(variables: &Value) -> [String; 2] {
    fn python(value: &Value) -> String {
        match value {
            Value::Null => "None".into(),
            Value::Bool(truth) => if *truth { "True" } else { "False" }.into(),
            Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(python)).join(", ")),
            Value::Object(map) => format!(
                "{{{}}}",
                Vec::from_iter(map.iter().map(|(key, it)| format!("{key:?}: {}", python(it)))).join(", ")
            ),
            other => other.to_string(),
        }
    }
    let pairs = Vec::from_iter(variables.as_object().unwrap().iter().map(|(key, it)| format!("{key}={}", python(it))));
    let line = shlex::try_join(pairs.iter().map(String::as_str)).unwrap();
    [format!("localhost\n[all:vars]\n{}\n", pairs.join("\n")), format!("[local]\nlocalhost:22 {line} # all of it\n")]
}

fn ini_values_have_ansibles_types(tier: Tier) {
    let env = Env::new(tier);
    let values = [
        "True",
        "true",
        "None",
        "",
        "3",
        "-3",
        "007",
        "1.5",
        "10.0.0.1",
        "8000-8100",
        "2026-01-05",
        "a b",
        "'a b'",
        r#""5""#,
        r"'it\'s \d\x41\n'",
        "'open",
        "['a', 1, [None]]",
        "[a]",
        "[1,]",
        "(1, 2)",
        "(1)",
        "1,2",
        "[]",
        "{'a': {'b': False}, 'a': 2}",
        "3 # three",
        "a # text",
        "x=y",
        "[1",
    ];
    let lines: String = values.iter().enumerate().map(|(n, value)| format!("v{n} = {value}\n")).collect();
    let [base, _] = ini_of(&env.variables());
    let groups = "[inner]\nlocalhost quoted=\"5\" own=host\nother own=no\n[outer:children]\ninner\n\
                  [inner:vars]\nnear=inner\nown=inner\n[outer:vars] # near=far\nnear=outer\nfar=outer\n";
    let keys = Vec::from_iter(
        (0..values.len()).map(|n| format!("v{n}")).chain(["quoted", "own", "near", "far"].map(String::from)),
    );
    // The `nova` block is the one place that takes values of any type.
    let block = Value::Object(keys.iter().map(|key| (key.clone(), json!(format!("{{{{ {key} }}}}")))).collect());
    env.write("hosts", format!("; a comment\n{base}{lines}nova={block}\n{groups}"));
    let (theirs, ours) = (host_variables(&env, "hosts"), env.upi("config -o json -i hosts").ok().json());
    for key in keys {
        assert_eq!(ours["inventory"]["nova"][&key], theirs[&key], "{key} in\n{lines}");
    }
}

fn every_inventory_reads_as_ansible_reads_it(tier: Tier) {
    let folders = ["inventory", "tests/inputs/inventory"].map(|it| Path::new(env!("CARGO_MANIFEST_DIR")).join(it));
    let files = Vec::from_iter(folders.iter().flat_map(|it| it.read_dir().unwrap()).map(|entry| entry.unwrap().path()));
    assert!(files.len() > 25);
    each_case(&files, |file| {
        let env = Env::new(tier);
        env.write("netid.json", r#"{"os_net_id": "net"}"#);
        env.write("inventory.yaml", fs::read(file).unwrap());
        let read = |name: &str| env.upi(&format!("config -o json -i {name}")).ok().json()["inventory"].take();
        let (ours, theirs) = (read("inventory.yaml"), host_variables(&env, "inventory.yaml"));
        env.write("theirs.json", json!({"all": {"hosts": {"localhost": theirs}}}).to_string());
        assert_eq!(read("theirs.json"), ours);
        for ini in ini_of(&theirs) {
            env.write("hosts.ini", ini);
            assert_eq!(read("hosts.ini"), ours);
        }
    });
}

fn a_broken_ini_file_is_refused_by_its_line(tier: Tier) {
    let env = Env::new(tier);
    let [whole, _] = ini_of(&env.variables());
    env.write("hosts", format!("\u{feff}{}", whole.replace('\n', "\r\n")));
    env.upi("plan -i hosts").ok();
    for (text, why) in [
        ("localhost\n[all:var]\n", "hosts:2: expected [GROUP]"),
        ("localhost\n[all:vars]\nos_protected\n", "hosts:3: expected key=value"),
        ("localhost\nos_api_sources=10.0.0.0/8\n", "hosts:2: expected a name first"),
        ("localhost a='b\n", "hosts:1: expected every quote"),
        ("localhost a=[1, 2]\n", "hosts:1: expected key=value after the host"),
        (
            &format!("# first\n{}", whole.replace("[all:vars]\n", "[all:vars]\nos_network_mtu=big\n")),
            "hosts:4: os_network_mtu",
        ),
        (&"localhost a=1\n".repeat(6000), "at most 10000"),
        (&format!("{whole}os_external_dns={}", "[".repeat(100_000)), "os_external_dns"),
    ] {
        env.write("hosts", text);
        env.upi("up -i hosts").exits(2).blames(why).writes_nothing();
    }
}
