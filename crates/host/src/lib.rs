//! Highwater's one seam to disk, network, clock, randomness and threads.
//!
//! Code that reaches the outside only through a [`Host`] runs unchanged in the
//! simulator. Timers and the monotonic clock are tokio's, which the simulator pauses
//! and advances.

mod cpu;
mod disk;
mod network;
mod real;
mod task;
mod task_group;

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use cpu::FairQueue;
use task_group::Tracking;

pub use cpu::{CpuPool, CpuShare};
pub use disk::{Disk, DiskLock, Entry, File};
pub use network::{HangUp, Listener, Network, Stream};
pub use real::{RealDisk, Runtimes};
pub use task::Task;
pub use task_group::TaskGroup;

pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Where a task runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// The worker threads that move records. A hung disk can block them.
    Data,
    /// One thread for heartbeats and Raft. Its tasks take no partition lock, and reach
    /// the disk only through [`Host::blocking`].
    Control,
}

/// Runs work, and knows the time of day and chance.
pub trait Scheduler: Send + Sync {
    fn spawn(&self, lane: Lane, task: BoxFuture<'static, ()>);

    /// Runs `work` on the lane's bounded pool of threads that may block.
    fn spawn_blocking(&self, lane: Lane, work: Box<dyn FnOnce() + Send>);

    /// Runs `work`, which keeps a core busy, where it holds up neither lane.
    fn spawn_compute(&self, _: CpuPool, work: Box<dyn FnOnce() + Send>) {
        self.spawn(Lane::Data, Box::pin(async move { work() }));
    }

    /// The CPU time that the calling thread has used.
    fn thread_cpu_time(&self) -> Duration {
        Duration::ZERO
    }

    /// How many threads the data lane has.
    fn data_threads(&self) -> usize {
        1
    }

    /// The most bytes that the process may use, if its container or its unit sets a limit.
    fn memory_limit(&self) -> Option<u64> {
        None
    }

    /// Milliseconds since 1970. May jump either way.
    fn wall_clock_ms(&self) -> i64;

    fn random(&self) -> u128;
}

/// A machine, seen from one lane.
#[derive(Clone)]
pub struct Host {
    disk: Arc<dyn Disk>,
    network: Arc<dyn Network>,
    scheduler: Arc<dyn Scheduler>,
    cpu_jobs: Arc<FairQueue>,
    lane: Lane,
    group: Option<Tracking>,
}

tokio::task_local! {
    static CURRENT: Host;
}

impl Host {
    pub fn new(
        disk: Arc<dyn Disk>,
        network: Arc<dyn Network>,
        scheduler: Arc<dyn Scheduler>,
    ) -> Self {
        let lane = Lane::Data;
        Self {
            disk,
            network,
            scheduler,
            cpu_jobs: Arc::default(),
            lane,
            group: None,
        }
    }

    /// The host that spawned the running task, for libraries that cannot be handed one.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// The same machine, with tasks and blocking work going to `lane`.
    pub fn on(&self, lane: Lane) -> Self {
        Self {
            lane,
            ..self.clone()
        }
    }

    pub fn disk(&self) -> &Arc<dyn Disk> {
        &self.disk
    }

    pub fn network(&self) -> &dyn Network {
        &*self.network
    }

    pub fn wall_clock_ms(&self) -> i64 {
        self.scheduler.wall_clock_ms()
    }

    pub fn random(&self) -> u128 {
        self.scheduler.random()
    }

    pub fn data_threads(&self) -> usize {
        self.scheduler.data_threads()
    }

    /// A budget of `bytes`, or the memory limit over `divisor` if that is less.
    pub fn memory_share(&self, bytes: usize, divisor: u64) -> usize {
        let share = self.scheduler.memory_limit().map(|limit| limit / divisor);
        share.map_or(bytes, |share| share.min(bytes as u64) as usize)
    }

    /// Starts a task, which ends when its handle is dropped unless it is detached, and
    /// in any case with the host's [`TaskGroup`].
    pub fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        let (task, run) = Task::wrap(future);
        let mut run: BoxFuture<'static, ()> = Box::pin(CURRENT.scope(self.clone(), run));
        if let Some(group) = &self.group {
            run = group.task(run);
        }
        self.scheduler.spawn(self.lane, run);
        task
    }

    /// Starts blocking work at once. It runs to its end even if the result is not awaited.
    pub fn blocking<T, F>(&self, work: F) -> Task<T>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (task, run) = Task::wrap_blocking(work);
        self.scheduler.spawn_blocking(self.lane, self.tracked(run));
        task
    }

    /// Queues CPU work for the compute threads, which the clients share fairly.
    /// The work is skipped if its handle is dropped before its turn comes.
    pub fn compute<T, F>(&self, share: &CpuShare, work: F) -> Task<T>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (task, run) = Task::wrap_queued(work);
        let (pool, scheduler) = (share.pool(), self.scheduler.clone());
        let cost_of = move |job: Box<dyn FnOnce() + Send>| {
            let before = scheduler.thread_cpu_time();
            job();
            scheduler.thread_cpu_time() - before
        };
        let work: Box<dyn FnOnce() + Send> = match pool {
            CpuPool::Cheap => {
                let share = share.clone();
                Box::new(move || share.record(cost_of(Box::new(run))))
            }
            CpuPool::Costly => {
                let jobs = self.cpu_jobs.clone();
                jobs.push(share, Box::new(run));
                Box::new(move || jobs.run_next(cost_of))
            }
            CpuPool::Surveys | CpuPool::Peers => Box::new(run),
        };
        self.scheduler.spawn_compute(pool, work);
        task
    }

    /// Drives `future` through [`Self::compute`]. It holds no thread while it waits.
    pub async fn compute_future<T: Send + 'static>(
        &self,
        share: &CpuShare,
        mut future: BoxFuture<'static, T>,
    ) -> T {
        let woken = Arc::new(Woken::default());
        loop {
            let waker = Waker::from(woken.clone());
            let polling = self.compute(share, move || {
                match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                    Poll::Ready(output) => Ok(output),
                    Poll::Pending => Err(future),
                }
            });
            future = match polling.await {
                Ok(output) => return output,
                Err(pending) => pending,
            };
            woken.0.notified().await;
        }
    }
}

#[derive(Default)]
struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// The monotonic time.
pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
