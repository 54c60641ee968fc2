//! Syncs a log's batches and nothing more, for `flush.messages`. Recovery finds them
//! beyond `log.state` as it would after any crash.

use std::sync::Arc;

use highwater_protocol::Offset;

use super::Log;
use super::state::Shared;
use crate::StorageError;
use crate::files::PooledFile;

/// The work of making a log durable up to where it stood.
pub struct DataSync {
    shared: Arc<Shared>,
    generation: u64,
    files: Vec<Arc<PooledFile>>,
    /// Whether a segment's name, and perhaps the log's own, may not be durable yet.
    syncs_names: bool,
    last_base: Offset,
    end: Offset,
}

impl Log {
    /// How far the log is known to survive a power cut, by its data syncs alone.
    pub fn durable_end(&self) -> Offset {
        self.durable_end
    }

    /// Counts as durable only what `log.state` covers.
    pub(crate) fn doubt_durability(&mut self) {
        self.durable_end = self.durable_end.min(self.synced_end());
    }

    pub fn plan_data_sync(&self) -> DataSync {
        let unsynced = &self.segments[self.segment_of(self.durable_end)..];
        let mut files: Vec<_> = unsynced
            .iter()
            .map(|segment| segment.file.clone())
            .collect();
        if self.durable_base.is_none() {
            files.push(self.shared.partition_metadata());
        }
        let last_base = self.active().extent.base;
        DataSync {
            shared: self.shared.clone(),
            generation: self.shared.generation(),
            files,
            syncs_names: self.durable_base != Some(last_base),
            last_base,
            end: self.end(),
        }
    }

    /// Takes note of a sync that succeeded, unless a truncation overtook it.
    pub fn record_data_sync(&mut self, sync: &DataSync) {
        if sync.is_current() {
            self.durable_end = self.durable_end.max(sync.end);
            self.durable_base = self.durable_base.max(Some(sync.last_base));
        }
    }
}

impl DataSync {
    fn is_current(&self) -> bool {
        self.shared.generation() == self.generation
    }

    /// Blocks.
    pub fn run(&self) -> Result<(), StorageError> {
        match self.sync() {
            // A file may be gone if the log was truncated or deleted meanwhile.
            Err(StorageError::Io { .. }) if !self.is_current() => Ok(()),
            result => result,
        }
    }

    fn sync(&self) -> Result<(), StorageError> {
        self.files.iter().try_for_each(|file| file.sync())?;
        if self.syncs_names {
            self.shared.sync_directory()?;
            self.shared.sync_own_name()?;
        }
        self.shared.storage.bulk_sync.check(&self.shared.path)
    }
}
