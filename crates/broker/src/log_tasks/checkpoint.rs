//! Writes each directory's manifest, and does the disk work that has to wait for it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use highwater_metadata::settings::keys;
use highwater_protocol::Offset;
use highwater_storage::{Log, LogDirectory, ManifestEntry, StorageError};
use tokio::time::timeout;

use crate::partition::{Partition, PartitionTable};
use crate::rollback_guard::RollbackGuard;
use crate::state::{BrokerContext, MetadataCache};

/// What a directory's files are known to hold.
#[derive(Clone, Default)]
struct Written {
    listing: Option<Vec<ManifestEntry>>,
    seen_revision: u64,
}

pub(crate) struct Checkpointer {
    pub broker: Arc<BrokerContext>,
    pub metadata: Arc<MetadataCache>,
    pub partitions: Arc<PartitionTable>,
    pub rollback_guard: Arc<RollbackGuard>,
}

impl Checkpointer {
    /// Syncs full segments, records watermarks and starts, and frees the space of what is deleted.
    pub async fn run(self: Arc<Self>) {
        let interval = self.broker.settings.get(&keys::CHECKPOINT_INTERVAL);
        let mut written = vec![Written::default(); self.partitions.directories.len()];
        loop {
            let _ = timeout(interval, self.broker.signals.checkpoint.notified()).await;
            let (flush_lock, layout_lock) = self.partitions.lock_flush_and_layout().await;
            let shared = self.clone();
            let round = self.broker.host.blocking(move || {
                let _flush_lock = flush_lock;
                let listings: Vec<_> = shared
                    .partitions
                    .directories
                    .iter()
                    .map(|directory| shared.partitions.listing(directory))
                    .collect();
                drop(layout_lock);
                let mut has_failed = false;
                for ((directory, listing), written) in shared
                    .partitions
                    .directories
                    .iter()
                    .zip(listings)
                    .zip(&mut written)
                {
                    if let Err(error) = shared.checkpoint_directory(directory, listing, written) {
                        has_failed = true;
                        shared.broker.signals.write_failed(error);
                    }
                    if shared.broker.signals.has_failed() {
                        break;
                    } else if shared.broker.signals.cannot_write() {
                        shared.make_room(directory);
                    } else {
                        directory.keep_reserve();
                    }
                }
                shared
                    .broker
                    .signals
                    .lacks_checkpoint
                    .store(has_failed, Ordering::Relaxed);
                written
            });
            written = round.await;
        }
    }

    fn checkpoint_directory(
        &self,
        directory: &Arc<LogDirectory>,
        listing: Vec<ManifestEntry>,
        written: &mut Written,
    ) -> Result<(), StorageError> {
        let listed = if written.listing.as_ref() == Some(&listing) {
            Ok(())
        } else {
            let _timed = self.broker.disk_latency.time();
            directory.write_manifest(listing.clone())
        };
        // A full disk refuses the manifest, and only deleting makes room. If a crash follows,
        // the deleted segments count as damage until they expire again.
        let image = self.metadata.image();
        for entry in listing
            .iter()
            .filter(|entry| entry.log_start.offset() > Offset(0))
        {
            if let Some(partition) = self.partitions.get(entry.id) {
                if listed.is_ok() {
                    partition.record_listing(&image, entry.log_start);
                }
                partition.remove_expired(entry.log_start)?;
            }
        }
        written.listing = listed.is_ok().then_some(listing);
        directory.empty_trash()?;
        listed?;
        self.rollback_guard
            .save(directory, &mut written.seen_revision);
        let partitions = self.partitions.in_directory(directory);
        flush(directory, &partitions, Log::has_unsynced_segment)
    }

    /// Deleting a segment can take a little room first: for its successor, and for `log.state`.
    /// The reserve is spent on nothing else, and each log gives back room for the next.
    fn make_room(&self, directory: &Arc<LogDirectory>) {
        for partition in self.partitions.in_directory(directory) {
            if !partition.needs_room_to_delete() {
                continue;
            }
            self.broker
                .signals
                .is_reserve_spent
                .store(true, Ordering::Relaxed);
            directory.release_reserve();
            match partition.delete_expired_now() {
                Ok(()) => self.broker.signals.checkpoint.notify_one(),
                Err(error) => self.broker.signals.write_failed(error),
            }
        }
    }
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
