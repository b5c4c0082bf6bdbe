//! An image's file or download, as something for a plain thread to read.

use std::fs::File;
use std::io::{self, Read};

use bytes::{Buf, Bytes};
use tokio::sync::{mpsc, oneshot};

use super::source::{Location, Source};

const PIECES_IN_FLIGHT: usize = 4;

/// The bytes, and their number if it is known.
pub fn open(
    source: &Source,
    client: reqwest::Client,
    runtime: &tokio::runtime::Handle,
) -> io::Result<(Box<dyn Read>, Option<u64>)> {
    let url = match &source.location {
        Location::Url(url) => url.clone(),
        Location::File(path) => {
            let file = File::open(path)?;
            let size = file.metadata()?.len();
            return Ok((Box::new(file), Some(size)));
        }
    };
    let needs_https = source.needs_https();
    let (answer, answered) = oneshot::channel();
    let (sender, pieces) = mpsc::channel(PIECES_IN_FLIGHT);
    runtime.spawn(async move {
        let response = client.get(url).send().await.and_then(reqwest::Response::error_for_status);
        let mut response = match response {
            Ok(response) => response,
            Err(error) if needs_https && error.url().is_some_and(|url| url.scheme() == "http") => {
                let why =
                    "it comes by http, where anyone on the way can replace it, so os_image_source needs its sha256";
                return drop(answer.send(Err(io::Error::other(why))));
            }
            Err(error) => return drop(answer.send(Err(download_error(error)))),
        };
        let _ = answer.send(Ok(response.content_length()));
        while let Some(piece) = response.chunk().await.map_err(download_error).transpose() {
            let failed = piece.is_err();
            if sender.send(piece).await.is_err() || failed {
                break;
            }
        }
    });
    let total = answered.blocking_recv().map_err(io::Error::other)??;
    Ok((Box::new(Download { pieces, piece: Bytes::new() }), total))
}

fn download_error(error: reqwest::Error) -> io::Error {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let why = causes.last().map(ToString::to_string).unwrap_or_default();
    match error.status() {
        Some(status) if status.is_client_error() && status != 429 => {
            io::Error::other(format!("the server answered {status}"))
        }
        _ => io::Error::new(io::ErrorKind::ConnectionAborted, why),
    }
}

struct Download {
    pieces: mpsc::Receiver<io::Result<Bytes>>,
    piece: Bytes,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            let Some(piece) = self.pieces.blocking_recv() else { return Ok(0) };
            self.piece = piece?;
        }
        (&mut self.piece).reader().read(buffer)
    }
}
