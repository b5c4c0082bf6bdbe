//! Reads, decompresses and hashes an image as a stream, holding a few mebibytes of it at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use bytes::{Buf, Bytes};
use flate2::bufread::MultiGzDecoder;
use ring::digest::{Context, SHA256, SHA512};
use tokio::sync::{mpsc, oneshot};

use super::source::{Location, Source};
use crate::engine::events::Progress;
use crate::error::{Error, Result};

const CHUNK: usize = 1 << 20;
const CHUNKS_IN_FLIGHT: usize = 4;
const GZIP: &[u8] = b"\x1f\x8b";
const OTHER_COMPRESSIONS: [(&[u8], &str); 3] = [(b"\xfd7zXZ", "xz"), (b"\x28\xb5\x2f\xfd", "zstd"), (b"BZh", "bzip2")];

/// In lower-case hexadecimal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Digests {
    /// Of the file as it was fetched.
    pub source_sha256: String,
    pub sha256: String,
    /// What Glance computes unless it is configured otherwise.
    pub sha512: String,
    pub size: u64,
}

/// An image being read. Dropping it ends the reading.
pub struct Content {
    /// Ends in an error, not early, if the image is damaged.
    pub chunks: mpsc::Receiver<io::Result<Bytes>>,
    pub outcome: oneshot::Receiver<Result<Digests>>,
}

impl Content {
    /// `progress` is told how much of the file has been fetched.
    pub fn open(source: &Source, client: &reqwest::Client, progress: Option<Progress>) -> Content {
        let (sender, chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let (report, outcome) = oneshot::channel();
        let (source, client, runtime) = (source.clone(), client.clone(), tokio::runtime::Handle::current());
        // Not one of the runtime's blocking threads, which the process would wait for when it is stopped.
        std::thread::spawn(move || {
            let read = fetch(&source.location, client, &runtime)
                .and_then(|(input, total)| unpack(Fetched::new(input, total, progress), &sender));
            let outcome = read.map_err(|error| unreadable(&source, &error)).and_then(|read| verified(&source, read));
            // Whoever stopped listening has an error of its own to tell.
            if sender.is_closed() {
                return;
            }
            let failed = outcome.is_err();
            let _ = report.send(outcome);
            if failed {
                let _ = sender.blocking_send(Err(io::Error::other("the image could not be read")));
            }
        });
        Content { chunks, outcome }
    }

    /// The disk format that the first bytes show.
    pub async fn disk_format(mut self) -> Result<&'static str> {
        match self.chunks.recv().await {
            Some(Ok(head)) if head.len() == CHUNK => Ok(format_of(&head)),
            Some(Ok(all)) => self.digests().await.map(|_| format_of(&all)),
            _ => self.digests().await.map(|_| "raw"),
        }
    }

    /// Reads to the end.
    pub async fn digests(mut self) -> Result<Digests> {
        while self.chunks.recv().await.is_some() {}
        self.outcome.await.unwrap_or_else(|_| Err(Error::failed("the image's reader ended early")))
    }
}

fn format_of(head: &[u8]) -> &'static str {
    let known: [(&[u8], &str); 3] = [(b"QFI\xfb", "qcow2"), (b"KDMV", "vmdk"), (b"vhdxfile", "vhdx")];
    known.into_iter().find(|(magic, _)| head.starts_with(magic)).map_or("raw", |(_, format)| format)
}

/// A fault in the file itself is refused, and so never tried again; a broken download has merely failed.
fn unreadable(source: &Source, error: &io::Error) -> Error {
    let message = format!("cannot read the image {}: {error}", source.location);
    let error =
        if error.kind() == io::ErrorKind::ConnectionAborted { Error::failed(message) } else { Error::refused(message) };
    error.hint("Check os_image_source, and that the file is whole")
}

fn verified(source: &Source, digests: Digests) -> Result<Digests> {
    let Some(wanted) = source.checksums.iter().find(|sum| **sum != digests.source_sha256 && **sum != digests.sha256)
    else {
        return Ok(digests);
    };
    let Digests { source_sha256, sha256, .. } = &digests;
    let unpacked = if sha256 == source_sha256 { String::new() } else { format!(" ({sha256} when decompressed)") };
    Err(Error::refused(format!("{} has the SHA-256 {source_sha256}{unpacked}, not {wanted}", source.location))
        .hint("Download it again, or correct the checksum in os_image_source"))
}

type Input = (Box<dyn Read>, Option<u64>);

fn fetch(location: &Location, client: reqwest::Client, runtime: &tokio::runtime::Handle) -> io::Result<Input> {
    let url = match location {
        Location::Url(url) => url.clone(),
        Location::File(path) => {
            let file = File::open(path)?;
            let size = file.metadata()?.len();
            return Ok((Box::new(file), Some(size)));
        }
    };
    let (answer, answered) = oneshot::channel();
    let (sender, pieces) = mpsc::channel(CHUNKS_IN_FLIGHT);
    runtime.spawn(async move {
        let response = client.get(url).send().await.and_then(reqwest::Response::error_for_status);
        let mut response = match response {
            Ok(response) => response,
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

/// Counts and hashes the file as it is fetched.
struct Fetched {
    input: Box<dyn Read>,
    sha256: Context,
    bytes: u64,
    total: Option<u64>,
    progress: Option<Progress>,
}

impl Fetched {
    fn new(input: Box<dyn Read>, total: Option<u64>, progress: Option<Progress>) -> Self {
        Self { input, sha256: Context::new(&SHA256), bytes: 0, total, progress }
    }
}

impl Read for Fetched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.sha256.update(&buffer[..count]);
        let before = self.bytes;
        self.bytes += count as u64;
        // Every 8 MiB, and at the end.
        if let Some(progress) = self.progress.as_ref().filter(|_| count == 0 || before >> 23 != self.bytes >> 23) {
            progress.transferred(self.bytes, self.total);
        }
        Ok(count)
    }
}

fn unpack(mut fetched: Fetched, sender: &mpsc::Sender<io::Result<Bytes>>) -> io::Result<Digests> {
    let mut magic = Vec::new();
    fetched.by_ref().take(8).read_to_end(&mut magic)?;
    if let Some((_, name)) = OTHER_COMPRESSIONS.iter().find(|(start, _)| magic.starts_with(start)) {
        return Err(io::Error::other(format!(
            "it is compressed with {name}, and only gzip is read; decompress it first"
        )));
    }
    let mut sha256 = magic.starts_with(GZIP).then(|| Context::new(&SHA256));
    let (mut sha512, mut size) = (Context::new(&SHA512), 0);
    {
        let input: Box<dyn BufRead> =
            Box::new(BufReader::with_capacity(CHUNK / 4, Read::chain(magic.as_slice(), &mut fetched)));
        let mut plain: Box<dyn Read> = if sha256.is_some() { Box::new(MultiGzDecoder::new(input)) } else { input };
        loop {
            let mut chunk = Vec::with_capacity(CHUNK);
            if plain.by_ref().take(CHUNK as u64).read_to_end(&mut chunk)? == 0 {
                break;
            }
            if size == 0 && is_web_page(&chunk) {
                return Err(io::Error::other("it is a web page, not a disk image"));
            }
            size += chunk.len() as u64;
            sha256.iter_mut().chain([&mut sha512]).for_each(|hash| hash.update(&chunk));
            sender.blocking_send(Ok(chunk.into())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
    }
    if size == 0 {
        return Err(io::Error::other("it is empty"));
    }
    let source_sha256 = hex(fetched.sha256);
    Ok(Digests { sha256: sha256.map_or_else(|| source_sha256.clone(), hex), source_sha256, sha512: hex(sha512), size })
}

/// A proxy's login page comes with status 200.
fn is_web_page(head: &[u8]) -> bool {
    let head = head.trim_ascii_start();
    [&b"<!doctype html"[..], b"<html"]
        .iter()
        .any(|tag| head.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag)))
}

fn hex(hash: Context) -> String {
    hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
