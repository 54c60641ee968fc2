//! The operating system's TCP.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use super::accepted::OpenConnections;
use super::names::SYSTEM_NAMES;
use crate::{BoxFuture, HangUp, Listener, Network, Stream};

const BACKLOG: i32 = 1024;

/// How long one of a name's addresses is tried alone. Probes allow only 200 ms in all.
const HEAD_START: Duration = Duration::from_millis(40);

/// Frees the connections of peers that vanished without a word.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

pub(super) struct Tcp;

impl Network for Tcp {
    fn bind<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            // As in Java, the IPv4 wildcard stands for both families.
            let listener = if matches!(host, "" | "0.0.0.0") {
                match listen((Ipv6Addr::UNSPECIFIED, port).into()) {
                    Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                        listen((Ipv4Addr::UNSPECIFIED, port).into())?
                    }
                    result => result?,
                }
            } else {
                // Java prefers IPv4, so that is where its clients look for a name.
                let addresses = SYSTEM_NAMES.addresses(host).await?;
                let address = addresses.into_iter().min_by_key(IpAddr::is_ipv6);
                listen((address.ok_or(io::ErrorKind::AddrNotAvailable)?, port).into())?
            };
            let port = listener.local_addr()?.port();
            let open = OpenConnections::default();
            Ok(Box::new(Bound {
                listener: Arc::new(listener),
                port,
                open,
            }) as Box<dyn Listener>)
        })
    }

    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let addresses = SYSTEM_NAMES.addresses(host).await?;
            let connect = |address| TcpStream::connect(SocketAddr::new(address, port));
            Ok(Box::new(tuned(first_to_connect(addresses, connect).await?)) as Box<dyn Stream>)
        })
    }
}

/// Starts on the next address when one fails or is slow, as RFC 8305 has it.
async fn first_to_connect<T, F: Future<Output = io::Result<T>>>(
    mut addresses: Vec<IpAddr>,
    connect: impl Fn(IpAddr) -> F,
) -> io::Result<T> {
    // A whole family may be out of reach, so the other one comes second.
    let is_other_family = |address: &IpAddr| address.is_ipv6() != addresses[0].is_ipv6();
    if let Some(other) = addresses.iter().position(is_other_family) {
        addresses[1..=other].rotate_right(1);
    }

    let mut untried = addresses.into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut last_error = io::ErrorKind::AddrNotAvailable.into();
    loop {
        attempts.extend(untried.next().map(&connect));
        tokio::select! {
            biased;
            attempt = attempts.next() => match attempt {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => last_error = error,
                None => return Err(last_error),
            },
            () = sleep(HEAD_START), if untried.len() > 0 => {}
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// The options fail only on a connection that is already dead, as its first read will say.
fn tuned(stream: TcpStream) -> TcpStream {
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
    stream
}

struct Bound {
    listener: Arc<TcpListener>,
    port: u16,
    open: OpenConnections,
}

impl Listener for Bound {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(async move {
            let (stream, peer) = self.listener.accept().await?;
            Ok((
                Box::new(self.open.add(tuned(stream))) as Box<dyn Stream>,
                SocketAddr::new(peer.ip().to_canonical(), peer.port()),
            ))
        })
    }

    fn port(&self) -> u16 {
        self.port
    }

    fn hang_up_switch(&self) -> HangUp {
        let (listener, open) = (Arc::downgrade(&self.listener), self.open.clone());
        Box::new(move || {
            open.hang_up();
            if let Some(listener) = listener.upgrade() {
                close_waiting(&listener);
            }
        })
    }
}

/// The kernel completes connections by itself, so their clients believe that they are being served.
fn close_waiting(listener: &TcpListener) {
    for _ in 0..BACKLOG {
        if SockRef::from(listener).accept().is_err() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::{pending, ready};

    use futures_util::FutureExt;
    use tokio::io::AsyncReadExt;

    use super::*;

    fn addresses() -> Vec<IpAddr> {
        let written = ["::1", "::2", "::3", "127.0.0.1"];
        written.map(|address| address.parse().unwrap()).into()
    }

    #[tokio::test]
    async fn an_address_that_drops_packets_gives_way_to_the_other_family() {
        let tried = Cell::new(0);
        let connect = async |address: IpAddr| {
            tried.set(tried.get() + 1);
            if address.is_ipv6() {
                pending::<()>().await;
            }
            Ok(address)
        };
        let connected = first_to_connect(addresses(), connect).await.unwrap();
        assert_eq!((connected, tried.get()), (Ipv4Addr::LOCALHOST.into(), 2));
    }

    #[tokio::test]
    async fn a_hang_up_ends_connections_that_nobody_has_accepted_and_leaves_the_port_open() {
        let mut listener = Tcp.bind("127.0.0.1", 0).await.unwrap();
        let (port, hang_up) = (listener.port(), listener.hang_up_switch());
        let mut waiting = Tcp.connect("127.0.0.1", port).await.unwrap();
        hang_up();
        assert_eq!(waiting.read(&mut [0]).await.unwrap(), 0);

        let _later = Tcp.connect("127.0.0.1", port).await.unwrap();
        listener.accept().await.unwrap();
        drop(listener);
        assert!(Tcp.connect("127.0.0.1", port).await.is_err());
    }

    #[tokio::test]
    async fn refusals_are_reported_without_a_wait() {
        let refuse = |_| ready(Err::<(), _>(io::ErrorKind::ConnectionRefused.into()));
        let outcome = first_to_connect(addresses(), refuse).now_or_never();
        let error = outcome.unwrap().unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    }
}
