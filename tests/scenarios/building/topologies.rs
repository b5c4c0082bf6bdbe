//! Each example in `inventory/` is built, built again and removed.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use crate::support::end_state::each_case;
use crate::support::listener::Port;
use crate::support::pki::PKI;
use crate::support::prelude::*;
use crate::support::snapshot::assert_same;

scenarios! {
    both: [
        root_volumes, pools, existing_subnet, provider_network, no_router, user_managed_balancer, ipv6_only,
        security_rules, snippets, swift, octavia,
    ],
    // `parity.rs` shows the playbooks' own topologies on the lab.
    fake: [
        default, generation_4_14, generation_4_15, generation_4_21, dual_stack, compact, kuryr, ci, own_url, pool_marks,
        sr_iov, platform_none,
    ],
    lab: [own_url_boots],
    slow: [every_example_step_by_step],
}

thread_local! {
    /// Whether `prove` also builds and removes its example one step at a time.
    static STEP_BY_STEP: Cell<bool> = const { Cell::new(false) };
}

fn every_example_step_by_step(tier: Tier) {
    let examples: [fn(Tier); 22] = [
        octavia,
        platform_none,
        root_volumes,
        pools,
        existing_subnet,
        provider_network,
        no_router,
        user_managed_balancer,
        ipv6_only,
        security_rules,
        snippets,
        swift,
        default,
        generation_4_14,
        generation_4_15,
        generation_4_21,
        dual_stack,
        compact,
        kuryr,
        ci,
        own_url,
        sr_iov,
    ];
    each_case(&examples, |example| {
        STEP_BY_STEP.set(true);
        example(tier);
    });
}

const UP_STEPS: [&str; 8] =
    ["image", "security-groups", "network", "dns", "ignition", "bootstrap", "control-plane", "compute-nodes"];
const DOWN_STEPS: [&str; 11] = [
    "bootstrap",
    "ignition",
    "control-plane",
    "compute-nodes",
    "load-balancers",
    "containers",
    "volumes",
    "dns",
    "network",
    "image",
    "security-groups",
];

fn examples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("inventory")
}

#[test]
fn every_example_has_a_test_and_is_in_the_docs() {
    for entry in examples().read_dir().unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        let name = file.strip_suffix(".yaml").unwrap();
        // Nova's examples have their own tests and page.
        if name.starts_with("nova") {
            continue;
        }
        assert!(include_str!("topologies.rs").contains(&format!("Example::new(tier, \"{name}\")")), "{file}");
        assert!(include_str!("../../../docs/topologies.md").contains(&format!("(../inventory/{file})")), "{file}");
    }
}

struct Example {
    env: Env,
    file: PathBuf,
    overrides: Vec<String>,
}

impl Example {
    fn new(tier: Tier, name: &str) -> Self {
        let cloud = Options { zones: vec!["nova", "az1", "az2", "az3"], ..Options::default() };
        let env = Env::with(tier, Setup { cloud, ..Setup::default() });
        let example = Self { env, file: examples().join(format!("{name}.yaml")), overrides: Vec::new() };
        // Each server costs the lab seconds, and one of a role shows as much as three.
        example.on_lab("os_cp_nodes_number=1 os_compute_nodes_number=1")
    }

    fn with(mut self, variables: &str) -> Self {
        self.overrides.push(variables.to_owned());
        self
    }

    fn on_lab(self, variables: &str) -> Self {
        if self.env.tier == Tier::Lab { self.with(variables) } else { self }
    }

    fn with_net_id(self) -> Self {
        self.env.write("netid.json", r#"{"os_net_id": "net"}"#);
        self
    }

    /// As the installer would have, had it been given this VIP.
    fn with_api_vip(self, host: &str) -> Self {
        for file in ["master.ign", "worker.ign"] {
            self.env.write(file, self.env.read(file).replace("10.0.0.5", host));
        }
        self
    }

    fn upi(&self, arguments: &str) -> crate::support::run::Run {
        let mut command = self.env.command(arguments);
        command.arg("--inventory").arg(&self.file).args(self.overrides.iter().flat_map(|variables| ["-e", variables]));
        self.env.start(&mut command).wait()
    }

    fn shows(&self, what: &str, command: &str) {
        if self.env.tier == Tier::Fake && !STEP_BY_STEP.get() {
            let name = format!("{what}-{}", self.file.file_stem().unwrap().display());
            self.env.assert_shown(&name, &self.upi(command).ok().stdout);
        }
    }

    /// A colleague with only the cloud's login gets files whose plan is empty.
    fn take_over(&self) {
        let init = format!("init --dir ../colleague --infra-id {}", self.env.infra_id);
        self.env.upi(&init).ok().says("not recovered: auth/kubeconfig").writes_nothing();
        let plan = self.env.upi("plan --dir ../colleague --until compute-nodes --check");
        assert!(plan.code == 0, "{plan}\n{}", self.env.read("../colleague/inventory.yaml"));
    }

    /// Builds it, lets `check` look at it, builds it again and removes it.
    fn prove(&self, check: impl FnOnce(&Env, &Facts)) {
        let before = self.env.snapshot();
        self.shows("plan", "plan");
        self.upi("up --until compute-nodes").ok().never_says("unknown key");
        self.shows("down", "plan --down");
        check(&self.env, &Facts(self.env.snapshot()));
        self.upi("up --until compute-nodes").ok().writes_nothing();
        self.take_over();
        let in_one_go = self.env.end_state();
        self.upi("down --yes").ok();
        assert_same(&self.env.snapshot(), &before);
        if STEP_BY_STEP.get() {
            UP_STEPS.iter().for_each(|step| drop(self.upi(&format!("up {step}")).ok()));
            assert_same(&self.env.end_state(), &in_one_go);
            DOWN_STEPS.iter().for_each(|step| drop(self.upi(&format!("down {step} --yes")).ok()));
            assert_same(&self.env.snapshot(), &before);
        }
    }
}

/// The lines of a snapshot.
struct Facts(Vec<String>);

impl Facts {
    fn count(&self, start: &str, parts: &[&str]) -> usize {
        self.0.iter().filter(|line| line.starts_with(start) && parts.iter().all(|part| line.contains(part))).count()
    }

    #[track_caller]
    fn has(&self, start: &str, parts: &[&str]) {
        assert!(self.count(start, parts) > 0, "no `{start}` with {parts:?} in {:#?}", self.0);
    }

    #[track_caller]
    fn lacks(&self, start: &str, parts: &[&str]) {
        assert!(self.count(start, parts) == 0, "a `{start}` with {parts:?} in {:#?}", self.0);
    }
}

fn default(tier: Tier) {
    Example::new(tier, "default").prove(|_, facts| {
        assert_eq!(facts.count("server ", &["ACTIVE"]), 7);
        facts.has("floating-ip bound=ID-api-port", &[]);
        facts.has("floating-ip bound=ID-ingress-port", &[]);
    });
}

fn generation_4_14(tier: Tier) {
    Example::new(tier, "generation-4.14").prove(|_, facts| facts.has("port ID-api-port on=ID-network", &["10.0.0.5"]));
}

fn generation_4_15(tier: Tier) {
    Example::new(tier, "generation-4.15")
        .prove(|_, facts| facts.has("port ocp-api-port on=ocp-network", &["10.0.0.5"]));
}

fn generation_4_21(tier: Tier) {
    let example = Example::new(tier, "generation-4.21");
    example.upi("up").exits(2).blames("netid.json").writes_nothing();
    example.with_net_id().prove(|_, facts| facts.has("port net-api-port on=net-network", &["10.0.0.5"]));
}

fn dual_stack(tier: Tier) {
    Example::new(tier, "dual-stack").with_net_id().prove(|env, facts| {
        facts.has("subnet net-nodes-v6", &["v6=slaac"]);
        facts.has("router-interface net-external-router net-nodes-v6", &[]);
        assert_eq!(env.api().port(&env.name("master-port-0"))["allowed_address_pairs"].items().len(), 4);
    });
}

fn compact(tier: Tier) {
    Example::new(tier, "compact").prove(|_, facts| {
        facts.has("rule ID-master ingress IPv4 tcp 443-443 any", &[]);
        facts.lacks("server ID-worker", &[]);
    });
}

fn kuryr(tier: Tier) {
    Example::new(tier, "kuryr").prove(|_, facts| {
        facts.has("subnet ID-kuryr-service-subnet", &["gateway=172.31.255.254"]);
        facts.has("subnet-pool ID-kuryr-pod-subnetpool", &["10.128.0.0/14", "length=23"]);
        assert_eq!(facts.count("trunk ", &[]), 5);
    });
}

fn sr_iov(tier: Tier) {
    let example = Example::new(tier, "sr-iov");
    let network = provider_vlan(&example.env, "my-sriov-network");
    bring_subnet(&example.env, &network, "192.168.50.0/24", ["192.168.50.2", "192.168.50.200"]);
    example.prove(|env, facts| {
        assert_eq!(
            facts.count("port ID-worker-0-", &["on=my-sriov-network", "groups=[]", "type=direct server=ID-worker-0"]),
            2
        );
        facts.lacks("port ID-master", &["on=my-sriov-network"]);
        assert_eq!(env.api().server(&env.name("worker-0"))["config_drive"], "True");
    });
    example.env.admin().delete(Network, &format!("/v2.0/networks/{}", network["id"].text()));
}

fn root_volumes(tier: Tier) {
    Example::new(tier, "root-volumes").on_lab("os_zones=nova").prove(|env, facts| {
        assert_eq!(facts.count("server ", &["image=volume"]), facts.count("server ", &[]));
        for (machine, size) in [("bootstrap", 100), ("master-0", 100), ("worker-0", 200)] {
            let attached = &env.api().server(&env.name(machine))["os-extended-volumes:volumes_attached"];
            assert_eq!(
                env.api().get(Volume, &format!("/volumes/{}", attached[0]["id"].text()))["volume"]["size"],
                size
            );
        }
        let zone = |machine: &str| env.api().server(&env.name(machine))["OS-EXT-AZ:availability_zone"].take();
        match tier {
            Tier::Fake => {
                assert_eq!(["master-0", "master-1", "master-2", "worker-1"].map(zone), ["az1", "az2", "az3", "az2"])
            }
            Tier::Lab => assert_eq!(zone("master-0"), "nova"),
        }
    });
}

fn pools(tier: Tier) {
    Example::new(tier, "pools").on_lab("os_compute_nodes_number=0").prove(|env, facts| {
        facts.has("server ID-infra-1 ACTIVE flavor=m1.xlarge", &[]);
        facts.has("server-group ID-infra soft-affinity ['ID-infra-0', 'ID-infra-1']", &[]);
        facts.has("metadata ID-infra-0 billing=shared", &[]);
        facts.has("metadata ID-infra-0 team=platform", &[]);
        facts.lacks("metadata ID-master-0 billing", &[]);
        assert_eq!(env.api().port(&env.name("infra-port-1"))["fixed_ips"][0]["ip_address"], "10.0.1.11");
    });
}

fn pool_marks(tier: Tier) {
    let example = Example::new(tier, "pools");
    example.env.guests();
    example.upi("up").ok();
    let node = |name: &str| example.env.kube().get(&format!("/api/v1/nodes/{}", example.env.name(name)));
    let (infra, worker) = (node("infra-0"), node("worker-0"));
    assert_eq!(infra["metadata"]["labels"]["node-role.kubernetes.io/infra"], "");
    assert!(
        infra["spec"]["taints"]
            .items()
            .contains(&json!({"key": "node-role.kubernetes.io/infra", "value": "", "effect": "NoSchedule"}))
    );
    assert!(!worker.to_string().contains("node-role.kubernetes.io/infra"));
}

/// Makes `my-subnet` on `network`.
fn bring_subnet(env: &Env, network: &Value, cidr: &str, pool: [&str; 2]) -> Value {
    let subnet = json!({
        "name": "my-subnet", "network_id": network["id"], "cidr": cidr, "ip_version": 4,
        "allocation_pools": [{"start": pool[0], "end": pool[1]}], "dns_nameservers": ["198.51.100.86"],
    });
    env.api().create(Network, "/v2.0/subnets", json!({"subnet": subnet}))
}

fn existing_subnet(tier: Tier) {
    let example = Example::new(tier, "existing-subnet").with_api_vip("192.168.30.5");
    let api = example.env.api();
    let network = api.create(Network, "/v2.0/networks", json!({"network": {"name": "my-network"}}));
    let subnet = bring_subnet(&example.env, &network, "192.168.30.0/24", ["192.168.30.10", "192.168.30.254"]);
    let gateway = json!({"network_id": api.named(Network, "/v2.0/networks", "external")["id"]});
    let router = api.create(
        Network,
        "/v2.0/routers",
        json!({"router": {"name": "my-router", "external_gateway_info": gateway}}),
    );
    let path = format!("/v2.0/routers/{}/add_router_interface", router["id"].text());
    api.put(Network, &path, json!({"subnet_id": subnet["id"]}));
    example.prove(|_, facts| {
        facts.has("port ID-api-port on=my-network", &["192.168.30.5"]);
        facts.has("port ID-master-port-0 on=my-network", &["192.168.30.5", "192.168.30.7"]);
        facts.has("floating-ip bound=ID-api-port", &[]);
        assert_eq!(["network ", "subnet ", "router "].map(|kind| facts.count(kind, &[])), [1, 1, 1]);
        // The playbooks and the installer delete whatever has this tag.
        facts.lacks("tag ", &[" my-", "openshiftClusterID"]);
    });
}

/// As an administrator makes one for a project.
fn provider_vlan(env: &Env, name: &str) -> Value {
    let network = json!({
        "name": name, "project_id": env.api().project_id, "provider:network_type": "vlan",
        "provider:physical_network": "radio", "provider:segmentation_id": fastrand::u16(200..4000),
    });
    env.admin().create(Network, "/v2.0/networks", json!({"network": network}))
}

fn provider_network(tier: Tier) {
    let example = Example::new(tier, "provider-network").with_api_vip("192.168.40.250");
    let network = provider_vlan(&example.env, "provider");
    bring_subnet(&example.env, &network, "192.168.40.0/24", ["192.168.40.2", "192.168.40.200"]);
    example.prove(|_, facts| {
        facts.has("port ID-worker-port-0 on=provider", &["pairs=['192.168.40.251']"]);
        facts.lacks("router", &[]);
        facts.lacks("floating-ip bound=ID", &[]);
    });
    example.env.admin().delete(Network, &format!("/v2.0/networks/{}", network["id"].text()));
}

fn no_router(tier: Tier) {
    Example::new(tier, "no-router").prove(|_, facts| {
        facts.has("port ID-worker-port-0 on=ID-network", &["server=ID-worker-0"]);
        facts.lacks("router", &[]);
        facts.lacks("floating-ip bound=ID", &[]);
    });
}

fn user_managed_balancer(tier: Tier) {
    Example::new(tier, "user-managed-balancer").prove(|env, facts| {
        assert_eq!(facts.count("port ", &["pairs=[]", "server=ID-"]), facts.count("port ", &[]));
        let address = |port: &str| env.api().port(&env.name(port))["fixed_ips"][0]["ip_address"].take();
        assert_eq!(
            ["bootstrap-port", "master-port-0", "worker-port-0"].map(address),
            ["10.0.1.9", "10.0.1.10", "10.0.1.20"]
        );
    });
}

fn octavia(tier: Tier) {
    Example::new(tier, "octavia").prove(|_, facts| {
        assert_eq!(facts.count("load-balancer ", &[]), 2);
        assert_eq!(facts.count("port ID-", &["pairs=[]", "server=ID-"]), facts.count("port ID-", &[]));
    });
}

fn platform_none(tier: Tier) {
    let example = Example::new(tier, "platform-none");
    example.env.without_platform();
    example.prove(|env, _| assert_eq!(env.user_data("worker-0")["storage"]["files"][0]["path"], "/etc/hostname"));
}

fn ipv6_only(tier: Tier) {
    let example = Example::new(tier, "ipv6-only").with_net_id();
    example.upi("up network").ok();
    let vip = example.env.api().port("net-api-port")["fixed_ips"][0]["ip_address"].take();
    example.upi("down --yes").ok();
    let example = example.with(&format!("os_apiVIP6={}", vip.text())).with_api_vip(&format!("[{}]", vip.text()));
    // That address is the first that Neutron picks, and no other port may overtake a slow request for it.
    let delay = json!({"method": "POST", "path": "/ports$", "times": 1, "action": "delay-request", "seconds": 0.3});
    example.env.faults(json!({"rules": [delay]}));
    example.prove(|env, facts| {
        assert_eq!(facts.count("subnet ", &[]), 1);
        facts.has("subnet net-nodes-v6", &["v6=dhcpv6-stateful", "dns=['2001:db8::53']"]);
        facts.has("rule ID-master ingress IPv6 tcp 2379-2380 fd2e:6f44:5dd8:c956::/64", &[]);
        facts.lacks("rule ", &["ingress IPv4"]);
        assert_eq!(env.api().port(&env.name("bootstrap-port"))["allowed_address_pairs"][0]["ip_address"], vip);
        assert_eq!(env.api().server(&env.name("master-0"))["config_drive"], "True");
    });
}

fn security_rules(tier: Tier) {
    Example::new(tier, "security-rules").prove(|_, facts| {
        for source in ["192.0.2.0/24", "10.0.0.0/16"] {
            facts.has("rule ID-master ingress IPv4 tcp 6443-6443", &[source]);
        }
        facts.lacks("rule ID-master ingress IPv4 tcp 6443-6443 any", &[]);
        facts.has("rule ID-master ingress IPv4 tcp 22-22 192.0.2.10/32", &[]);
        facts.has("rule ID-worker ingress IPv4 tcp 8000-8080 198.51.100.0/24", &[]);
        facts.lacks("rule ID-master", &["8000-8080"]);
        assert_eq!(facts.count("rule ", &[" esp "]) + facts.count("rule ", &[" 50 "]), 2);
    });
}

/// The guests judge each machine's user data. On the lab, Ignition itself does.
fn assert_boots(env: &Env, machines: &[&str]) {
    env.guests_with(GuestSettings { masters: if env.tier == Tier::Lab { 1 } else { 3 }, ..GuestSettings::default() });
    let booted = |machine: &&str| {
        env.journal().iter().any(|line| line["event"] == "booted" && line["machine"] == env.name(machine))
    };
    eventually("the machines to boot", || env.guest_events("boot-failed") > 0 || machines.iter().all(booted));
    env.assert_blameless();
    env.stop_guests();
}

fn file_paths(config: &Value) -> Vec<&str> {
    config["storage"]["files"].items().iter().map(|file| file["path"].text()).collect()
}

fn snippets(tier: Tier) {
    Example::new(tier, "snippets").prove(|env, _| {
        assert_eq!(file_paths(&env.user_data("master-0")), ["/etc/chrony.conf", "/etc/hostname"]);
        assert_eq!(file_paths(&env.user_data("worker-0")), ["/etc/chrony.conf", "/etc/sysctl.d/90-max-map-count.conf"]);
        let image = env.api().named(Image, "/v2/images", &format!("bootstrap-ign-{}", env.infra_id));
        let hosted = env.api().get(Image, &format!("/v2/images/{}/file", image["id"].text()));
        assert!(file_paths(&hosted).contains(&"/etc/chrony.conf"));
        let bootkube = &hosted["systemd"]["units"][0];
        assert_eq!((&bootkube["enabled"], &bootkube["dropins"][0]["name"]), (&json!(true), &json!("10-console.conf")));
        assert_boots(env, &["bootstrap", "master-0", "worker-0"]);
    });
}

fn swift(tier: Tier) {
    Example::new(tier, "swift").prove(|env, facts| {
        facts.has("container ", &["ID"]);
        facts.lacks("image ", &[]);
        let shim = env.user_data("bootstrap");
        assert!(shim["ignition"]["config"]["merge"][0]["source"].text().starts_with(&env.url(ObjectStore)));
        assert_boots(env, &["bootstrap"]);
    });
}

/// Points the example at a web server that serves `body`, with a certificate from the cloud's CA.
fn serving(example: Example, body: String) -> (Example, Port) {
    let (port, socket) = Port::open();
    let router = axum::Router::new().route("/bootstrap.ign", axum::routing::get(async move || body));
    port.serve(socket, Some(PKI.cloud.acceptor()), router);
    (example.with(&format!("os_ignition_url=https://{}/bootstrap.ign", port.address)), port)
}

fn own_url(tier: Tier) {
    let (example, _stale) = serving(Example::new(tier, "own-url"), r#"{"ignition": {"version": "3.2.0"}}"#.to_owned());
    let refused = example.upi("up --until compute-nodes");
    assert!(refused.code != 0 && example.env.api().list(Compute, "/servers?name=bootstrap").is_empty(), "{refused}");
    example.upi("down --yes").ok();

    let original = example.env.read("bootstrap.ign");
    let (example, server) = serving(example, original);
    example.prove(|env, facts| {
        facts.lacks("image ", &[]);
        let shim = env.user_data("bootstrap");
        let resource = &shim["ignition"]["config"]["merge"][0];
        assert_eq!(resource["source"], format!("https://{}/bootstrap.ign", server.address));
        assert!(resource["verification"]["hash"].text().starts_with("sha512-") && resource["httpHeaders"].is_null());
        assert!(file_paths(&shim).contains(&"/etc/hostname"));
    });
}

fn own_url_boots(tier: Tier) {
    let example = Example::new(tier, "own-url").with("os_compute_nodes_number=0");
    let original = example.env.read("bootstrap.ign");
    let (example, _server) = serving(example, original);
    example.prove(|env, _| assert_boots(env, &["bootstrap"]));
}

fn ci(tier: Tier) {
    Example::new(tier, "ci").prove(|env, _| {
        env.upi("reap --older-than 0s").exits(2).says(&env.infra_id).writes_nothing();
    });
}
