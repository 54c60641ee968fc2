//! Checks the ISRs of the partitions that are not at rest. One timer serves them all.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::settings::keys;
use tokio::time::Instant;

use crate::partition::PartitionTable;
use crate::state::{BrokerContext, MetadataCache};

const ISR_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Partitions handled before other tasks get a turn.
const PARTITIONS_PER_TURN: usize = 256;

/// Shrinks and expands ISRs as time passes.
pub(crate) async fn check_isrs(
    broker: Arc<BrokerContext>,
    metadata: Arc<MetadataCache>,
    partitions: Arc<PartitionTable>,
) {
    let interval = ISR_CHECK_INTERVAL.min(broker.settings.get(&keys::REPLICA_LAG_MAX) / 2);
    loop {
        let due = Instant::now() + interval;
        tokio::time::sleep_until(due).await;
        // If this process was held up, its followers' fetches are still waiting to be read.
        if due.elapsed() > interval {
            continue;
        }
        let (image, extra_stall_time) = (metadata.image(), broker.disk_latency.extra_stall_time());
        for (count, id) in (1..).zip(broker.signals.isr_checks.take_now()) {
            if let Some(partition) = partitions.get(id) {
                partition.check_isr(&image, extra_stall_time);
            }
            if count % PARTITIONS_PER_TURN == 0 {
                tokio::task::yield_now().await;
            }
        }
    }
}
