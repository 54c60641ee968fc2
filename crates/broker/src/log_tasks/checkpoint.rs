//! Writes each directory's manifest, and does the disk work that has to wait for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use highwater_metadata::settings::keys;
use highwater_protocol::{Offset, PartitionId};
use highwater_storage::{Log, LogDirectory, ManifestEntry, StorageError};
use tokio::time::timeout;

use crate::partition::{Partition, PartitionTable};
use crate::rollback_guard::RollbackGuard;
use crate::state::{BrokerContext, MetadataCache, Round};

/// What the checkpoints know of one directory.
#[derive(Clone, Default)]
struct Ledger {
    listing: BTreeMap<PartitionId, ManifestEntry>,
    /// Whether the manifest is known to hold that.
    is_written: bool,
    /// The replicas that have been used since a checkpoint last succeeded. No other can have
    /// anything to sync or to delete.
    due: BTreeSet<PartitionId>,
    seen_revision: u64,
}

impl Ledger {
    /// Takes in the entry that a replica has now, if the directory holds it.
    fn update(&mut self, id: PartitionId, entry: Option<ManifestEntry>) {
        self.is_written &= self.listing.get(&id) == entry.as_ref();
        match entry {
            Some(entry) => self.listing.insert(id, entry),
            None => self.listing.remove(&id),
        };
    }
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
        let mut ledgers = vec![Ledger::default(); self.partitions.directories.len()];
        loop {
            let _ = timeout(interval, self.broker.signals.checkpoint.notified()).await;
            let (flush_lock, layout_lock) = self.partitions.lock_flush_and_layout().await;
            let shared = self.clone();
            let round = self.broker.host.blocking(move || {
                let _flush_lock = flush_lock;
                shared.review_used(&mut ledgers);
                drop(layout_lock);
                let mut has_failed = false;
                for (directory, ledger) in shared.partitions.directories.iter().zip(&mut ledgers) {
                    // A replica whose log could not be cut would be left out of the manifest.
                    if shared.broker.signals.has_failed() {
                        break;
                    }
                    if let Err(error) = shared.checkpoint_directory(directory, ledger) {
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
                ledgers
            });
            ledgers = round.await;
        }
    }

    /// Needs the layout lock.
    fn review_used(&self, ledgers: &mut [Ledger]) {
        let table = &self.partitions;
        for id in table.take_used(&self.broker.signals, Round::Checkpoint) {
            let partition = table.get(id);
            for (directory, ledger) in table.directories.iter().zip(&mut *ledgers) {
                let held = (partition.as_ref()).filter(|it| Arc::ptr_eq(&it.directory, directory));
                ledger.update(id, held.and_then(|partition| partition.listing()));
                ledger.due.extend(held.map(|_| id));
            }
        }
    }

    fn checkpoint_directory(
        &self,
        directory: &Arc<LogDirectory>,
        ledger: &mut Ledger,
    ) -> Result<(), StorageError> {
        let listed = if ledger.is_written {
            Ok(())
        } else {
            let listing = ledger.listing.values().cloned().collect();
            let _timed = self.broker.disk_latency.time();
            directory.write_manifest(listing)
        };
        ledger.is_written = listed.is_ok();
        let due = ledger.due.iter().filter_map(|&id| self.partitions.get(id));
        let due = Vec::from_iter(due.filter(|it| Arc::ptr_eq(&it.directory, directory)));

        // A full disk refuses the manifest, and only deleting makes room. If a crash follows,
        // the deleted segments count as damage until they expire again.
        let image = self.metadata.image();
        for partition in &due {
            let start = ledger.listing.get(&partition.id).map(|it| it.log_start);
            if let Some(start) = start.filter(|start| start.offset() > Offset(0)) {
                if listed.is_ok() {
                    partition.record_listing(&image, start);
                }
                partition.remove_expired(start)?;
            }
        }
        directory.empty_trash()?;
        listed?;
        self.rollback_guard
            .save(directory, &mut ledger.seen_revision);
        flush(directory, &due, Log::has_unsynced_segment)?;
        ledger.due.clear();
        Ok(())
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
