//! OpenStack is reached as the `openstack` command would reach it, and Kubernetes as `oc` would.

use std::sync::atomic::Ordering;

use super::cloud_access::{at, counting_server};
use crate::support::prelude::*;

scenarios! { fake: [no_proxy_is_read_as_by_the_openstack_command, no_proxy_is_read_as_by_oc] }

fn no_proxy_is_read_as_by_the_openstack_command(tier: Tier) {
    let (env, (proxy, count)) = (Env::small(tier), counting_server(None));
    let by_name = env.url(Identity).replace("127.0.0.1", "localhost");
    let name_and_port = format!("127.0.0.1,{}", by_name.split('/').nth(2).unwrap());
    at(&env, by_name, json!({}));
    let cases: [(&[(&str, &str)], bool); 5] = [
        (&[("no_proxy", "localhost,127.0.0.1"), ("NO_PROXY", "other")], true),
        (&[("no_proxy", "other"), ("NO_PROXY", "localhost,127.0.0.1")], false),
        (&[("NO_PROXY", &name_and_port)], true),
        (&[("NO_PROXY", "127.0.0.1,localhost:1")], false),
        (&[("NO_PROXY", "*")], true),
    ];
    for (variables, direct) in cases {
        let mut command = env.command("list");
        command.env("HTTP_PROXY", proxy.address.to_string()).envs(variables.iter().copied());
        env.start(&mut command).wait().exits(i32::from(!direct));
        assert_eq!(count.swap(0, Ordering::SeqCst) == 0, direct, "{variables:?}");
    }
    let run = env.start(env.command("list").env("http_proxy", "http://me:secret@:x")).wait();
    assert!(run.exits(2).blames("http_proxy is not a proxy's URL").never_says("secret").requests.is_empty());
}

fn no_proxy_is_read_as_by_oc(tier: Tier) {
    let (env, (proxy, count)) = (Env::small(tier), counting_server(None));
    let url = format!("http://{}", proxy.address);
    env.guests();
    env.start(env.command("up --timeout 1m").env("HTTPS_PROXY", &url).env("NO_PROXY", "example.com,")).wait().ok();
    assert_eq!(count.load(Ordering::SeqCst), 0, "loopback was proxied");

    let kubeconfig = env.read("auth/kubeconfig");
    let before_key = kubeconfig.split("server:").next().unwrap().rsplit('\n').next().unwrap();
    let own = format!("proxy-url: {url}\n{}server:", " ".repeat(before_key.len()));
    env.write("auth/kubeconfig", kubeconfig.replacen("server:", &own, 1));
    env.start(env.command("status").env("NO_PROXY", "127.0.0.1")).wait();
    assert!(count.load(Ordering::SeqCst) > 0, "NO_PROXY overrode the kubeconfig's own proxy");
}
