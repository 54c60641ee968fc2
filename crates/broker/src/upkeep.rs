//! The broker's periodic work. One timer serves all partitions.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::settings::keys;
use highwater_protocol::Offset;
use highwater_storage::{Listed, Log, LogDirectory, StorageError};
use tokio::time::{Instant, sleep, timeout};

use crate::node::Node;
use crate::partition::Partition;

const REVIEW_INTERVAL: Duration = Duration::from_millis(200);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// A broker that is restarted because its disk is full should not wait a whole interval.
const FIRST_EXPIRY_DELAY: Duration = Duration::from_secs(30);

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
        let (image, allowance) = (node.image(), node.strain.allowance());
        for (count, id) in (1..).zip(node.signals.restless.take_now()) {
            if let Some(partition) = node.partition(id) {
                partition.review(&image, allowance);
            }
            if count % REVIEWS_PER_TURN == 0 {
                tokio::task::yield_now().await;
            }
        }
    }
}

/// Applies retention, and forgets producers that have been idle for long.
pub(crate) async fn expire_logs(node: Arc<Node>) {
    let interval = node.settings.get(&keys::RETENTION_INTERVAL);
    let producer_idle_max_ms = node.settings.get(&keys::PRODUCER_EXPIRATION_MS);
    let mut pause = FIRST_EXPIRY_DELAY.min(interval);
    loop {
        sleep(pause).await;
        let elapsed_ms = std::mem::replace(&mut pause, interval).as_millis() as i64;
        for partitions in node.all_partitions().chunks(REVIEWS_PER_TURN) {
            let now_ms = node.host.wall_clock_ms();
            for partition in partitions {
                partition.expire(now_ms, elapsed_ms, producer_idle_max_ms);
            }
            tokio::task::yield_now().await;
        }
    }
}

/// Syncs full segments, records watermarks and starts, and frees the space of what is deleted.
pub(crate) async fn checkpoint(node: Arc<Node>) {
    let interval = node.settings.get(&keys::CHECKPOINT_INTERVAL);
    let mut written = vec![None; node.directories.len()];
    loop {
        let _ = timeout(interval, node.signals.checkpoint.notified()).await;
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
                let checkpointed = match checkpoint_directory(&shared, directory, listing, written)
                {
                    Err(error) if !error.is_failed_sync() => {
                        shared.signals.write_failed(error);
                        make_room(&shared, directory)
                    }
                    checkpointed => checkpointed,
                };
                match checkpointed {
                    Err(error) => shared.signals.write_failed(error),
                    Ok(()) if !shared.signals.cannot_write() && !directory.has_trash() => {
                        directory.keep_reserve()
                    }
                    Ok(()) => {}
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
    let listed = if written.as_ref() == Some(&listing) {
        Ok(())
    } else {
        let _timed = node.strain.time();
        directory.write_manifest(listing.clone())
    };
    // A full disk refuses the manifest, and only deleting makes room. If a crash follows,
    // the deleted segments count as damage until they expire again.
    let image = node.image();
    for entry in listing
        .iter()
        .filter(|entry| entry.log_start.offset() > Offset(0))
    {
        if let Some(partition) = node.partition(entry.id) {
            if listed.is_ok() {
                partition.record_listing(&image, entry.log_start);
            }
            partition.remove_expired(entry.log_start)?;
        }
    }
    listed?;
    *written = Some(listing);
    directory.empty_trash()?;
    flush(node, directory, Log::has_unsynced_segment)
}

/// Deleting takes a little space first. The reserve is spent only when there is something
/// to delete, since appends would use it up.
fn make_room(node: &Node, directory: &Arc<LogDirectory>) -> Result<(), StorageError> {
    let mut partitions = partitions_in(node, directory);
    partitions.retain(|partition| partition.must_sync_to_delete());
    if partitions.is_empty() && !directory.has_trash() {
        return Ok(());
    }
    directory.release_reserve();
    for partition in partitions {
        let flush = partition.plan_flush(|_| true).transpose()?;
        directory.flush(flush.as_slice())?;
    }
    Ok(())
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
