//! Runs the syncs that `flush.messages` calls for. Whatever is written during one round
//! is served by the next, however many writes that is.

use std::sync::Arc;

use crate::node::Node;
use crate::partition::Partition;

/// File systems share one journal commit among syncs that overlap.
const PARALLEL_SYNCS_MAX: usize = 8;

pub(crate) async fn sync_due_logs(node: Arc<Node>) {
    loop {
        let due = node.signals.syncs.take().await;
        sync(
            &node,
            due.into_iter()
                .filter_map(|id| node.partition(id))
                .collect(),
        )
        .await;
    }
}

pub(crate) async fn sync(node: &Arc<Node>, partitions: Vec<Arc<Partition>>) {
    if partitions.is_empty() {
        return;
    }
    let shares = partitions.chunks(partitions.len().div_ceil(PARALLEL_SYNCS_MAX));
    let start = |share: &[Arc<Partition>]| {
        let (shared, share) = (node.clone(), share.to_vec());
        node.host.blocking(move || {
            let image = shared.image();
            for partition in share {
                let _watched = shared.health.watch_sync();
                if let Err(error) = partition.sync(&image) {
                    shared.signals.write_failed(error);
                }
            }
        })
    };
    for running in shares.map(start).collect::<Vec<_>>() {
        running.await;
    }
}
