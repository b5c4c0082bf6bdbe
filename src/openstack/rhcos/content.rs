//! Reads, decompresses and hashes an image as a stream, holding a few mebibytes of it at a time.

use std::cell::Cell;
use std::io::{self, BufReader, Read};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;
use ring::digest::{SHA256, SHA512};
use tokio::sync::{mpsc, oneshot};

use super::fetch;
use super::format::{Shape, is_web_page};
use super::hasher::Hasher;
use super::source::Source;
use crate::base::error::{Error, Result};
use crate::base::events::Progress;

const CHUNK: usize = 1 << 20;
const CHUNKS_IN_FLIGHT: usize = 2;
const GZIP: &[u8] = b"\x1f\x8b";
const XZ: &[u8] = b"\xfd7zXZ\0";
const OTHER_COMPRESSIONS: [(&[u8], &str); 2] = [(b"\x28\xb5\x2f\xfd", "zstd"), (b"BZh", "bzip2")];
/// A raw RHCOS has 16 GiB, and packs to about a fifteenth of that.
const MAX_GIB: u64 = 64;
const MAX_RATIO: u64 = 200;
/// Room for a run of zeros at the start, which packs better than any whole image.
const ANY_RATIO_GIB: u64 = 4;
/// `xz -9` needs 65 MiB.
const MAX_XZ_MEMORY_MIB: u32 = 128;

/// In lower-case hexadecimal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Digests {
    /// Of the file as it was fetched.
    pub source_sha256: String,
    pub sha256: String,
    /// What Glance computes unless it is configured otherwise.
    pub sha512: String,
    pub size: u64,
    pub shape: Shape,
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
            let read = fetch::open(&source, client, &runtime).and_then(|(input, total)| {
                check_size(total.unwrap_or_default(), 0)?;
                unpack(Fetched::new(input, &Cell::new(0), total, progress), &sender)
            });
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

    /// Reads only the first chunk, unless that is all.
    pub async fn shape(mut self) -> Result<Shape> {
        match self.chunks.recv().await {
            Some(Ok(head)) if head.len() == CHUNK => Ok(Shape::of(&head)),
            _ => self.digests().await.map(|digests| digests.shape),
        }
    }

    /// Reads to the end.
    pub async fn digests(mut self) -> Result<Digests> {
        while self.chunks.recv().await.is_some() {}
        self.outcome.await.unwrap_or_else(|_| Err(Error::failed("the image's reader ended early")))
    }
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

/// Counts and hashes the file as it is fetched.
struct Fetched<'a> {
    input: Box<dyn Read>,
    sha256: Hasher,
    bytes: &'a Cell<u64>,
    total: Option<u64>,
    progress: Option<Progress>,
}

impl<'a> Fetched<'a> {
    fn new(input: Box<dyn Read>, bytes: &'a Cell<u64>, total: Option<u64>, progress: Option<Progress>) -> Self {
        Self { input, sha256: Hasher::new(&SHA256), bytes, total, progress }
    }
}

impl Read for Fetched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.sha256.update(Bytes::copy_from_slice(&buffer[..count]));
        let (before, bytes) = (self.bytes.get(), self.bytes.get() + count as u64);
        self.bytes.set(bytes);
        check_size(bytes, 0)?;
        // Every 8 MiB, and at the end.
        if let Some(progress) = self.progress.as_ref().filter(|_| count == 0 || before >> 23 != bytes >> 23) {
            progress.transferred(bytes, self.total);
        }
        Ok(count)
    }
}

fn unpack(mut fetched: Fetched, sender: &mpsc::Sender<io::Result<Bytes>>) -> io::Result<Digests> {
    let mut magic = Vec::new();
    fetched.by_ref().take(8).read_to_end(&mut magic)?;
    if let Some((_, name)) = OTHER_COMPRESSIONS.iter().find(|(start, _)| magic.starts_with(start)) {
        return Err(io::Error::other(format!(
            "it is compressed with {name}, and only gzip and xz are read; decompress it first"
        )));
    }
    let sha256 = [GZIP, XZ].iter().any(|start| magic.starts_with(start)).then(|| Hasher::new(&SHA256));
    let (sha512, mut size, mut shape, packed) = (Hasher::new(&SHA512), 0, Shape::default(), fetched.bytes);
    {
        let input = BufReader::with_capacity(CHUNK / 4, Read::chain(magic.as_slice(), &mut fetched));
        let mut plain: Box<dyn Read> = if magic.starts_with(GZIP) {
            Box::new(MultiGzDecoder::new(input))
        } else if magic.starts_with(XZ) {
            Box::new(XzReader::new_mem_limit(input, true, MAX_XZ_MEMORY_MIB << 10))
        } else {
            Box::new(input)
        };
        loop {
            let mut chunk = Vec::with_capacity(CHUNK);
            if plain.by_ref().take(CHUNK as u64).read_to_end(&mut chunk).map_err(name_memory_limit)? == 0 {
                break;
            }
            if size == 0 {
                if is_web_page(&chunk) {
                    return Err(io::Error::other("it is a web page, not a disk image"));
                }
                shape = Shape::of(&chunk);
            }
            size += chunk.len() as u64;
            check_size(packed.get(), size)?;
            let chunk = Bytes::from(chunk);
            sha256.iter().chain([&sha512]).for_each(|hash| hash.update(chunk.clone()));
            sender.blocking_send(Ok(chunk)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
    }
    if size == 0 {
        return Err(io::Error::other("it is empty"));
    }
    let source_sha256 = fetched.sha256.finish()?;
    Ok(Digests {
        sha256: sha256.map_or_else(|| Ok(source_sha256.clone()), Hasher::finish)?,
        source_sha256,
        sha512: sha512.finish()?,
        size,
        shape,
    })
}

fn check_size(fetched: u64, unpacked: u64) -> io::Result<()> {
    if fetched.max(unpacked) > MAX_GIB << 30 {
        Err(io::Error::other(format!("it is larger than the limit of {MAX_GIB} GiB")))
    } else if unpacked > (ANY_RATIO_GIB << 30) + fetched * MAX_RATIO {
        Err(io::Error::other(format!("it unpacks to more than the limit of {MAX_RATIO} times its size")))
    } else {
        Ok(())
    }
}

fn name_memory_limit(error: io::Error) -> io::Error {
    if error.kind() != io::ErrorKind::OutOfMemory {
        return error;
    }
    io::Error::other(format!("unpacking it takes more memory than the limit of {MAX_XZ_MEMORY_MIB} MiB"))
}

#[cfg(test)]
mod tests {
    use super::check_size;

    #[test]
    fn a_real_image_is_within_the_limits_and_a_bomb_is_not() {
        const GIB: u64 = 1 << 30;
        assert!(check_size(GIB, 16 * GIB).is_ok() && check_size(64 * GIB, 64 * GIB).is_ok());
        assert!(check_size(GIB, 64 * GIB + 1).is_err() && check_size(64 * GIB + 1, 0).is_err());
        assert!(check_size(GIB / 1000, GIB).is_ok() && check_size(GIB / 1000 * 6, 6 * GIB).is_err());
    }
}
