//! `upi outputs` and the plan as Markdown, each read by the program that it is for.

use std::process::Command;

use crate::support::end_state::BUILD;
use crate::support::prelude::*;

scenarios! {
    both: [the_facts_are_the_clouds],
    fake: [what_is_not_built_has_no_value, a_plan_as_markdown_warns_of_deletions],
    slow: [sh_ansible_and_ssh_read_their_formats],
}

fn built(tier: Tier) -> Env {
    let env = Env::small(tier);
    env.set(json!({"os_compute_pools": [{"name": "big-disk", "count": 1}]}));
    env.upi(BUILD).ok();
    env
}

fn address(env: &Env, port: &str) -> String {
    env.own("ports", port)["fixed_ips"][0]["ip_address"].text().to_owned()
}

fn the_facts_are_the_clouds(tier: Tier) {
    let env = built(tier);
    let server = env.api().server(&env.name("big-disk-0"))["id"].take();
    env.api().put(Compute, &format!("/servers/{}", server.text()), json!({"server": {"name": "a\"; $(b) {{c}}"}}));
    let facts = env.upi("outputs -o json").ok().writes_nothing().json();
    assert_eq!(facts["network_id"], env.own("networks", "network")["id"]);
    assert_eq!(facts["subnet_id"], env.own("subnets", "nodes")["id"]);
    assert_eq!([&facts["api_vip"], &facts["ingress_vip"]], ["10.0.0.5", "10.0.0.7"]);
    assert_eq!(facts["ingress_fip"], env.variables()["os_ingress_fip"]);
    let expected = json!({
        "name": env.name("big-disk-0"), "role": "worker", "pool": "big-disk", "id": server,
        "address": address(&env, "big-disk-port-0"), "floating_ip": null,
    });
    assert_eq!(facts["machines"].items().last(), Some(&expected));
    let api = env.variables()["os_api_fip"].take();
    assert_eq!(env.upi("outputs api_fip").ok().stdout, format!("{}\n", api.text()));
    env.upi("outputs --format hosts").ok().says(&format!("{} api.{}\n", api.text(), facts["domain"].text()));
}

fn what_is_not_built_has_no_value(tier: Tier) {
    let env = Env::small(tier);
    let facts = env.upi("outputs -o json").ok().json();
    assert_eq!([&facts["api_fip"], &facts["network_id"], &facts["machines"]], [&json!(null), &json!(null), &json!([])]);
    assert_eq!(env.upi("outputs api_fip").exits(1).blames("has no api_fip").stdout, "");
    env.upi("outputs apifip").exits(2).blames("api_fip");
}

fn sh_ansible_and_ssh_read_their_formats(tier: Tier) {
    let env = built(tier);
    let folder = env.home.path().join("it's \"$(false)\" {{ 1 + 1 }}");
    std::os::unix::fs::symlink(&env.dir, &folder).unwrap();
    let (kubeconfig, worker) = (folder.join("auth/kubeconfig"), env.name("big-disk-0"));
    let read = |format: &str, file: &str, program: &[&str]| {
        let printed = env.start(env.command(&format!("outputs --format {format} --dir")).arg(&folder)).wait().ok();
        env.write(file, printed.stdout);
        let mut command = Command::new(program[0]);
        command.args(&program[1..]).current_dir(&env.dir).env("HOME", env.home.path()).env("LC_ALL", "C.UTF-8");
        let output = command.output().unwrap_or_else(|error| panic!("{}: {error}", program[0]));
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let said =
        read("env", "facts", &["sh", "-c", r#". ./facts && printf '%s|' "$UPI_KUBECONFIG" "$UPI_MASTER_ADDRESSES""#]);
    let masters = [0, 1, 2].map(|n| address(&env, &format!("master-port-{n}"))).join(" ");
    assert_eq!(said, format!("{}|{masters}|", kubeconfig.display()));

    let listed: Value =
        serde_json::from_str(&read("ansible", "h.yaml", &["ansible-inventory", "-i", "h.yaml", "--list"])).unwrap();
    assert_eq!(listed["pool_big_disk"]["hosts"], json!([worker]));
    assert!(listed["worker"]["hosts"].items().contains(&json!(worker)));
    let variables = &listed["_meta"]["hostvars"][&worker];
    assert_eq!(variables["ansible_host"], address(&env, "big-disk-port-0"));
    assert_eq!(variables["upi_kubeconfig"], json!({"__ansible_unsafe": kubeconfig}));

    let said = read("ssh-config", "ssh", &["ssh", "-G", "-F", "ssh", &env.name("bootstrap")]);
    let floating = format!("hostname {}\n", env.variables()["os_bootstrap_fip"].text());
    assert!(said.contains(&floating) && said.contains("user core\n"), "{said}");
}

fn a_plan_as_markdown_warns_of_deletions(tier: Tier) {
    let env = built(tier);
    let path = format!("/v2.0/ports/{}", env.own("ports", "master-port-0")["id"].text());
    env.api().put(Network, &path, json!({"port": {"name": "x\n```\n# <b>y"}}));
    env.set(json!({"os_compute_pools": null, "os_compute_nodes_number": 1, "os_ipsec": true}));
    env.assert_shown("markdown", &env.upi("plan --prune -o markdown").ok().stdout);
    env.upi("status -o markdown").exits(2).blames("only for `upi plan`");
}
