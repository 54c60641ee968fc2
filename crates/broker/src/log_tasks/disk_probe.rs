//! Probes the disks while they refuse writes.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::partition::PartitionTable;
use crate::state::BrokerContext;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// A disk that fails again within this time is left alone for twice as long as before.
const RELAPSE_WINDOW: Duration = Duration::from_secs(60);
const RESUME_DELAY_MAX: Duration = Duration::from_secs(32);

pub(crate) struct DiskProbe {
    pub broker: Arc<BrokerContext>,
    pub partitions: Arc<PartitionTable>,
}

impl DiskProbe {
    /// After a failed write, finds out when the disks take writes again.
    pub async fn run(self: Arc<Self>) {
        let (mut delay, mut resumed_at) = (PROBE_INTERVAL, None::<Instant>);
        loop {
            self.broker.signals.until_cannot_write().await;
            delay = match resumed_at {
                Some(resumed_at) if resumed_at.elapsed() < RELAPSE_WINDOW => {
                    RESUME_DELAY_MAX.min(2 * delay)
                }
                _ => PROBE_INTERVAL,
            };
            sleep(delay).await;
            while !self.takes_writes().await {
                sleep(PROBE_INTERVAL).await;
            }
            self.broker.signals.writes_resumed();
            resumed_at = Some(Instant::now());
        }
    }

    async fn takes_writes(self: &Arc<Self>) -> bool {
        // A probe must not take the room that a deletion has just been given.
        let flush_lock = self.partitions.lock_flush().await;
        let shared = self.clone();
        let probing = self.broker.host.blocking(move || {
            let _flush_lock = flush_lock;
            let (signals, directories) = (&shared.broker.signals, &shared.partitions.directories);
            let have_room = || {
                directories
                    .iter()
                    .all(|directory| directory.probe().is_ok())
            };
            if !have_room() {
                return false;
            }
            if signals.lacks_checkpoint.load(Ordering::Relaxed) {
                signals.checkpoint.notify_one();
                return false;
            }
            // Followers would fill the disk again before a checkpoint restored the reserve.
            directories
                .iter()
                .for_each(|directory| directory.keep_reserve());
            have_room()
        });
        probing.await
    }
}
