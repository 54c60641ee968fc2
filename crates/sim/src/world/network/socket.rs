//! A process's handles on the network, which die with it.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Buf;
use highwater_host::{BoxFuture, HangUp, Listener, Network, Stream};
use parking_lot::MutexGuard;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::SimNetwork;
use super::fabric::{Backlog, EndId, Fabric, Packet, Phase, wake};
use crate::world::life::Life;

const EPHEMERAL_PORTS: RangeInclusive<u16> = 32_768..=60_999;
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);

#[derive(Clone)]
pub(super) struct Interface {
    pub network: SimNetwork,
    pub address: usize,
    pub life: Arc<Life>,
}

impl Interface {
    fn fabric(&self) -> io::Result<MutexGuard<'_, Fabric>> {
        if self.life.is_over() {
            return Err(io::Error::other("the process is dead"));
        }
        Ok(self.network.fabric.lock())
    }

    fn resolve(&self, host: &str) -> io::Result<usize> {
        let fabric = self.fabric()?;
        if matches!(host, "localhost" | "127.0.0.1") {
            return Ok(self.address);
        }
        let unknown = || io::Error::other(format!("failed to look up {host}: name not known"));
        fabric.resolve(host).ok_or_else(unknown)
    }

    fn socket(&self, id: EndId) -> Socket {
        let interface = self.clone();
        Socket { interface, id }
    }
}

impl Network for Interface {
    fn bind<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move {
            if !matches!(host, "" | "0.0.0.0") && self.resolve(host)? != self.address {
                return Err(ErrorKind::AddrNotAvailable.into());
            }
            let listeners = &mut self.fabric()?.listeners;
            let mut ports = if port == 0 {
                EPHEMERAL_PORTS
            } else {
                port..=port
            };
            let free = ports.find(|&port| !listeners.contains_key(&(self.address, port)));
            let port = free.ok_or(ErrorKind::AddrInUse)?;
            listeners.insert((self.address, port), Backlog::default());
            let interface = self.clone();
            Ok(Box::new(Bound { interface, port }) as Box<dyn Listener>)
        })
    }

    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let to = self.resolve(host)?;
            self.network.recorder.absorb((self.address, to, port));
            let socket = self.socket(self.fabric()?.connect(self.address, to, port));
            poll_fn(|context| socket.poll_connected(context)).await?;
            Ok(Box::new(socket) as Box<dyn Stream>)
        })
    }
}

struct Bound {
    interface: Interface,
    port: u16,
}

impl Listener for Bound {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(poll_fn(|context| {
            let mut fabric = self.interface.fabric()?;
            let place = (self.interface.address, self.port);
            let backlog = fabric.listeners.entry(place).or_default();
            let Some(id) = backlog.waiting.pop_front() else {
                backlog.acceptor = Some(context.waker().clone());
                return Poll::Pending;
            };
            let ip = FIRST_ADDRESS.to_bits() + fabric.end(id).peer_address as u32;
            let port = id.connection % EPHEMERAL_PORTS.len() as u64;
            let peer = (Ipv4Addr::from(ip), EPHEMERAL_PORTS.start() + port as u16);
            let stream: Box<dyn Stream> = Box::new(self.interface.socket(id));
            Poll::Ready(Ok((stream, peer.into())))
        }))
    }

    fn port(&self) -> u16 {
        self.port
    }

    fn hang_up_switch(&self) -> HangUp {
        let (interface, port) = (self.interface.clone(), self.port);
        Box::new(move || {
            if let Ok(mut fabric) = interface.fabric() {
                fabric.hang_up(interface.address, port);
            }
        })
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        if let Ok(mut fabric) = self.interface.fabric() {
            let backlog = (fabric.listeners).remove(&(self.interface.address, self.port));
            for id in backlog.unwrap_or_default().waiting {
                fabric.close(id);
            }
        }
    }
}

struct Socket {
    interface: Interface,
    id: EndId,
}

impl Socket {
    fn poll_connected(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut fabric = self.interface.fabric()?;
        let end = fabric.end(self.id);
        if end.phase == Phase::Open {
            return Poll::Ready(Ok(()));
        }
        if end.is_reset {
            return Poll::Ready(Err(ErrorKind::ConnectionRefused.into()));
        }
        end.reader = Some(context.waker().clone());
        Poll::Pending
    }
}

impl Fabric {
    /// Now and then, a read or write moves fewer bytes than it could.
    fn shorten(&mut self, length: usize) -> usize {
        if length > 1 && self.chance.one_in(self.short_one_in) {
            return self.chance.within(1..=length - 1);
        }
        length
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut fabric = self.interface.fabric()?;
        let end = fabric.end(self.id);
        if end.received.is_empty() {
            if end.has_peer_finished {
                return Poll::Ready(Ok(()));
            }
            if end.is_reset {
                return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
            }
            end.reader = Some(context.waker().clone());
            return Poll::Pending;
        }

        let available: usize = end.received.iter().map(Buf::remaining).sum();
        let length = fabric.shorten(available.min(buffer.remaining()));
        let received = &mut fabric.end(self.id).received;
        let mut missing = length;
        while let Some(bytes) = received.front_mut().filter(|_| missing > 0) {
            let taken = missing.min(bytes.len());
            buffer.put_slice(&bytes[..taken]);
            bytes.advance(taken);
            missing -= taken;
            if bytes.is_empty() {
                received.pop_front();
            }
        }

        let peer = fabric.end(self.id.peer());
        peer.unread_bytes -= length;
        wake(&mut peer.writer);
        self.interface.network.recorder.absorb((self.id, length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut fabric = self.interface.fabric()?;
        let window_bytes = fabric.window_bytes;
        let end = fabric.end(self.id);
        if end.is_reset || end.has_finished {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let offered: usize = slices.iter().map(|slice| slice.len()).sum();
        if offered == 0 {
            return Poll::Ready(Ok(0));
        }
        let room = window_bytes - end.unread_bytes;
        if room == 0 {
            end.writer = Some(context.waker().clone());
            return Poll::Pending;
        }

        let length = fabric.shorten(offered.min(room));
        let mut data = Vec::with_capacity(length);
        for slice in slices {
            data.extend_from_slice(&slice[..slice.len().min(length - data.len())]);
        }
        self.interface.network.recorder.absorb((self.id, &data));
        fabric.end(self.id).unread_bytes += length;
        fabric.send_data(self.id, data.into());
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut fabric = self.interface.fabric()?;
        let end = fabric.end(self.id);
        if end.is_reset {
            return Poll::Ready(Err(ErrorKind::NotConnected.into()));
        }
        if !std::mem::replace(&mut end.has_finished, true) {
            fabric.send(self.id, Packet::Finish);
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Ok(mut fabric) = self.interface.fabric() {
            fabric.close(self.id);
        }
    }
}
