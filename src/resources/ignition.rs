//! The bootstrap config, which is too large for user data: where it is hosted, and the shim that points there.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use ring::{digest, hmac};
use secrecy::ExposeSecret;
use serde_json::json;

use super::image::{self, Image};
use super::owner::Owner;
use super::server::{CREDENTIAL_KEY, IGNITION_KEY, POOL_KEY};
use super::token::{self, Failure, Grant, Scope, hex};
use super::{Context, Op, World, container, neutron};
use crate::cloud::{Request, Service};
use crate::engine::events::{Progress, Verb};
use crate::engine::graph::{Key, Kind, Known};
use crate::engine::plan::{Draft, Planner};
use crate::engine::step::Step;
use crate::error::{Class, Error, Result};
use crate::install::ignition::Shim;
use crate::inventory::{IgnitionHost, Machine, Proxy};

const OBJECT: &str = "bootstrap.ign";
const URL_KEY_HEADER: &str = "X-Container-Meta-Temp-Url-Key";
const SIGNED_URL_LIFE: SignedDuration = SignedDuration::from_hours(3);
const UPLOAD_ATTEMPTS: u32 = 6;
const SAVE_LIMIT: Duration = Duration::from_secs(2 * 60);
const OTHER_HOSTS: &str = "Where Glance is closed to tenants, set `os_ignition_host: swift`, or serve bootstrap.ign yourself and set `os_ignition_url`";

#[derive(Clone)]
pub struct Spec {
    /// Named as the image, and as the container.
    pub key: Key,
    pub host: IgnitionHost,
    pub proxy: Option<Proxy>,
    /// What is hosted. A fault in the installer's files matters only if bootstrap is still to be made.
    pub content: Result<Arc<[u8]>>,
}

pub struct UserData {
    pub user_data: Vec<u8>,
    pub metadata: Vec<(&'static str, String)>,
}

pub fn image_name(infra_id: &str) -> String {
    format!("bootstrap-ign-{infra_id}")
}

pub fn container_name(infra_id: &str) -> String {
    format!("{infra_id}-ignition")
}

/// The images of that name, whether `upi` or the user uploaded them.
pub fn images<'a>(images: &'a [Image], owner: &Owner) -> Vec<&'a Image> {
    let name = owner.infra_id.as_deref().map(image_name);
    images.iter().filter(|image| Some(&image.name) == name.as_ref() && image.owner == owner.project_id).collect()
}

fn uploaded_by_us(image: &Image, owner: &Owner) -> bool {
    owner.tag().is_some_and(|tag| image.tags.contains(&tag))
}

/// Whether `image` holds `content`, as far as Glance's hash can tell.
fn holds(image: &Image, content: &[u8]) -> bool {
    let algorithm = match image.os_hash_algo.as_deref() {
        Some("sha512") => &digest::SHA512,
        Some("sha256") => &digest::SHA256,
        _ => return true,
    };
    image.os_hash_value.as_ref().is_none_or(|hash| *hash == hex(digest::digest(algorithm, content).as_ref()))
}

pub fn plan(spec: &Spec, world: &World, planner: &mut Planner) {
    let (step, key, owner) = (Step::Ignition, &spec.key, &world.owner);
    let server = owner.named("bootstrap").and_then(|name| world.server(&name));
    let server = server.filter(|server| server.status != "ERROR" && !server.is_being_deleted());
    let content = match &spec.content {
        Ok(content) => &content[..],
        Err(error) if server.is_none() => {
            return error.problems.iter().for_each(|problem| planner.refuse(step, problem.clone()));
        }
        Err(_) => &[],
    };
    let in_use = |image: &Image| server.is_some_and(|server| server.metadata.get(IGNITION_KEY) == Some(&image.id));
    let fits = |image: &Image| {
        image.status == "active" && (server.is_some() || !uploaded_by_us(image, owner) || holds(image, content))
    };
    let (best, others) = neutron::keep(images(&world.images, owner).into_iter(), |image| {
        (!in_use(image), !fits(image), image.created_at.clone(), image.id.clone())
    });
    let usable = best.filter(|image| fits(image));
    match (&spec.host, usable) {
        (IgnitionHost::Url(_), _) => {}
        (IgnitionHost::Swift, _) if server.is_some() => {}
        (IgnitionHost::Swift, _) => {
            planner.add(
                Draft::create(step, key, Op::HostIgnition { spec: spec.clone(), stale: Vec::new() }).detail("in Swift"),
            );
        }
        (IgnitionHost::Glance, Some(image)) => {
            planner.found(key, Known::id(&image.id));
            // A server that the playbooks made does not say which image it reads.
            let unused =
                |twin: &&Image| uploaded_by_us(twin, owner) && server.is_none_or(|s| s.metadata.contains_key(POOL_KEY));
            for twin in others.into_iter().filter(unused) {
                let op = Op::Delete { kind: Kind::Ignition, id: twin.id.clone() };
                planner.add(Draft::new(step, Verb::Delete, key, op).detail(format!("duplicate {}", twin.id)));
            }
        }
        (IgnitionHost::Glance, None) if server.is_some_and(|server| server.has_run()) => {}
        (IgnitionHost::Glance, None) => {
            let stale = best.into_iter().chain(others).map(|image| image.id.clone()).collect();
            planner.add(Draft::create(step, key, Op::HostIgnition { spec: spec.clone(), stale }).detail("in Glance"));
        }
    }
}

/// Uploads the config, in place of the `stale` images.
pub async fn host(context: &Context, spec: &Spec, stale: &[String]) -> Result<()> {
    let (cloud, content) = (&context.cloud, spec.content.clone()?);
    if spec.host == IgnitionHost::Swift {
        let infra_id = context.owner.infra_id.clone().unwrap_or_default();
        cloud
            .send(Request::put(Service::ObjectStore, &[&spec.key.name]).header(container::CLUSTER_HEADER, infra_id))
            .await?;
        cloud.send(Request::put(Service::ObjectStore, &[&spec.key.name, OBJECT]).bytes(content.to_vec())).await?;
        return Ok(());
    }
    if !stale.is_empty() {
        token::revoke(context, None, stale).await?;
    }
    for id in stale {
        image::delete(context, id).await?;
    }
    let fields = json!({
        "name": spec.key.name, "disk_format": "raw", "container_format": "bare", "visibility": "private",
        "tags": context.owner.tag().as_slice(),
    });
    let look = || async {
        let named = image::list(cloud, "name", &spec.key.name).await?;
        Ok(images(&named, &context.owner).into_iter().min_by_key(|image| (&image.created_at, &image.id)).cloned())
    };
    let made = cloud.create::<Image, _>(Request::post(Service::Image, &["images"]).json(fields), "", look).await;
    let id = made.map_err(closed_to_tenants)?.id;
    if let Err(error) = upload(context, &id, &content).await {
        if error.class != Class::Stopped {
            image::delete(context, &id).await?;
        }
        return Err(error);
    }
    context.learn(&spec.key, Known::id(id));
    Ok(())
}

fn closed_to_tenants(error: crate::cloud::ApiError) -> Error {
    if matches!(error.status(), Some(403 | 405)) {
        Error::failed(error.to_string()).hint(OTHER_HOSTS)
    } else {
        error.into()
    }
}

async fn upload(context: &Context, id: &str, content: &[u8]) -> Result<()> {
    let request =
        Request::put(Service::Image, &["images", id, "file"]).header("Content-Type", "application/octet-stream");
    let mut patience = context.patience(SAVE_LIMIT);
    for _ in 0..UPLOAD_ATTEMPTS {
        match context.cloud.send(request.clone().bytes(content.to_vec())).await {
            // An earlier try, whose reply was lost, has got there.
            Err(error) if error.status() == Some(409) => {}
            result => return result.map(drop).map_err(closed_to_tenants),
        }
        loop {
            match image::get(&context.cloud, id).await? {
                Some(image) if image.status == "active" && holds(&image, content) => return Ok(()),
                Some(image) if image.status == "saving" => patience.pause("Glance is still saving it").await?,
                _ => break,
            }
        }
    }
    Err(Error::failed("Glance does not keep the upload"))
}

/// Builds the shim with the narrowest access that the cloud grants and that the proof download accepts.
pub async fn shim(context: &Context, spec: &Spec, machine: &Machine, progress: &Progress) -> Result<UserData> {
    let (cloud, content) = (&context.cloud, spec.content.clone()?);
    progress.say("preparing its shim");
    let mut source = Source { context, spec, content: &content, url: String::new(), extra: None };
    let (service, path, mut metadata) = match &spec.host {
        IgnitionHost::Url(url) => {
            (source.url, source.extra) = (url.clone(), Some(machine));
            source.prove(None).await.map_err(|error| error.hint(SKIP_PROOF))?;
            return Ok(UserData { user_data: source.render(None)?, metadata: Vec::new() });
        }
        IgnitionHost::Swift => {
            let url = cloud.public_url(Service::ObjectStore, &[&spec.key.name, OBJECT])?;
            // A signed URL is narrower than any token, but only the proof shows that this Swift honours one.
            if context.guest.prove_shim {
                let (signed, expires) = signed_url(context, &spec.key.name, &url).await?;
                source.url = signed;
                if source.prove(None).await.is_ok() {
                    context
                        .events
                        .note(format!("The shim uses a signed URL for the one object, valid until {expires:.0}"));
                    return Ok(UserData { user_data: source.render(None)?, metadata: Vec::new() });
                }
            }
            source.url = url.to_string();
            ("object-store", None, Vec::new())
        }
        IgnitionHost::Glance => {
            let id = context.id(&spec.key)?;
            source.url = cloud.public_url(Service::Image, &["images", &id, "file"])?.to_string();
            // An image that the user uploaded holds their own edit of the config.
            if image::get(cloud, &id).await?.is_some_and(|image| !uploaded_by_us(&image, &context.owner)) {
                source.content = &[];
            }
            ("image", Some(format!("/v2/images/{id}/file")), vec![(IGNITION_KEY, id)])
        }
    };
    // Whether a service honours access rules depends on its configuration, so unproven they are not relied on.
    let narrowest = usize::from(path.is_none() || !context.guest.prove_shim);
    let mut last = Error::failed("no token could be had");
    for scope in &Scope::ALL[narrowest..] {
        match source.try_scope(*scope, service, path.as_deref().unwrap_or_default()).await {
            Ok(grant) => {
                context.events.note(format!(
                    "The shim uses {}, valid until {:.0}",
                    scope.describe(),
                    grant.token.expires
                ));
                metadata.extend(grant.credential.iter().map(|credential| (CREDENTIAL_KEY, credential.name.clone())));
                return Ok(UserData { user_data: source.render(Some(&grant))?, metadata });
            }
            Err(Failure::Final(error)) => return Err(error),
            Err(Failure::Denied(error)) => {
                context.events.note(format!("The shim cannot use {}: {error}", scope.describe()));
                last = error;
            }
        }
    }
    if spec.host == IgnitionHost::Glance && !source.content.is_empty() {
        // It holds the cluster's secrets and can serve no purpose.
        let id = context.id(&spec.key)?;
        token::revoke(context, None, std::slice::from_ref(&id)).await?;
        image::delete(context, &id).await?;
    }
    Err(Error::failed(last.to_string()).hint(OTHER_HOSTS))
}

const SKIP_PROOF: &str = "The server would fail the same way. Ignition always verifies certificates, whatever `verify` says, so `cacert` \
    must hold this host's CA. If only this machine cannot reach the URL, pass --skip-shim-proof";

struct Source<'a> {
    context: &'a Context,
    spec: &'a Spec,
    /// Empty when it is not known.
    content: &'a [u8],
    url: String,
    extra: Option<&'a Machine>,
}

impl Source<'_> {
    async fn try_scope(&self, scope: Scope, service: &str, path: &str) -> Result<Grant, Failure> {
        let grant = token::grant(self.context, scope, service, path).await?;
        let Err(failure) = self.download(Some(&grant)).await else { return Ok(grant) };
        token::withdraw(&self.context.cloud, &grant).await.map_err(|error| Failure::Final(error.into()))?;
        Err(failure)
    }

    async fn prove(&self, grant: Option<&Grant>) -> Result<()> {
        self.download(grant).await.map_err(|(Failure::Denied(error) | Failure::Final(error))| error)
    }

    /// Downloads the config as the guest will.
    async fn download(&self, grant: Option<&Grant>) -> Result<(), Failure> {
        if !self.context.guest.prove_shim {
            return Ok(());
        }
        let shown = self.url.split('?').next().unwrap_or_default();
        let token = grant.map(|grant| &grant.token.value);
        match self.context.cloud.fetch_as_guest(&self.url, token, self.spec.proxy.as_ref()).await {
            Ok(download) if self.content.is_empty() || download.body == self.content => Ok(()),
            Ok(_) => Err(Failure::Final(
                Error::failed(format!("{shown} does not serve this cluster's bootstrap config"))
                    .hint("With os_ignition_url, serve the installer's bootstrap.ign unchanged; otherwise run `upi down ignition` and try again"),
            )),
            Err(error) if error.is_stopped() => Err(Failure::Final(Error::stopped())),
            Err(error) => {
                let failure = Error::failed(format!("the proof download of {shown} failed: {error}"));
                Err(if matches!(error.status(), Some(401 | 403 | 404)) { Failure::Denied(failure) } else { Failure::Final(failure.hint(SKIP_PROOF)) })
            }
        }
    }

    fn render(&self, grant: Option<&Grant>) -> Result<Vec<u8>> {
        Shim {
            source: &self.url,
            token: grant.map(|grant| grant.token.value.expose_secret()),
            content: self.content,
            ca_certificates: &self.context.guest.ca_certificates,
            proxy: self.spec.proxy.as_ref(),
            extra: self.extra,
        }
        .render()
    }
}

/// Swift's temporary URL, signed with a key of the container's own, which goes when the container does.
async fn signed_url(context: &Context, container: &str, url: &reqwest::Url) -> Result<(String, Timestamp)> {
    let cloud = &context.cloud;
    let key = match container::header(cloud, container, URL_KEY_HEADER).await? {
        Some(key) => key,
        None => {
            let key = token::random_hex(32)?;
            cloud
                .send(Request::post(Service::ObjectStore, &[container]).header(URL_KEY_HEADER, &key).repeatable())
                .await?;
            key
        }
    };
    let expires = cloud.now() + SIGNED_URL_LIFE;
    // The signature covers the path from the version on, whatever prefix a proxy adds.
    let path = url.path().find("/v1/").map_or(url.path(), |start| &url.path()[start..]);
    let text = format!("GET\n{}\n{path}", expires.as_second());
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes());
    Ok((format!("{url}?temp_url_sig={}&temp_url_expires={}", hex(signature.as_ref()), expires.as_second()), expires))
}
