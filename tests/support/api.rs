//! Raw OpenStack calls. They pass no fault and appear in no log.

use std::sync::Mutex;

use bytes::Bytes;
use serde_json::{Value, json};

use super::RUNTIME;
use super::backend::Backend;
use crate::fake::PASSWORD;
use crate::fake::http::{Json, Reply, Request, Service, encode};

/// One project's view. Paths are below the service's URL in the catalog: `/v2.0/ports`, `/servers/detail`.
pub struct Api {
    backend: Backend,
    account: String,
    token: Mutex<String>,
    pub project_id: String,
    pub user_id: String,
}

impl Api {
    pub(super) fn new(backend: &Backend, account: &str) -> Self {
        let (token, facts) = log_in(backend, account);
        Self {
            backend: backend.clone(),
            account: account.into(),
            token: token.into(),
            project_id: facts["project"]["id"].text().into(),
            user_id: facts["user"]["id"].text().into(),
        }
    }

    /// Any request, with any outcome. `headers` may replace the token and the microversion.
    pub fn send(
        &self,
        service: Service,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) -> Reply {
        let (target, body) = (service.catalog_path(&self.project_id) + path, body.into());
        let attempt = || {
            let token = self.token.lock().unwrap().clone();
            let usual = [
                ("x-auth-token", token.as_str()),
                ("x-openstack-nova-api-version", "2.79"),
                ("accept", "application/json"),
            ];
            let request = Request::new(service, method, &target).with_headers(&usual).with_headers(headers);
            RUNTIME.block_on(self.backend.send(&request.with_body(body.clone())))
        };
        let reply = attempt();
        if reply.status != 401 || headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("x-auth-token")) {
            return reply;
        }
        *self.token.lock().unwrap() = log_in(&self.backend, &self.account).0;
        attempt()
    }

    /// A request with a JSON body, or none if it is null, and any outcome.
    pub fn attempt(&self, service: Service, method: &str, path: &str, body: Value) -> Reply {
        match body {
            Value::Null => self.send(service, method, path, &[], ""),
            _ => self.send(service, method, path, &[("content-type", "application/json")], body.to_string()),
        }
    }

    /// A request that must succeed.
    #[track_caller]
    pub fn call(&self, service: Service, method: &str, path: &str, body: Value) -> Value {
        let reply = self.attempt(service, method, path, body);
        assert!(reply.is_ok(), "{method} {path}: {} {}", reply.status, String::from_utf8_lossy(&reply.body));
        reply.value()
    }

    #[track_caller]
    pub fn get(&self, service: Service, path: &str) -> Value {
        self.call(service, "GET", path, Value::Null)
    }

    #[track_caller]
    pub fn put(&self, service: Service, path: &str, body: Value) -> Value {
        self.call(service, "PUT", path, body)
    }

    #[track_caller]
    pub fn delete(&self, service: Service, path: &str) {
        self.call(service, "DELETE", path, Value::Null);
    }

    /// Posts `{"port": {..}}` and returns the port.
    #[track_caller]
    pub fn create(&self, service: Service, path: &str, body: Value) -> Value {
        let key = crate::fake::http::keys(&body).next().unwrap().to_string();
        let mut reply = self.call(service, "POST", path, body);
        if service == Service::Image { reply } else { reply[key].take() }
    }

    /// Every page of a list. The path may have a query.
    #[track_caller]
    pub fn list(&self, service: Service, path: &str) -> Vec<Value> {
        let (mut found, mut marker) = (Vec::new(), String::new());
        loop {
            let page = self.get(service, &format!("{path}{marker}"));
            let mut lists = page.as_object().into_iter().flatten().filter(|(_, value)| value.is_array());
            let items =
                lists.clone().find(|(key, _)| !key.ends_with("_links")).map_or(&page, |(_, items)| items).items();
            let linked = lists
                .any(|(key, links)| key.ends_with("_links") && links.items().iter().any(|link| link["rel"] == "next"));
            found.extend_from_slice(items);
            match items.last().filter(|_| linked || page["next"].is_string()) {
                Some(last) => {
                    marker = format!("{}marker={}", if path.contains('?') { '&' } else { '?' }, last["id"].text())
                }
                None => return found,
            }
        }
    }

    /// The one item of a list that has this name.
    #[track_caller]
    pub fn named(&self, service: Service, path: &str, name: &str) -> Value {
        let filter = if path.starts_with("/flavors") || path.starts_with("/os-") {
            "".into()
        } else {
            format!("?name={}", encode(name))
        };
        let mut found = self.list(service, &format!("{path}{filter}"));
        found.retain(|item| item["name"] == name);
        assert_eq!(found.len(), 1, "how many of {path} are called {name}");
        found.remove(0)
    }

    #[track_caller]
    pub fn port(&self, name: &str) -> Value {
        self.named(Service::Network, "/v2.0/ports", name)
    }

    #[track_caller]
    pub fn server(&self, name: &str) -> Value {
        self.named(Service::Compute, "/servers/detail", name)
    }

    /// Boots a server that `upi` did not make, on a port.
    pub fn boot(&self, name: &str, port: &Value, metadata: Value) -> Value {
        let flavor = self.named(Service::Compute, "/flavors", "m1.large");
        let image = self.named(Service::Image, "/v2/images", "rhcos");
        let server = json!({
            "name": name, "flavorRef": flavor["id"], "imageRef": image["id"], "networks": [{"port": port["id"]}],
            "metadata": metadata,
        });
        self.create(Service::Compute, "/servers", json!({"server": server}))
    }

    pub fn another_token(&self) -> String {
        log_in(&self.backend, &self.account).0
    }

    pub fn accepts_token(&self, token: &str) -> bool {
        let headers = [("x-subject-token", token), ("openstack-identity-access-rules", "1")];
        let status = self.send(Service::Identity, "GET", "/v3/auth/tokens", &headers, "").status;
        assert!([200, 404].contains(&status), "Keystone answered {status}");
        status == 200
    }
}

fn log_in(backend: &Backend, account: &str) -> (String, Value) {
    let user = json!({"name": account, "domain": {"id": "default"}, "password": PASSWORD});
    let auth = json!({"auth": {
        "identity": {"methods": ["password"], "password": {"user": user}},
        "scope": {"project": {"name": account, "domain": {"id": "default"}}},
    }});
    let reply =
        RUNTIME.block_on(backend.send(&Request::new(Service::Identity, "POST", "/v3/auth/tokens").with_json(&auth)));
    assert!(reply.is_ok(), "cannot log in as {account}: {}", String::from_utf8_lossy(&reply.body));
    (reply.headers["x-subject-token"].to_str().unwrap().into(), reply.value()["token"].take())
}
