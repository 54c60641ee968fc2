//! The operating system's TCP.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream, lookup_host};

use crate::{BoxFuture, Listener, Network, Stream};

const BACKLOG: i32 = 1024;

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
            let listener = if host.is_empty() {
                match listen((Ipv6Addr::UNSPECIFIED, port).into()) {
                    Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                        listen((Ipv4Addr::UNSPECIFIED, port).into())?
                    }
                    result => result?,
                }
            } else {
                // Java prefers IPv4, so that is where its clients look for a name.
                let address = lookup_host((host, port))
                    .await?
                    .min_by_key(SocketAddr::is_ipv6);
                listen(address.ok_or(io::ErrorKind::AddrNotAvailable)?)?
            };
            let port = listener.local_addr()?.port();
            Ok(Box::new(Bound { listener, port }) as Box<dyn Listener>)
        })
    }

    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move { Ok(tuned(TcpStream::connect((host, port)).await?)) })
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
fn tuned(stream: TcpStream) -> Box<dyn Stream> {
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
    Box::new(stream)
}

struct Bound {
    listener: TcpListener,
    port: u16,
}

impl Listener for Bound {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(async move {
            let (stream, peer) = self.listener.accept().await?;
            Ok((
                tuned(stream),
                SocketAddr::new(peer.ip().to_canonical(), peer.port()),
            ))
        })
    }

    fn port(&self) -> u16 {
        self.port
    }
}
