//! The host of a real process.

mod accepted;
mod cgroup;
mod disk;
mod names;
mod network;

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{Builder, Handle, Runtime};

pub use disk::RealDisk;

use crate::{BoxFuture, CpuPool, Host, Lane, Scheduler};

const DATA_BLOCKING_THREADS: usize = 16;

const CONTROL_BLOCKING_THREADS: usize = 32;

/// The lanes' threads get about three times the CPU time of a thread that is this nice.
#[cfg(target_os = "linux")]
const COSTLY_NICENESS: i32 = 5;

/// The threads of a server.
pub struct Runtimes {
    data: Runtime,
    control: Runtime,
    /// Of the rest, only the blocking threads are used.
    cheap: Runtime,
    costly: Runtime,
    surveys: Runtime,
    peers: Runtime,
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
        let cores = data.metrics().num_workers();
        let compute = |name, on_thread_start: fn()| {
            Builder::new_current_thread()
                .thread_name(name)
                .max_blocking_threads(cores)
                .on_thread_start(on_thread_start)
                .build()
        };
        Ok(Self {
            data,
            control,
            cheap: compute("compute", || ())?,
            costly: compute("compute-costly", lower_thread_priority)?,
            surveys: compute("compute-surveys", lower_thread_priority)?,
            peers: compute("compute-peers", || ())?,
        })
    }

    pub fn host(&self) -> Host {
        real_host(Threads {
            data: self.data.handle().clone(),
            control: self.control.handle().clone(),
            cheap: self.cheap.handle().clone(),
            costly: self.costly.handle().clone(),
            surveys: self.surveys.handle().clone(),
            peers: self.peers.handle().clone(),
        })
    }

    /// Runs `main` on the calling thread, then abandons whatever still runs.
    pub fn run<T>(self, main: impl Future<Output = T>) -> T {
        let result = self.control.block_on(main);
        let compute = [self.cheap, self.costly, self.surveys, self.peers];
        for runtime in [self.data, self.control].into_iter().chain(compute) {
            runtime.shutdown_background();
        }
        result
    }
}

/// Outside Linux, niceness belongs to the whole process.
fn lower_thread_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(COSTLY_NICENESS);
}

impl Host {
    /// The real machine, with both lanes on the caller's tokio runtime. For clients and tests.
    pub fn on_current_runtime() -> Self {
        real_host(Threads {
            data: Handle::current(),
            control: Handle::current(),
            cheap: Handle::current(),
            costly: Handle::current(),
            surveys: Handle::current(),
            peers: Handle::current(),
        })
    }
}

fn real_host(threads: Threads) -> Host {
    let scheduler = Arc::new(threads);
    Host::new(Arc::new(RealDisk), Arc::new(network::Tcp), scheduler)
}

struct Threads {
    data: Handle,
    control: Handle,
    cheap: Handle,
    costly: Handle,
    surveys: Handle,
    peers: Handle,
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

    fn spawn_compute(&self, pool: CpuPool, work: Box<dyn FnOnce() + Send>) {
        let threads = match pool {
            CpuPool::Cheap => &self.cheap,
            CpuPool::Costly => &self.costly,
            CpuPool::Surveys => &self.surveys,
            CpuPool::Peers => &self.peers,
        };
        let data = self.data.clone();
        threads.spawn_blocking(move || {
            // The work's timers and sockets belong to the data lane.
            let _entered = data.enter();
            work();
        });
    }

    fn thread_cpu_time(&self) -> Duration {
        Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
    }

    fn data_threads(&self) -> usize {
        self.data.metrics().num_workers()
    }

    fn memory_limit(&self) -> Option<u64> {
        cgroup::memory_limit()
    }

    fn wall_clock_ms(&self) -> i64 {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
        since_1970.map_or(0, |elapsed| elapsed.as_millis() as i64)
    }

    fn random(&self) -> u128 {
        rand::random()
    }
}
