//! One request path to the API: deadlines, paging, and failures put in an operator's words.

use std::fmt;
use std::io::ErrorKind;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, Request, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Access, connector, kubeconfig};
use crate::base::error::{Class, Error, Result, causes};
use crate::base::events::Events;
use crate::base::stop::Stop;
use crate::clients::route::UNRESOLVED;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
pub(super) const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
const RESTART: Duration = Duration::from_secs(90);
const PAGE: usize = 500;
/// A page of large Nodes has about 12 MiB.
const MAX_REPLY_MIB: usize = 32;
/// Kubernetes is made for 150,000 pods, and `upi` lists them by node or by namespace.
const MAX_PAGES: usize = 1000;
const MAX_LIST_MIB: usize = 256;
/// The status of a [`KubeError`] that is past a limit.
pub(super) const TOO_LARGE: u16 = 413;
/// Of one whose API is another cluster's.
pub(super) const MISDIRECTED: u16 = 421;
/// Of one whose API does not say whose it is, as in the first moments of an install.
pub(super) const UNIDENTIFIED: u16 = 424;
/// Of one whose jump host is not trusted, or does not let the user in.
const BARRED: u16 = 407;

#[derive(Clone)]
pub struct Kube {
    pub(super) client: kube::Client,
    /// `host:port`, for messages.
    address: Arc<str>,
    /// The API's last `Date` header, and when it came.
    clock: Arc<Mutex<Option<(Timestamp, Instant)>>>,
    pub(super) access: Arc<Access>,
    pub(super) identified: Arc<AtomicBool>,
    pub(super) events: Events,
    pub(super) stop: Stop,
}

/// Why one request came to nothing. Loops say it and try again; others turn it into an [`Error`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KubeError {
    /// `None` when no usable answer came.
    pub status: Option<u16>,
    pub message: String,
}

pub type Attempt<T> = std::result::Result<T, KubeError>;

pub struct Listing<T> {
    pub items: Vec<T>,
    /// Where a watch for later changes starts.
    pub version: String,
}

#[derive(Deserialize)]
struct Page<T> {
    items: Option<Vec<T>>,
    #[serde(default)]
    metadata: PageMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: String,
}

impl Kube {
    /// Reads the kubeconfig. Makes no request.
    pub async fn open(access: &Access, events: &Events, stop: &Stop) -> Result<Kube> {
        let path = &access.kubeconfig;
        let mut config = kubeconfig::load(path, &access.way).await?;
        config.connect_timeout = Some(CONNECT_DEADLINE);
        config.read_timeout = Some(REQUEST_DEADLINE);
        config.write_timeout = Some(REQUEST_DEADLINE);
        // A 429 is a disruption budget's answer to an eviction, which must be reported and not retried unseen.
        config.default_retry = false;
        let agent = header::HeaderValue::from_static(concat!("upi/", env!("CARGO_PKG_VERSION")));
        config.headers.push((header::USER_AGENT, agent));
        let url = &config.cluster_url;
        let address = format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443)).into();
        let client = connector::client(config, Arc::clone(&access.way))
            .map_err(|_| kubeconfig::unusable(path, "its certificates, key or proxy are not valid"))?;
        let (access, events, stop) = (Arc::new(access.clone()), events.clone(), stop.clone());
        Ok(Kube { client, address, clock: Arc::default(), access, identified: Arc::default(), events, stop })
    }

    /// The API server's time, to the second. Its timestamps are compared with this, never with our clock.
    pub fn now(&self) -> Timestamp {
        let seen = *self.clock.lock().unwrap_or_else(PoisonError::into_inner);
        seen.and_then(|(date, at)| date.checked_add(at.elapsed()).ok()).unwrap_or_else(Timestamp::now)
    }

    /// One object, or `None` if it or its kind does not exist.
    pub async fn get(&self, path: &str) -> Attempt<Option<Value>> {
        self.get_as(path).await
    }

    pub(super) async fn get_as<T: DeserializeOwned>(&self, path: &str) -> Attempt<Option<T>> {
        match self.send(Method::GET, path, None).await {
            Ok(body) => self.parse(&body).map(Some),
            Err(KubeError { status: Some(404), .. }) => Ok(None),
            Err(kube_error) => Err(kube_error),
        }
    }

    /// `path` may carry selectors.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Attempt<Listing<T>> {
        let first = format!("{path}{}limit={PAGE}", if path.contains('?') { '&' } else { '?' });
        let (mut items, mut next, mut bytes) = (Vec::new(), first.clone(), 0);
        for _ in 0..MAX_PAGES {
            let body = self.send(Method::GET, &next, None).await?;
            bytes += body.len();
            if bytes > MAX_LIST_MIB << 20 {
                return Err(self.too_large(&format!("a list of over {MAX_LIST_MIB} MiB")));
            }
            let page: Page<T> = self.parse(&body)?;
            items.extend(page.items.into_iter().flatten());
            if page.metadata.r#continue.is_empty() {
                return Ok(Listing { items, version: page.metadata.resource_version });
            }
            next = format!("{first}&continue={}", escape(&page.metadata.r#continue));
        }
        Err(self.too_large(&format!("a list of over {MAX_PAGES} pages")))
    }

    /// A JSON merge patch. With `metadata.resourceVersion` in it, a changed object answers 409.
    pub async fn patch(&self, path: &str, patch: &Value) -> Attempt<()> {
        self.send(Method::PATCH, path, Some(patch)).await.map(drop)
    }

    /// Succeeds if it is gone already.
    pub async fn delete(&self, path: &str) -> Result<()> {
        let attempt = || async move {
            match self.send(Method::DELETE, path, None).await {
                Ok(_) | Err(KubeError { status: Some(404), .. }) => Ok(()),
                Err(kube_error) => Err(kube_error),
            }
        };
        self.insist(attempt).await
    }

    /// Repeats `attempt`, which must be safe to repeat, through a restart of the API.
    /// The first try is made even after a stop, so that a cordon can still be lifted.
    pub async fn insist<T, F: Future<Output = Attempt<T>>>(&self, attempt: impl Fn() -> F) -> Result<T> {
        let wait = self.stop.wait(RESTART).brisk();
        loop {
            match attempt().await {
                Err(KubeError { status: None | Some(429 | 500..), message }) => wait.pause(&message).await?,
                outcome => return Ok(outcome?),
            }
        }
    }

    /// Returns once the list at `path` changes after `version`, or cannot be watched.
    pub(super) async fn changed(&self, path: &str, version: &str) {
        let request = Request::get(format!("{path}?watch=true&resourceVersion={}", escape(version)));
        if let Ok(request) = request.body(kube::client::Body::empty())
            && let Ok(reply) = self.client.send(request).await
        {
            // What arrives is not used: the caller lists again, so a lost event costs only time.
            reply.into_body().frame().await;
        }
    }

    pub async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Attempt<Bytes> {
        let media = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        self.send_as(method, path, media, body).await
    }

    pub(super) async fn send_as(
        &self,
        method: Method,
        path: &str,
        media: &str,
        body: Option<&Value>,
    ) -> Attempt<Bytes> {
        self.identify().await?;
        self.exchange(method, path, media, body).await
    }

    pub(super) async fn exchange(
        &self,
        method: Method,
        path: &str,
        media: &str,
        body: Option<&Value>,
    ) -> Attempt<Bytes> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, media)
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes().into())
            .map_err(|error| self.no_answer(&format!("cannot be asked for {path}: {error}")))?;
        let exchange = async {
            let reply = self.client.send(request).await.map_err(|error| self.unreached(&error))?;
            let (head, body) = reply.into_parts();
            match Limited::new(body, MAX_REPLY_MIB << 20).collect().await {
                Ok(body) => Ok((head, body.to_bytes())),
                Err(error) if error.is::<LengthLimitError>() => {
                    Err(self.too_large(&format!("a reply of over {MAX_REPLY_MIB} MiB")))
                }
                Err(error) => Err(self.no_answer(&diagnose(&*error))),
            }
        };
        let (head, body) =
            tokio::time::timeout(REQUEST_DEADLINE, exchange).await.map_err(|_| self.too_slow(REQUEST_DEADLINE))??;
        let date = head.headers.get(header::DATE).and_then(|date| date.to_str().ok());
        if let Some(date) = date.and_then(|date| jiff::fmt::rfc2822::parse(date).ok()) {
            *self.clock.lock().unwrap_or_else(PoisonError::into_inner) = Some((date.timestamp(), Instant::now()));
        }
        if head.status.is_success() { Ok(body) } else { Err(refusal(head.status, &body)) }
    }

    /// For a look that a person is waiting on.
    pub async fn briefly<T>(&self, work: impl Future<Output = Attempt<T>>) -> Result<T> {
        const DEADLINE: Duration = Duration::from_secs(5);
        let outcome = self.stop.or_abandon(tokio::time::timeout(DEADLINE, work)).await?;
        Ok(outcome.map_err(|_| self.too_slow(DEADLINE))??)
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Attempt<T> {
        // Only the position: serde's own message may quote a Secret.
        serde_json::from_slice(body)
            .map_err(|error| self.no_answer(&format!("sent a reply that is unreadable at byte {}", error.column())))
    }

    pub(super) fn too_slow(&self, deadline: Duration) -> KubeError {
        self.no_answer(&format!("did not answer within {} s", deadline.as_secs()))
    }

    fn too_large(&self, what: &str) -> KubeError {
        KubeError { status: Some(TOO_LARGE), ..self.no_answer(&format!("sent {what}, which is upi's limit")) }
    }

    fn unreached(&self, error: &kube::Error) -> KubeError {
        let of_route = causes(error).find_map(|cause| cause.downcast_ref::<Error>());
        match of_route.filter(|it| it.class == Class::Refused).and_then(|it| it.problems.first()) {
            Some(problem) => {
                let message = format!("{}. {}", problem.message, problem.hint.as_deref().unwrap_or_default());
                KubeError { status: Some(BARRED), message }
            }
            None => self.no_answer(&diagnose(error)),
        }
    }

    pub(super) fn no_answer(&self, why: &str) -> KubeError {
        KubeError { status: None, message: format!("the Kubernetes API at {} {why}", self.address) }
    }
}

pub(super) fn escape(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// Completes the sentence "the API at ADDRESS …".
pub(super) fn diagnose(error: &(dyn std::error::Error + 'static)) -> String {
    let chain: Vec<_> = causes(error).collect();
    let is_untrusted = chain.iter().any(|it| matches!(it.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))));
    let kind = chain.iter().rev().find_map(|error| error.downcast_ref()).map(std::io::Error::kind);
    let cause = chain.last().map(ToString::to_string).unwrap_or_default();
    match kind {
        _ if chain.iter().any(|it| it.is::<Error>()) => format!("could not be reached: {cause}"),
        Some(UNRESOLVED) => "has a name that does not resolve; it needs a DNS record, or --api-address".into(),
        _ if is_untrusted => {
            format!(
                "is not trusted by the kubeconfig ({cause}): the name leads to another cluster, or the API has a \
                 certificate of your own, which needs --kubeconfig"
            )
        }
        Some(ErrorKind::ConnectionRefused) => "refused the connection: nothing listens there yet".into(),
        Some(ErrorKind::TimedOut) => "does not answer; check its floating IP, DNS record and firewall".into(),
        Some(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => "has no route from this machine".into(),
        Some(ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe) => {
            "closed the connection, as it does while it restarts".into()
        }
        _ => format!("could not be reached: {cause}"),
    }
}

fn refusal(status: http::StatusCode, body: &[u8]) -> KubeError {
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    let causes = reply.pointer("/details/causes").and_then(Value::as_array).into_iter().flatten();
    let mut message = format!("the Kubernetes API answered {status}");
    for words in std::iter::once(&reply).chain(causes).filter_map(|part| part.get("message")?.as_str()) {
        if !message.contains(words) {
            message = format!("{}: {words}", message.trim_end_matches('.'));
        }
    }
    if status == http::StatusCode::UNAUTHORIZED {
        message.push_str(" (the kubeconfig may have expired, or belong to another install)");
    }
    KubeError { status: Some(status.as_u16()), message }
}

impl KubeError {
    /// Whether waiting cannot help.
    pub(super) fn is_final(&self) -> bool {
        matches!(self.status, Some(TOO_LARGE | MISDIRECTED | BARRED))
    }
}

impl fmt::Display for KubeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<KubeError> for Error {
    fn from(kube_error: KubeError) -> Error {
        match kube_error.status {
            Some(MISDIRECTED | UNIDENTIFIED) => Error::refused(kube_error.message)
                .hint("name this cluster's with --kubeconfig, and see its current-context"),
            Some(BARRED) => Error::refused(kube_error.message),
            _ => Error::failed(kube_error.message),
        }
    }
}
