//! Notices a disk that hangs.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use highwater_host::{Lane, now};
use highwater_metadata::liveness::{Delays, OUTAGE, may_cut_short};
use highwater_metadata::settings::keys;
use tokio::time::sleep;
use tracing::{info, warn};

use super::{CHECKS, Health};
use crate::partition::{Partition, PartitionTable};
use crate::state::BrokerContext;

/// A disk that hangs again soon after it recovered has to answer for twice as long as the
/// last time, up to this many times `log.dir.stall.time.max.ms`.
const CALM_MULTIPLE_MAX: u32 = 8;

/// The hangs before a calm of so many times that setting no longer count.
const CALM_MULTIPLE_TO_FORGET: u32 = 4 * CALM_MULTIPLE_MAX;

/// How often the disk is checked while records flow.
const CLOSE_INTERVAL: Duration = Duration::from_millis(200);

/// However prompt it has been, a disk may take this long.
const HANG_MIN: Duration = Duration::from_millis(800);

const LOOK_TIMEOUT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum DiskState {
    #[default]
    Prompt,
    /// A write took too long, which an overloaded disk can also cause.
    Hung,
    /// One write has been outstanding for as long as a follower may lag.
    Dead,
}

pub(crate) struct DiskWatchdog {
    pub broker: Arc<BrokerContext>,
    pub partitions: Arc<PartitionTable>,
    pub health: Arc<Health>,
}

impl DiskWatchdog {
    /// Watches what a write depends on: buffered writes, and the syncs that producers wait for.
    /// Other syncs may take long on a busy disk, and hold up no one.
    pub async fn run(self) {
        let timeout = self.broker.settings.get(&keys::DISK_STALL_MAX);
        let interval = timeout / CHECKS;
        if interval.is_zero() {
            return;
        }
        let (mut calm, mut calm_wanted) = (Duration::ZERO, Duration::ZERO);
        let mut delays = Delays::default();
        loop {
            let is_close = may_cut_short(&keys::DISK_STALL_MAX, timeout)
                && self.broker.signals.exchanges.is_any_within(OUTAGE);
            let (step, limit) = if is_close {
                delays.note(self.broker.disk_latency.slowest_within(OUTAGE));
                let limit = delays.limit(HANG_MIN, timeout);
                (CLOSE_INTERVAL.min(interval), limit)
            } else {
                (interval, timeout)
            };
            let was_prompt = !self.health.is_disk_hung();
            let delay = self.check(step, limit, timeout).await;
            delays.note(std::mem::take(&mut *self.health.slowest_sync.lock()));
            if is_close {
                delays.record(delay, step);
            }
            if was_prompt && self.health.is_disk_hung() {
                let longest = timeout.saturating_mul(CALM_MULTIPLE_MAX);
                calm_wanted = calm_wanted.saturating_mul(2).clamp(timeout, longest);
            } else if was_prompt && delay > limit / 2 {
                let (delay, limit) = (delay.as_millis(), limit.as_millis());
                info!("a disk was silent for {delay} ms, against a limit of {limit} ms");
            }

            // A disk that stutters does not get the partitions back between stalls.
            calm = match delay < interval {
                true => calm + step,
                false => Duration::ZERO,
            };
            if calm >= calm_wanted && self.set_disk_state(DiskState::Prompt) != DiskState::Prompt {
                info!("the disks answer again");
            }
            if calm >= timeout.saturating_mul(CALM_MULTIPLE_TO_FORGET) {
                calm_wanted = Duration::ZERO;
            }
        }
    }

    /// Writes to each disk, and returns the delay of that or of an earlier sync. It looks after
    /// each `step` and counts those, so that a pause of this process adds only one.
    async fn check(&self, step: Duration, limit: Duration, timeout: Duration) -> Duration {
        let dead_after = timeout.max(self.broker.settings.get(&keys::REPLICA_LAG_MAX));
        let (directories, began, timed) = (
            self.partitions.directories.clone(),
            now(),
            self.broker.disk_latency.time(),
        );
        // The data lane's threads may all be busy with a disk that is fine.
        let touched = self.broker.host.on(Lane::Control).blocking(move || {
            directories.iter().for_each(|directory| directory.touch());
            drop(timed);
            now() - began
        });

        let mut waited = Duration::ZERO;
        sleep(step).await;
        while !touched.is_finished() || self.health.oldest_sync().is_some_and(|sync| sync <= began)
        {
            waited += step;
            self.health.is_disk_late.store(true, Ordering::Relaxed);
            let is_hung = waited >= timeout
                || (waited >= limit
                    && self.is_alone_at_a_standstill(limit)
                    && self.holds_up_a_write().await);
            if is_hung && !self.health.is_disk_hung() {
                self.set_disk_state(DiskState::Hung);
                warn!("a disk hangs; giving up partitions until it answers again");
            }
            if waited >= dead_after {
                self.set_disk_state(DiskState::Dead);
            }
            sleep(step).await;
        }
        self.health.is_disk_late.store(false, Ordering::Relaxed);
        self.health.set_other_disks_prompt(false);
        if waited >= dead_after {
            self.set_disk_state(DiskState::Hung);
        }
        touched.await.clamp(waited, waited + step)
    }

    /// A disk that is only overloaded lets some records through, and storage that the brokers
    /// share holds up all of them.
    fn is_alone_at_a_standstill(&self, limit: Duration) -> bool {
        !self.broker.signals.exchanges.is_any_within(limit / 2)
            && self.health.are_other_disks_prompt.load(Ordering::Relaxed)
    }

    /// Whether a write waits for a sync, for a partition's lock or for the data lane. Records also
    /// stop when nobody sends any.
    async fn holds_up_a_write(&self) -> bool {
        if self.health.oldest_sync().is_some() {
            return true;
        }
        let partitions = self.partitions.clone();
        let looking = (self.broker.host)
            .spawn(async move { !partitions.matching(Partition::is_locked).is_empty() });
        tokio::time::timeout(LOOK_TIMEOUT, looking)
            .await
            .unwrap_or(true)
    }

    /// Returns the state before.
    fn set_disk_state(&self, state: DiskState) -> DiskState {
        let before = std::mem::replace(&mut *self.health.disk.lock(), state);
        if before != state {
            self.broker.signals.heartbeat.notify_one();
        }
        before
    }
}
