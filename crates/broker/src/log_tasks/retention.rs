//! Deletes what has expired. One timer serves all partitions.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::settings::keys;
use tokio::time::{Instant, sleep, timeout};

use crate::controller_client::ControllerClient;
use crate::partition::PartitionTable;
use crate::state::{BrokerContext, MetadataCache};

/// A broker that is restarted because its disk is full should not wait a whole interval.
const FIRST_EXPIRY_DELAY: Duration = Duration::from_secs(30);

/// How often retention is applied while a disk is full, so that a lower limit soon makes room.
const FULL_DISK_INTERVAL: Duration = Duration::from_secs(5);

/// After a round that could not be sure of the limits.
const RETRY_DELAY: Duration = Duration::from_secs(10);

/// Partitions handled before other tasks get a turn.
const PARTITIONS_PER_TURN: usize = 256;

/// Applies retention, and forgets producers that have been idle for long.
pub(crate) async fn expire_logs(
    broker: Arc<BrokerContext>,
    metadata: Arc<MetadataCache>,
    partitions: Arc<PartitionTable>,
    controller: Arc<ControllerClient>,
) {
    let interval = broker.settings.get(&keys::RETENTION_INTERVAL);
    let mut pause = FIRST_EXPIRY_DELAY.min(interval);
    loop {
        let began = Instant::now();
        let disk_is_full = async {
            broker.signals.until_cannot_write().await;
            sleep(FULL_DISK_INTERVAL).await;
        };
        let _ = timeout(pause, disk_is_full).await;
        let elapsed_ms = began.elapsed().min(pause).as_millis() as i64;
        pause = interval;
        // The limits may have been raised meanwhile, and followers adopt a later leader's start.
        if !broker.signals.cannot_write() && !controller.are_settings_current().await {
            pause = RETRY_DELAY.min(interval);
            continue;
        }
        let producer_idle_max_ms =
            (broker.settings).live(&keys::PRODUCER_EXPIRATION_MS, &metadata.image());
        for chunk in partitions.all().chunks(PARTITIONS_PER_TURN) {
            let now_ms = broker.host.wall_clock_ms();
            for partition in chunk {
                partition.expire(now_ms, elapsed_ms, producer_idle_max_ms);
            }
            tokio::task::yield_now().await;
        }
    }
}
