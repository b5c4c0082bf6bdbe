//! The Kubernetes API over HTTP.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{State, WebSocketUpgrade};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Json as JsonReply, Response};
use axum::routing::get;
use futures::StreamExt;
use serde_json::{Value, json};

use super::{Kube, Place, exec};
use crate::fake::http::{Json, Query};

pub fn router(kube: Arc<Mutex<Kube>>) -> Router {
    Router::new().route("/api/v1/namespaces/{namespace}/pods/{pod}/exec", get(run)).fallback(answer).with_state(kube)
}

async fn run(State(kube): State<Arc<Mutex<Kube>>>, uri: Uri, upgrade: WebSocketUpgrade) -> Response {
    let (query, runner) = (Query::parse(uri.query().unwrap_or_default()), kube.lock().unwrap().runner.clone());
    let (pod, container, words) = (Place::of(uri.path()).name, query.get("container"), query.all("command"));
    let runner = runner.ok_or_else(|| "no kubelet answers".to_owned());
    let command = runner.and_then(|runner| runner(&pod, container.unwrap_or_default(), &words));
    let write = words.contains(&"remove").then(|| words.join(" "));
    exec::serve(upgrade, command, move || write.into_iter().for_each(|write| kube.lock().unwrap().wrote(write)))
}

async fn answer(
    State(kube): State<Arc<Mutex<Kube>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let query = Query::parse(uri.query().unwrap_or_default());
    if query.flag("watch") {
        return watch(kube, Place::of(uri.path()), query);
    }
    let content_type = headers.get("content-type").and_then(|value| value.to_str().ok()).unwrap_or_default();
    let target = uri.path_and_query().map_or("/", |target| target.as_str());
    let outcome = kube.lock().unwrap().handle(
        method.as_str(),
        target,
        content_type,
        serde_json::from_slice(&body).unwrap_or_default(),
    );
    if method != Method::GET {
        let mut store = kube.lock().unwrap();
        let mut place = Place::of(uri.path());
        if place.name.is_empty() {
            place.name = serde_json::from_slice::<Value>(&body).unwrap_or_default()["metadata"]["name"].text().into();
        }
        store.changes.extend(query.get("dryRun").is_none().then(|| (method.to_string(), place)));
        store.wrote(format!("{method} {target} {}", String::from_utf8_lossy(&body)));
    }
    let status = match &outcome {
        Ok(_) if method == Method::POST => StatusCode::CREATED,
        Ok(_) => StatusCode::OK,
        Err(failure) => StatusCode::from_u16(failure["code"].number() as u16).unwrap(),
    };
    (status, JsonReply(outcome.unwrap_or_else(|failure| failure))).into_response()
}

fn line(event: &str, object: &Value) -> String {
    format!("{}\n", json!({"type": event, "object": object}))
}

/// Without a `resourceVersion`, a watch starts with what exists.
fn watch(kube: Arc<Mutex<Kube>>, place: Place, query: Query) -> Response {
    let number = |key| query.get(key).and_then(|text| text.parse::<u64>().ok()).filter(|number| *number > 0);
    let ends = tokio::time::sleep(Duration::from_secs(number("timeoutSeconds").unwrap_or(1800)));
    let store = kube.lock().unwrap();
    let (existing, seen) = match number("resourceVersion") {
        Some(version) => (String::new(), version as usize),
        None => {
            (store.select(&place, &query).iter().map(|object| line("ADDED", object)).collect(), store.history.len())
        }
    };
    let changed = store.changed.subscribe();
    drop(store);
    let changes = futures::stream::unfold((changed, seen), move |(mut changed, seen)| {
        let (kube, place, query) = (kube.clone(), place.clone(), query.clone());
        async move {
            changed.wait_for(|latest| *latest > seen).await.ok()?;
            let history = &kube.lock().unwrap().history;
            let news = history[seen..].iter().filter(|(_, key, object)| place.selects(key, object, &query));
            Some((news.map(|(event, _, object)| line(event, object)).collect::<String>(), (changed, history.len())))
        }
    });
    let lines = futures::stream::iter([existing]).chain(changes).take_until(ends).map(Ok::<_, Infallible>);
    ([("content-type", "application/json")], Body::from_stream(lines)).into_response()
}
