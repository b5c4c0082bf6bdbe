//! Reads the installer's kubeconfig. It holds the administrator's key, so no error quotes it.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Config;
use kube::config::{AuthInfo, Cluster, Kubeconfig};
use reqwest::Url;

use crate::base::error::{Error, Result};
use crate::clients::route::{self, ApiWay};
use crate::config::files::read_text;

/// kube's own loader would choose the proxy, by other rules than `oc`'s, and fail on a `NO_PROXY` that `oc` takes.
pub async fn load(path: &Path, way: &ApiWay) -> Result<Config> {
    let text = read_text(path).map_err(|error| error.hint(HINT))?;
    // Of the two readers, only ours notices a token that decoding has altered.
    crate::config::files::yaml::parse(&path.display().to_string(), &text).map_err(|error| error.hint(HINT))?;
    let mut file = Kubeconfig::from_yaml(&text).map_err(|_| unusable(path, "it is not a kubeconfig in YAML"))?;
    if let Some(folder) = path.parent() {
        resolve_paths(&mut file, folder);
    }
    let (cluster, user) = current(file).ok_or_else(|| unusable(path, "its current-context leads to no cluster"))?;
    let (server, no_url) =
        (cluster.server.as_deref().unwrap_or_default(), || unusable(path, "its server is not a URL"));
    let mut server = Url::parse(server).map_err(|_| no_url())?;
    let proxy = way.proxy(&server, cluster.proxy_url.clone().filter(|url| !url.is_empty()))?;
    let mut name = cluster.tls_server_name.clone();
    if let Some(address) = way.address() {
        name = name.or(server.host_str().map(|host| route::bare(host).to_owned()));
        server.set_ip_host(address).map_err(|()| no_url())?;
    }
    let mut config = Config::new(server.as_str().parse().map_err(|_| no_url())?);
    config.proxy_url =
        proxy.map(|url| url.parse()).transpose().map_err(|_| unusable(path, "its proxy is not a URL"))?;
    config.root_cert = authorities(path, &cluster)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.tls_server_name = name;
    config.auth_info = user;
    Ok(config)
}

fn current(file: Kubeconfig) -> Option<(Cluster, AuthInfo)> {
    let context = file.contexts.into_iter().find(|named| Some(&named.name) == file.current_context.as_ref())?.context?;
    let cluster = file.clusters.into_iter().find(|named| named.name == context.cluster)?.cluster?;
    let user = file.auth_infos.into_iter().find(|named| Some(&named.name) == context.user.as_ref());
    let mut user = user.and_then(|named| named.auth_info).unwrap_or_default();
    if let Some(plugin) = user.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = (&cluster).try_into().ok();
    }
    Some((cluster, user))
}

/// In DER. `None` leaves it to the system's roots.
fn authorities(path: &Path, cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>> {
    let bundle = match (&cluster.certificate_authority_data, &cluster.certificate_authority) {
        (Some(data), _) => BASE64_STANDARD.decode(data).ok(),
        (None, Some(file)) => Some(read_text(Path::new(file))?.into_bytes()),
        (None, None) => return Ok(None),
    };
    let blocks = bundle.and_then(|bundle| pem::parse_many(bundle).ok()).filter(|blocks| !blocks.is_empty());
    let blocks = blocks.ok_or_else(|| unusable(path, "its certificate authority is not PEM"))?;
    Ok(Some(blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE").map(pem::Pem::into_contents).collect()))
}

const HINT: &str = "`openshift-install create ignition-configs` writes auth/kubeconfig; give its folder with --dir";

pub fn unusable(path: &Path, why: &str) -> Error {
    Error::refused(format!("{} cannot be used: {why}", path.display())).hint(HINT)
}

/// A kubeconfig's relative paths start from its own folder.
fn resolve_paths(file: &mut Kubeconfig, folder: &Path) {
    let clusters = file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
    let users = file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut());
    let paths = clusters
        .map(|cluster| &mut cluster.certificate_authority)
        .chain(users.flat_map(|user| [&mut user.client_certificate, &mut user.client_key, &mut user.token_file]));
    for path in paths.flatten() {
        *path = folder.join(&*path).to_string_lossy().into_owned();
    }
}
