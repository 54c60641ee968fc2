//! Stores what the broker has seen. Its plain functions block.
//!
//! Each checkpoint saves the whole durably. What has changed since then is written at once
//! and without a sync, so a kill loses none of it and no failover waits for the disk. If
//! either write is lost, the broker only has less proof, and sets aside what it would have
//! deleted.

use std::collections::BTreeSet;
use std::sync::Arc;

use highwater_host::Host;
use highwater_storage::{LogDirectory, StorageError};
use parking_lot::Mutex;

use super::Seen;
use crate::partition::PartitionTable;
use crate::state::MetadataCache;

pub(crate) struct RollbackGuard {
    /// Never held while the disk is used.
    pub seen: Mutex<Seen>,
    /// Keeps the notes of `seen` in order.
    noting: Mutex<()>,
    partitions: Arc<PartitionTable>,
}

impl RollbackGuard {
    pub fn new(partitions: Arc<PartitionTable>) -> Self {
        Self {
            seen: Mutex::default(),
            noting: Mutex::default(),
            partitions,
        }
    }

    /// Call once the logs are open.
    pub fn load(&self) -> Result<(), StorageError> {
        let mut copies = Vec::new();
        for directory in &self.partitions.directories {
            copies.extend(directory.load_seen::<Seen>()?);
        }
        let held: BTreeSet<_> = self.partitions.ids();
        *self.seen.lock() = Seen::merge(copies, &held);
        Ok(())
    }

    /// Notes each change of the metadata, apart from applying it, which a disk that hangs must
    /// not hold up.
    pub async fn keep_notes(self: Arc<Self>, host: Host, metadata: Arc<MetadataCache>) {
        let mut applied = metadata.applied.subscribe();
        while applied.changed().await.is_ok() {
            let shared = self.clone();
            host.blocking(move || shared.note()).await;
        }
    }

    pub fn note(&self) {
        let _noting = self.noting.lock();
        let Some(news) = self.seen.lock().take_news() else {
            return;
        };
        for directory in &self.partitions.directories {
            directory.note_seen(&news);
        }
    }

    /// `saved` is the revision that the directory has. Needs the flush lock.
    pub fn save(&self, directory: &LogDirectory, saved: &mut u64) {
        let seen = self.seen.lock();
        if seen.bookmark.is_none() || seen.revision == *saved {
            return;
        }
        let whole = seen.clone();
        drop(seen);
        if directory.save_seen(&whole).is_ok() {
            *saved = whole.revision;
            let mut seen = self.seen.lock();
            seen.saved_revision = seen.saved_revision.max(whole.revision);
        }
    }
}
