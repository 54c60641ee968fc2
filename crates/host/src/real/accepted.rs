//! Accepted connections, which another thread can end while theirs is stuck.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// Its lock is held only for one call that does not block.
type Shared = Arc<Mutex<TcpStream>>;

/// The open connections of one listener.
#[derive(Clone, Default)]
pub(super) struct OpenConnections(Arc<Mutex<BTreeMap<RawFd, Shared>>>);

impl OpenConnections {
    pub fn add(&self, stream: TcpStream) -> Accepted {
        let (descriptor, stream) = (stream.as_raw_fd(), Arc::new(Mutex::new(stream)));
        self.0.lock().insert(descriptor, stream.clone());
        let all = self.clone();
        Accepted { stream, all }
    }

    pub fn hang_up(&self) {
        for stream in self.0.lock().values() {
            // It fails only on a connection that has already ended.
            let _ = SockRef::from(&*stream.lock()).shutdown(Shutdown::Both);
        }
    }
}

pub(super) struct Accepted {
    stream: Shared,
    all: OpenConnections,
}

impl Drop for Accepted {
    fn drop(&mut self) {
        let descriptor = self.stream.lock().as_raw_fd();
        self.all.0.lock().remove(&descriptor);
    }
}

impl AsyncRead for Accepted {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.lock()).poll_read(context, buffer)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream.lock()).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream.lock()).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// TCP keeps nothing back.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.lock()).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_connection_ends_when_it_is_dropped_or_hung_up_on_unpolled() {
        let (listener, all) = (
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            OpenConnections::default(),
        );
        let connect = async || {
            let client = TcpStream::connect(listener.local_addr().unwrap())
                .await
                .unwrap();
            (client, all.add(listener.accept().await.unwrap().0))
        };
        let (mut first, dropped) = connect().await;
        let (mut second, _stuck) = connect().await;

        drop(dropped);
        assert_eq!(first.read(&mut [0]).await.unwrap(), 0);
        assert_eq!(all.0.lock().len(), 1);
        all.hang_up();
        assert_eq!(second.read(&mut [0]).await.unwrap(), 0);
    }
}
