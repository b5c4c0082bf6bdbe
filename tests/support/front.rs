//! The cloud's public face for one test: a proxy that logs each request and injects faults.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, State};
use axum::response::Response;
use http::HeaderMap;
use serde_json::Value;

use super::backend::Backend;
pub use super::faults::Action;
use super::faults::{Faults, Rule};
use super::listener::Line;
use super::run::Process;
use crate::fake::http::{Json, Reply, Request, Service, retain};

/// A request that reached the proxy.
#[derive(Clone)]
pub struct Logged {
    pub service: Service,
    pub method: String,
    /// Below the service's root, with the query: `/v2.0/ports?name=x`, `/v2.1/servers`.
    pub path: String,
    pub headers: HeaderMap,
    /// Null unless it was JSON.
    pub body: Value,
    /// 0 until it is answered, and if it never is.
    pub status: u16,
    /// The body of the reply to a POST.
    pub created: Bytes,
    pub fault: Option<Action>,
    pub arrived: Instant,
    /// How many requests were open when it arrived, itself included.
    pub in_flight: usize,
}

impl Logged {
    pub fn is_login(&self) -> bool {
        self.method == "POST" && self.path.starts_with("/v3/auth/tokens")
    }

    pub fn is_write(&self) -> bool {
        !["GET", "HEAD"].contains(&self.method.as_str())
            && !self.is_login()
            && self.body.get("os-getConsoleOutput").is_none()
            // How a check asks Octavia's policy. It can only be refused.
            && self.body != serde_json::json!({"loadbalancer": {}})
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

impl std::fmt::Debug for Logged {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} {} {} -> {}", self.method, self.service.name(), self.path, self.status)?;
        self.fault.iter().try_for_each(|fault| write!(out, " ({fault:?})"))
    }
}

pub struct Front {
    pub backend: Backend,
    pub books: Mutex<Books>,
}

#[derive(Default)]
pub struct Books {
    pub faults: Faults,
    pub log: Vec<Logged>,
    /// Requests that wait to land late.
    pub held: Vec<Request>,
    pub processes: Vec<Process>,
    pub in_flight: usize,
    /// The harness is looking for itself: nothing is logged, and only the faults that never end apply.
    pub off_the_record: bool,
}

impl Front {
    pub fn router(self: &Arc<Self>) -> Router {
        Router::new().fallback(receive).with_state(self.clone())
    }

    async fn pass(self: Arc<Self>, request: Request) -> Outcome {
        let (number, rule, latency) = self.admit(&request);
        if latency > 0 {
            tokio::time::sleep(Duration::from_millis(latency)).await;
        }
        let outcome = match rule {
            Some(rule) => self.misbehave(request, &rule).await,
            None => Outcome::Reply(self.forward(&request).await),
        };
        let mut books = self.books.lock().unwrap();
        books.in_flight -= 1;
        if let (Outcome::Reply(reply), Some(number)) = (&outcome, number) {
            let entry = &mut books.log[number];
            entry.status = reply.status;
            if entry.method == "POST" && !entry.is_login() {
                entry.created = reply.body.clone();
            }
        }
        outcome
    }

    fn admit(&self, request: &Request) -> (Option<usize>, Option<Rule>, u64) {
        let mut books = self.books.lock().unwrap();
        books.in_flight += 1;
        let entry = Logged {
            service: request.service,
            method: request.method.clone(),
            path: request.target.clone(),
            headers: request.headers.clone(),
            body: request.json.clone(),
            status: 0,
            created: Bytes::new(),
            fault: None,
            arrived: Instant::now(),
            in_flight: books.in_flight,
        };
        if books.off_the_record {
            return (None, books.faults.lasting_rule_for(&entry), 0);
        }
        let rule = books.faults.rule_for(&entry);
        books.log.push(Logged { fault: rule.as_ref().map(|rule| rule.action), ..entry });
        (Some(books.log.len() - 1), rule, books.faults.latency_ms)
    }

    async fn forward(&self, request: &Request) -> Reply {
        let mut reply = self.backend.send(request).await;
        let hidden = self.books.lock().unwrap().faults.hide.clone();
        if !hidden.is_empty()
            && request.path().ends_with("/auth/tokens")
            && reply.value()["token"]["catalog"].is_array()
        {
            let mut body = reply.value();
            retain(&mut body["token"]["catalog"], |entry| !hidden.iter().any(|kind| entry["type"] == *kind));
            reply.body = body.to_string().into();
        }
        reply
    }

    async fn misbehave(self: &Arc<Self>, request: Request, rule: &Rule) -> Outcome {
        use Action::*;
        let pause = || tokio::time::sleep(Duration::from_secs_f64(rule.seconds.unwrap_or(10.0)));
        let served = match rule.action {
            Refuse | DropRequest | Hang | KillBefore => None,
            LandLate | KillAndLandLate if rule.seconds.is_none() => {
                self.books.lock().unwrap().held.push(request);
                None
            }
            LandLate | KillAndLandLate => {
                let (front, pause) = (self.clone(), pause());
                tokio::spawn(async move {
                    pause.await;
                    front.forward(&request).await
                });
                None
            }
            DelayRequest => {
                pause().await;
                Some(self.forward(&request).await)
            }
            LandHeld => {
                let held = std::mem::take(&mut self.books.lock().unwrap().held);
                for late in &held {
                    self.forward(late).await;
                }
                Some(self.forward(&request).await)
            }
            RevokeToken => {
                let token = request.header("x-auth-token");
                let headers = [("x-auth-token", token), ("x-subject-token", token)];
                self.forward(&Request::new(Service::Identity, "DELETE", "/v3/auth/tokens").with_headers(&headers))
                    .await;
                Some(self.forward(&request).await)
            }
            ReplaceReply | DropReply | DelayReply | HangReply | KillAfter => Some(self.forward(&request).await),
        };
        match rule.action {
            KillBefore | KillAfter | KillAndLandLate => {
                self.books.lock().unwrap().processes.iter().for_each(Process::kill)
            }
            DelayReply => pause().await,
            _ => {}
        }
        match (rule.action, served) {
            (Refuse | ReplaceReply, _) => Outcome::Reply(made_up(rule)),
            (LandLate, _) if rule.status.is_some() => Outcome::Reply(made_up(rule)),
            (DelayRequest | DelayReply | LandHeld | RevokeToken, Some(reply)) => Outcome::Reply(reply),
            (Hang | HangReply, _) => Outcome::Silence,
            _ => Outcome::Cut,
        }
    }
}

enum Outcome {
    Reply(Reply),
    Cut,
    Silence,
}

fn made_up(rule: &Rule) -> Reply {
    let status = rule.status.unwrap_or(503);
    let reply = match &rule.reply {
        None => *Reply::page(status, "The server could not complete the request."),
        Some(Value::String(text)) => Reply::data(status, "text/html", text.clone()),
        Some(body) => Reply::json(status, body.clone()),
    };
    let named = rule.headers.iter().filter_map(Value::as_object).flatten().map(|(name, value)| (name.as_str(), value));
    named.chain(rule.retry_after.iter().map(|value| ("retry-after", value))).fold(reply, |reply, (name, value)| {
        reply.header(name, &if value.is_string() { value.text().into() } else { value.to_string() })
    })
}

async fn receive(
    State(front): State<Arc<Front>>,
    ConnectInfo(line): ConnectInfo<Line>,
    request: axum::extract::Request,
) -> Response {
    let (head, body) = request.into_parts();
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    let outcome = match (Service::split(target), axum::body::to_bytes(body, usize::MAX).await) {
        (Some((service, rest)), Ok(body)) => {
            let mut request = Request::new(service, head.method.as_str(), rest);
            request.headers = head.headers;
            // A task of its own, since a service goes on when its client has gone.
            tokio::spawn(front.pass(request.with_body(body))).await.unwrap()
        }
        _ => Outcome::Reply(*Reply::page(404, "Not Found")),
    };
    match outcome {
        Outcome::Reply(reply) => {
            let mut response = Response::new(Body::from(reply.body));
            (*response.status_mut(), *response.headers_mut()) = (reply.status.try_into().unwrap(), reply.headers);
            return response;
        }
        Outcome::Cut => line.0.cancel(),
        Outcome::Silence => {}
    }
    // The server drops this future when the connection ends.
    std::future::pending().await
}
