//! TCP, as far as Highwater needs it.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncWrite};

use crate::BoxFuture;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub trait Network: Send + Sync {
    /// Listens on `host`, or on every interface if it is empty.
    fn bind<'a>(&'a self, host: &'a str, port: u16)
    -> BoxFuture<'a, io::Result<Box<dyn Listener>>>;

    /// Resolves `host` anew, unless the name server is slow, and connects. It may never
    /// return, so callers set a timeout.
    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Stream>>>;
}

/// Ends a listener's connections, also those that wait to be accepted. It needs nothing of the
/// threads that serve them.
pub type HangUp = Box<dyn Fn() + Send + Sync>;

pub trait Listener: Send {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>>;

    /// The bound port, which the system chose if 0 was asked for.
    fn port(&self) -> u16;

    /// By default it ends nothing.
    fn hang_up_switch(&self) -> HangUp {
        Box::new(|| {})
    }
}
