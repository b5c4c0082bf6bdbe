//! A hash on a thread of its own. An image takes three, which together cost more than unpacking it.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use bytes::Bytes;
use ring::digest::{Algorithm, Context};

pub struct Hasher {
    pieces: SyncSender<Bytes>,
    thread: JoinHandle<Context>,
}

impl Hasher {
    pub fn new(algorithm: &'static Algorithm) -> Self {
        let (pieces, received) = sync_channel::<Bytes>(1);
        let thread = std::thread::spawn(move || {
            let mut context = Context::new(algorithm);
            received.into_iter().for_each(|piece| context.update(&piece));
            context
        });
        Self { pieces, thread }
    }

    pub fn update(&self, piece: Bytes) {
        // The thread ends only when the sender has gone.
        _ = self.pieces.send(piece);
    }

    /// In lower-case hexadecimal.
    pub fn finish(self) -> std::io::Result<String> {
        drop(self.pieces);
        let context = self.thread.join().map_err(|_| std::io::Error::other("its hash could not be computed"))?;
        Ok(data_encoding::HEXLOWER.encode(context.finish().as_ref()))
    }
}
