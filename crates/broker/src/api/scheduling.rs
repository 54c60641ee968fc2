//! Decides which thread a client's request is handled on.
//!
//! The data lane's threads also serve followers and probes. So they handle only requests that
//! are known to be cheap, and those for only half of their time. Everything else goes to the
//! compute threads, where the clients take turns.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::{Duration, Instant};

use highwater_host::{BoxFuture, CpuPool, CpuShare, Host, now};
use highwater_protocol::WireError;
use highwater_rpc::{Answer, Progress, Reply};

use super::cost::Cost;

/// How far the clients may run ahead of their half of the data lane's time.
const BURST_MAX: Duration = Duration::from_millis(50);

/// A thread that the disk or a pause held up runs up no more debt than this.
const DEBT_MAX: Duration = Duration::from_secs(1);

/// What a handler made of a request.
pub(super) enum Handling {
    Done(Reply),
    /// It turned out to be costly, and this is the rest of the work.
    Unfinished(Box<dyn FnOnce() -> Reply + Send>),
    /// It can have its effect only after a wait, which the connection's later requests share.
    Suspended(BoxFuture<'static, Resume>),
}

/// What is left of a request's handling after a wait.
pub(super) type Resume = Box<dyn FnOnce() -> Handling + Send>;

impl Handling {
    /// Does the rest of the work on the connection's own thread.
    pub fn finish(self) -> Progress {
        match self {
            Self::Done(reply) => Progress::Handled(reply),
            Self::Unfinished(rest) => Progress::Handled(rest()),
            Self::Suspended(wait) => Progress::Deferred(Box::pin(async {
                let resume = wait.await;
                Ok(resume().finish().into_reply())
            })),
        }
    }
}

/// One connection's accounts with the compute threads. Its costly requests do not make its
/// others wait with the costly ones.
#[derive(Clone)]
pub(super) struct CpuShares {
    ordinary: CpuShare,
    pub bulk: CpuShare,
    surveys: CpuShare,
}

impl Default for CpuShares {
    fn default() -> Self {
        Self {
            ordinary: CpuShare::default(),
            bulk: CpuShare::presumed_costly(),
            surveys: CpuShare::on(CpuPool::Surveys),
        }
    }
}

impl CpuShares {
    fn for_cost(&self, cost: Cost) -> &CpuShare {
        match cost {
            Cost::Cheap | Cost::Unknown => &self.ordinary,
            Cost::High => &self.bulk,
            Cost::Survey => &self.surveys,
        }
    }
}

/// Shared by all the listeners of a broker.
pub(crate) struct Scheduler {
    host: Host,
    allowance: Allowance,
}

impl Scheduler {
    pub fn new(host: Host) -> Self {
        let allowance = Allowance::new(host.data_threads(), now());
        Self { host, allowance }
    }

    pub(super) fn may_run_inline(&self, cost: Cost) -> bool {
        cost == Cost::Cheap && self.allowance.has_time(now())
    }

    /// Handles a request on the calling thread, as far as that is cheap.
    pub(super) fn run_inline(
        self: &Arc<Self>,
        shares: &CpuShares,
        handle: impl FnOnce() -> Result<Handling, WireError>,
    ) -> Result<Progress, WireError> {
        Ok(match self.charged(handle)? {
            Handling::Done(reply) => Progress::Handled(self.schedule(reply, shares, Cost::Cheap)),
            Handling::Unfinished(rest) => {
                let finishing = self.host.compute(&shares.bulk, rest);
                Progress::Deferred(Box::pin(async { Ok(finishing.await) }))
            }
            suspended => {
                let finishing = self.clone().finish(suspended, shares.clone(), Cost::Cheap);
                Progress::Deferred(Box::pin(async { Ok(finishing.await) }))
            }
        })
    }

    /// Handles a request on the compute threads.
    pub(super) fn defer(
        self: &Arc<Self>,
        shares: &CpuShares,
        cost: Cost,
        handle: impl FnOnce() -> Result<Handling, WireError> + Send + 'static,
    ) -> Progress {
        let handling = self.host.compute(shares.for_cost(cost), handle);
        let (scheduler, shares) = (self.clone(), shares.clone());
        Progress::Deferred(Box::pin(async move {
            Ok(scheduler.finish(handling.await?, shares, cost).await)
        }))
    }

    async fn finish(
        self: Arc<Self>,
        mut handling: Handling,
        shares: CpuShares,
        cost: Cost,
    ) -> Reply {
        loop {
            let resume = match handling {
                Handling::Done(reply) => return self.schedule(reply, &shares, cost),
                Handling::Unfinished(rest) => return self.host.compute(&shares.bulk, rest).await,
                Handling::Suspended(wait) => wait.await,
            };
            handling = match self.may_run_inline(cost) {
                true => self.charged(resume),
                false => self.host.compute(shares.for_cost(cost), resume).await,
            };
        }
    }

    /// The work that a reply has yet to do is placed by the same rules as its request.
    fn schedule(self: &Arc<Self>, reply: Reply, shares: &CpuShares, cost: Cost) -> Reply {
        let Reply::Later(answer) = reply else {
            return reply;
        };
        let share = shares.for_cost(cost).clone();
        Reply::later(self.clone().drive(answer, share, cost))
    }

    async fn drive(
        self: Arc<Self>,
        mut answer: BoxFuture<'static, Answer>,
        share: CpuShare,
        cost: Cost,
    ) -> Answer {
        // A cheap request takes its first step at once, so it has its effect even if its
        // client leaves without waiting.
        let mut is_first_step = cost == Cost::Cheap;
        let answered_inline = poll_fn(|context| {
            if std::mem::take(&mut is_first_step) || self.may_run_inline(cost) {
                self.charged(|| answer.as_mut().poll(context)).map(Some)
            } else {
                Poll::Ready(None)
            }
        });
        match answered_inline.await {
            Some(answer) => answer,
            None => self.host.compute_future(&share, answer).await,
        }
    }

    fn charged<T>(&self, work: impl FnOnce() -> T) -> T {
        let began = now();
        let result = work();
        self.allowance.charge(began, now());
        result
    }
}

/// Half of the time of so many threads.
struct Allowance {
    threads: u32,
    origin: Instant,
    /// When the time that has been spent will have been earned, in nanoseconds from `origin`.
    paid_off_at_ns: AtomicU64,
}

impl Allowance {
    fn new(threads: usize, now: Instant) -> Self {
        Self {
            threads: threads.max(1) as u32,
            origin: now,
            paid_off_at_ns: AtomicU64::new(0),
        }
    }

    fn has_time(&self, now: Instant) -> bool {
        self.paid_off_at_ns.load(Ordering::Relaxed) <= self.nanos(now + BURST_MAX)
    }

    fn charge(&self, began: Instant, ended: Instant) {
        let price = (2 * (ended - began) / self.threads).as_nanos() as u64;
        let (earliest, latest) = (self.nanos(began), self.nanos(ended + DEBT_MAX));
        let add = |due: u64| Some((due.max(earliest) + price).min(latest));
        let _ = (self.paid_off_at_ns).fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
    }

    fn nanos(&self, time: Instant) -> u64 {
        (time - self.origin).as_nanos() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    /// How many of 10,000 milliseconds each of `busy` threads gets, if it asks for them all.
    fn granted(threads: usize, busy: usize) -> usize {
        let start = Instant::now();
        let allowance = Allowance::new(threads, start);
        let ask = |tick: &u32| {
            let now = start + *tick * MILLISECOND;
            let has_time = allowance.has_time(now);
            if has_time {
                (0..busy).for_each(|_| allowance.charge(now, now + MILLISECOND));
            }
            has_time
        };
        (0..10_000).filter(ask).count()
    }

    #[test]
    fn clients_get_half_of_the_data_lane_and_no_more() {
        assert_eq!(granted(8, 4), 10_000);
        assert!((5_000..5_100).contains(&granted(8, 8)));
        assert!((5_000..5_100).contains(&granted(1, 1)));
    }

    #[test]
    fn a_long_pause_is_soon_forgiven() {
        let start = Instant::now();
        let (allowance, resumed) = (Allowance::new(1, start), start + 9_000 * MILLISECOND);
        allowance.charge(start, resumed);
        assert!(!allowance.has_time(resumed));
        assert!(allowance.has_time(resumed + DEBT_MAX));
    }
}
