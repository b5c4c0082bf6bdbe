//! Why a request failed, with all that a retry decision and a person need.

use std::fmt;
use std::time::Duration;

use super::message;
use super::request::Reply;
use super::service::Service;
use super::trust::Fault;
use crate::base::error::{Error, Origin, causes};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// The service, or a proxy in front of it, answered with this status.
    Status(u16),
    /// No connection, so nothing was sent.
    Unreachable,
    Tls(Fault),
    /// The connection broke after the request may have left.
    Broken,
    TimedOut,
    /// A successful reply that is not what the API describes.
    Unreadable,
    /// A reply or a listing that is over its limit.
    TooLarge,
    /// We declined to send it.
    NotSent,
    /// The endpoint would get in clear what the login gave over TLS.
    Cleartext(Service),
    /// Keystone rejected the credentials. Kept apart from its status, which a caller would take
    /// for the answer to its own request.
    Login,
    /// A login cannot go on without a code or an approval.
    NeedsPerson,
    Stopped,
}

#[derive(Debug, Clone)]
pub struct ApiError {
    service: &'static str,
    pub(super) cause: Cause,
    message: Box<str>,
    error_type: Option<Box<str>>,
    request_id: Option<Box<str>>,
    url: Option<Box<str>>,
    pub(super) retry_after: Option<Duration>,
    /// In place of the cause's usual hint.
    advice: Option<&'static str>,
}

impl ApiError {
    pub(super) fn new(service: &'static str, cause: Cause, message: impl AsRef<str>) -> Self {
        let message = message::tidy(message.as_ref()).into();
        Self { service, cause, message, error_type: None, request_id: None, url: None, retry_after: None, advice: None }
    }

    pub(super) fn stopped() -> Self {
        Self::new("", Cause::Stopped, "")
    }

    pub(super) fn with_request_id(mut self, request_id: Option<String>) -> Self {
        self.request_id = request_id.map(Into::into);
        self
    }

    /// Leaves out the query, which may hold a signature.
    pub(super) fn at(self, url: &reqwest::Url) -> Self {
        Self { url: Some(format!("{}{}", url.origin().ascii_serialization(), url.path()).into()), ..self }
    }

    /// What to do about a refusal. An outage keeps its own hint.
    pub(super) fn advising(self, advice: &'static str) -> Self {
        let is_refusal = matches!(self.cause, Cause::Status(..500) | Cause::NotSent | Cause::NeedsPerson);
        Self { advice: is_refusal.then_some(advice), ..self }
    }

    pub(super) fn saying(self, message: &str) -> Self {
        Self { message: message::tidy(message).into(), ..self }
    }

    pub(super) fn not_before(self, wait: Duration) -> Self {
        Self { retry_after: self.retry_after.max(Some(wait)), ..self }
    }

    /// `token` is what the request carried, in case the reply quotes it.
    pub(super) fn from_reply(reply: &Reply, retry_after: Option<Duration>, token: Option<&str>) -> Self {
        let (mut message, error_type) = message::explain(&reply.body);
        if let Some(token) = token.filter(|token| !token.is_empty()) {
            message = message.replace(token, "[hidden]");
        }
        let error = Self::new(reply.service, Cause::Status(reply.status), message);
        Self { error_type: error_type.map(Into::into), retry_after, ..error }.with_request_id(reply.request_id())
    }

    pub(super) fn from_transport(service: &'static str, url: &reqwest::Url, error: reqwest::Error) -> Self {
        let error = error.without_url();
        let chain = || causes(&error);
        let why = chain().last().map(ToString::to_string).unwrap_or_default();
        let tls = chain().find_map(|error| error.downcast_ref()).map(Fault::of);
        let cause = if let Some(fault) = tls {
            Cause::Tls(fault)
        } else if error.is_connect() {
            Cause::Unreachable
        } else if error.is_builder() {
            Cause::NotSent
        } else {
            Cause::Broken
        };
        let why = if error.is_timeout() {
            "the connection timed out"
        } else {
            tls.and_then(Fault::explanation).unwrap_or(&why)
        };
        Self::new(service, cause, format!("{}: {why}", url.origin().ascii_serialization()))
    }

    pub fn status(&self) -> Option<u16> {
        match self.cause {
            Cause::Status(status) => Some(status),
            _ => None,
        }
    }

    /// Such as `IpAddressAlreadyAllocated`. Designate's `type` is given too.
    pub fn neutron_type(&self) -> Option<&str> {
        self.error_type.as_deref()
    }

    pub fn is_quota(&self) -> bool {
        let message = self.message.to_lowercase();
        matches!(self.neutron_type(), Some("OverQuota" | "over_quota"))
            || matches!(self.status(), Some(403 | 409 | 413))
                && message.contains("exceed")
                && ["quota", "maximum number", "limit"].iter().any(|sign| message.contains(sign))
    }

    /// Ceph's Swift answers 401 to a user without its roles. From any other service that is a fault.
    pub fn is_closed_to_user(&self) -> bool {
        self.status() == Some(403) || self.status() == Some(401) && self.service == Service::ObjectStore.name()
    }

    pub fn is_stopped(&self) -> bool {
        self.cause == Cause::Stopped
    }

    pub fn needs_person(&self) -> bool {
        self.cause == Cause::NeedsPerson
    }

    /// The service may or may not have acted.
    pub fn is_uncertain(&self) -> bool {
        matches!(self.cause, Cause::Broken | Cause::TimedOut | Cause::Unreadable | Cause::Status(408 | 500 | 502..=504 | 520..=529))
    }

    /// It says nothing about what the cloud allows. A 500 that outlasts the retries is the service's answer.
    pub fn is_outage(&self) -> bool {
        (self.is_uncertain() || self.is_turned_away()) && self.status() != Some(500)
    }

    /// The service did not act, and may if it is asked again.
    pub(super) fn is_turned_away(&self) -> bool {
        // 498 is Swift's 429.
        matches!(self.cause, Cause::Unreachable | Cause::Status(429 | 498))
    }

    pub(super) fn is_throttling(&self) -> bool {
        matches!(self.cause, Cause::TimedOut | Cause::Status(429 | 498 | 503))
    }

    /// For a failed login, whose status must not pass for that of the request that needed it.
    pub(super) fn during_login(mut self) -> Self {
        if let Some(status) = self.status().filter(|_| !self.is_uncertain() && !self.is_turned_away()) {
            let line = status_line(status);
            self.message = if self.message.is_empty() { line } else { format!("{line}: {}", self.message) }.into();
            self.cause = Cause::Login;
        }
        self
    }

    fn hint(&self) -> Option<&'static str> {
        Some(match self.cause {
            _ if self.is_quota() => "free some of the project's quota or have it raised, then run the command again",
            Cause::Login => {
                "check auth_url, the user, the password or credential, the project and their domains; \
                 `upi config` shows what was read"
            }
            Cause::Status(401) if self.service == Service::Identity.name() => "check the credentials",
            Cause::Status(401) => {
                "the token has expired or was revoked; with a password or an application credential, upi logs in again"
            }
            Cause::Status(403) => "the cloud's policy forbids this; ask its operator for the role that allows it",
            Cause::Tls(fault) => fault.hint(),
            Cause::TooLarge => {
                "no cloud is known to send so much; check the URL, and any proxy in front of the service"
            }
            Cause::Unreachable => "check the address, this machine's network, and HTTPS_PROXY and NO_PROXY",
            Cause::Unreadable => "check that the URL is the service's API, not a dashboard or a proxy's page",
            _ if self.is_uncertain() || self.is_turned_away() => {
                "the cloud is failing or overloaded; run the command again to go on from here"
            }
            _ => return None,
        })
    }
}

pub trait Tolerant<T> {
    /// `None` where the service answered with this status.
    fn unless(self, status: u16) -> Result<Option<T>, ApiError>;
}

impl<T> Tolerant<T> for Result<T, ApiError> {
    fn unless(self, status: u16) -> Result<Option<T>, ApiError> {
        self.map(Some).or_else(|error| if error.status() == Some(status) { Ok(None) } else { Err(error) })
    }
}

fn status_line(status: u16) -> String {
    match http::StatusCode::from_u16(status).ok().and_then(|code| code.canonical_reason()) {
        Some(reason) => format!("{status} {reason}"),
        None => status.to_string(),
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { service, message, .. } = self;
        let at = self.url.as_ref().map(|url| format!(" at {url}")).unwrap_or_default();
        match self.cause {
            Cause::Status(status) => {
                let line = status_line(status);
                match message.strip_prefix(&line).unwrap_or(message).trim_start() {
                    "" => write!(f, "{service} answered {line}"),
                    message => write!(f, "{service} answered {line}: {message}"),
                }
            }
            Cause::Unreachable => write!(f, "cannot reach {service} at {message}"),
            Cause::Tls(_) => write!(f, "TLS failed with {service} at {message}"),
            Cause::Broken => write!(f, "lost the connection to {service} at {message}"),
            Cause::TimedOut => write!(f, "{service} did not answer {message}"),
            Cause::Unreadable | Cause::TooLarge => write!(f, "cannot read the reply of {service}{at}: {message}"),
            Cause::NotSent => write!(f, "cannot ask {service}: {message}"),
            Cause::Cleartext(_) => write!(f, "the login uses HTTPS, but the catalog has {service}{at}, {message}"),
            Cause::Login => write!(f, "{service} refused the login with {message}"),
            Cause::NeedsPerson => f.write_str(message),
            Cause::Stopped => f.write_str("stopped"),
        }?;
        self.request_id.as_ref().map_or(Ok(()), |id| write!(f, " (request {id})"))
    }
}

impl std::error::Error for ApiError {}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        if error.is_stopped() {
            return Error::stopped();
        }
        if let Cause::Cleartext(service) = error.cause {
            let key = service.key();
            return Error::refused(error.to_string()).hint(format!(
                "in clouds.yaml, give its HTTPS URL as `{key}_endpoint_override`, or accept the catalog's with \
                 `{key}_interface: public`; if the cluster does not use it, set `has_{key}: false`"
            ));
        }
        let origin = if matches!(error.status(), Some(400..500)) { Origin::Rejection } else { Origin::Other };
        let failed = Error::failed(error.to_string()).of(origin);
        match error.advice.or(error.hint()) {
            Some(hint) => failed.hint(hint),
            None => failed,
        }
    }
}
