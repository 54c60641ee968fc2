//! `log.state`: the whole log as it stood when it was last synced.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use highwater_protocol::Offset;
use highwater_protocol::sealed::Sealed;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use tracing::error;

use super::Log;
use crate::directory::PARTITION_METADATA_FILE;
use crate::epochs::Epochs;
use crate::error::At;
use crate::files::PooledFile;
use crate::producers::Producers;
use crate::segment::{SavedSegment, Segment};
use crate::{Storage, StorageError};

pub(super) const STATE_FILE: &str = "log.state";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct State {
    pub segments: Vec<SavedSegment>,
    pub epochs: Epochs,
    pub producers: Producers,
}

impl Sealed for State {
    const MAGIC: [u8; 4] = *b"HWLS";
    const VERSION: u16 = 1;
}

impl State {
    pub fn empty(start: Offset) -> Self {
        Self {
            segments: vec![SavedSegment::empty(start)],
            epochs: Epochs::default(),
            producers: Producers::default(),
        }
    }

    /// A good checksum shows only that this is what was written.
    pub fn is_possible(&self) -> bool {
        let follows = |pair: &[SavedSegment]| pair[0].extent.end == pair[1].extent.base;
        !self.segments.is_empty()
            && self.segments.iter().all(SavedSegment::is_possible)
            && self.segments.windows(2).all(follows)
    }
}

/// What a log shares with the jobs that work on it outside its lock.
pub(super) struct Shared {
    pub storage: Storage,
    pub path: PathBuf,
    /// Rises before any byte of the log is replaced or removed. A job that finds it
    /// changed is void.
    generation: AtomicU64,
    /// Where `log.state` ends, or -1 if there is none.
    saved_end: AtomicI64,
    /// Held while `log.state` changes.
    saving: Mutex<()>,
    /// The base offsets of the segments in which damage was found and is not yet repaired.
    pub damaged: Mutex<BTreeSet<Offset>>,
}

impl Shared {
    pub fn new(storage: Storage, path: &Path, saved_end: Option<Offset>) -> Self {
        Self {
            storage,
            path: path.to_owned(),
            generation: AtomicU64::new(0),
            saved_end: AtomicI64::new(Offset::to_wire(saved_end)),
            saving: Mutex::new(()),
            damaged: Mutex::default(),
        }
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::SeqCst)
    }

    /// Voids every job under way, and keeps them from `log.state` while the guard lives.
    pub fn void_jobs(&self) -> MutexGuard<'_, ()> {
        let guard = self.saving.lock();
        self.generation.fetch_add(1, Ordering::SeqCst);
        guard
    }

    /// Locks `log.state` for a job of `generation`, unless that job is void.
    pub fn lock_if_current(&self, generation: u64) -> Option<MutexGuard<'_, ()>> {
        Some(self.saving.lock()).filter(|_| self.generation() == generation)
    }

    pub fn partition_metadata(&self) -> Arc<PooledFile> {
        self.storage
            .files
            .file(self.path.join(PARTITION_METADATA_FILE))
    }

    /// A directory that has been moved away has not failed to sync.
    pub fn sync_directory(&self) -> Result<(), StorageError> {
        match self.storage.disk().sync_directory(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(error).at("open", &self.path),
            result => result.synced(&self.path),
        }
    }

    /// Passes on the result of reading a segment, and notes any damage that it shows.
    pub fn inspect<T>(
        &self,
        segment: &Segment,
        result: Result<T, StorageError>,
    ) -> Result<T, StorageError> {
        if let Err(error) = &result
            && error.is_damage()
            && self.damaged.lock().insert(segment.extent.base)
        {
            error!("{error}");
        }
        result
    }

    pub fn saved_end(&self) -> Option<Offset> {
        Offset::from_wire(self.saved_end.load(Ordering::SeqCst))
    }

    pub fn set_saved_end(&self, end: Offset) {
        self.saved_end.store(end.0, Ordering::SeqCst);
    }
}

impl Log {
    /// Whether the log has a `log.state`, which it then has for good.
    pub fn has_saved_state(&self) -> bool {
        self.shared.saved_end().is_some()
    }

    /// The base offsets of the segments that need repair.
    pub fn damaged_segments(&self) -> Vec<Offset> {
        let mut damaged = self.shared.damaged.lock();
        // A read can mark a segment just after a truncation has removed it.
        damaged.retain(|&base| self.segments[self.segment_of(base)].extent.base == base);
        damaged.iter().copied().collect()
    }

    /// Takes up a repair that an earlier process did not finish.
    pub(crate) fn suspect(&self, bases: &[Offset]) {
        self.shared.damaged.lock().extend(bases);
    }

    /// Writes out the indexes, and describes the log as it stands.
    pub(super) fn state(&mut self) -> Result<State, StorageError> {
        Ok(State {
            segments: self
                .segments
                .iter_mut()
                .map(Segment::save)
                .collect::<Result<_, _>>()?,
            epochs: self.epochs.clone(),
            producers: self.producers.clone(),
        })
    }
}
