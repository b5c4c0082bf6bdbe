//! The Secret with the cluster's login to OpenStack, and the copies that the cloud credential operator makes of it.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::client::{Attempt, Kube, KubeError, escape};
use super::objects::text;
use crate::base::error::{Error, Result};
use crate::config::files::yaml::{self, Node};
use crate::config::install::credential::Credential;

pub const CLOUD_SECRET: &str = "kube-system/openstack-credentials";
const PATH: &str = "/api/v1/namespaces/kube-system/secrets/openstack-credentials";
const REQUESTS: &str = "/apis/cloudcredential.openshift.io/v1/credentialsrequests";
/// The name that every operator looks for.
const ENTRY: [&str; 2] = ["clouds", "openstack"];
/// How the keys of a login start in `clouds.conf`, which releases with the cloud provider in the kubelet read.
const LOGIN_IN_CONF: [&str; 7] =
    ["user", "password", "tenant-", "domain-", "project-", "trust", "application-credential-"];

/// Has no `Debug`, for what it holds.
pub struct CloudSecret(Value);

fn decoded(secret: &Value, key: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(secret.get("data")?.get(key)?.as_str()?).ok()?).ok()
}

impl CloudSecret {
    fn document(&self) -> Result<(Node, Node)> {
        let document = decoded(&self.0, "clouds.yaml").and_then(|text| yaml::parse(CLOUD_SECRET, &text).ok());
        let entry =
            document.as_ref().and_then(|it| it.find(&ENTRY)).filter(|it| it.find(&["auth", "auth_url"]).is_some());
        entry.cloned().zip(document).ok_or_else(|| {
            Error::refused(format!("{CLOUD_SECRET} has no clouds.yaml with the cloud `openstack` and its auth_url"))
                .hint("Put one there with `oc set data`")
        })
    }

    /// The keys under `auth`.
    pub fn login(&self) -> Result<Vec<(String, String)>> {
        let (entry, _) = self.document()?;
        let keys = entry.get("auth").map(Node::entries).unwrap_or_default().iter();
        Ok(keys.filter_map(|(key, value)| Some((key.clone(), value.text()?.to_owned()))).collect())
    }

    /// Changes the login and nothing else, unless someone has written to the Secret since it was read.
    fn patch(&self, credential: &Credential) -> Result<Value> {
        let (mut entry, mut document) = self.document()?;
        credential.put_into(&mut entry);
        document.put(&ENTRY, Some(entry));
        let mut data = json!({"clouds.yaml": BASE64_STANDARD.encode(yaml::to_text(&document))});
        if let Some(conf) = decoded(&self.0, "clouds.conf") {
            let login =
                credential.keys().map(|(key, value)| format!("{} = {value:?}\n", key.replace('_', "-"))).concat();
            let kept = conf.lines().filter(|line| !LOGIN_IN_CONF.iter().any(|key| line.trim().starts_with(key)));
            let lines = kept.map(|line| format!("{line}\n{}", if line.trim() == "[Global]" { &login } else { "" }));
            data["clouds.conf"] = BASE64_STANDARD.encode(lines.collect::<String>()).into();
        }
        // `oc apply` keeps the old password in this annotation.
        let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": null});
        let version = text(&self.0, "/metadata/resourceVersion");
        Ok(json!({"metadata": {"resourceVersion": version, "annotations": annotations}, "data": data}))
    }
}

impl Kube {
    pub async fn cloud_secret(&self) -> Attempt<Option<CloudSecret>> {
        Ok(self.get(PATH).await?.map(CloudSecret))
    }

    pub async fn store_credential(&self, credential: &Credential) -> Result<()> {
        let wait = self.stop.wait(super::client::REQUEST_DEADLINE).brisk();
        loop {
            let secret = self.insist(|| self.cloud_secret()).await?;
            let patch = secret.ok_or_else(|| Error::failed(format!("{CLOUD_SECRET} is gone")))?.patch(credential)?;
            match self.patch(PATH, &patch).await {
                Err(KubeError { status: None | Some(409 | 429 | 500..), message }) => wait.pause(&message).await?,
                outcome => return Ok(outcome?),
            }
        }
    }

    /// The operators' Secrets that do not hold that credential yet.
    pub async fn stale_copies(&self, credential_id: &str) -> Attempt<Vec<String>> {
        let requests = match self.list::<Value>(REQUESTS).await {
            Err(KubeError { status: Some(404), .. }) => Vec::new(),
            listing => listing?.items,
        };
        let ours = requests.iter().filter(|it| text(it, "/spec/providerSpec/kind") == Some("OpenStackProviderSpec"));
        let places = ours.filter_map(|it| text(it, "/spec/secretRef/namespace").zip(text(it, "/spec/secretRef/name")));
        let stale = try_join_all(places.map(async |(namespace, name)| {
            let copy = self.get(&format!("/api/v1/namespaces/{}/secrets/{}", escape(namespace), escape(name))).await?;
            let held = copy.and_then(|copy| decoded(&copy, "clouds.yaml"));
            Ok(held.filter(|text| !text.contains(credential_id)).map(|_| format!("{namespace}/{name}")))
        }));
        Ok(stale.await?.into_iter().flatten().collect())
    }
}
