//! A finished cluster on the fake, with an inventory that asks for Nova and all that `up nova` needs.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::env::{Env, Tier};
use super::listener::Port;
use crate::fake::http::Json;
use crate::fake::managed_nova::{ManagedNova, router};

pub struct NovaEnv {
    env: Arc<Env>,
    nova: Arc<Mutex<ManagedNova>>,
    ended: Arc<AtomicBool>,
    controllers: Option<JoinHandle<()>>,
    _port: Port,
}

impl NovaEnv {
    /// Has one host, `worker-osp-0`. Nova is not there until the next `up`.
    pub fn new() -> Self {
        let pools = json!([{"name": "worker-osp", "count": 1}]);
        let env = Arc::new(Env::installed(Tier::Fake, 2, json!({"os_compute_pools": pools})));
        let (nova, ended, (port, socket)) =
            (Arc::<Mutex<ManagedNova>>::default(), Arc::<AtomicBool>::default(), Port::open());
        port.serve(socket, None, router(nova.clone()));
        let secret = |name: &str, value: &str| {
            env.write(name, value);
            json!({"file": name})
        };
        let database = |name| secret(&format!("{name}-db"), &format!("mysql+pymysql://nova:of-nova@db.example/{name}"));
        let bus = |name| secret(&format!("{name}-bus"), &format!("rabbit://nova:of-nova@mq.example/{name}"));
        let url = |path| format!("http://{}/{path}", port.address);
        let cell =
            json!({"database": database("cell1"), "transport_url": bus("cell1"), "console_url": url("vnc.html")});
        env.set(json!({
            "os_compute_pools": [{"name": "worker-osp", "count": 1, "role": "nova-compute"}],
            "nova": {
                "images": {"prefix": "registry.example/kolla/", "tag": "1"},
                "keystone": {"url": url("v3"), "password": secret("password", "password-of-nova")},
                "control_plane": {
                    "public_url": url("v2.1"), "api_database": database("api"), "cell0_database": database("cell0"),
                    "transport_url": bus("api"), "cells": {"cell1": cell},
                },
            },
        }));
        let shared = (env.clone(), nova.clone(), ended.clone());
        let controllers = thread::spawn(move || {
            let (env, nova, ended) = shared;
            while !ended.load(Ordering::Relaxed) {
                nova.lock().unwrap().step(&mut env.kube().fake());
                thread::sleep(Duration::from_millis(50));
            }
        });
        Self { env, nova, ended, controllers: Some(controllers), _port: port }
    }

    pub fn shared(&self) -> Arc<Env> {
        self.env.clone()
    }

    /// Drop the guard before the next request.
    pub fn nova(&self) -> MutexGuard<'_, ManagedNova> {
        self.nova.lock().unwrap()
    }
}

impl Deref for NovaEnv {
    type Target = Env;

    fn deref(&self) -> &Env {
        &self.env
    }
}

impl Drop for NovaEnv {
    fn drop(&mut self) {
        self.ended.store(true, Ordering::Relaxed);
        self.controllers.take().map(JoinHandle::join);
    }
}

impl Env {
    /// Sets one key of the `nova` block, by its dotted path.
    pub fn set_nova(&self, path: &str, value: Value) {
        let mut block = self.variables()["nova"].take();
        *path.split('.').fold(&mut block, |map, key| &mut map[key]) = value;
        self.set(json!({"nova": block}));
    }

    /// The files in the ConfigMap and the Secret of this name, in the namespace `nova`.
    pub fn nova_files(&self, name: &str) -> BTreeMap<String, String> {
        let mut files = BTreeMap::new();
        for resource in ["configmaps", "secrets"] {
            let object = self.kube().attempt("GET", &format!("/api/v1/namespaces/nova/{resource}/{name}"), Value::Null);
            for (file, text) in object.unwrap_or_default()["data"].as_object().into_iter().flatten() {
                let decoded = || String::from_utf8(BASE64_STANDARD.decode(text.text()).unwrap()).unwrap();
                files.insert(file.clone(), if resource == "secrets" { decoded() } else { text.text().to_owned() });
            }
        }
        files
    }
}
