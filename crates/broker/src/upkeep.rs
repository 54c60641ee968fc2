//! The broker's periodic work. One timer serves all partitions.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::settings::keys;
use highwater_storage::{Listed, Log, LogDirectory, StorageError};
use tokio::time::{Instant, sleep};

use crate::node::Node;
use crate::partition::Partition;

const REVIEW_INTERVAL: Duration = Duration::from_millis(200);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Partitions reviewed before other tasks get a turn.
const REVIEWS_PER_TURN: usize = 256;

/// Shrinks and expands ISRs as time passes.
pub(crate) async fn review_partitions(node: Arc<Node>) {
    let interval = REVIEW_INTERVAL.min(node.settings.get(&keys::REPLICA_LAG_MAX) / 2);
    loop {
        let due = Instant::now() + interval;
        tokio::time::sleep_until(due).await;
        // If this process was held up, its followers' fetches are still waiting to be read.
        if due.elapsed() > interval {
            continue;
        }
        let image = node.image();
        for (turn, partitions) in node.all_partitions().chunks(REVIEWS_PER_TURN).enumerate() {
            if turn > 0 {
                tokio::task::yield_now().await;
            }
            partitions
                .iter()
                .for_each(|partition| partition.review(&image));
        }
    }
}

/// Syncs full segments, records watermarks, and frees the space of deleted replicas.
pub(crate) async fn checkpoint(node: Arc<Node>) {
    let interval = node.settings.get(&keys::CHECKPOINT_INTERVAL);
    let mut written = vec![None; node.directories.len()];
    loop {
        sleep(interval).await;
        let flushing = node.flushing.clone().lock_owned().await;
        let restructuring = node.restructuring.clone().lock_owned().await;
        let shared = node.clone();
        let round = node.host.blocking(move || {
            let _flushing = flushing;
            let listings: Vec<_> = shared
                .directories
                .iter()
                .map(|directory| listing(&shared, directory))
                .collect();
            drop(restructuring);
            for ((directory, listing), written) in
                shared.directories.iter().zip(listings).zip(&mut written)
            {
                if let Err(error) = checkpoint_directory(&shared, directory, listing, written) {
                    shared.signals.write_failed(error);
                }
            }
            written
        });
        written = round.await;
    }
}

fn checkpoint_directory(
    node: &Node,
    directory: &Arc<LogDirectory>,
    listing: Vec<Listed>,
    written: &mut Option<Vec<Listed>>,
) -> Result<(), StorageError> {
    if written.as_ref() != Some(&listing) {
        directory.write_manifest(listing.clone())?;
        *written = Some(listing);
    }
    directory.empty_trash()?;
    flush(node, directory, Log::has_unsynced_segment)
}

/// After a failed write, finds out when the disks take writes again.
pub(crate) async fn probe_disks(node: Arc<Node>) {
    loop {
        node.signals.until_cannot_write().await;
        sleep(PROBE_INTERVAL).await;
        let directories = node.directories.clone();
        if node
            .host
            .blocking(move || {
                directories
                    .iter()
                    .all(|directory| directory.probe().is_ok())
            })
            .await
        {
            node.signals.writes_resumed();
        }
    }
}

fn partitions_in(node: &Node, directory: &Arc<LogDirectory>) -> Vec<Arc<Partition>> {
    let mut partitions = node.all_partitions();
    partitions.retain(|partition| Arc::ptr_eq(&partition.directory, directory));
    partitions
}

/// Complete only under the restructuring lock.
pub(crate) fn listing(node: &Node, directory: &Arc<LogDirectory>) -> Vec<Listed> {
    partitions_in(node, directory)
        .iter()
        .filter_map(|partition| partition.listing())
        .collect()
}

/// Flushes the directory's logs that are due. Blocks, and needs the flushing lock.
pub(crate) fn flush(
    node: &Node,
    directory: &Arc<LogDirectory>,
    is_due: fn(&Log) -> bool,
) -> Result<(), StorageError> {
    let partitions = partitions_in(node, directory);
    let flushes: Result<Vec<_>, _> = partitions
        .iter()
        .filter_map(|partition| partition.plan_flush(is_due))
        .collect();
    directory.flush(&flushes?)
}
