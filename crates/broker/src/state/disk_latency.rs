//! Measures how slow this broker's disk has been of late.
//!
//! Followers write what their leader writes. A load that makes the leader's disk slow makes
//! theirs slow too, and dropping one of them for that would free no write for long.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_host::now;
use parking_lot::Mutex;

/// A quicker write is no sign of overload.
const SLOW: Duration = Duration::from_millis(100);
const MEMORY: Duration = Duration::from_secs(60);
const EXTRA_STALL_TIME_MAX: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct DiskLatency(Arc<Mutex<Writes>>);

#[derive(Default)]
struct Writes {
    /// When each that is under way began.
    running: Vec<Instant>,
    /// When each slow one ended, and how long it took.
    slow: VecDeque<(Instant, Duration)>,
}

/// A write, until it is dropped.
pub(crate) struct TimedWrite(Arc<Mutex<Writes>>, Instant);

impl DiskLatency {
    /// For small writes, which an idle disk does at once.
    pub fn time(&self) -> TimedWrite {
        let began = now();
        self.0.lock().running.push(began);
        TimedWrite(self.0.clone(), began)
    }

    /// The longest that a recent slow write took, of those that ended `within` that long.
    pub fn slowest_within(&self, within: Duration) -> Duration {
        let (now, writes) = (now(), self.0.lock());
        let slow = writes.slow.iter();
        let recent = slow.filter(|&&(ended, took)| now < ended + MEMORY && took < within);
        recent.map(|&(_, took)| took).max().unwrap_or_default()
    }

    /// How much longer than usual a follower may stand still.
    pub fn extra_stall_time(&self) -> Duration {
        let (now, mut writes) = (now(), self.0.lock());
        writes.slow.retain(|&(ended, _)| now < ended + MEMORY);
        let running = writes.running.iter().map(|&began| now - began);
        let times = running.chain(writes.slow.iter().map(|&(_, took)| took));
        let worst = times.filter(|&took| took >= SLOW).max();
        (4 * worst.unwrap_or_default()).min(EXTRA_STALL_TIME_MAX)
    }
}

impl Drop for TimedWrite {
    fn drop(&mut self) {
        let (now, mut writes) = (now(), self.0.lock());
        if let Some(position) = writes.running.iter().position(|&began| began == self.1) {
            writes.running.swap_remove(position);
        }
        if now - self.1 >= SLOW {
            writes.slow.push_back((now, now - self.1));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    async fn after_a_write_of(took: Duration) -> DiskLatency {
        let latency = DiskLatency::default();
        let write = latency.time();
        advance(took).await;
        drop(write);
        latency
    }

    #[tokio::test(start_paused = true)]
    async fn a_quick_write_buys_followers_no_time() {
        assert_eq!(
            after_a_write_of(SLOW / 2).await.extra_stall_time(),
            Duration::ZERO
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_write_buys_four_times_its_length_for_a_minute() {
        let latency = after_a_write_of(SLOW).await;
        advance(MEMORY - SLOW).await;
        assert_eq!(latency.extra_stall_time(), 4 * SLOW);
        advance(SLOW).await;
        assert_eq!(latency.extra_stall_time(), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_hangs_counts_before_it_ends_and_up_to_a_limit() {
        let latency = DiskLatency::default();
        let _write = latency.time();
        advance(SLOW).await;
        assert_eq!(latency.extra_stall_time(), 4 * SLOW);
        advance(2 * MEMORY).await;
        assert_eq!(latency.extra_stall_time(), EXTRA_STALL_TIME_MAX);
    }
}
