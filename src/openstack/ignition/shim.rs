//! Gives the bootstrap server the narrowest access to its config that the cloud grants and a download proves.

use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

use super::{OTHER_HOSTS, Spec, swift, uploaded_by_us};
use crate::base::error::{Class, Error, Result};
use crate::base::events::Progress;
use crate::clients::cloud::{Cloud, Service};
use crate::config::install::ignition::Shim;
use crate::config::inventory::{IgnitionHost, Machine};
use crate::openstack::server::{CREDENTIAL_KEY, IGNITION_KEY};
use crate::openstack::token::{self, Failure, Grant, Scope};
use crate::openstack::{Context, IgnitionInputs, image};

/// Room for a token or a signature, and for the path that the URL does not have yet.
const ACCESS_BYTES: usize = 1024;
const SKIP_PROOF: &str = "The server would fail the same way. Ignition always verifies certificates, whatever `verify` says, so `cacert` \
    must hold this host's CA. If only this machine cannot reach the URL, pass --skip-shim-proof";

pub struct UserData {
    pub user_data: Vec<u8>,
    pub metadata: Vec<(&'static str, String)>,
}

/// Refuses a shim that is known to be impossible before anything is made. It sends no request.
pub fn check(cloud: &Cloud, ignition: &IgnitionInputs, spec: &Spec, machine: &Machine) -> Result<()> {
    let url = match &spec.host {
        IgnitionHost::Url(url) => url.clone(),
        IgnitionHost::Glance if cloud.has(Service::Image) => cloud.public_url(Service::Image, &[])?.into(),
        IgnitionHost::Swift if cloud.has(Service::ObjectStore) => cloud.public_url(Service::ObjectStore, &[])?.into(),
        // Another check names the missing service.
        _ => return Ok(()),
    };
    let may_sign = ignition.prove_shim && cloud.has(Service::ObjectStore);
    let needs_token = !may_sign && !matches!(spec.host, IgnitionHost::Url(_));
    if needs_token && !token::can_narrow(cloud) {
        token::refuse_privileged(cloud.roles())?;
    }
    // The proof will find the host's roots. Until then the cloud's stand for them.
    let roots = ignition.prove_shim.then(Vec::new);
    Source { cloud, ignition, spec, machine, content: b"any", url }
        .render(Some(&"t".repeat(ACCESS_BYTES)), roots)
        .map(drop)
}

/// `is_untouched` says that this plan has just uploaded the config.
pub(super) async fn make(
    context: &Context,
    spec: &Spec,
    machine: &Machine,
    is_untouched: bool,
    progress: &Progress,
) -> Result<UserData> {
    let (cloud, content) = (&context.cloud, spec.content.clone()?);
    progress.say("preparing its shim");
    let source = |url: String| Source { cloud, ignition: &context.ignition, spec, machine, content: &content, url };
    match &spec.host {
        IgnitionHost::Url(url) => {
            let source = source(url.clone());
            let roots = source.prove(None).await.map_err(|failure| failure.into_error().hint(SKIP_PROOF))?;
            Ok(UserData { user_data: source.render(None, roots)?, metadata: Vec::new() })
        }
        IgnitionHost::Swift => {
            let source = source(swift::url(cloud, infra_id(context))?.into());
            Access { context, source, image_id: None }.narrowest().await
        }
        IgnitionHost::Glance => {
            let id = context.id(&spec.key)?;
            let mut source = source(cloud.public_url(Service::Image, &["images", &id, "file"])?.into());
            match if is_untouched { None } else { image::get(cloud, &id).await? } {
                // An image that the user uploaded holds their own edit of the config.
                Some(image) if !uploaded_by_us(&image, &context.owner) => source.content = &[],
                Some(image) if swift::is_copied(&image) => swift::remove_copy(cloud, infra_id(context), &id).await?,
                _ => {}
            }
            let mut made = Access { context, source, image_id: Some(&id) }.narrowest().await?;
            made.metadata.push((IGNITION_KEY, id));
            Ok(made)
        }
    }
}

fn infra_id(context: &Context) -> &str {
    context.owner.infra_id.as_deref().unwrap_or_default()
}

#[derive(Clone, Copy)]
enum Way {
    SignedUrl,
    Credential(Scope),
    PlainToken,
}

impl Way {
    fn describe(self) -> &'static str {
        match self {
            Way::SignedUrl => "a signed URL for the one object",
            Way::Credential(Scope::OneDownload) => "an application credential that can only download the config",
            Way::Credential(Scope::Project) => "an application credential without access rules",
            Way::PlainToken => "a plain token of its own",
        }
    }
}

/// The search for a way into a config that the cloud hosts.
struct Access<'a> {
    context: &'a Context,
    source: Source<'a>,
    /// `None` for one in Swift.
    image_id: Option<&'a str>,
}

impl Access<'_> {
    /// From the narrowest to the widest. Whether a cloud honours access rules or signatures depends on its
    /// configuration, so unproven they are not relied on.
    fn ways(&self) -> Vec<Way> {
        let (proven, in_glance) = (self.context.ignition.prove_shim, self.image_id.is_some());
        let can_copy = self.context.cloud.has(Service::ObjectStore) && !self.source.content.is_empty();
        let ways = [
            (Way::SignedUrl, proven && !in_glance),
            (Way::Credential(Scope::OneDownload), proven && in_glance),
            (Way::Credential(Scope::Project), true),
            (Way::SignedUrl, proven && in_glance && can_copy),
            (Way::PlainToken, true),
        ];
        ways.into_iter().filter(|(_, applies)| *applies).map(|(way, _)| way).collect()
    }

    async fn narrowest(&self) -> Result<UserData> {
        let context = self.context;
        let mut last = Error::failed("no token could be had");
        for way in self.ways() {
            let outcome = match (way, self.image_id) {
                (Way::SignedUrl, None) => self.signed().await,
                (Way::SignedUrl, Some(id)) => self.signed_copy(id).await,
                (Way::Credential(scope), _) => self.with_least_role(scope).await,
                (Way::PlainToken, _) => async { self.with(token::plain(context).await?, way).await }.await,
            };
            match outcome {
                Ok(made) => return Ok(made),
                Err(Failure::Final(error)) => return Err(error),
                Err(failure) => last = failure.into_error(),
            }
            context.events.note(format!("The shim cannot use {}: {last}", way.describe()));
        }
        if let Some(id) = self.image_id.filter(|_| !self.source.content.is_empty()) {
            // It holds the cluster's secrets and can serve no purpose.
            token::revoke(context, None, &[id.to_owned()]).await?;
            image::delete(context, id).await?;
        }
        Err(if last.class == Class::Refused { last } else { Error::failed(last.to_string()).hint(OTHER_HOSTS) })
    }

    async fn with_least_role(&self, scope: Scope) -> Result<UserData, Failure> {
        let (context, way) = (self.context, Way::Credential(scope));
        let path = self.image_id.map(|id| format!("/v2/images/{id}/file")).unwrap_or_default();
        let mut outcome = Err(Failure::Denied(Error::failed("the user has no role but an administrator's")));
        for roles in token::role_choices(&context.cloud, scope, context.ignition.prove_shim, self.image_id.is_some()) {
            outcome = async { self.with(token::credential(context, scope, &roles, &path).await?, way).await }.await;
            match outcome {
                Err(Failure::Forbidden(_)) => {}
                // A service that knows no access rules answers 401, and so does Ceph to a role that it does not take.
                Err(Failure::Unauthorized(_)) if scope == Scope::Project => {}
                _ => break,
            }
        }
        outcome
    }

    async fn with(&self, grant: Grant, way: Way) -> Result<UserData, Failure> {
        let token = &grant.token.value;
        let made =
            async { Ok(self.source.render(Some(token.expose_secret()), self.source.prove(Some(token)).await?)?) };
        match made.await {
            Ok(user_data) => {
                self.tell(way, grant.token.expires);
                let metadata = Vec::from_iter(grant.credential.map(|credential| (CREDENTIAL_KEY, credential.name)));
                Ok(UserData { user_data, metadata })
            }
            Err(failure) => {
                token::withdraw(&self.context.cloud, &grant).await.map_err(Error::from)?;
                Err(failure)
            }
        }
    }

    async fn signed(&self) -> Result<UserData, Failure> {
        let (url, expires) = swift::signed_url(&self.context.cloud, infra_id(self.context)).await?;
        let source = Source { url, ..self.source };
        let user_data = source.render(None, source.prove(None).await?)?;
        self.tell(Way::SignedUrl, expires);
        Ok(UserData { user_data, metadata: Vec::new() })
    }

    /// The inventory does not ask for Swift, so no fault of Swift's fails the run while it leaves nothing there.
    async fn signed_copy(&self, image_id: &str) -> Result<UserData, Failure> {
        let (cloud, infra_id) = (&self.context.cloud, infra_id(self.context));
        let attempt = async {
            swift::copy(cloud, infra_id, image_id, self.source.content).await?;
            self.signed().await.map_err(Failure::into_error)
        };
        let error = match attempt.await {
            Err(error) if error.class != Class::Stopped => error,
            outcome => return Ok(outcome?),
        };
        swift::remove_copy(cloud, infra_id, image_id).await.map_err(Error::from)?;
        Err(Failure::Denied(error))
    }

    fn tell(&self, way: Way, expires: jiff::Timestamp) {
        self.context.events.note(format!("The shim uses {}, valid until {expires:.0}", way.describe()));
    }
}

/// One URL of the config.
struct Source<'a> {
    cloud: &'a Cloud,
    ignition: &'a IgnitionInputs,
    spec: &'a Spec,
    machine: &'a Machine,
    /// Empty when it is not known.
    content: &'a [u8],
    url: String,
}

impl Source<'_> {
    /// Downloads the config as the guest will, and returns the roots that this took. `None` without the proof.
    async fn prove(&self, token: Option<&SecretString>) -> Result<Option<Vec<String>>, Failure> {
        if !self.ignition.prove_shim {
            return Ok(None);
        }
        let shown = self.url.split('?').next().unwrap_or_default();
        match self.cloud.fetch_as_guest(&self.url, token, self.spec.proxy.as_ref()).await {
            Ok(download) if self.content.is_empty() || download.body == self.content => Ok(Some(download.roots)),
            Ok(_) => Err(Failure::Final(
                Error::failed(format!("{shown} does not serve this cluster's bootstrap config"))
                    .hint("With os_ignition_url, serve the installer's bootstrap.ign unchanged; otherwise run `upi down ignition` and try again"),
            )),
            Err(error) if error.is_stopped() => Err(Failure::Final(Error::stopped())),
            Err(error) => {
                let failure = Error::failed(format!("the proof download of {shown} failed: {error}"));
                Err(match error.status() {
                    Some(401) => Failure::Unauthorized(failure),
                    Some(403 | 404) => Failure::Forbidden(failure),
                    Some(400 | 405 | 501) => Failure::Denied(failure),
                    _ => Failure::Final(failure.hint(SKIP_PROOF)),
                })
            }
        }
    }

    /// With all of `cacert` if that fits, since snippets may fetch from other hosts. A system's bundle does not.
    /// The `proven` roots go in either way, because this machine may trust a private CA that the guest does not.
    fn render(&self, token: Option<&str>, proven: Option<Vec<String>>) -> Result<Vec<u8>> {
        let is_users_host = matches!(self.spec.host, IgnitionHost::Url(_));
        let render = |roots: &[String], ca_certificates: &[String]| {
            let (proxy, extra) = (self.spec.proxy.as_ref(), is_users_host.then_some(self.machine));
            Shim { source: &self.url, token, content: self.content, roots, ca_certificates, proxy, extra }.render()
        };
        let bundle = &self.ignition.ca_certificates;
        let too_large = match render(&[bundle.as_slice(), proven.as_deref().unwrap_or_default()].concat(), bundle) {
            Err(error) if !bundle.is_empty() => error,
            outcome => return outcome,
        };
        let clouds = self.cloud.roots_in_use();
        let is_unknown = |url: Url| url.scheme() == "https" && !self.cloud.has_met(&url);
        if proven.is_none() && Url::parse(&self.url).is_ok_and(is_unknown) {
            return Err(Error::refused(format!("{too_large}, and only the proof can show which of `cacert` it needs"))
                .hint(
                    "Leave out --skip-shim-proof, or keep in `cacert` only the CAs of the cloud and the config's host",
                ));
        }
        render(proven.as_deref().filter(|roots| !roots.is_empty()).unwrap_or(&clouds), &clouds)
    }
}
