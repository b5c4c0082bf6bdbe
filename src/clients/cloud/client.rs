//! The handle through which every request to the cloud goes.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use openstack::session::Session;
use osauth::ApiVersion;
use reqwest::Url;
use secrecy::SecretString;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, OnceCell};

use super::error::{ApiError, Cause, Tolerant};
use super::keystone::{Keystone, Shared};
use super::login::Named;
use super::paging::Listing;
use super::request::{Reply, Request};
use super::reservations::Reservations;
use super::retry::Retry;
use super::service::{Service, is_version};
use super::settings::{Habits, Settings};
use super::sharing::Sharing;
use super::throttle::Priority;
use super::transport::{Call, Redirects, Transport, client};
use super::trust::Trust;
use crate::base::error::{Error, Result};
use crate::base::events::Events;
use crate::base::stop::Stop;
use crate::clients::route::Route;

const MOST_LOGINS: u32 = 3;
/// Each attempt in doubt may yet become a duplicate.
const MOST_DOUBTS: u32 = 10;
/// Gives a service that is still working on a request the time to record it.
const SETTLE: Duration = Duration::from_millis(200);
const DOWNLOAD_STALL: Duration = Duration::from_secs(60);
/// Nova's microversion in Train, the oldest release that `upi` supports.
const TRAIN: ApiVersion = ApiVersion(2, 79);

#[derive(Clone)]
pub struct Cloud {
    pub(super) inner: Arc<Inner>,
    pub(super) stop: Stop,
    pub(super) priority: Priority,
    pub(super) impatient: bool,
}

pub(super) struct Inner {
    session: Session,
    pub keystone: Arc<Keystone>,
    pub transport: Arc<Transport>,
    pub ca_certificates: Vec<String>,
    pub trust: Arc<Trust>,
    route: Route,
    habits: Habits,
    /// The tokens that were issued for guests, until they are revoked.
    pub issued: Mutex<Vec<SecretString>>,
    extensions: OnceCell<HashSet<String>>,
    compute_version: OnceCell<ApiVersion>,
    doubted: AtomicUsize,
    reservations: Reservations,
    pub listings: Sharing<Listing>,
}

impl Cloud {
    pub async fn connect(
        settings: &Settings,
        route: &Route,
        concurrency: usize,
        events: Events,
        stop: Stop,
    ) -> Result<Cloud> {
        stop.or_abandon(route.check_way_to(&settings.auth_url)).await??;
        let (client, trust) = settings.tls.client(route.proxies()?)?;
        let transport = Arc::new(Transport::new(events, concurrency, settings.api_timeout));
        let keystone = Arc::new(Keystone::log_in(settings, client.clone(), Arc::clone(&transport), &stop).await?);
        let session = Session::new_with_client(client, Shared(Arc::clone(&keystone))).await;
        let inner = Inner {
            session: session.map_err(|error| Error::failed(error.to_string()))?,
            keystone,
            transport,
            ca_certificates: settings.ca_certificates().to_vec(),
            trust,
            route: route.clone(),
            habits: settings.habits.clone(),
            issued: Mutex::default(),
            extensions: OnceCell::new(),
            compute_version: OnceCell::new(),
            doubted: AtomicUsize::new(0),
            reservations: Reservations::default(),
            listings: Sharing::default(),
        };
        Ok(Cloud { inner: Arc::new(inner), stop, priority: Priority::InTurn, impatient: false })
    }

    /// The same session under another stop, for cleaning up after the first.
    pub fn with_stop(&self, stop: Stop) -> Cloud {
        Cloud { stop, ..self.clone() }
    }

    /// The same session, for the few requests that must not wait behind a large plan's.
    pub fn urgent(&self) -> Cloud {
        Cloud { priority: Priority::Urgent, ..self.clone() }
    }

    /// The same session, for a service that the work can do without: it gives up on an outage within seconds.
    pub fn impatient(&self) -> Cloud {
        Cloud { impatient: true, ..self.clone() }
    }

    pub fn route(&self) -> &Route {
        &self.inner.route
    }

    pub fn habits(&self) -> &Habits {
        &self.inner.habits
    }

    pub fn has(&self, service: Service) -> bool {
        self.inner.keystone.catalog.has(service)
    }

    /// Why no request can be sent to it, whatever its state.
    pub fn check_endpoint(&self, service: Service) -> Result<(), ApiError> {
        self.inner.keystone.catalog.root(service).map(drop)
    }

    /// Whether `has_<service>: false` hides it, whatever the catalog says.
    pub fn is_turned_off(&self, service: Service) -> bool {
        self.inner.keystone.catalog.turned_off.contains(&service)
    }

    pub fn project_id(&self) -> &str {
        &self.inner.keystone.project.id
    }

    pub fn project_name(&self) -> &str {
        &self.inner.keystone.project.name
    }

    pub fn user_id(&self) -> &str {
        &self.inner.keystone.user.id
    }

    /// Whether the user has the role that, by default, sees every project's resources.
    pub fn is_admin(&self) -> bool {
        self.roles().iter().any(|role| role.name.eq_ignore_ascii_case("admin"))
    }

    /// The login's, in this project.
    pub fn roles(&self) -> &[Named] {
        &self.inner.keystone.roles
    }

    /// Whether the login is an application credential that may neither make nor delete others.
    pub fn is_restricted(&self) -> bool {
        self.inner.keystone.restricted
    }

    /// Whether the login took a one-time code, which Keystone may demand of settings that name only a password.
    pub fn took_passcode(&self) -> bool {
        self.inner.keystone.took_passcode
    }

    pub fn region(&self) -> Option<&str> {
        self.inner.keystone.catalog.region.as_deref()
    }

    /// The time on the cloud's clock, which is the one that its timestamps are on.
    pub fn now(&self) -> Timestamp {
        self.inner.transport.now()
    }

    /// How many creating calls had an uncertain outcome, and so may have left a duplicate.
    pub fn doubted(&self) -> usize {
        self.inner.doubted.load(Ordering::Relaxed)
    }

    /// For files outside the cloud. It never carries a token, and also trusts the cloud's CA, as a local mirror may need.
    pub fn download_client(&self, https_only: bool) -> Result<reqwest::Client> {
        client(&Trust::new(&self.inner.ca_certificates, true, true), None, self.route().proxies()?, |builder| {
            builder.redirect(reqwest::redirect::Policy::default()).https_only(https_only).read_timeout(DOWNLOAD_STALL)
        })
    }

    /// Whether Neutron has this extension.
    pub async fn has_extension(&self, alias: &str) -> Result<bool, ApiError> {
        #[derive(Deserialize)]
        struct Extension {
            alias: String,
        }
        let fetch = || async {
            let found: Vec<Extension> =
                self.list(Request::get(Service::Network, &["extensions"]), "extensions").await?;
            Ok::<_, ApiError>(found.into_iter().map(|extension| extension.alias).collect())
        };
        Ok(self.inner.extensions.get_or_try_init(fetch).await?.contains(alias))
    }

    /// Whether Nova has microversion 2.`minor`.
    pub async fn compute_supports(&self, minor: u16) -> Result<bool, ApiError> {
        Ok(*self.inner.compute_version.get_or_try_init(|| self.discover_compute()).await? >= ApiVersion(2, minor))
    }

    async fn discover_compute(&self) -> Result<ApiVersion, ApiError> {
        #[derive(Deserialize)]
        struct Version {
            version: Option<String>,
        }
        let request = Request::get(Service::Compute, &[]);
        let mut url = self.url(&request).await?;
        // The document lies above the project's ID, and without the slash Nova redirects.
        let versioned = url.path().rsplit_once('/').filter(|(_, last)| !is_version(last)).map(|(above, _)| above);
        url.set_path(&format!("{}/", versioned.unwrap_or(url.path())));
        match self.send_to(&request, &url, &mut self.retry(&request, &url)).await {
            Ok(reply) => {
                let newest = reply.field::<Version>("version")?.version.and_then(|version| version.parse().ok());
                Ok(newest.unwrap_or(ApiVersion(2, 0)))
            }
            // Some API gateways publish no version documents.
            Err(error) if matches!(error.status(), Some(403 | 404)) => Ok(TRAIN),
            Err(error) => Err(error),
        }
    }

    /// Retries what is safe to retry. Any reply but a documented success is an error.
    pub async fn send(&self, request: Request) -> Result<Reply, ApiError> {
        let url = self.url(&request).await?;
        self.send_to(&request, &url, &mut self.retry(&request, &url)).await
    }

    /// A GET, which is sent again if `parse` finds its reply garbled.
    pub(super) async fn read(
        &self,
        request: Request,
        parse: &mut (dyn FnMut(&Reply) -> Result<(), ApiError> + Send),
    ) -> Result<(), ApiError> {
        let url = self.url(&request).await?;
        let mut retry = self.retry(&request, &url);
        loop {
            let garbled = match parse(&self.send_to(&request, &url, &mut retry).await?) {
                Ok(()) => return Ok(()),
                Err(error) => error,
            };
            retry.pause(garbled).await?;
        }
    }

    /// The object under `key`, or `None` for a 404.
    pub async fn find<T: DeserializeOwned + Send>(&self, request: Request, key: &str) -> Result<Option<T>, ApiError> {
        let mut found = None;
        self.read(request, &mut |reply| reply.field(key).map(|item| found = Some(item))).await.unless(404)?;
        Ok(found)
    }

    /// What is gone already counts as deleted.
    pub async fn delete(&self, request: Request) -> Result<(), ApiError> {
        self.send(request).await.unless(404).map(drop)
    }

    /// Sends a creating call, which has no idempotency key. Whenever its outcome is in doubt, `look`
    /// is asked for what it would have made before it is sent again.
    pub async fn create<T, F>(&self, request: Request, key: &str, look: impl Fn() -> F) -> Result<T, ApiError>
    where
        T: DeserializeOwned,
        F: Future<Output = Result<Option<T>, ApiError>>,
    {
        let request = Request { repeatable: false, ..request };
        let create = || self.create_once(&request, key, &look);
        if request.service == Service::Network {
            self.inner.reservations.beside_others(create).await
        } else {
            create().await
        }
    }

    async fn create_once<T, F>(&self, request: &Request, key: &str, look: &impl Fn() -> F) -> Result<T, ApiError>
    where
        T: DeserializeOwned,
        F: Future<Output = Result<Option<T>, ApiError>>,
    {
        let url = self.url(request).await?;
        let mut retry = self.retry(request, &url);
        let mut doubts = 0;
        loop {
            let error = match self.send_to(request, &url, &mut retry).await.and_then(|reply| reply.field(key)) {
                Ok(made) => return Ok(made),
                Err(error) => error,
            };
            if !error.is_uncertain() {
                // An attempt that landed late, perhaps a killed run's, may hold the name, the address or the quota.
                let blocked = matches!(error.status(), Some(400 | 403 | 409 | 413));
                let made = if blocked { look().await.ok().flatten() } else { None };
                self.inner.doubted.fetch_add(usize::from(made.is_some()), Ordering::Relaxed);
                return made.ok_or(error);
            }
            self.inner.doubted.fetch_add(usize::from(doubts == 0), Ordering::Relaxed);
            doubts += 1;
            let again = if doubts < MOST_DOUBTS { retry.pause(error).await } else { Err(error) };
            self.stop.sleep(SETTLE).await.map_err(|_| ApiError::stopped())?;
            match look().await? {
                Some(made) => return Ok(made),
                None => again?,
            }
        }
    }

    async fn send_to(&self, request: &Request, url: &Url, retry: &mut Retry<'_>) -> Result<Reply, ApiError> {
        let Inner { session, keystone, transport, .. } = &*self.inner;
        let (mut rejected, mut logins) = (None, 0);
        loop {
            let live = keystone.live_token(rejected.take().as_ref(), &self.stop).await?;
            let call = Call {
                client: session.client().inner(),
                peer: request.service.name(),
                request: &live.with_bearer(request),
                url,
                token: Some(&live.token),
                redirects: Redirects::Within(&keystone.catalog.trusted),
                priority: self.priority,
            };
            match transport.attempt(call, retry.stretch(), &self.stop).await {
                Err(error) if error.status() == Some(401) && keystone.can_renew && logins < MOST_LOGINS => {
                    // Keystone revokes by the second, so a token issued right after may be void too.
                    if logins == 0 {
                        retry.announce(&error, Duration::ZERO);
                    } else {
                        retry.pause(error.not_before(Duration::from_millis(500))).await?;
                    }
                    logins += 1;
                    rejected = Some(live);
                }
                Err(error) if error.is_turned_away() || error.is_uncertain() && request.repeatable => {
                    retry.pause(error).await?;
                }
                outcome => return outcome,
            }
        }
    }

    pub(super) fn retry(&self, request: &Request, url: &Url) -> Retry<'_> {
        self.inner.transport.retry(request, url, &self.stop).brief(self.impatient)
    }

    pub(super) async fn url(&self, request: &Request) -> Result<Url, ApiError> {
        let catalog = &self.inner.keystone.catalog;
        catalog.root(request.service)?;
        let segments = path_segments(request.service, &request.segments)?;
        let url = self.inner.session.get_endpoint(request.service, segments).await;
        let mut url = url.map_err(|_| catalog.absent(request.service))?;
        if !request.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&request.query);
        }
        Ok(url)
    }
}

/// Refuses the names that a URL would drop, since the request would then go to their parent.
pub(super) fn path_segments(service: Service, names: &[impl AsRef<str>]) -> Result<Vec<String>, ApiError> {
    let is_plain = |name: &str| !matches!(name, "" | "." | "..") && !name.contains(['\t', '\r', '\n']);
    let mut segments = Vec::new();
    for (position, name) in names.iter().map(AsRef::as_ref).enumerate() {
        if !is_plain(name) {
            return Err(ApiError::new(service.name(), Cause::NotSent, format!("{name:?} cannot be part of a URL")));
        }
        // An object's name keeps its slashes, because Apache answers 404 to encoded ones.
        if service == Service::ObjectStore && position > 0 && name.split('/').all(is_plain) {
            segments.extend(name.split('/').map(str::to_owned));
        } else {
            segments.push(name.to_owned());
        }
    }
    Ok(segments)
}
