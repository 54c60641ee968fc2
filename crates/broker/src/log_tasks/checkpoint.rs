//! The broker's periodic work. One timer serves all partitions.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use highwater_metadata::settings::keys;
use highwater_protocol::Offset;
use highwater_storage::{Log, LogDirectory, ManifestEntry, StorageError};
use tokio::time::{Instant, sleep, timeout};

use crate::node::Node;
use crate::partition::Partition;
use crate::rollback_guard;

const ISR_CHECK_INTERVAL: Duration = Duration::from_millis(200);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// A disk that fails again within this time is left alone for twice as long as before.
const RELAPSE_WINDOW: Duration = Duration::from_secs(60);
const RESUME_DELAY_MAX: Duration = Duration::from_secs(32);

/// A broker that is restarted because its disk is full should not wait a whole interval.
const FIRST_EXPIRY_DELAY: Duration = Duration::from_secs(30);

/// Partitions handled before other tasks get a turn.
const PARTITIONS_PER_TURN: usize = 256;

/// Shrinks and expands ISRs as time passes.
pub(crate) async fn check_isrs(node: Arc<Node>) {
    let interval = ISR_CHECK_INTERVAL.min(node.settings.get(&keys::REPLICA_LAG_MAX) / 2);
    loop {
        let due = Instant::now() + interval;
        tokio::time::sleep_until(due).await;
        // If this process was held up, its followers' fetches are still waiting to be read.
        if due.elapsed() > interval {
            continue;
        }
        let (image, extra_stall_time) = (node.image(), node.disk_latency.extra_stall_time());
        for (count, id) in (1..).zip(node.signals.isr_checks.take_now()) {
            if let Some(partition) = node.partition(id) {
                partition.check_isr(&image, extra_stall_time);
            }
            if count % PARTITIONS_PER_TURN == 0 {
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
        for partitions in node.all_partitions().chunks(PARTITIONS_PER_TURN) {
            let now_ms = node.host.wall_clock_ms();
            for partition in partitions {
                partition.expire(now_ms, elapsed_ms, producer_idle_max_ms);
            }
            tokio::task::yield_now().await;
        }
    }
}

/// What a directory's files are known to hold.
#[derive(Clone, Default)]
struct Written {
    listing: Option<Vec<ManifestEntry>>,
    seen_revision: u64,
}

/// Syncs full segments, records watermarks and starts, and frees the space of what is deleted.
pub(crate) async fn checkpoint(node: Arc<Node>) {
    let interval = node.settings.get(&keys::CHECKPOINT_INTERVAL);
    let mut written = vec![Written::default(); node.directories.len()];
    loop {
        let _ = timeout(interval, node.signals.checkpoint.notified()).await;
        let flush_lock = node.flush_lock.clone().lock_owned().await;
        let layout_lock = node.layout_lock.clone().lock_owned().await;
        let shared = node.clone();
        let round = node.host.blocking(move || {
            let _flush_lock = flush_lock;
            let listings: Vec<_> = shared
                .directories
                .iter()
                .map(|directory| listing(&shared, directory))
                .collect();
            drop(layout_lock);
            let mut has_failed = false;
            for ((directory, listing), written) in
                shared.directories.iter().zip(listings).zip(&mut written)
            {
                if let Err(error) = checkpoint_directory(&shared, directory, listing, written) {
                    has_failed = true;
                    shared.signals.write_failed(error);
                }
                if shared.signals.has_failed() {
                    break;
                } else if shared.signals.cannot_write() {
                    make_room(&shared, directory);
                } else {
                    directory.keep_reserve();
                }
            }
            shared
                .signals
                .lacks_checkpoint
                .store(has_failed, Ordering::Relaxed);
            written
        });
        written = round.await;
    }
}

fn checkpoint_directory(
    node: &Node,
    directory: &Arc<LogDirectory>,
    listing: Vec<ManifestEntry>,
    written: &mut Written,
) -> Result<(), StorageError> {
    let listed = if written.listing.as_ref() == Some(&listing) {
        Ok(())
    } else {
        let _timed = node.disk_latency.time();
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
    written.listing = listed.is_ok().then_some(listing);
    directory.empty_trash()?;
    listed?;
    rollback_guard::save(node, directory, &mut written.seen_revision);
    let partitions = partitions_in(node, directory);
    flush(directory, &partitions, Log::has_unsynced_segment)
}

/// Deleting a segment can take a little room first: for its successor, and for `log.state`.
/// The reserve is spent on nothing else, and each log gives back room for the next.
fn make_room(node: &Node, directory: &Arc<LogDirectory>) {
    for partition in partitions_in(node, directory) {
        if !partition.needs_room_to_delete() {
            continue;
        }
        node.signals.is_reserve_spent.store(true, Ordering::Relaxed);
        directory.release_reserve();
        match partition.delete_expired_now() {
            Ok(()) => node.signals.checkpoint.notify_one(),
            Err(error) => node.signals.write_failed(error),
        }
    }
}

/// After a failed write, finds out when the disks take writes again.
pub(crate) async fn probe_disks(node: Arc<Node>) {
    let (mut delay, mut resumed_at) = (PROBE_INTERVAL, None::<Instant>);
    loop {
        node.signals.until_cannot_write().await;
        delay = match resumed_at {
            Some(resumed_at) if resumed_at.elapsed() < RELAPSE_WINDOW => {
                RESUME_DELAY_MAX.min(2 * delay)
            }
            _ => PROBE_INTERVAL,
        };
        sleep(delay).await;
        while !takes_writes(&node).await {
            sleep(PROBE_INTERVAL).await;
        }
        node.signals.writes_resumed();
        resumed_at = Some(Instant::now());
    }
}

async fn takes_writes(node: &Arc<Node>) -> bool {
    // A probe must not take the room that a deletion has just been given.
    let flush_lock = node.flush_lock.clone().lock_owned().await;
    let shared = node.clone();
    let probing = node.host.blocking(move || {
        let _flush_lock = flush_lock;
        let (signals, directories) = (&shared.signals, &shared.directories);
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

pub(crate) fn partitions_in(node: &Node, directory: &Arc<LogDirectory>) -> Vec<Arc<Partition>> {
    let mut partitions = node.all_partitions();
    partitions.retain(|partition| Arc::ptr_eq(&partition.directory, directory));
    partitions
}

/// Complete only under the layout lock.
pub(crate) fn listing(node: &Node, directory: &Arc<LogDirectory>) -> Vec<ManifestEntry> {
    partitions_in(node, directory)
        .iter()
        .filter_map(|partition| partition.listing())
        .collect()
}

/// Flushes those of these logs of the directory that are due. Blocks, and needs the flush lock.
pub(crate) fn flush(
    directory: &LogDirectory,
    partitions: &[Arc<Partition>],
    is_due: fn(&Log) -> bool,
) -> Result<(), StorageError> {
    let flushes: Result<Vec<_>, _> = partitions
        .iter()
        .filter_map(|partition| partition.plan_flush(is_due))
        .collect();
    directory.flush(&flushes?)
}
