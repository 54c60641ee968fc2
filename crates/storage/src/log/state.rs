//! `log.state`: the whole log as it stood when it was last synced.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};

use highwater_protocol::Offset;
use highwater_protocol::sealed::{Sealed, UnsealError, seal, unseal};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tracing::error;

use super::Log;
use super::compaction_progress::CompactionProgress;
use crate::epochs::Epochs;
use crate::error::At;
use crate::extent::SavedSegment;
use crate::files::PooledFile;
use crate::producers::Producers;
use crate::segment::Segment;
use crate::transactions::{Digest, Transactions};
use crate::{Storage, StorageError};

pub(super) const STATE_FILE: &str = "log.state";
pub(crate) const PARTITION_METADATA_FILE: &str = "partition.metadata";

/// Its encoding is version 1, which is frozen.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct State {
    pub start: Offset,
    pub end: Offset,
    pub segments: Vec<SavedSegment>,
    pub epochs: Epochs,
    pub producers: Producers,
    pub cleaning: CompactionProgress,
    #[serde(skip)]
    pub transactional: Option<SavedTransactions>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SavedTransactions {
    pub transactions: Transactions,
    /// Each `.txnindex`, by its segment's base offset.
    pub indexes: BTreeMap<Offset, Digest>,
}

impl SavedTransactions {
    pub fn new(transactions: Transactions) -> Self {
        Self {
            transactions,
            indexes: BTreeMap::new(),
        }
    }
}

/// Only a log that has had a transactional batch has this version, so that a release
/// without transactions can still read every other.
#[derive(Serialize, Deserialize)]
struct Version2<'a>(Cow<'a, State>, Cow<'a, SavedTransactions>);

impl Sealed for Version2<'_> {
    const MAGIC: [u8; 4] = State::MAGIC;
    const VERSION: u16 = 2;
}

impl Sealed for State {
    const MAGIC: [u8; 4] = *b"HWLS";
    const VERSION: u16 = 1;
}

impl State {
    pub fn empty(start: Offset) -> Self {
        Self {
            start,
            end: start,
            segments: vec![SavedSegment::empty(start)],
            cleaning: CompactionProgress::default(),
            epochs: Epochs::default(),
            producers: Producers::default(),
            transactional: None,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        match &self.transactional {
            None => seal(self),
            Some(saved) => seal(&Version2(Cow::Borrowed(self), Cow::Borrowed(saved))),
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, UnsealError> {
        match unseal(bytes) {
            Err(UnsealError::Version(_)) => unseal(bytes).map(|Version2(state, saved)| Self {
                transactional: Some(saved.into_owned()),
                ..state.into_owned()
            }),
            first_version => first_version,
        }
    }

    /// A good checksum shows only that this is what was written.
    pub fn is_possible(&self) -> bool {
        let follows = |pair: &[SavedSegment]| pair[0].extent.end == pair[1].extent.base;
        let (Some(first), Some(last)) = (self.segments.first(), self.segments.last()) else {
            return false;
        };
        self.end == last.extent.end
            && (first.extent.base..=self.end).contains(&self.start)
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
    /// Whether the directory has been moved away.
    is_retired: AtomicBool,
    /// Where `log.state` ends, or -1 if there is none.
    saved_end: AtomicI64,
    /// The latest revision that was given to a rewritten segment.
    revision: AtomicU64,
    /// Held while `log.state` changes.
    saving: Mutex<()>,
    /// The base offsets of the segments in which damage was found and is not yet repaired.
    pub damaged: Mutex<BTreeSet<Offset>>,
}

impl Shared {
    pub fn new(storage: Storage, path: &Path, saved_end: Option<Offset>, revision: u64) -> Self {
        Self {
            storage,
            path: path.to_owned(),
            generation: AtomicU64::new(0),
            is_retired: AtomicBool::new(false),
            saved_end: AtomicI64::new(Offset::to_wire(saved_end)),
            revision: AtomicU64::new(revision),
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

    pub fn retire(&self) {
        let _saving = self.void_jobs();
        self.is_retired.store(true, Ordering::SeqCst);
    }

    /// Voids the jobs on these segments, once any patch has finished with their names.
    pub fn retire_segments(&self, segments: &[Segment]) {
        let _saving = self.saving.lock();
        segments.iter().for_each(|segment| segment.file.retire());
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::SeqCst)
    }

    /// Locks `log.state` for a job of `generation`, unless that job is void.
    pub fn lock_if_current(&self, generation: u64) -> Option<MutexGuard<'_, ()>> {
        Some(self.saving.lock()).filter(|_| self.generation() == generation)
    }

    pub fn new_revision(&self) -> u64 {
        self.revision
            .fetch_add(1, Ordering::Relaxed)
            .wrapping_add(1)
    }

    pub fn read_state(&self) -> Result<State, StorageError> {
        let path = self.path.join(STATE_FILE);
        let saved = self.storage.disk().read(&path).at("read", &path)?;
        State::decode(&saved.unwrap_or_default())
            .map_err(|error| StorageError::unusable(&path, error))
    }

    /// Durably replaces `log.state`. After any error but a failed sync, it is unchanged.
    pub fn write_state(&self, state: &State) -> Result<(), StorageError> {
        let staged = self.stage_state(state)?;
        staged.sync()?;
        self.storage.bulk_sync.check(&self.path)?;
        staged.rename(&self.path.join(STATE_FILE))?;
        self.storage
            .disk()
            .sync_directory(&self.path)
            .synced(&self.path)?;
        self.set_saved_end(state.end);
        Ok(())
    }

    /// Takes the room for a `log.state` like this one, until the next is written.
    pub fn take_room_for(&self, state: &State) -> Result<(), StorageError> {
        let _saving = self.saving.lock();
        self.stage_state(state).map(drop)
    }

    fn stage_state(&self, state: &State) -> Result<Arc<PooledFile>, StorageError> {
        // Not the name that a flush stages under, since one may be under way.
        let path = self.path.join(STATE_FILE).with_added_extension("tmp");
        let staged = self.storage.files.file(path);
        staged.create()?;
        staged.write_at(0, &state.encode())?;
        Ok(staged)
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

    /// Until then a power cut can take a new log's directory, with all that was synced in it.
    pub fn sync_own_name(&self) -> Result<(), StorageError> {
        match self.path.parent() {
            Some(root) => self.storage.disk().sync_directory(root).synced(root),
            None => Ok(()),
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
            && !segment.file.is_retired()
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
        if let Some(state) = &mut self.transactional {
            (self.segments.iter()).try_for_each(|segment| state.aborts.write(segment))?;
        }
        self.has_news = false;
        Ok(State {
            start: self.start,
            end: self.end(),
            cleaning: self.cleaning.clone(),
            segments: self
                .segments
                .iter_mut()
                .map(Segment::save)
                .collect::<Result<_, _>>()?,
            epochs: self.epochs.clone(),
            producers: self.producers.clone(),
            transactional: self.transactional.as_ref().map(|state| SavedTransactions {
                transactions: state.transactions.clone(),
                indexes: state.aborts.digests(),
            }),
        })
    }
}
