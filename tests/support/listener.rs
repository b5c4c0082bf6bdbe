//! A loopback server whose handlers can cut their own connection.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::connect_info::Connected;
use axum::serve::IncomingStream;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::RUNTIME;

/// One client's connection. A handler gets it through `ConnectInfo`.
#[derive(Clone, Debug)]
pub struct Line(pub CancellationToken);

struct Lines(mpsc::UnboundedReceiver<(DuplexStream, Line)>);

impl axum::serve::Listener for Lines {
    type Io = DuplexStream;
    type Addr = Line;

    async fn accept(&mut self) -> (DuplexStream, Line) {
        match self.0.recv().await {
            Some(accepted) => accepted,
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> std::io::Result<Line> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}

impl Connected<IncomingStream<'_, Lines>> for Line {
    fn connect_info(stream: IncomingStream<'_, Lines>) -> Self {
        stream.remote_addr().clone()
    }
}

/// A free port on loopback. Whatever runs on it ends when it is dropped.
pub struct Port {
    pub address: SocketAddr,
    pub closed: CancellationToken,
    _closes: DropGuard,
}

impl Port {
    pub fn open() -> (Self, TcpListener) {
        let socket = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let closed = CancellationToken::new();
        (Self { address: socket.local_addr().unwrap(), _closes: closed.clone().drop_guard(), closed }, socket)
    }

    pub fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        RUNTIME.spawn(self.closed.clone().run_until_cancelled_owned(work));
    }

    pub fn serve(&self, socket: TcpListener, tls: Option<TlsAcceptor>, router: Router) {
        let (accepted, lines) = mpsc::unbounded_channel();
        self.spawn(axum::serve(Lines(lines), router.into_make_service_with_connect_info::<Line>()).into_future());
        let closed = self.closed.clone();
        self.spawn(async move {
            while let Ok((stream, _)) = socket.accept().await {
                stream.set_nodelay(true).ok();
                let ((inner, outer), line, tls) = (tokio::io::duplex(1 << 16), closed.child_token(), tls.clone());
                accepted.send((inner, Line(line.clone()))).ok();
                tokio::spawn(line.run_until_cancelled_owned(async move {
                    match tls {
                        Some(tls) => relay(tls.accept(stream).await.ok()?, outer).await,
                        None => relay(stream, outer).await,
                    }
                }));
            }
        });
    }
}

pub async fn relay(
    mut one: impl AsyncRead + AsyncWrite + Unpin,
    mut other: impl AsyncRead + AsyncWrite + Unpin,
) -> Option<()> {
    tokio::io::copy_bidirectional(&mut one, &mut other).await.ok().map(drop)
}
