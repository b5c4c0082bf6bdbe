//! Replies that are not the API's, that come slowly, or that never end.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::{Body, Bytes};
use futures::{StreamExt, stream};

use crate::support::end_state::{BUILD, each_case};
use crate::support::listener::Port;
use crate::support::prelude::*;
use crate::support::run::Run;

scenarios! {
    fake: [
        a_login_page_is_no_deletion, a_login_page_is_no_write_of_any_kind, a_garbled_reply_is_asked_for_again,
        a_reply_that_keeps_coming_outlasts_the_deadline, endless_replies_and_listings_are_refused,
    ],
}

fn login_page(filter: Value) -> Value {
    let page = json!({"action": "refuse", "status": 200, "reply": "<html><body>Please sign in</body></html>"});
    json!({"rules": [crate::fake::http::merged(page, &filter)]})
}

fn a_login_page_is_no_deletion(tier: Tier) {
    let env = Env::small(tier);
    env.upi("up security-groups").ok();
    let group = env.own("security-groups", "master");
    env.faults(login_page(json!({"method": "DELETE", "path": format!("{}$", group["id"].text())})));
    env.upi("down --yes").exits(1).blames("its status is 200").says(group["id"].text());
    env.faults(json!({}));
    env.upi("down --yes").ok();
    env.assert_nothing_left();
}

fn a_login_page_is_no_write_of_any_kind(tier: Tier) {
    let expected = Env::built(tier).end_state();
    let writes =
        [("PUT", "/floatingips/"), ("PUT", "/file$"), ("POST", "/tags$"), ("POST", "/ports$"), ("POST", "/servers$")];
    each_case(&writes, |(method, path)| {
        let env = Env::small(tier);
        env.faults(login_page(json!({"method": method, "path": path, "times": 1})));
        assert!(env.upi(BUILD).ok().requests.iter().any(|request| request.fault.is_some()));
        assert_eq!(env.end_state(), expected);
    });
}

fn a_garbled_reply_is_asked_for_again(tier: Tier) {
    let env = Env::small(tier);
    for reply in [json!("{\"networks\": [{\"id\""), json!({"networks": 7})] {
        env.faults(login_page(json!({"path": "/networks", "times": 2, "reply": reply})));
        env.upi("plan").ok();
    }
    env.faults(login_page(json!({"path": "/networks"})));
    env.upi("plan").exits(1).blames(&format!("cannot read the reply of Neutron at {}/v2.0/networks", env.url(Network)));
}

/// Runs `upi list` under a cap on memory and CPU time, with a Nova whose nth reply is `body(n)`.
fn list_with_nova(tier: Tier, body: impl Fn(usize) -> Body + Clone + Send + Sync + 'static) -> (Run, usize) {
    let (env, (port, socket), count) = (Env::small(tier), Port::open(), Arc::new(AtomicUsize::new(0)));
    let counted = count.clone();
    let answer = move || std::future::ready(body(counted.fetch_add(1, Ordering::SeqCst)));
    port.serve(socket, None, axum::Router::new().fallback(answer));
    env.set_cloud(json!({"compute_endpoint_override": format!("http://{}", port.address), "api_timeout": 2}));
    (env.start(&mut env.capped("list --timeout 2m")).wait(), count.load(Ordering::SeqCst))
}

/// As Swift answers a bulk deletion: spaces while it works, and then the result.
fn a_reply_that_keeps_coming_outlasts_the_deadline(tier: Tier) {
    let drip = |_| {
        let pieces = stream::iter(std::iter::repeat_n(" ", 45).chain([r#"{"servers": []}"#]));
        Body::from_stream(pieces.then(|piece| async move {
            tokio::time::sleep(Duration::from_millis(100)).await;
            Ok::<_, std::io::Error>(piece)
        }))
    };
    let (run, requests) = list_with_nova(tier, drip);
    run.ok();
    assert_eq!(requests, 1);
}

fn endless_replies_and_listings_are_refused(tier: Tier) {
    for (piece, cause) in [("        ", "it is over 64 MiB"), ("0,0,0,0,", "it holds over 3000000 values")] {
        let chunk = Bytes::from(piece.repeat(8192));
        let endless = move |_| Body::from_stream(stream::repeat(chunk.clone()).map(Ok::<_, std::io::Error>));
        let (run, requests) = list_with_nova(tier, endless);
        run.exits(1).blames(cause);
        assert_eq!(requests, 1);
    }
    let page = |number: usize| {
        let next = json!({"rel": "next", "href": format!("?marker={number}")});
        Body::from(json!({"servers": [{"id": number.to_string()}], "servers_links": [next]}).to_string())
    };
    let (run, requests) = list_with_nova(tier, page);
    run.exits(1).blames("past 2000 pages");
    assert_eq!(requests, 2000);
}
