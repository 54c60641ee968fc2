//! Makes logs durable up to where they stood, and records that in `log.state`.

use std::iter::once;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_protocol::Offset;

use super::Log;
use super::state::{STATE_FILE, Shared, State};
use crate::error::At;
use crate::files::PooledFile;
use crate::{Storage, StorageError};

const STAGED_FILE: &str = "log.state.staged";

/// The work of syncing one log. Only one flush of a log may run at a time.
pub struct Flush {
    shared: Arc<Shared>,
    generation: u64,
    files: Vec<Arc<PooledFile>>,
    /// Absent if `log.state` is up to date.
    state: Option<State>,
}

impl Log {
    /// Whether a segment that is no longer written to awaits its sync, or a damaged one
    /// does. Recovery is sure to keep what follows damage only if `log.state` covers it.
    /// A closed segment also waits for the markers of its transactions.
    pub fn has_unsynced_segment(&self) -> bool {
        let (synced_end, active) = (self.synced_end(), self.active().extent);
        synced_end < active.base
            || !self.transactions().spanning_from(synced_end).is_empty()
            || (synced_end < active.end && self.shared.damaged.lock().contains(&active.base))
    }

    pub fn is_synced(&self) -> bool {
        self.synced_end() == self.end() && !self.has_news
    }

    pub(super) fn synced_end(&self) -> Offset {
        self.shared.saved_end().unwrap_or(self.base())
    }

    pub fn plan_flush(&mut self) -> Result<Flush, StorageError> {
        let state = if self.is_synced() {
            None
        } else {
            Some(self.state()?)
        };
        let mut flush = Flush {
            state,
            ..self.plan_sync()
        };
        if let Some(state) = &mut self.transactional {
            flush.files.extend(state.aborts.take_unsynced());
        }
        Ok(flush)
    }

    /// A flush that needs no space on disk, since it leaves `log.state` as it is.
    pub(crate) fn plan_sync(&self) -> Flush {
        let unsynced = &self.segments[self.segment_of(self.synced_end())..];
        let mut files: Vec<_> = unsynced
            .iter()
            .flat_map(|segment| segment.files())
            .collect();
        if !self.has_saved_state() {
            files.push(self.shared.partition_metadata());
        }
        let (shared, generation) = (self.shared.clone(), self.shared.generation());
        Flush {
            shared,
            generation,
            files,
            state: None,
        }
    }
}

impl Flush {
    /// Runs the flushes of logs in the log directory `root`.
    pub(crate) fn run_all(
        storage: &Storage,
        root: &Path,
        flushes: &[Self],
    ) -> Result<(), StorageError> {
        if flushes.is_empty() {
            return Ok(());
        }
        // `syncfs` only makes the syncs after it cheap. It proves nothing, since it does not
        // reach a FUSE server, and reports no error before Linux 5.8.
        let write_in_bulk = || {
            if flushes.len() < storage.disk().bulk_sync_files_min() {
                return Ok(());
            }
            storage.bulk_sync.run(storage.disk(), root)
        };

        // No `log.state` may become durable before all that it describes.
        flushes.iter().try_for_each(Self::stage)?;
        let written = write_in_bulk();
        let synced = flushes
            .iter()
            .map(|flush| flush.unless_void(flush.sync_files()));
        run_through(once(written).chain(synced))?;
        storage.disk().sync_directory(root).synced(root)?;

        if flushes.iter().any(|flush| flush.state.is_some()) {
            storage.bulk_sync.wait_and_check(root)?;
        }

        // A log counts as synced from its rename on, so another's failure must not skip its sync.
        let published = flushes.iter().try_for_each(Self::publish);
        let renamed = flushes.iter().filter(|flush| flush.state.is_some());
        let synced = renamed.map(|flush| flush.unless_void(flush.shared.sync_directory()));
        run_through(once(published).chain(synced))
    }

    fn staged_path(&self) -> PathBuf {
        self.shared.path.join(STAGED_FILE)
    }

    fn stage(&self) -> Result<(), StorageError> {
        if let Some(state) = &self.state
            && let Some(_saving) = self.shared.lock_if_current(self.generation)
        {
            let path = self.staged_path();
            let file = self
                .shared
                .storage
                .disk()
                .create(&path)
                .at("create", &path)?;
            file.write_at(0, &state.encode()).at("write", &path)?;
        }
        Ok(())
    }

    fn sync_files(&self) -> Result<(), StorageError> {
        run_through(self.files.iter().map(|file| file.sync()))?;
        if self.state.is_some() {
            self.shared.storage.files.file(self.staged_path()).sync()?;
        }
        self.shared.sync_directory()
    }

    fn publish(&self) -> Result<(), StorageError> {
        if let Some(State { end, .. }) = self.state
            && let Some(_saving) = self.shared.lock_if_current(self.generation)
        {
            let path = self.shared.path.join(STATE_FILE);
            self.shared
                .storage
                .disk()
                .rename(&self.staged_path(), &path)
                .at("write", &path)?;
            self.shared.set_saved_end(end);
        }
        Ok(())
    }

    /// A file may be gone if the log was truncated or deleted meanwhile.
    fn unless_void(&self, result: Result<(), StorageError>) -> Result<(), StorageError> {
        match result {
            Err(StorageError::Io { .. }) if self.shared.generation() != self.generation => Ok(()),
            result => result,
        }
    }
}

/// Goes on after a failure, because only a file's own failed sync drops the cached pages
/// that the disk lacks. A failed sync outranks any other error.
fn run_through(syncs: impl Iterator<Item = Result<(), StorageError>>) -> Result<(), StorageError> {
    let errors = syncs.filter_map(Result::err);
    let gravest = errors.min_by_key(|error| !error.is_failed_sync());
    gravest.map_or(Ok(()), Err)
}
