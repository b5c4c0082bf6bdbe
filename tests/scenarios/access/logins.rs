//! Each login against the lab's Keystone and identity provider, beside python-openstackclient.

use std::fs;
use std::process::Command;

use regex::Regex;

use crate::fake::PASSWORD;
use crate::support::end_state::each_case;
use crate::support::lab as real;
use crate::support::prelude::*;
use crate::support::run::{Run, Running};

scenarios! {
    lab: [
        each_login_is_the_user_and_project_of_openstack, a_run_outlives_its_token_where_no_person_is_needed,
        a_terminal_is_asked_for_each_code, without_a_terminal_an_expired_login_says_how_to_resume,
        refusals_name_their_cause, variables_alone_log_in,
        installs_by_oidc_password, installs_by_oidc_group, installs_by_oidc_client, installs_by_oidc_token,
        installs_by_oidc_code, installs_by_oidc_device, installs_by_totp, installs_by_multifactor, installs_by_receipt,
        installs_by_trust, installs_by_oauth2, installs_by_oauth2_mtls,
    ],
}

const UNATTENDED: [&str; 9] = [
    "oidc-password",
    "oidc-grouped",
    "oidc-client",
    "oidc-token",
    "oidc-code",
    "oidc-device",
    "trust",
    "oauth2",
    "oauth2-mtls",
];
const CLIENT_SECRET: &str = "lab-client-secret";
/// Outlasts the tokens of the lab's brief Keystone.
const PAUSE: &str = "/bin/sleep 22";
/// With a flag in front the harness adds no `plan`, for which a code that works once would be spent.
const UP: &str = "--yes up";

/// A project with one kind of login.
struct Login {
    env: Env,
    kind: &'static str,
    brief: bool,
}

impl Login {
    fn new(tier: Tier, kind: &'static str) -> Self {
        real::run(&["logins", "start"]);
        Self { env: Env::with(tier, Setup { workers: 0, ..Setup::default() }), kind, brief: false }
    }

    /// Its token ends between the first two steps of `up`.
    fn brief(tier: Tier, kind: &'static str) -> Self {
        let login = Self { brief: true, ..Self::new(tier, kind) };
        login.env.set(json!({"os_hooks": [{"after": "security-groups", "run": PAUSE}]}));
        login
    }

    fn user(&self) -> String {
        format!("{}-{}", self.env.project, self.kind)
    }

    fn passcode(&self) -> String {
        real::run(&["logins", "passcode", &self.user()])
    }

    /// Writes `clouds.yaml` with new codes, after `edit` has had its `auth`.
    fn write_with(&self, edit: impl FnOnce(&mut Value)) -> Value {
        let mut arguments = vec!["logins", "entry", self.kind, &self.env.project];
        arguments.extend(self.brief.then_some("--brief"));
        // The provider fails at two sign-ups at once.
        let entry = (real::lock("login-entries"), real::run(&arguments)).1;
        let mut file: Value = serde_json::from_str(&entry).unwrap();
        edit(&mut file["clouds"][&self.env.project]["auth"]);
        fs::write(self.env.clouds_yaml(), file.to_string()).unwrap();
        file["clouds"][&self.env.project].take()
    }

    /// Runs `command` with new codes, as a user who follows any link that it shows.
    fn start(&self, command: &mut Command) -> Running {
        self.write_with(|_| {});
        if self.kind == "receipt" {
            command.env("OS_PASSCODE", self.passcode());
        }
        let running = self.env.start(command);
        if self.kind == "oidc-device" {
            let link = Regex::new(r"device\?code=([\w-]+)\s").unwrap();
            running.until("it showed a link", || link.is_match(&running.output()));
            real::run(&["logins", "approve", &self.user(), &link.captures(&running.output()).unwrap()[1]]);
        }
        running
    }

    fn upi(&self, arguments: &str) -> Run {
        self.start(&mut self.env.command(arguments)).wait().never_says(PASSWORD).never_says(CLIENT_SECRET)
    }

    fn has_network(&self) -> bool {
        !self.env.api().list(Network, &format!("/v2.0/networks?name={}", self.env.name("network"))).is_empty()
    }
}

fn each_login_is_the_user_and_project_of_openstack(tier: Tier) {
    each_case(&[&UNATTENDED[..], &["totp", "multifactor"]].concat(), |kind| {
        let login = Login::new(tier, kind);
        let mut whoami = real::command();
        whoami.args(["logins", "whoami"]).arg(login.env.clouds_yaml()).arg(&login.env.project);
        let theirs = login.start(&mut whoami).wait().ok().json();
        assert_eq!(theirs["project_id"], login.env.api().project_id);

        let events = login.upi("down --yes -v --output json").ok().events();
        assert!(events.iter().any(|event| event["event"] == "target" && event["project_id"] == theirs["project_id"]));
        if *kind == "oauth2" {
            // The credential decides the user, and being restricted it lists no others.
            return assert_eq!(theirs["user_id"], login.env.api().user_id);
        }
        // `down` lists the credentials of the user that it is.
        let own = format!("/users/{}/application_credentials", theirs["user_id"].text());
        assert!(events.iter().any(|event| event["path"].text().ends_with(&own)), "{events:#?}");
    });
}

fn a_run_outlives_its_token_where_no_person_is_needed(tier: Tier) {
    each_case(&UNATTENDED, |kind| {
        let login = Login::brief(tier, kind);
        let run = login.upi(&format!("{UP} --until network -v")).ok().never_says("The login has expired");
        assert!(login.has_network());
        // The code works once, so these calls were refreshes.
        assert!(*kind != "oidc-code" || run.stderr.matches("/oidc/token").count() > 1, "{run}");
    });
}

fn a_terminal_is_asked_for_each_code(tier: Tier) {
    each_case(&["totp", "multifactor", "receipt"], |kind| {
        let login = Login::brief(tier, kind);
        login.write_with(|auth| drop(auth.as_object_mut().unwrap().remove("passcode")));
        let (mut terminal, mut typed) = (login.env.at_terminal("up --until network"), Vec::new());
        let question = format!("One-time code of {}: ", login.user());
        terminal.answer(&question, || "000000\n".into());
        let run = terminal.answer_to_the_end(&question, || {
            typed.push(login.passcode());
            typed.last().unwrap().clone()
        });
        let run = run.ok().says("Try the next code").says(&format!("The login has expired. {question}"));
        typed.iter().fold(run, |run, code| run.never_says(code.trim()));
        assert!(login.has_network());
    });
}

fn without_a_terminal_an_expired_login_says_how_to_resume(tier: Tier) {
    let mut login = Login::brief(tier, "multifactor");
    let up = format!("{UP} --until network");
    login.upi(&up).exits(1).blames("the login has expired; a new one needs a one-time code").blames("OS_PASSCODE");
    login.brief = false;
    login.env.set(json!({"os_hooks": null}));
    login.upi(&up).ok();
    assert!(login.has_network());
}

fn refusals_name_their_cause(tier: Tier) {
    let cases = [
        ("oidc-password", "password", "the identity provider refused the login"),
        ("oidc-password", "identity_provider", "check identity_provider and protocol"),
        ("oidc-code", "code", "an authorization code works once"),
        ("oidc-token", "access_token", "that the access token has not expired"),
        ("multifactor", "passcode", "a one-time code lasts"),
        ("trust", "trust_id", "Keystone refused the login"),
        ("oauth2-mtls", "oauth2_client_id", "invalid_client"),
    ];
    each_case(&cases, |(kind, key, cause)| {
        let login = Login::new(tier, kind);
        login.write_with(|auth| auth[key] = "123456".into());
        login.env.upi("check").exits(1).blames(cause).never_says(PASSWORD).never_says(CLIENT_SECRET);
    });
}

fn variables_alone_log_in(tier: Tier) {
    each_case(&["oidc-password", "multifactor", "trust"], |kind| {
        let login = Login::new(tier, kind);
        let (cloud, mut command) = (login.write_with(|_| {}), login.env.command("list"));
        fs::remove_file(login.env.clouds_yaml()).unwrap();
        command.env_remove("OS_CLOUD").env_remove("OS_CLIENT_CONFIG_FILE");
        for (key, value) in [&cloud, &cloud["auth"]].into_iter().flat_map(|keys| keys.as_object().unwrap()) {
            let listed: Vec<&str> = value.items().iter().map(Json::text).collect();
            command.env(format!("OS_{}", key.to_uppercase()), value.as_str().unwrap_or(&listed.join(",")));
        }
        login.env.start(&mut command).wait().ok();
    });
}

/// `access` is what the cloud lets this login give the shim. Without Swift there is no signed URL to fall back on.
fn installs(tier: Tier, kind: &'static str, access: &str) {
    let login = Login::new(tier, kind);
    let env = &login.env;
    env.write("secure.yaml", format!("clouds: {{{}: {{has_object_store: false}}}}", env.project));
    env.guests();
    let up = login.start(&mut env.command(UP));
    up.until("the bootstrap machine had its config", || env.journal().iter().any(|line| line["detail"] == "bootstrap"));
    let token = env.user_data("bootstrap")["ignition"]["config"]["merge"][0]["httpHeaders"][0]["value"].take();
    up.wait().ok().says(&format!("The shim uses {access}")).never_says(token.text()).never_says(PASSWORD);
    assert_eq!(env.kube().ready_nodes().len(), 3);
    if kind == "trust" {
        // Only the Keystone process that revoked a trust's token drops it from the cache, so that one is asked.
        env.set_cloud(json!({"auth": {"auth_url": login.write_with(|_| {})["auth"]["auth_url"], "token": token}}));
        env.upi("list").exits(1).blames("refused the login with 401");
    } else {
        assert!(!env.admin().accepts_token(token.text()), "the shim's token outlived the bootstrap machine");
    }
    env.assert_blameless();
    for file in fs::read_dir(env.dir.join(".upi")).unwrap() {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        assert!(["gAAAAA", "eyJ", PASSWORD, CLIENT_SECRET].iter().all(|secret| !text.contains(secret)), "{text}");
    }
    env.stop_guests();
    login.upi("down --yes").ok();
    let left = env.snapshot();
    assert!(left.iter().all(|line| line == "floating-ip bound=None"), "{left:#?}");
}

macro_rules! installs {
    ($($name:ident: $kind:literal, $access:expr;)*) => {
        $(fn $name(tier: Tier) { installs(tier, $kind, $access) })*
    };
}

const CREDENTIAL: &str = "an application credential that can only download";
const PLAIN: &str = "a plain token";

installs! {
    installs_by_oidc_password: "oidc-password", CREDENTIAL;
    installs_by_oidc_group: "oidc-grouped", PLAIN;
    installs_by_oidc_client: "oidc-client", CREDENTIAL;
    installs_by_oidc_token: "oidc-token", CREDENTIAL;
    installs_by_oidc_code: "oidc-code", CREDENTIAL;
    installs_by_oidc_device: "oidc-device", CREDENTIAL;
    installs_by_totp: "totp", CREDENTIAL;
    installs_by_multifactor: "multifactor", PLAIN;
    installs_by_receipt: "receipt", PLAIN;
    installs_by_trust: "trust", PLAIN;
    installs_by_oauth2: "oauth2", PLAIN;
    installs_by_oauth2_mtls: "oauth2-mtls", CREDENTIAL;
}
