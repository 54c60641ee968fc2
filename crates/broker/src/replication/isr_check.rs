//! Checks the ISRs of the partitions that are not at rest. One timer serves them all.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::settings::keys;
use tokio::time::{Instant, timeout_at};
use tracing::info;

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
    let stall_max = broker.settings.get(&keys::REPLICA_STALL_MAX);
    loop {
        broker.signals.isr_checks.until_any().await;
        let due = Instant::now() + interval;
        let _ = timeout_at(due, broker.signals.late_peers.cut_off.notified()).await;
        // If this process was held up, its followers' fetches are still waiting to be read.
        if due.elapsed() > interval {
            continue;
        }
        // In this order, no partition is put to rest by metadata older than what listed it.
        let listed = broker.signals.isr_checks.take_now();
        let (image, extra_stall_time) = (metadata.image(), broker.disk_latency.extra_stall_time());
        let mut longest_stall = None;
        for (count, id) in (1..).zip(listed) {
            let stall = (partitions.get(id)).and_then(|it| it.check_isr(&image, extra_stall_time));
            // Records may be on their way to it, so it stays under watch.
            if let Some((_, follower)) = stall.filter(|&(stall, _)| stall >= interval) {
                broker.signals.exchanges.record(follower);
            }
            longest_stall = longest_stall.max(stall);
            if count % PARTITIONS_PER_TURN == 0 {
                tokio::task::yield_now().await;
            }
        }
        let Some((stall, follower)) = longest_stall else {
            continue;
        };
        let for_its_link = broker.signals.late_peers.extra_stall_time(follower);
        let limit = stall_max.saturating_add(extra_stall_time + for_its_link);
        if !stall_max.is_zero() && (limit / 2..limit).contains(&stall) {
            let (stall, limit) = (stall.as_millis(), limit.as_millis());
            info!("follower {follower} stood still for {stall} ms, against a limit of {limit} ms");
        }
    }
}
