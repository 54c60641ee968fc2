//! Decides whose long CPU work runs next.
//!
//! A job is judged by what its client's recent jobs cost. Cheap ones have threads of their own,
//! so they never wait for a costly one. Costly ones are sorted into classes, which share the CPU
//! time equally, and within a class the clients take turns.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

const CHEAP_COST_MAX: Duration = Duration::from_millis(4);

/// The costs at which the second and the third class of costly jobs begin.
const CLASS_BOUNDS: [Duration; 2] = [Duration::from_millis(16), Duration::from_millis(128)];

/// Which threads a job runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CpuPool {
    Cheap,
    /// These have a lower priority.
    Costly,
    /// For looks at the cluster whose time runs while they wait. These have the lower priority too.
    Surveys,
    /// For the handshakes and logins of a listener that other nodes connect to.
    Peers,
}

/// One client's account with [`Host::compute`](crate::Host::compute).
#[derive(Clone, Debug, Default)]
pub struct CpuShare {
    expected_cost: Arc<Mutex<Duration>>,
    fixed_pool: Option<CpuPool>,
}

impl CpuShare {
    /// For work that counts as costly until it has been seen to be cheap.
    pub fn presumed_costly() -> Self {
        Self {
            expected_cost: Arc::new(Mutex::new(CHEAP_COST_MAX)),
            fixed_pool: None,
        }
    }

    /// For work that runs on these threads, whatever it costs.
    pub fn on(pool: CpuPool) -> Self {
        Self {
            fixed_pool: Some(pool),
            ..Self::default()
        }
    }

    /// One cheap job does not make up for a costly one.
    pub(crate) fn record(&self, cost: Duration) {
        let mut expected = self.expected_cost.lock();
        *expected = cost.max(*expected / 2);
    }

    pub(crate) fn pool(&self) -> CpuPool {
        if let Some(pool) = self.fixed_pool {
            pool
        } else if *self.expected_cost.lock() < CHEAP_COST_MAX {
            CpuPool::Cheap
        } else {
            CpuPool::Costly
        }
    }

    fn class(&self) -> usize {
        let expected = *self.expected_cost.lock();
        CLASS_BOUNDS.partition_point(|&bound| bound <= expected)
    }
}

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Class {
    jobs: VecDeque<(CpuShare, Job)>,
    used: Duration,
}

#[derive(Default)]
pub(crate) struct FairQueue(Mutex<[Class; CLASS_BOUNDS.len() + 1]>);

impl FairQueue {
    pub fn push(&self, share: &CpuShare, job: Job) {
        let class = share.class();
        self.0.lock()[class].jobs.push_back((share.clone(), job));
    }

    /// Hands the next job to `run`, which returns what it cost.
    pub fn run_next(&self, run: impl FnOnce(Job) -> Duration) {
        let Some((class, share, job)) = self.pop() else {
            return;
        };
        let cost = run(job);
        share.record(cost);
        self.0.lock()[class].used += cost;
    }

    fn pop(&self) -> Option<(usize, CpuShare, Job)> {
        let mut classes = self.0.lock();
        let waiting = classes.iter().enumerate();
        let waiting = waiting.filter(|(_, class)| !class.jobs.is_empty());
        let (used, next) = waiting.map(|(index, class)| (class.used, index)).min()?;
        // A class saves up no time while it has nothing to do.
        for class in classes.iter_mut() {
            class.used = class.used.max(used);
        }
        let (share, job) = classes[next].jobs.pop_front()?;
        Some((next, share, job))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Clients that always have one job queued, each job costing so many microseconds.
    struct Clients {
        queue: FairQueue,
        clients: Vec<(CpuShare, u64)>,
        ran: Arc<Mutex<usize>>,
    }

    impl Clients {
        fn new() -> Self {
            Self {
                queue: FairQueue::default(),
                clients: Vec::new(),
                ran: Arc::default(),
            }
        }

        fn add(&mut self, cost_us: u64) -> usize {
            let share = CpuShare::default();
            share.record(Duration::from_micros(cost_us));
            self.clients.push((share, cost_us));
            self.submit(self.clients.len() - 1);
            self.clients.len() - 1
        }

        fn submit(&self, client: usize) {
            let ran = self.ran.clone();
            let job = Box::new(move || *ran.lock() = client);
            self.queue.push(&self.clients[client].0, job);
        }

        /// Runs one job, and returns whose it was.
        fn step(&self) -> usize {
            self.queue.run_next(|job| {
                job();
                Duration::from_micros(self.clients[*self.ran.lock()].1)
            });
            let client = *self.ran.lock();
            self.submit(client);
            client
        }
    }

    #[test]
    fn a_client_returns_to_the_cheap_threads_only_after_several_cheap_jobs() {
        let share = CpuShare::default();
        assert_eq!(share.pool(), CpuPool::Cheap);
        share.record(Duration::from_millis(30));
        let pools = [(); 3].map(|()| {
            share.record(Duration::ZERO);
            share.pool()
        });
        assert_eq!(pools, [CpuPool::Costly, CpuPool::Costly, CpuPool::Cheap]);
    }

    #[test]
    fn a_shorter_job_does_not_wait_for_the_longer_ones_that_are_queued() {
        let mut clients = Clients::new();
        (0..600).for_each(|_| _ = clients.add(30_000));
        let shorter = clients.add(5_000);

        let order: Vec<_> = (0..10_000).map(|_| clients.step()).collect();
        let waits = order.split(|&client| client == shorter).map(<[_]>::len);
        assert_eq!(waits.max(), Some(1));
    }

    #[test]
    fn shorter_jobs_leave_the_longer_ones_half_of_the_time() {
        let mut clients = Clients::new();
        (0..600).for_each(|_| _ = clients.add(5_000));
        let longer = clients.add(500_000);

        let turns = (0..10_100).filter(|_| clients.step() == longer).count();
        assert!((99..=101).contains(&turns), "{turns}");
    }
}
