//! One attempt at a request: its slot, its deadline, its redirects and its event.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, Method, Url};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Notify;

use super::error::{ApiError, Cause};
use super::request::{Body, Reply, Request};
use super::retry::Retry;
use super::success::documented;
use super::throttle::{Priority, Throttle};
use super::trust::{Identity, Trust};
use crate::base::error::{Error, Result};
use crate::base::events::{Event, Events};
use crate::base::stop::Stop;
use crate::clients::route::Proxies;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// For a request that can be resent. It is doubled after a timeout.
const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
/// Glance may copy a whole image to its store between the last byte and its answer.
const UPLOAD_STALL: Duration = Duration::from_secs(600);
/// How long an open write may take to return once the run has been asked to stop.
const STOP_GRACE: Duration = Duration::from_secs(15);
/// Each so many bytes of a call to Neutron, about 15 ports, earn it its deadline once more.
const BULK_BYTES: f64 = 5_000.0;
const MOST_REDIRECTS: usize = 5;
const LARGEST_REPLY: usize = 64 << 20;
/// A parsed value takes many times the two bytes that it may take in a reply.
const MOST_VALUES: usize = 3_000_000;
/// Ends a reply that keeps moving and never finishes.
const LONGEST_REPLY: Duration = Duration::from_secs(15 * 60);

/// What all our clients share. reqwest would keep the token on a redirect to any host.
pub fn client(
    trust: &Arc<Trust>,
    identity: Option<&Identity>,
    proxies: Proxies,
    adjust: impl FnOnce(ClientBuilder) -> ClientBuilder,
) -> Result<Client> {
    let tls = trust.client_config(identity).map_err(|error| {
        Error::refused(format!("cannot set up TLS: {error}")).hint("check the files that cert and key name")
    })?;
    let builder = Client::builder()
        .use_preconfigured_tls(tls)
        .proxy(proxies.into_reqwest())
        .user_agent(concat!("upi/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        // Apache closes an idle connection after five seconds, and a POST that meets that is in doubt.
        .pool_idle_timeout(Duration::from_secs(4));
    adjust(builder).build().map_err(|error| Error::failed(format!("cannot set up HTTP: {error}")))
}

/// Where a request may be redirected to.
#[derive(Clone, Copy)]
pub enum Redirects<'a> {
    /// Only to the hosts of these URLs, since it carries a token or a password.
    Within(&'a [Url]),
    /// Anywhere, leaving the token behind, as Ignition does.
    WithoutToken,
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub client: &'a Client,
    /// Who is asked, for messages.
    pub peer: &'static str,
    pub request: &'a Request,
    pub url: &'a Url,
    pub token: Option<&'a SecretString>,
    pub redirects: Redirects<'a>,
    pub priority: Priority,
}

pub struct Transport {
    pub events: Events,
    throttle: Throttle,
    reply_timeout: Duration,
    /// The longest that a reply has taken, in milliseconds.
    slowest: AtomicU64,
    /// The cloud's clock minus ours, in seconds.
    skew: AtomicI64,
}

impl Transport {
    pub fn new(events: Events, concurrency: usize, reply_timeout: Option<Duration>) -> Self {
        let reply_timeout = reply_timeout.unwrap_or(REPLY_TIMEOUT);
        Self {
            events,
            throttle: Throttle::new(concurrency),
            reply_timeout,
            slowest: AtomicU64::new(0),
            skew: AtomicI64::new(0),
        }
    }

    pub fn now(&self) -> Timestamp {
        let now = Timestamp::now();
        now.checked_add(SignedDuration::from_secs(self.skew.load(Ordering::Relaxed))).unwrap_or(now)
    }

    pub fn retry<'a>(&'a self, request: &Request, url: &Url, stop: &'a Stop) -> Retry<'a> {
        Retry::new(format!("{} {}", request.method, url.path()), &self.events, stop)
    }

    /// Repeats a harmless request until it gets a lasting answer.
    pub async fn persist(&self, call: Call<'_>, mut retry: Retry<'_>, stop: &Stop) -> Result<Reply, ApiError> {
        loop {
            match self.attempt(call, retry.stretch(), stop).await {
                Err(error) if error.is_turned_away() || error.is_uncertain() => retry.pause(error).await?,
                outcome => return outcome,
            }
        }
    }

    /// Any reply but a documented success is an error. `stretch` multiplies the deadline.
    pub async fn attempt(&self, call: Call<'_>, stretch: u32, stop: &Stop) -> Result<Reply, ApiError> {
        let _slot = stop.or_abandon(self.throttle.enter(call.priority)).await.map_err(|_| ApiError::stopped())?;
        stop.check().map_err(|_| ApiError::stopped())?;
        let writes = !call.request.method.is_safe() && !matches!(call.request.body, Body::Stream(_));
        let stopped = async {
            let _ = stop.or_abandon(std::future::pending::<()>()).await;
            tokio::time::sleep(if writes { STOP_GRACE } else { Duration::ZERO }).await;
        };
        let outcome = tokio::select! {
            outcome = self.follow(call, self.deadline(call.request) * stretch) => outcome,
            () = stopped => Err(ApiError::stopped()),
        };
        match &outcome {
            Err(error) if error.is_throttling() => self.throttle.shrink(),
            Ok(_) => self.throttle.recover(),
            Err(_) => {}
        }
        outcome
    }

    /// Giving up early on a creating call risks a duplicate, and bulk calls take time in proportion.
    fn deadline(&self, request: &Request) -> Duration {
        // Abandoning requests that a slow cloud is still working on would only add to its load.
        let learnt = (Duration::from_millis(self.slowest.load(Ordering::Relaxed)) * 3).min(self.reply_timeout * 4);
        let base = self.reply_timeout.max(learnt) * if request.repeatable { 1 } else { 2 };
        let seconds = |seconds: usize| Duration::from_secs(seconds as u64);
        match &request.body {
            Body::Empty => base,
            Body::Json(json) if request.service == super::Service::Network => {
                base.mul_f64(1.0 + json.len() as f64 / BULK_BYTES)
            }
            Body::Json(bytes) | Body::Bytes(bytes) => base + seconds(bytes.len() / 100_000),
            Body::Stream(_) => UPLOAD_STALL,
        }
    }

    async fn follow(&self, call: Call<'_>, deadline: Duration) -> Result<Reply, ApiError> {
        let (mut url, mut token) = (call.url.clone(), call.token);
        for _ in 0..=MOST_REDIRECTS {
            let reply = self.exchange(Call { url: &url, token, ..call }, deadline).await?;
            let redirected = match reply.status {
                200..=299 => return documented(call.request, reply),
                400..=404 | 428 if call.request.reads_refusals => return Ok(reply),
                301 | 302 | 307 | 308 => true,
                303 => call.request.method.is_safe(),
                _ => false,
            };
            let Some(next) = reply.header("location").filter(|_| redirected).and_then(|to| url.join(to).ok()) else {
                let token = call.token.map(ExposeSecret::expose_secret);
                return Err(ApiError::from_reply(&reply, self.retry_after(&reply), token));
            };
            let host = next.origin().ascii_serialization();
            match call.redirects {
                _ if is_downgrade(&url, &next) => {
                    return Err(ApiError::new(call.peer, Cause::NotSent, format!("it redirects from HTTPS to {host}")));
                }
                Redirects::WithoutToken => token = None,
                Redirects::Within(hosts) if is_trusted(&next, hosts) => {}
                Redirects::Within(_) => {
                    let why = format!("it redirects to {host}, and credentials go only to the catalog's hosts");
                    return Err(ApiError::new(call.peer, Cause::NotSent, why));
                }
            }
            url = next;
        }
        Err(ApiError::new(call.peer, Cause::NotSent, "it redirects in a circle"))
    }

    async fn exchange(&self, call: Call<'_>, deadline: Duration) -> Result<Reply, ApiError> {
        let started = Instant::now();
        let moving = Arc::new(Notify::new());
        let stalled = async { while tokio::time::timeout(deadline, moving.notified()).await.is_ok() {} };
        let outcome = tokio::select! {
            outcome = transfer(call, &moving) => outcome,
            () = stalled => Err(ApiError::new(call.peer, Cause::TimedOut, format!("within {} s", deadline.as_secs()))),
        };
        let reply = outcome.as_ref().ok();
        if reply.is_some() && !matches!(call.request.body, Body::Stream(_)) {
            self.slowest.fetch_max(started.elapsed().as_millis().try_into().unwrap_or(u64::MAX), Ordering::Relaxed);
        }
        if let (Some(date), Redirects::Within(_)) =
            (reply.and_then(|reply| http_date(reply.header("date")?)), call.redirects)
        {
            // The header has whole seconds, so a small difference says nothing.
            let skew = date.duration_since(Timestamp::now()).as_secs();
            self.skew.store(if skew.abs() > 2 { skew } else { 0 }, Ordering::Relaxed);
        }
        self.events.emit(Event::Request {
            service: call.peer,
            method: call.request.method.to_string(),
            path: call.url.path().to_owned(),
            status: reply.map(|reply| reply.status),
            seconds: started.elapsed().as_secs_f64(),
            request_id: reply.and_then(Reply::request_id),
        });
        outcome
    }

    fn retry_after(&self, reply: &Reply) -> Option<Duration> {
        let value = reply.header("retry-after")?.trim();
        match value.parse::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => http_date(value)?.duration_since(self.now()).try_into().ok(),
        }
    }
}

/// Tells `moving` of each piece that goes or comes, which puts the deadline off.
async fn transfer(call: Call<'_>, moving: &Arc<Notify>) -> Result<Reply, ApiError> {
    let failed = |error| ApiError::from_transport(call.peer, call.url, error);
    let builder = call.client.request(call.request.method.clone(), call.url.clone()).headers(headers(call)?);
    let builder = match &call.request.body {
        Body::Empty => builder,
        Body::Json(bytes) | Body::Bytes(bytes) => builder.body(bytes.clone()),
        Body::Stream(open) => {
            let moving = Arc::clone(moving);
            builder.body(reqwest::Body::wrap_stream(open().inspect(move |_| moving.notify_one())))
        }
    };
    let mut response = builder.send().await.map_err(failed)?;
    let too_large = |why: String| Err(ApiError::new(call.peer, Cause::TooLarge, why).at(call.url));
    let (mut body, mut values, began) = (Vec::new(), 0, Instant::now());
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        moving.notify_one();
        values += chunk.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
        if body.len() + chunk.len() > LARGEST_REPLY {
            return too_large(format!("it is over {} MiB", LARGEST_REPLY >> 20));
        } else if values > MOST_VALUES {
            return too_large(format!("it holds over {MOST_VALUES} values"));
        } else if began.elapsed() > LONGEST_REPLY {
            return too_large(format!("it has not ended after {} minutes", LONGEST_REPLY.as_secs() / 60));
        }
        body.extend_from_slice(&chunk);
    }
    let headers = std::mem::take(response.headers_mut());
    Ok(Reply {
        status: response.status().as_u16(),
        headers,
        body: body.into(),
        service: call.peer,
        url: call.url.clone(),
    })
}

fn headers(call: Call<'_>) -> Result<HeaderMap, ApiError> {
    let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
    match call.request.body {
        Body::Json(_) => headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json")),
        Body::Bytes(_) | Body::Stream(_) => {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"))
        }
        // Swift and some proxies answer 411 without it.
        Body::Empty if matches!(call.request.method, Method::PUT | Method::POST) => {
            headers.insert(CONTENT_LENGTH, HeaderValue::from(0))
        }
        Body::Empty => None,
    };
    let own = call.request.headers.iter().map(|(name, value)| (*name, value.as_str()));
    for (name, value) in own.chain(call.token.map(|token| ("x-auth-token", token.expose_secret()))) {
        let (Ok(header), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::from_bytes(value.as_bytes()))
        else {
            return Err(ApiError::new(call.peer, Cause::NotSent, format!("the {name} header has a control character")));
        };
        value.set_sensitive(header.as_str().ends_with("-token") || header == AUTHORIZATION);
        headers.insert(header, value);
    }
    Ok(headers)
}

/// The same scheme, host and port as one of `hosts`, or its upgrade to TLS.
pub fn is_trusted(url: &Url, hosts: &[Url]) -> bool {
    hosts.iter().any(|known| {
        known.origin() == url.origin()
            || known.host() == url.host() && known.port() == url.port() && url.scheme() == "https"
    })
}

pub fn is_downgrade(from: &Url, to: &Url) -> bool {
    from.scheme() == "https" && to.scheme() != "https"
}

fn http_date(text: &str) -> Option<Timestamp> {
    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()
}
