//! Hosts on which nothing happens outside the test's own thread.
//!
//! tokio's paused clock moves only when every task waits. Sockets are pipes in memory and disk
//! work is a task, so when a sleep returns, all that could happen in that time has happened.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use highwater_host::{BoxFuture, Host, Lane, Listener, Network, Scheduler, Stream};
use parking_lot::Mutex;
use tokio::io::{DuplexStream, duplex};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::disk::{Faults, FaultyDisk};

/// What a connect or a piece of disk work takes.
const LATENCY: Duration = Duration::from_millis(1);
const SOCKET_BUFFER_BYTES: usize = 64 << 10;

/// A host that can reach no other.
pub fn lone_host() -> Host {
    Arc::<MemoryNetwork>::default().host_with(Arc::default())
}

/// Its listeners are told apart by their ports.
#[derive(Default)]
pub struct MemoryNetwork(Mutex<BTreeMap<u16, mpsc::UnboundedSender<DuplexStream>>>);

impl MemoryNetwork {
    pub fn host_with(self: &Arc<Self>, faults: Arc<Faults>) -> Host {
        let disk = Arc::new(FaultyDisk(faults));
        Host::new(disk, self.clone(), Arc::new(OneThread))
    }
}

impl Network for MemoryNetwork {
    fn bind<'a>(&'a self, _: &'a str, port: u16) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        let (sender, arrivals) = mpsc::unbounded_channel();
        self.0.lock().insert(port, sender);
        Box::pin(async move { Ok(Box::new(Bound { port, arrivals }) as Box<dyn Listener>) })
    }

    fn connect<'a>(&'a self, _: &'a str, port: u16) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            sleep(LATENCY).await;
            let (near, far) = duplex(SOCKET_BUFFER_BYTES);
            match self.0.lock().get(&port).map(|listener| listener.send(far)) {
                Some(Ok(())) => Ok(Box::new(near) as Box<dyn Stream>),
                Some(Err(_)) | None => Err(io::ErrorKind::ConnectionRefused.into()),
            }
        })
    }
}

struct Bound {
    port: u16,
    arrivals: mpsc::UnboundedReceiver<DuplexStream>,
}

impl Listener for Bound {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(async {
            let stream = self.arrivals.recv().await.ok_or(io::ErrorKind::AddrInUse)?;
            let peer = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
            Ok((Box::new(stream) as Box<dyn Stream>, peer))
        })
    }

    fn port(&self) -> u16 {
        self.port
    }
}

struct OneThread;

impl Scheduler for OneThread {
    fn spawn(&self, _: Lane, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn spawn_blocking(&self, _: Lane, work: Box<dyn FnOnce() + Send>) {
        tokio::spawn(async {
            sleep(LATENCY).await;
            work();
        });
    }

    fn wall_clock_ms(&self) -> i64 {
        0
    }

    fn random(&self) -> u128 {
        rand::random()
    }
}
