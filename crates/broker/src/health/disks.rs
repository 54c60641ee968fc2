//! Notices a disk that hangs.

use std::sync::Arc;

use highwater_host::{Lane, now};
use highwater_metadata::settings::keys;
use tokio::time::sleep;
use tracing::{info, warn};

use super::{CHECKS, Health};
use crate::partition::PartitionTable;
use crate::state::BrokerContext;

/// A disk that hangs again soon after it recovered has to answer for twice as long as the
/// last time, up to this many times `log.dir.stall.time.max.ms`.
const CALM_MULTIPLE_MAX: u32 = 8;

/// The hangs before so many prompt checks in a row no longer count.
const CHECKS_TO_FORGET: u32 = 4 * CALM_MULTIPLE_MAX * CHECKS;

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
        let interval = self.broker.settings.get(&keys::DISK_STALL_MAX) / CHECKS;
        if interval.is_zero() {
            return;
        }
        let dead_after = self.broker.settings.get(&keys::REPLICA_LAG_MAX);
        let checks_until_dead = CHECKS.max(dead_after.div_duration_f64(interval) as u32);
        let (mut calm_checks, mut calm_checks_wanted) = (0_u32, 0);
        loop {
            let (directories, began, timed) = (
                self.partitions.directories.clone(),
                now(),
                self.broker.disk_latency.time(),
            );
            // The data lane's threads may all be busy with a disk that is fine.
            let touched = self.broker.host.on(Lane::Control).blocking(move || {
                directories.iter().for_each(|directory| directory.touch());
                drop(timed);
            });
            let mut checks = 0;
            while checks == 0
                || !touched.is_finished()
                || self.health.oldest_sync().is_some_and(|sync| sync <= began)
            {
                if checks == CHECKS && self.set_disk_state(DiskState::Hung) == DiskState::Prompt {
                    calm_checks_wanted =
                        (2 * calm_checks_wanted).clamp(CHECKS, CALM_MULTIPLE_MAX * CHECKS);
                    warn!("a disk hangs; giving up partitions until it answers again");
                }
                if checks == checks_until_dead {
                    self.set_disk_state(DiskState::Dead);
                }
                sleep(interval).await;
                checks += 1;
            }
            if checks > checks_until_dead {
                self.set_disk_state(DiskState::Hung);
            }

            // A disk that stutters does not get the partitions back between stalls.
            calm_checks = if checks == 1 {
                calm_checks.saturating_add(1)
            } else {
                0
            };
            if calm_checks >= calm_checks_wanted
                && self.set_disk_state(DiskState::Prompt) != DiskState::Prompt
            {
                info!("the disks answer again");
            }
            if calm_checks == CHECKS_TO_FORGET {
                calm_checks_wanted = 0;
            }
        }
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
