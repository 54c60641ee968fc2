//! The host of a real process.

mod disk;
mod network;

use std::io;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use tokio::runtime::{Builder, Handle, Runtime};

pub use disk::RealDisk;

use crate::{BoxFuture, Host, Lane, Scheduler};

const DATA_BLOCKING_THREADS: usize = 16;

/// Name lookups share these with Raft's disk, and can hang for seconds each.
const CONTROL_BLOCKING_THREADS: usize = 32;

/// The threads of a server.
pub struct Runtimes {
    data: Runtime,
    control: Runtime,
}

impl Runtimes {
    pub fn start() -> io::Result<Self> {
        let data = Builder::new_multi_thread()
            .thread_name("data")
            .max_blocking_threads(DATA_BLOCKING_THREADS)
            .enable_all()
            .build()?;
        let control = Builder::new_multi_thread()
            .thread_name("control")
            .worker_threads(1)
            .max_blocking_threads(CONTROL_BLOCKING_THREADS)
            .enable_all()
            .build()?;
        Ok(Self { data, control })
    }

    pub fn host(&self) -> Host {
        real_host(self.data.handle().clone(), self.control.handle().clone())
    }

    /// Runs `main` on the calling thread, then abandons whatever still runs.
    pub fn run<T>(self, main: impl Future<Output = T>) -> T {
        let result = self.control.block_on(main);
        self.data.shutdown_background();
        self.control.shutdown_background();
        result
    }
}

impl Host {
    /// The real machine, with both lanes on the caller's tokio runtime. For clients and tests.
    pub fn on_current_runtime() -> Self {
        real_host(Handle::current(), Handle::current())
    }
}

fn real_host(data: Handle, control: Handle) -> Host {
    let scheduler = Arc::new(Threads { data, control });
    Host::new(Arc::new(RealDisk), Arc::new(network::Tcp), scheduler)
}

struct Threads {
    data: Handle,
    control: Handle,
}

impl Threads {
    fn runtime(&self, lane: Lane) -> &Handle {
        match lane {
            Lane::Data => &self.data,
            Lane::Control => &self.control,
        }
    }
}

impl Scheduler for Threads {
    fn spawn(&self, lane: Lane, task: BoxFuture<'static, ()>) {
        self.runtime(lane).spawn(task);
    }

    fn spawn_blocking(&self, lane: Lane, work: Box<dyn FnOnce() + Send>) {
        self.runtime(lane).spawn_blocking(work);
    }

    fn wall_clock_ms(&self) -> i64 {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
        since_1970.map_or(0, |elapsed| elapsed.as_millis() as i64)
    }

    fn random(&self) -> u128 {
        rand::random()
    }
}
