//! A different secret in every place where one can come in, and a search for each in all that every command leaves.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;

use crate::fake::PASSWORD;
use crate::fake::http::push;
use crate::support::end_state::each_case;
use crate::support::nova::NovaEnv;
use crate::support::prelude::*;

scenarios! { slow: [no_command_leaves_a_secret_anywhere] }

/// What a command needs in order to work, in an order in which each has work. Any other is run bare, before these.
const ARGUMENTS: [(&str, &str); 13] = [
    ("completions", "bash"),
    ("init", "--dir fresh"),
    ("credentials", "create --dir fresh"),
    ("up", ""),
    ("upgrade", "--yes -e os_image_rhcos=rhcos-next"),
    ("rollback", "--yes"),
    ("replace", "worker-0 --yes"),
    ("backup", ""),
    ("gather", "--archive evidence.tar.gz"),
    ("stop", "--yes"),
    ("start", ""),
    ("reap", "--older-than 1d --yes"),
    ("down", "--yes"),
];

struct Trial {
    env: NovaEnv,
    format: String,
    /// By where each was put.
    secrets: BTreeMap<&'static str, String>,
    /// Where something was found, and its text.
    evidence: Vec<(String, String)>,
}

impl Trial {
    fn secret(&mut self, place: &'static str) -> String {
        let random = || std::iter::repeat_with(fastrand::alphanumeric).take(14).collect::<String>();
        self.secrets.entry(place).or_insert_with(|| format!("Z{}", random())).clone()
    }

    fn pull_secret(&mut self) -> String {
        let login = BASE64_STANDARD.encode(format!("robot:{}", self.secret("the pull secret")));
        json!({"auths": {"registry.example.com": {"auth": login}}}).to_string()
    }

    fn plant_in_the_installers_files(&mut self) {
        let inline = |path: &str, text: &str| json!({"path": path, "contents": {"source": format!("data:;base64,{}", BASE64_STANDARD.encode(text))}});
        for name in ["bootstrap.ign", "master.ign", "worker.ign"] {
            let mut config: Value = serde_json::from_str(&self.env.read(name)).unwrap();
            push(&mut config["storage"]["files"], inline("/etc/planted", &self.secret(name)));
            self.env.write(name, config.to_string());
        }
        let user = json!({"name": "core", "passwordHash": self.secret("a snippet")});
        self.env
            .write("snippet.json", json!({"ignition": {"version": "3.2.0"}, "passwd": {"users": [user]}}).to_string());
        let password = self.secret("kubeadmin-password");
        self.env.write("auth/kubeadmin-password", password);
        let key = self.env.read("auth/kubeconfig").split("client-key-data: ").nth(1).unwrap()[60..100].to_owned();
        self.secrets.insert("the kubeconfig", key);

        let sample = include_str!("../../inputs/install-config.yaml")
            .replace("cloud: openstack", &format!("cloud: {}", self.env.project));
        let sample: String = sample.split_inclusive('\n').filter(|line| !line.starts_with("pullSecret")).collect();
        let (pull_secret, proxy) = (self.pull_secret(), self.secret("the installer's proxy"));
        let config = format!(
            "{sample}pullSecret: '{pull_secret}'\nproxy: {{httpsProxy: 'http://me:{proxy}@proxy.example:3128'}}\n"
        );
        self.env.write("fresh/install-config.yaml", &config);
        self.env.write("install-config.yaml.orig", config);
    }

    fn plant_in_the_inventory(&mut self) {
        let [file, database, bus, key, proxy] =
            ["a file lookup", "Nova's database", "Nova's bus", "Nova's config", "os_ignition_proxy"]
                .map(|it| self.secret(it));
        let env = &self.env;
        env.write("looked-up", file);
        env.write("api-db", format!("mysql+pymysql://nova:{database}@db.example/api"));
        env.write("cell1-bus", format!("rabbit://a:{bus}@one.example,b:other@two.example/cell1"));
        env.write("fixed-key", &key);
        env.set_nova("keystone.password", json!({"env": "OF_NOVA"}));
        env.set_nova("compute.config.key_manager.fixed_key", json!({"file": "fixed-key"}));
        // It prints its arguments and its whole environment, as scripts do that are being debugged.
        let values = "{{ lookup('env', 'ANY_NAME') }} {{ lookup('file', 'looked-up') }} {{ word }} {{ db_password }}";
        let script = format!("set -x; set; echo {values}; test ! -e broken");
        let list = json!(["/bin/sh", "-c", "echo \"$0\"; test ! -e broken", "--login={{ word }}"]);
        let points = ["nova", "test", "upgrade", "rollback", "drain", "down-compute-nodes"];
        let hooks = points
            .into_iter()
            .flat_map(|point| [json!({"before": point, "run": script}), json!({"after": point, "run": list})]);
        env.set(json!({
            "db_password": "{{ lookup('env', 'OF_THE_DATABASE') }}", "os_hooks": Value::from_iter(hooks),
            "os_checks": [{"name": "mine", "run": script}], "os_ignition": "snippet.json",
            "os_ignition_proxy": {"https": format!("http://me:{proxy}@proxy.example:3128")},
        }));
    }

    /// The exit status.
    fn run(&mut self, arguments: &str) -> i32 {
        let is_offered = self.format != "markdown" || arguments.starts_with("plan");
        let format = if is_offered { &self.format } else { "text" };
        let mut command = self.env.command(&format!("{arguments} -vv --junit junit.xml -o {format}"));
        if arguments.starts_with("init") {
            fs::remove_file(self.env.dir.join("fresh/inventory.yaml")).ok();
        } else {
            command.args(["-e", &format!("word={} vault_token={}", self.secret("-e"), self.secret("-e, by name"))]);
        }
        command.envs(["ANY_NAME", "OF_THE_DATABASE", "OF_NOVA"].map(|name| (name, self.secret(name))));
        let run = self.env.start(&mut command).wait();
        let mut text = format!("{}{}", run.stdout, run.stderr);
        for name in ["junit.xml", "evidence.tar.gz"] {
            let Ok(bytes) = fs::read(self.env.dir.join(name)) else { continue };
            let mut unpacked = Vec::new();
            let is_packed = flate2::read::GzDecoder::new(&*bytes).read_to_end(&mut unpacked).is_ok();
            text += &String::from_utf8_lossy(if is_packed { &unpacked } else { &bytes });
            fs::remove_file(self.env.dir.join(name)).unwrap();
        }
        self.evidence.push((format!("`upi {arguments}`"), text));
        run.code
    }

    /// What was stored where others can read it.
    fn collect(&mut self) {
        let (env, evidence) = (&self.env, &mut self.evidence);
        for file in fs::read_dir(env.dir.join(".upi")).unwrap().flatten() {
            evidence.push((file.path().display().to_string(), fs::read_to_string(file.path()).unwrap_or_default()));
        }
        for (_, object) in env.kube().fake().changes().filter(|(_, object)| object["kind"] != "Secret") {
            evidence.push((format!("{} {}", object["kind"], object["metadata"]["name"]), object.to_string()));
        }
        for mut request in env.requests().into_iter().filter(|request| !request.is_login()) {
            // These two are where Ignition's secrets belong.
            if let Some(server) = request.body.get_mut("server").and_then(Value::as_object_mut) {
                server.remove("user_data");
            }
            if !request.path.ends_with("/file") {
                evidence.push((format!("{request:?}"), format!("{} {}", request.path, request.body)));
            }
        }
        assert_eq!(env.dir.join("fresh/inventory.yaml").metadata().unwrap().permissions().mode() & 0o077, 0);
    }

    /// Each command, at first with a hook that fails.
    fn succeed(&mut self, commands: &[String]) {
        for command in commands {
            self.env.write("broken", "");
            let failed = self.run(command) != 0;
            fs::remove_file(self.env.dir.join("broken")).unwrap();
            assert!(!failed || self.run(command) == 0, "{}", self.evidence.last().unwrap().1);
        }
    }

    /// Each way to fail, for every command.
    fn fail(&mut self, commands: &[String]) {
        let pull_secret = self.pull_secret();
        let worker = BASE64_STANDARD.encode(self.env.read("worker.ign"));
        let known = [
            "kubeadmin-password",
            "the pull secret",
            "Nova's database",
            "Nova's bus",
            "Nova's config",
            "OF_NOVA",
            "-e, by name",
        ];
        let known = known.map(|place| self.secret(place)).join(" ");
        // Consoles and Kubernetes' messages repeat what a machine was given, in any wrapping.
        let wrapped = ["", "a", "ab"].map(|start| BASE64_STANDARD.encode(format!("{start}{known}"))).join(" ");
        self.env
            .fake()
            .set_console(&self.env.name("worker-0"), &format!("{known}\n{wrapped}\n{pull_secret}\n{worker}"));
        assert_eq!(self.run("gather --archive evidence.tar.gz"), 0);

        let echo = format!("Invalid input: {worker} {pull_secret} {{'password': '{PASSWORD}'}}");
        let refusal = |path: &str| json!({"rules": [{"path": path, "action": "refuse", "status": 400, "reply": {"badRequest": {"message": echo}}}]});
        for faults in [refusal("/auth/tokens"), refusal("/servers")] {
            self.env.faults(faults);
            assert!(commands.iter().filter(|command| self.run(command) != 0).count() > 5);
        }
        self.env.faults(json!({}));

        let damaged = [
            ("inventory.yaml", self.env.read("inventory.yaml") + "      os_network_mtu: '{{ db_password }}'\n"),
            ("worker.ign", self.env.read("worker.ign").replace("\"}", "\"]")),
            ("auth/kubeconfig", self.env.read("auth/kubeconfig").replace("client-key-data: ", "client-key-data: [")),
            ("api-db", self.env.read("api-db").replace("mysql+pymysql://", "")),
            ("snippet.json", self.env.read("snippet.json").replace("\"passwordHash\"", "\"uid\"")),
        ];
        let originals = damaged.each_ref().map(|(name, _)| (*name, self.env.read(name)));
        for ((name, text), (_, original)) in damaged.into_iter().zip(originals) {
            self.env.write(name, text);
            let harmless = commands.iter().map(|command| command.replace("--yes", ""));
            harmless.for_each(|command| _ = self.run(&command));
            self.env.write(name, original);
        }
    }
}

/// The secret, and what it becomes inside base64 at each of the three offsets.
fn spellings(secret: &str) -> Vec<String> {
    let encoded = |skipped: usize| BASE64_STANDARD.encode(&secret[skipped..][..(secret.len() - skipped) / 3 * 3]);
    vec![secret.to_owned(), encoded(0), encoded(1), encoded(2)]
}

fn check_format(format: &str, commands: &[String]) {
    let secrets = BTreeMap::from([("the login", PASSWORD.to_owned())]);
    let mut trial = Trial { env: NovaEnv::new(), format: format.to_owned(), secrets, evidence: Vec::new() };
    trial.plant_in_the_installers_files();
    trial.plant_in_the_inventory();
    assert_eq!(trial.run("up"), 0, "{:?}", trial.evidence.last());
    let (running, ending) = commands.split_at(commands.iter().position(|it| it.starts_with("stop")).unwrap());
    trial.env.shared().with_etcd(|_| {
        trial.fail(commands);
        trial.succeed(running);
    });
    trial.succeed(ending);
    trial.collect();

    let tokens = trial.env.requests().into_iter().map(|request| request.header("x-auth-token").to_owned());
    let tokens: BTreeSet<String> = tokens.filter(|token| !token.is_empty()).collect();
    let secrets =
        trial.secrets.iter().map(|(place, secret)| (*place, secret)).chain(tokens.iter().map(|it| ("a token", it)));
    let sought: BTreeMap<String, &str> =
        secrets.flat_map(|(place, secret)| spellings(secret).into_iter().map(move |it| (it, place))).collect();
    let any = Regex::new(&Vec::from_iter(sought.keys().map(|it| regex::escape(it))).join("|")).unwrap();
    let mut leaks = BTreeMap::new();
    for (source, text) in &trial.evidence {
        for line in text.lines() {
            leaks.extend(any.find_iter(line).map(|found| ((sought[found.as_str()], source), line)));
        }
    }
    assert!(leaks.is_empty(), "{leaks:#?}");
    assert!(trial.evidence.iter().any(|(_, text)| text.contains("ANY_NAME='[hidden]'")), "no hook's output was seen");
}

fn no_command_leaves_a_secret_anywhere(tier: Tier) {
    let help = Env::small(tier).upi("-h").ok().stdout;
    let listed = |pattern: &str| Regex::new(pattern).unwrap().captures(&help).unwrap()[1].to_owned();
    let formats = listed(r"(?s)--output.*?\[possible\s+values:([^\]]+)\]");
    let names = listed(r"(?s)Commands:(.*?)\n  help ");
    let names = names.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next().filter(|it| !it.is_empty()));
    let bare = names.filter(|name| ARGUMENTS.iter().all(|(known, _)| known != name)).map(str::to_owned);
    let commands: Vec<String> = bare.chain(ARGUMENTS.map(|(name, arguments)| format!("{name} {arguments}"))).collect();
    each_case(&Vec::from_iter(formats.split(',').map(str::trim)), |format| check_format(format, &commands));
}
