//! What stands in a teardown's way: others' things, clones, and deletions that the cloud refuses.

use crate::support::end_state::BUILD;
use crate::support::prelude::*;

scenarios! {
    both: [what_others_hang_on_the_cluster_goes_or_is_named],
    fake: [
        a_subnet_joined_to_our_router_keeps_it, a_groups_other_users_are_named_on_ovn,
        a_monitors_port_does_not_hold_the_network, clones_go_before_their_snapshot,
        clones_go_before_their_image, only_a_member_shows_whose_a_zones_server_group_is,
        a_refusal_is_the_last_word, a_deletion_without_effect_is_named, a_hook_that_was_held_back_runs_later,
        a_containers_objects_are_counted_and_deleted_once,
    ]
}

fn tiny(tier: Tier) -> Env {
    let env = Env::of(tier, "4.14", 0);
    env.set(json!({"os_cp_nodes_number": 1}));
    env
}

fn remove(env: &Env, collection: &str, item: &Value) {
    env.api().delete(Network, &format!("/v2.0/{collection}/{}", item["id"].text()));
}

/// The port of OVN's health monitors, as its provider makes it.
fn add_monitor_port(env: &Env) -> Value {
    let name = format!("ovn-lb-hm-{}", env.own("subnets", "nodes")["id"].text());
    env.add_port(&name, json!({"device_id": name, "device_owner": "ovn-lb-hm:distributed"}))
}

/// The registry's container, with this many objects.
fn add_container(env: &Env, objects: usize) -> String {
    let (api, name) = (env.api(), env.name("image-registry"));
    let owner = [("x-container-meta-openshiftclusterid", env.infra_id.as_str())];
    assert!(api.send(ObjectStore, "PUT", &format!("/{name}"), &owner, "").is_ok());
    assert!((0..objects).all(|index| api.send(ObjectStore, "PUT", &format!("/{name}/{index}"), &[], "layer").is_ok()));
    name
}

fn what_others_hang_on_the_cluster_goes_or_is_named(tier: Tier) {
    let env = tiny(tier);
    let api = env.api();
    env.upi("up --until network").ok();
    let network = env.add("network", json!({"name": "theirs"}));
    let subport = env.add("port", json!({"name": "vlan-7", "network_id": network["id"]}));
    let subports = json!([{"port_id": subport["id"], "segmentation_type": "vlan", "segmentation_id": 7}]);
    env.add("trunk", json!({"name": "theirs", "port_id": env.own("ports", "api-port")["id"], "sub_ports": subports}));
    add_monitor_port(&env);
    add_container(&env, 5);
    let port = env.add_port("eth0", json!({}));
    let server = format!("/servers/{}", api.boot("bastion", &port, json!({}))["id"].text());
    eventually("the server", || api.get(Compute, &server)["server"]["status"] == "ACTIVE");

    let question = env.upi("down").exits(2).blames("--yes").writes_nothing().stdout;
    for text in ["delete trunk theirs", "(5 objects)", "warning: the router's interface", "of server `bastion`"] {
        assert!(question.contains(text), "no {text:?} in {question}");
    }
    env.upi("down --yes").exits(1).blames("of server `bastion`").never_says("ovn-lb-hm");
    assert!(env.snapshot().contains(&"router-interface ID-external-router ID-nodes".to_owned()));
    assert_eq!(api.list(Network, "/v2.0/trunks"), [] as [Value; 0]);

    api.delete(Compute, &server);
    eventually("the server to go", || api.attempt(Compute, "GET", &server, Value::Null).status == 404);
    remove(&env, "ports", &port);
    env.upi("down --yes").ok();
    remove(&env, "ports", &subport);
    remove(&env, "networks", &network);
    env.assert_nothing_left();
}

fn their_subnet(env: &Env) -> Value {
    let network = env.add("network", json!({"name": "theirs"}));
    env.add("subnet", json!({"name": "theirs", "network_id": network["id"], "cidr": "10.9.0.0/24", "ip_version": 4}))
}

fn a_subnet_joined_to_our_router_keeps_it(tier: Tier) {
    let env = tiny(tier);
    env.upi("up --until network").ok();
    let subnet = their_subnet(&env);
    let path = format!("/v2.0/routers/{}/add_router_interface", env.own("routers", "external-router")["id"].text());
    env.api().put(Network, &path, json!({"subnet_id": subnet["id"]}));
    env.api().boot("database", &env.add("port", json!({"network_id": subnet["network_id"]})), json!({}));
    env.upi("down --yes").exits(1).blames("the router's interface on `theirs` remains").says("server `database`");
    let left = env.snapshot();
    assert!(left.contains(&"router-interface ID-external-router theirs".to_owned()), "{left:#?}");
    assert!(!left.contains(&"network ID-network".to_owned()), "{left:#?}");
}

fn a_groups_other_users_are_named_on_ovn(tier: Tier) {
    let env = tiny(tier);
    for hidden in ["port-security-groups-filtering", "tag-ports-during-bulk-creation"] {
        env.fake().options.extensions.remove(hidden);
    }
    env.upi("up --until network").ok();
    let (network, group) = (their_subnet(&env)["network_id"].take(), env.own("security-groups", "worker")["id"].take());
    let port = env.add("port", json!({"name": "eth0", "network_id": network, "security_groups": [group]}));
    env.api().boot("borrower", &port, json!({}));
    env.upi("down --yes").exits(1).blames("held by port `eth0`").says("server `borrower`").never_says("409 Conflict");
}

fn a_monitors_port_does_not_hold_the_network(tier: Tier) {
    let env = tiny(tier);
    env.upi(BUILD).ok();
    env.leftovers();
    let port = add_monitor_port(&env);
    env.upi("plan --down").ok().never_says("held by").says("delete network");
    let requests = env.upi("down --yes --delete-volumes").ok().requests;
    let deletion_of =
        |part: &str| requests.iter().position(|it| it.method == "DELETE" && it.path.contains(part)).unwrap();
    assert!(deletion_of("/loadbalancers/") < deletion_of(port["id"].text()));
    env.assert_nothing_left();
}

fn clones_go_before_their_snapshot(tier: Tier) {
    let env = tiny(tier);
    env.fake().store_on_ceph();
    let (api, ours) = (env.api(), json!({"cinder.csi.openstack.org/cluster": env.infra_id}));
    let volume = |name: &str, metadata: &Value, snapshot: &Value| {
        let fields = json!({"name": name, "size": 1, "metadata": metadata, "snapshot_id": snapshot["id"]});
        api.create(Volume, "/volumes", json!({ "volume": fields }))
    };
    let snapshot = |name: &str, volume: &Value| {
        api.create(
            Volume,
            "/snapshots",
            json!({"snapshot": {"name": name, "volume_id": volume["id"], "metadata": ours}}),
        )
    };
    let monday = snapshot("monday", &volume("pvc-first", &ours, &Value::Null));
    snapshot("tuesday", &volume("pvc-restored", &ours, &monday));
    let theirs = volume("audit", &json!({}), &monday);
    let down = "down --yes --delete-volumes --timeout 30s";
    env.upi(down).exits(1).blames("held by volume `audit`").never_says("held by volume `pvc-restored`");
    assert_eq!(api.list(Volume, "/volumes").len(), 2);
    api.delete(Volume, &format!("/volumes/{}", theirs["id"].text()));
    env.upi(down).ok();
    env.assert_nothing_left();
}

fn clones_go_before_their_image(tier: Tier) {
    let env = tiny(tier);
    env.fake().store_on_ceph();
    env.write("rhcos", b"a small disk");
    let source = json!({"file": "rhcos", "disk_format": "raw"});
    env.set(json!({"os_image_rhcos": "uploaded", "os_image_source": source, "os_root_volume": {"size": 100}}));
    env.upi(BUILD).ok();
    env.faults(
        json!({"rules": [{"service": "volumev3", "method": "DELETE", "action": "delay-request", "seconds": 0.3}]}),
    );
    let run = env.upi("down --yes").ok();
    assert!(run.requests.iter().all(|request| request.status != 409), "{run}");
    env.assert_nothing_left();

    env.upi("up image").ok();
    let image = env.api().named(Image, "/v2/images", "uploaded");
    let clone = json!({"volume": {"name": "theirs", "size": 1, "imageRef": image["id"]}});
    let clone = env.api().create(Volume, "/volumes", clone);
    for down in ["down --yes", "down image"] {
        env.upi(down).ok().says("is kept, since the volume `theirs`");
    }
    env.api().delete(Volume, &format!("/volumes/{}", clone["id"].text()));
    env.upi("down image").ok();
    env.assert_nothing_left();
}

fn only_a_member_shows_whose_a_zones_server_group_is(tier: Tier) {
    let env = tiny(tier);
    let api = env.api();
    env.upi("up --until network").ok();
    let [_, zones] = ["worker-mine", "worker-az1"].map(|suffix| {
        let group = json!({"name": env.name(suffix), "policy": "soft-anti-affinity"});
        api.create(Compute, "/os-server-groups", json!({ "server_group": group }))
    });
    let (flavor, image) = (api.named(Compute, "/flavors", "m1.large"), api.named(Image, "/v2/images", "rhcos"));
    let port = env.add_port("machine", json!({"description": format!("openshiftClusterID={}", env.infra_id)}));
    let server = json!({
        "name": env.name("worker-az1-x7k2p"), "metadata": {"openshiftClusterID": env.infra_id},
        "flavorRef": flavor["id"], "imageRef": image["id"], "networks": [{"port": port["id"]}],
    });
    api.call(Compute, "POST", "/servers", json!({"server": server, "os:scheduler_hints": {"group": zones["id"]}}));
    // The member must outlast a deletion that fails, or the next pass could not tell any more.
    let refuse = json!({"method": "DELETE", "path": zones["id"], "times": 1, "action": "refuse", "status": 400});
    env.faults(json!({ "rules": [refuse] }));
    let run = env.upi("down --yes").ok();
    let left = api.list(Compute, "/os-server-groups");
    assert_eq!(left.iter().map(|group| group["name"].text()).collect::<Vec<_>>(), [env.name("worker-mine")]);
    run.says(&format!("kept: {}", env.name("worker-mine")));
}

fn a_refusal_is_the_last_word(tier: Tier) {
    let env = tiny(tier);
    env.upi("up ignition").ok();
    let reply = json!({"message": "Image is protected and cannot be deleted."});
    let rule = json!({"service": "image", "method": "DELETE", "action": "refuse", "status": 403, "reply": reply});
    env.faults(json!({ "rules": [rule] }));
    let run = env.upi("down --yes -q").exits(1).blames("Image is protected").never_says("other `upi up`");
    assert!(run.requests.iter().filter(|request| request.service == Image && request.is_write()).count() <= 5, "{run}");
}

fn a_deletion_without_effect_is_named(tier: Tier) {
    let env = tiny(tier);
    env.upi("up security-groups").ok();
    let group = env.own("security-groups", "worker");
    let rule = json!({"method": "DELETE", "path": group["id"], "action": "refuse", "status": 204, "reply": ""});
    env.faults(json!({ "rules": [rule] }));
    env.upi("down --yes -q").exits(1).blames(&format!("stay or come back: security group `{}`", env.name("worker")));
}

/// In the second case the refused deletion has worked after all, so no later pass has any work in that step.
fn a_hook_that_was_held_back_runs_later(tier: Tier) {
    for action in ["refuse", "replace-reply"] {
        let env = tiny(tier);
        env.upi("up --until network").ok();
        let hook = |moment: &str| json!({moment: "down-network", "run": format!("echo {moment} >> hooks.log")});
        env.set(json!({"os_hooks": [hook("before"), hook("after")]}));
        let rule = json!({"method": "DELETE", "path": "/networks/", "times": 1, "action": action, "status": 409});
        env.faults(json!({ "rules": [rule] }));
        env.upi("down --yes").ok();
        assert_eq!(env.read("hooks.log"), "before\nafter\n");
        env.assert_nothing_left();
    }
}

fn a_containers_objects_are_counted_and_deleted_once(tier: Tier) {
    let env = tiny(tier);
    // The account's count lags, and the bulk call is made twice.
    let stale = json!([{"name": add_container(&env, 30), "count": 0, "bytes": 0}]);
    env.faults(json!({"rules": [
        {"service": "object-store", "path": "prefix=", "times": 1, "action": "refuse", "status": 200, "reply": stale},
        {"path": "bulk-delete", "times": 1, "action": "drop-reply"},
    ]}));
    let run = env.upi("down --yes").ok();
    assert_eq!(run.requests.iter().filter(|request| request.method == "DELETE").count(), 1, "{run}");
    run.says("(30 objects)");
    env.assert_nothing_left();
}
