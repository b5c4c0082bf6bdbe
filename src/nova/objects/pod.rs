//! The parts that Nova's pods have in common: files, probes and identity.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{CONFIG, CONTROL_ACCOUNT, INSTANCE, NAME, Renderer, Stage, merge, our_labels};
use crate::base::error::Result;
use crate::nova::conf::{CA_FILE, CONFIG_DIR};
use crate::nova::ini::Ini;
use crate::nova::inputs::Data;
use crate::nova::settings::Source;

/// The user and group `nova` in Kolla's images.
pub const NOVA_ID: u32 = 42436;

/// The files of one workload, for a ConfigMap and a Secret of its name.
#[derive(Default)]
pub struct Files {
    pub plain: Data,
    pub secret: Data,
}

pub fn secret(data: &Data) -> Value {
    json!({"data": data.iter().map(|(key, value)| (key, STANDARD.encode(value))).collect::<Value>()})
}

pub fn field(variable: &str, path: &str) -> Value {
    json!({"name": variable, "valueFrom": {"fieldRef": {"fieldPath": path}}})
}

/// Kubernetes expands `$(NAME)` in a command and turns `$$` into `$`, so each `$` is doubled.
pub fn shell(script: &str, arguments: &[&str]) -> Value {
    ["/bin/bash", "-c", script, "upi"].iter().chain(arguments).map(|word| word.replace('$', "$$")).collect()
}

/// Startup, readiness and liveness by one test.
pub fn probes(test: &Value) -> Value {
    let timed = |period: u32, failures: u32| {
        let mut probe = json!({"periodSeconds": period, "timeoutSeconds": 10, "failureThreshold": failures});
        merge(&mut probe, test.clone());
        probe
    };
    json!({"startupProbe": timed(2, 300), "readinessProbe": timed(15, 3), "livenessProbe": timed(60, 5)})
}

pub fn exec(command: &[&str]) -> Value {
    json!({"exec": {"command": command}})
}

impl Renderer<'_> {
    pub fn nova_files(&self, ini: &Ini) -> Result<Files> {
        let (plain, secret) = ini.files(|source| self.inputs.reveal(source))?;
        let ca = self.inputs.ca.clone().map(|pem| (CA_FILE.to_owned(), pem));
        Ok(Files {
            plain: [("nova.conf".to_owned(), plain)].into_iter().chain(ca).collect(),
            secret: [("secrets.conf".to_owned(), secret)].into(),
        })
    }

    /// Passes while `program` is connected to its message bus.
    pub fn on_the_bus(&self, program: &str, bus: &Source) -> Result<Value> {
        let ports = self.inputs.broker_ports(bus)?;
        Ok(exec(&["healthcheck_port", program].into_iter().chain(ports.iter().map(String::as_str)).collect::<Vec<_>>()))
    }

    /// Adds the files' objects. Returns the volume `config`, which shows them, and their fingerprint.
    pub fn add_files(&mut self, stage: Stage, name: &str, labels: &Value, files: &Files) -> (Value, String) {
        let mut sources = Vec::new();
        for (kind, source, data, mut body) in [
            ("ConfigMap", "configMap", &files.plain, json!({"data": files.plain})),
            ("Secret", "secret", &files.secret, secret(&files.secret)),
        ] {
            if !data.is_empty() {
                merge(&mut body, json!({"metadata": {"labels": labels}}));
                self.add(stage, "v1", kind, name, body);
                sources.push(json!({source: {"name": name}}));
            }
        }
        let fingerprint = self.generated.fingerprint(&json!([files.plain, files.secret]).to_string());
        (json!({"name": "config", "projected": {"sources": sources}}), fingerprint)
    }

    pub fn template(&self, program: &str, name: &str, fingerprint: &str, mut spec: Value) -> Value {
        merge(&mut spec, json!({"automountServiceAccountToken": false, "enableServiceLinks": false}));
        if let Some(secret) = &self.settings.pull_secret {
            merge(&mut spec, json!({"imagePullSecrets": [{"name": secret}]}));
        }
        let mut labels = our_labels().collect::<Value>();
        merge(&mut labels, json!({NAME: program, INSTANCE: name}));
        json!({"metadata": {"labels": labels, "annotations": {CONFIG: fingerprint}}, "spec": spec})
    }

    /// The pod of a control-plane service or Job, which needs no privilege.
    pub fn unprivileged(
        &self,
        program: &str,
        name: &str,
        (config, fingerprint): &(Value, String),
        mut container: Value,
    ) -> Value {
        let confinement = json!({
            "name": program,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            "env": [field("OS_DEFAULT__MY_IP", "status.podIP")],
            "volumeMounts": [
                {"name": "config", "mountPath": CONFIG_DIR, "readOnly": true},
                {"name": "state", "mountPath": "/var/lib/nova"},
            ],
        });
        merge(&mut container, confinement);
        let spec = json!({
            "serviceAccountName": CONTROL_ACCOUNT,
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": NOVA_ID, "runAsGroup": NOVA_ID,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "volumes": [config, {"name": "state", "emptyDir": {}}],
        });
        self.template(program, name, fingerprint, spec)
    }
}
