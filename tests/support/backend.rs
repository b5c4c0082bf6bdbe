//! What stands behind a test's proxy: the fake, or the lab's services on their internal ports.

use std::sync::{Arc, LazyLock, Mutex};

use crate::fake::Cloud;
use crate::fake::http::{Reply, Request, Service};

const HOP_HEADERS: [&str; 5] = ["connection", "keep-alive", "transfer-encoding", "content-length", "expect"];

/// As in the lab's `places.py`: the public port, the public path and the internal port.
const LAB: [(Service, u16, &str, u16); 8] = [
    (Service::Identity, 13000, "", 25000),
    (Service::Image, 13292, "/image", 29292),
    (Service::Network, 13696, "", 29696),
    (Service::Compute, 13774, "", 28774),
    (Service::Volume, 13776, "", 28776),
    (Service::ObjectStore, 13808, "", 28080),
    (Service::LoadBalancer, 13876, "", 29876),
    (Service::Dns, 13001, "", 29001),
];

#[derive(Clone)]
pub enum Backend {
    Fake(Arc<Mutex<Cloud>>),
    /// With the URL of the test's proxy, which replaces the lab's own in replies.
    Lab(String),
}

impl Backend {
    pub async fn send(&self, request: &Request) -> Reply {
        match self {
            Self::Fake(cloud) => cloud.lock().unwrap().handle(request),
            Self::Lab(base) => {
                forward(base, request).await.unwrap_or_else(|error| *Reply::page(502, &format!("the lab: {error}")))
            }
        }
    }
}

async fn forward(base: &str, request: &Request) -> reqwest::Result<Reply> {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        let builder = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).pool_max_idle_per_host(0);
        builder.redirect(reqwest::redirect::Policy::none()).build().unwrap()
    });
    let Some((_, public, _, internal)) = LAB.iter().find(|(service, ..)| *service == request.service) else {
        return Ok(*Reply::page(404, "the lab has no such service"));
    };
    let mut headers = request.headers.clone();
    HOP_HEADERS.iter().for_each(|name| drop(headers.remove(*name)));
    headers.insert("host", format!("127.0.0.1:{public}").parse().unwrap());
    headers.insert("x-forwarded-proto", "https".parse().unwrap());
    if request.method == "PUT" || request.method == "POST" {
        headers.insert("content-length", request.body.len().into());
    }
    let call =
        CLIENT.request(request.method.parse().unwrap(), format!("http://127.0.0.1:{internal}{}", request.target));
    let response = call.headers(headers).body(request.body.clone()).send().await?;
    let (status, mut headers) = (response.status().as_u16(), response.headers().clone());
    HOP_HEADERS.iter().for_each(|name| drop(headers.remove(*name)));
    let mut body = response.bytes().await?;
    let is_json = headers.get("content-type").is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    if is_json && request.service != Service::ObjectStore {
        let rewrite = |text: String, (service, port, path, _): &(Service, u16, &str, u16)| {
            text.replace(&format!("https://127.0.0.1:{port}{path}"), &format!("{base}/{}", service.name()))
        };
        body = LAB.iter().fold(String::from_utf8_lossy(&body).into_owned(), rewrite).into();
    }
    Ok(Reply { status, headers, body })
}
