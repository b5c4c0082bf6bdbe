//! A folder remembers its cluster's project, so that another `OS_CLOUD` cannot pass for "nothing there".

use crate::support::prelude::*;
use crate::support::run::Run;

scenarios! {
    fake: [
        another_project_is_refused_until_the_cluster_is_gone, a_run_that_made_nothing_binds_nothing,
        a_cluster_from_before_the_note_is_noted_when_seen, a_network_made_first_binds_its_folder,
        another_region_is_refused,
    ],
}

fn as_user_of(other: &Env, env: &Env, arguments: &str) -> Run {
    let mut command = env.command(arguments);
    env.start(command.env("OS_CLIENT_CONFIG_FILE", other.clouds_yaml()).env("OS_CLOUD", &other.project)).wait()
}

fn another_project_is_refused_until_the_cluster_is_gone(tier: Tier) {
    let env = Env::small(tier);
    let other = env.stranger(Setup::small());
    env.upi("up security-groups").ok();
    let by_id = format!("down --yes --infra-id {}", env.infra_id);
    for command in ["up", "down --yes", &by_id, "plan", "check", "status", "outputs", "test", "gather", "upgrade --yes"]
    {
        let run = as_user_of(&other, &env, command).exits(2).writes_nothing();
        run.says(&format!("is in the project `{}`", env.project))
            .says(&format!("login is to the project `{}`", other.project));
    }
    for command in ["list", "reap --yes --older-than 1h", "down --yes --infra-id some-other-1"] {
        as_user_of(&other, &env, command).never_says("this folder's cluster");
    }
    env.upi("down bootstrap --yes").ok();
    as_user_of(&other, &env, "up security-groups").exits(2);
    env.upi("down --yes").ok();
    as_user_of(&other, &env, "up security-groups").ok();
    env.upi("down --yes").exits(2);
}

fn a_run_that_made_nothing_binds_nothing(tier: Tier) {
    let env = Env::small(tier);
    // The inventory's floating IPs are not that project's.
    as_user_of(&env.stranger(Setup::small()), &env, "up").exits(2).writes_nothing();
    env.upi("up security-groups").ok();
}

fn a_cluster_from_before_the_note_is_noted_when_seen(tier: Tier) {
    let env = Env::small(tier);
    env.upi("up security-groups").ok();
    env.forget();
    env.upi("up security-groups").ok().writes_nothing();
    as_user_of(&env.stranger(Setup::small()), &env, "down --yes").exits(2).blames("this folder's cluster");
    env.write(".upi/project.json", "{");
    env.upi("down --yes").exits(2).blames("project.json is damaged").writes_nothing();
}

fn a_network_made_first_binds_its_folder(tier: Tier) {
    let env = Env::with(tier, Setup { kind: "4.21", ..Setup::small() });
    let (other, metadata) = (env.stranger(Setup::small()), env.read("metadata.json"));
    std::fs::remove_file(env.dir.join("metadata.json")).unwrap();
    env.upi("up network").ok();
    as_user_of(&other, &env, "down network --yes").exits(2).blames("this folder's cluster");
    env.write("metadata.json", &metadata);
    as_user_of(&other, &env, "up").exits(2).blames("this folder's cluster");
    std::fs::remove_file(env.dir.join("metadata.json")).unwrap();
    env.upi("down network --yes").ok();
    as_user_of(&other, &env, "down network --yes").ok();
}

fn another_region_is_refused(tier: Tier) {
    let env = Env::small(tier);
    env.upi("up security-groups").ok();
    env.write(".upi/project.json", env.read(".upi/project.json").replace("RegionOne", "RegionTwo"));
    env.upi("down --yes").exits(2).blames("in RegionTwo").says("OS_REGION_NAME").writes_nothing();
}
