//! The API, scheduler, conductors, metadata service and console proxies.

use reqwest::Url;
use serde_json::{Value, json};

use super::pod::{probes, shell};
use super::{HOST_IMAGES, INSTANCE, NAME, Renderer, Stage, merge};
use crate::base::error::Result;
use crate::nova::conf::{self, CONFIG_DIR};
use crate::nova::ini::Ini;
use crate::nova::inputs::Data;
use crate::nova::keys::{self, CONSOLE_CA, CONSOLE_CLIENT};
use crate::nova::settings::{ControlPlane, Service, Source};

const API_PORT: u16 = 8774;
const METADATA_PORT: u16 = 8775;
const CONSOLE_PORT: u16 = 6080;
const SHARED_SECRET: &str = "metadata_proxy_shared_secret";

/// One Deployment.
struct Part<'a> {
    stage: Stage,
    program: &'static str,
    name: String,
    service: &'a Service,
    database: &'a Source,
    bus: &'a Source,
    options: Ini,
    /// Further files for its Secret.
    keys: Data,
    /// It reads the cells' URLs from the API's database once, and keeps them until it is restarted.
    spans_cells: bool,
}

pub fn render(out: &mut Renderer, plane: &ControlPlane) -> Result<()> {
    let top = |stage, program: &'static str, service| Part {
        stage,
        program,
        name: program.to_owned(),
        service,
        database: &plane.cell0_database,
        bus: &plane.transport_url,
        options: Ini::default(),
        keys: Data::new(),
        spans_cells: true,
    };
    worker(out, plane, top(Stage::Conductors, "nova-conductor", &plane.conductor))?;
    worker(out, plane, top(Stage::Services, "nova-scheduler", &plane.scheduler))?;

    for cell in &plane.cells {
        let part = |stage, program, suffix, service| Part {
            name: format!("nova-{}-{suffix}", cell.name),
            database: &cell.database,
            bus: &cell.transport_url,
            spans_cells: false,
            ..top(stage, program, service)
        };
        worker(out, plane, part(Stage::Conductors, "nova-conductor", "conductor", &cell.conductor))?;
        let mut proxy = part(Stage::Services, "nova-novncproxy", "novncproxy", &cell.console_proxy);
        proxy.options.set_verbatim("vnc", "novncproxy_host", vec!["$my_ip".into()]);
        proxy.options.set("vnc", "novncproxy_port", CONSOLE_PORT);
        use_vencrypt(out, &mut proxy);
        let container = container(daemon(proxy.program), &json!({"tcpSocket": {"port": CONSOLE_PORT}}));
        server(out, plane, proxy, container, CONSOLE_PORT, cell.console_url.as_deref())?;
    }

    let mut metadata = top(Stage::Services, "nova-metadata", &plane.metadata);
    // Without this it would tell guests apart by their address alone.
    metadata.options.set("neutron", "service_metadata_proxy", true);
    match &plane.metadata_secret {
        Some(secret) => metadata.options.set_secret("neutron", SHARED_SECRET, secret.clone()),
        None => metadata.options.set_generated("neutron", SHARED_SECRET, out.generated.get(keys::METADATA)),
    }
    server(out, plane, metadata, wsgi("nova.wsgi.metadata", METADATA_PORT), METADATA_PORT, None)?;
    let mut api = top(Stage::Api, "nova-api", &plane.api);
    // Its links must name the router's scheme and host.
    api.options.set("oslo_middleware", "enable_proxy_headers_parsing", true);
    server(out, plane, api, wsgi("nova.wsgi.osapi_compute", API_PORT), API_PORT, Some(&plane.public_url))
}

/// The proxy and a guest's QEMU show each other a certificate.
fn use_vencrypt(out: &Renderer, proxy: &mut Part) {
    let generated = out.generated;
    let schemes = if generated.may_have_plain_consoles() { "vencrypt,none" } else { "vencrypt" };
    proxy.options.set("vnc", "auth_schemes", schemes);
    for (option, pem) in [
        ("vencrypt_ca_certs", [generated.get(CONSOLE_CA[0]), &out.inputs.other_console_ca].concat()),
        ("vencrypt_client_cert", generated.get(CONSOLE_CLIENT[0]).to_owned()),
        ("vencrypt_client_key", generated.get(CONSOLE_CLIENT[1]).to_owned()),
    ] {
        proxy.options.set("vnc", option, format!("{CONFIG_DIR}/{option}.pem"));
        proxy.keys.insert(format!("{option}.pem"), pem);
    }
}

/// For a pod template.
pub fn host_images(out: &Renderer) -> Value {
    let mut images: Vec<&str> = out.settings.pools.iter().map(|pool| pool.compute.image.as_str()).collect();
    images.sort_unstable();
    images.dedup();
    json!({"metadata": {"annotations": {HOST_IMAGES: images.join(",")}}})
}

fn daemon(program: &str) -> Value {
    json!([program, "--config-dir", CONFIG_DIR])
}

fn container(command: Value, test: &Value) -> Value {
    let mut container = json!({"command": command});
    merge(&mut container, probes(test));
    container
}

/// Nova 32 removed the API's own commands, so every release is served the one way that they all have.
fn wsgi(module: &str, port: u16) -> Value {
    let command = shell(include_str!("../scripts/wsgi.sh"), &[module, &port.to_string()]);
    let mut container = container(command, &json!({"httpGet": {"path": "/", "port": port}}));
    let files = format!("/etc/nova/api-paste.ini;{CONFIG_DIR}/nova.conf;{CONFIG_DIR}/secrets.conf");
    merge(&mut container, json!({"env": [{"name": "OS_NOVA_CONFIG_FILES", "value": files}]}));
    container
}

/// A service that takes its work from the message bus.
fn worker(out: &mut Renderer, plane: &ControlPlane, part: Part) -> Result<()> {
    let container = container(daemon(part.program), &out.on_the_bus(part.program, part.bus)?);
    deployment(out, plane, &part, container)
}

/// A service that listens, and may have a `url` outside the cluster.
fn server(
    out: &mut Renderer,
    plane: &ControlPlane,
    part: Part,
    mut container: Value,
    port: u16,
    url: Option<&str>,
) -> Result<()> {
    merge(&mut container, json!({"ports": [{"name": "http", "containerPort": port}]}));
    deployment(out, plane, &part, container)?;
    let ports = [json!({"name": "http", "port": port, "targetPort": port})];
    let spec = json!({"type": part.service.service_type, "selector": {INSTANCE: part.name}, "ports": ports});
    out.add(part.stage, "v1", "Service", &part.name, json!({"spec": spec}));

    let Some(url) = url.filter(|_| plane.ingress).and_then(|url| Url::parse(url).ok()) else { return Ok(()) };
    let Some(host) = url.domain() else { return Ok(()) };
    let backend = json!({"service": {"name": part.name, "port": {"number": port}}});
    let paths = [json!({"path": "/", "pathType": "Prefix", "backend": backend})];
    let mut ingress = json!({"spec": {"rules": [{"host": host, "http": {"paths": paths}}]}});
    if url.scheme() == "https" {
        // OpenShift makes a Route of it, with the router's own certificate.
        merge(&mut ingress, json!({"metadata": {"annotations": {"route.openshift.io/termination": "edge"}}}));
    }
    out.add(part.stage, "networking.k8s.io/v1", "Ingress", &part.name, ingress);
    Ok(())
}

fn deployment(out: &mut Renderer, plane: &ControlPlane, part: &Part, mut container: Value) -> Result<()> {
    let Part { stage, program, name, service, .. } = part;
    let ini = conf::control(out.settings, out.inputs, plane, name, part.database, part.bus);
    let mut files = out.nova_files(&ini.overlaid(&part.options).overlaid(&service.config))?;
    files.secret.extend(part.keys.clone());
    let labels = json!({NAME: program});
    let mut config = out.add_files(*stage, name, &labels, &files);
    if part.spans_cells {
        let urls = plane.cells.iter().flat_map(|cell| [&cell.database, &cell.transport_url]);
        let urls = urls.map(|url| out.inputs.reveal(url)).collect::<Result<Vec<_>>>()?;
        config.1 = out.generated.fingerprint(&json!([config.1, urls]).to_string());
    }
    merge(&mut container, json!({"image": service.image, "resources": service.resources}));
    let mut template = out.unprivileged(program, name, &config, container);
    let selector = json!({"matchLabels": {INSTANCE: name}});
    let spread = json!({
        "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": selector,
    });
    merge(&mut template, json!({"spec": {"topologySpreadConstraints": [spread]}}));
    merge(&mut template, host_images(out));
    let spec = json!({
        "replicas": service.replicas, "revisionHistoryLimit": 2, "selector": selector,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "template": template,
    });
    out.add(*stage, "apps/v1", "Deployment", name, json!({"metadata": {"labels": labels}, "spec": spec}));
    if service.replicas > 1 {
        out.add(
            *stage,
            "policy/v1",
            "PodDisruptionBudget",
            name,
            json!({"spec": {"maxUnavailable": 1, "selector": selector}}),
        );
    }
    Ok(())
}
