//! One replica's log: appending to it, and what it knows without reading.
//!
//! Invariants: offsets are consecutive, from batch to batch and from segment to segment,
//! and leader epochs never fall. The batch checksum covers neither, so these checks
//! stand in for it. Compaction keeps them, by leaving an empty batch for what it removes.

mod compaction;
mod compaction_plan;
mod compaction_progress;
mod flush;
mod holes;
mod lost_markers;
mod outcomes;
mod read;
mod rebuild;
mod recover;
mod replace;
mod retain;
mod salvage;
mod scrub;
mod search;
mod start_state;
mod state;
mod sync;
#[cfg(test)]
mod tests;
mod transaction_rebuild;
mod transactions;
mod truncate;

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use highwater_protocol::batch::{Batch, BatchError, BatchHeader, ValidBatch, batches, empty_batch};
use highwater_protocol::{EpochEnd, LeaderEpoch, Offset};

pub use compaction::{Compacted, Compaction};
pub use compaction_progress::CompactionRules;
pub use flush::Flush;
pub use holes::{DamagedSegment, Hole};
pub use read::{ColdRead, Read};
pub use rebuild::{RebuildStep, SegmentRebuild};
pub use replace::Replacement;
pub use retain::{Expired, Retention, Start};
pub use scrub::{Scrub, Scrubbed};
pub use search::{TimeSearch, Timestamped};
pub use start_state::{LogStartState, StartTransactions};
pub(crate) use state::PARTITION_METADATA_FILE;
pub use sync::DataSync;
pub use transaction_rebuild::TransactionRebuild;
pub use transactions::ProducerState;

use crate::epochs::Epochs;
use crate::extent::SavedSegment;
use crate::producers::Producers;
use crate::segment::Segment;
use crate::settings::LogSettings;
use crate::tail::Tail;
use crate::transactions::Role;
use crate::{SequenceError, Storage, StorageError, Written};
use compaction_progress::CompactionProgress;
use state::{Shared, State};
use transactions::Transactional;

/// A batch is copied for the tail if keeping it would pin this many times its size.
const PINNED_RATIO_MAX: usize = 16;

/// Why a leader's batches were not all copied. Those before the fault may have been.
#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("a batch at offset {offset} of epoch {epoch} does not continue the log")]
    OutOfPlace { offset: Offset, epoch: LeaderEpoch },
    #[error(transparent)]
    Storage(#[from] StorageError),
}

pub struct Log {
    shared: Arc<Shared>,
    settings: LogSettings,
    /// Never empty. The last one takes the appends.
    segments: Vec<Segment>,
    /// The first offset that readers see. It may lie anywhere in the segments.
    start: Offset,
    epochs: Epochs,
    producers: Producers,
    transactional: Option<Box<Transactional>>,
    cleaning: CompactionProgress,
    /// Whether `log.state` lacks something that a crash can safely lose.
    has_news: bool,
    tail: Tail,
    /// How far the log would survive a power cut.
    durable_end: Offset,
    /// The newest segment whose name would survive one.
    durable_base: Option<Offset>,
}

impl Log {
    /// Starts an empty log in an existing directory.
    pub(crate) fn create(storage: &Storage, path: &Path) -> Result<Self, StorageError> {
        let log = Self::from_state(storage, path, State::empty(Offset(0)), None);
        log.active().file.create()?;
        Ok(log)
    }

    fn from_state(storage: &Storage, path: &Path, state: State, saved_end: Option<Offset>) -> Self {
        let segments = state.segments.iter();
        let revision = segments.clone().map(|saved| saved.extent.revision).max();
        Self {
            shared: Arc::new(Shared::new(
                storage.clone(),
                path,
                saved_end,
                revision.unwrap_or(0),
            )),
            settings: LogSettings::default(),
            segments: segments
                .map(|&saved| Segment::new(storage, path, saved))
                .collect(),
            start: state.start,
            cleaning: state.cleaning,
            has_news: false,
            epochs: state.epochs,
            producers: state.producers,
            transactional: (state.transactional)
                .map(|saved| Box::new(Transactional::new(saved.transactions))),
            tail: Tail::new(storage.tails.clone()),
            durable_end: Offset(0),
            durable_base: None,
        }
    }

    pub fn configure(&mut self, settings: LogSettings) {
        self.settings = settings;
    }

    pub(crate) fn path(&self) -> &Path {
        &self.shared.path
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    /// Where the first segment starts, which is where a batch does.
    pub fn base(&self) -> Offset {
        self.segments[0].extent.base
    }

    /// The bytes of all segments.
    pub fn size(&self) -> u64 {
        self.segments
            .iter()
            .map(|segment| segment.extent.size)
            .sum()
    }

    pub fn end(&self) -> Offset {
        self.active().extent.end
    }

    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.last()
    }

    /// The epoch of the last record at or before `offset`.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(offset)
    }

    /// The latest epoch up to `wanted` that wrote anything, or `wanted` if none did, and
    /// the offset at which later epochs begin.
    pub fn end_of_epoch(&self, wanted: LeaderEpoch) -> EpochEnd {
        self.epochs.end_of(wanted, self.end())
    }

    /// The last `count` epochs that wrote anything, oldest first.
    pub fn latest_epochs(&self, count: usize) -> Vec<EpochEnd> {
        self.epochs.latest(count, self.end())
    }

    /// Finds the earlier copy of a retried batch, or checks that a new one is its
    /// producer's next. Producers with ids below `forgotten_below` may start anywhere.
    pub fn check_sequence(
        &self,
        batch: &ValidBatch,
        forgotten_below: i64,
    ) -> Result<Option<Written>, SequenceError> {
        if let Some(producer) = batch.header().producer
            && let Some(fence) = self.transactions().fence(producer.id)
            && producer.epoch < fence.epoch
        {
            return Err(SequenceError::StaleEpoch {
                producer: producer.id,
                current: fence.epoch,
                found: producer.epoch,
            });
        }
        self.producers.check(batch.header(), forgotten_below)
    }

    /// Appends as the leader. The batch is part of an allocation of `pinned_bytes`.
    pub fn append(
        &mut self,
        batch: ValidBatch,
        epoch: LeaderEpoch,
        committed: Offset,
        pinned_bytes: usize,
    ) -> Result<Written, StorageError> {
        if let Some(last) = self.last_epoch().filter(|&last| last > epoch) {
            let cause = format!(
                "its last batch claims leader epoch {last}, and the partition is at {epoch}"
            );
            return Err(StorageError::unusable(&self.shared.path, cause));
        }
        let role = Role::of(&batch.as_batch());
        let (header, mut bytes) = batch.stamp(self.end(), epoch);
        if !self.active().extent.has_room(&header, &self.settings) {
            self.roll()?;
        }
        self.active().write(&bytes)?;
        self.settle(committed);
        self.observe(&header, role);

        if bytes.len() * PINNED_RATIO_MAX < pinned_bytes {
            bytes = Bytes::copy_from_slice(&bytes);
        }
        let (base, end) = (header.base_offset, header.end_offset());
        self.tail.push(base, end, bytes, committed);
        Ok(Written {
            base,
            end,
            max_timestamp: header.max_timestamp,
        })
    }

    /// Appends as a follower what a leader of `leader_epoch` sent.
    pub fn copy(&mut self, mut records: &[u8], leader_epoch: LeaderEpoch) -> Result<(), CopyError> {
        self.tail.clear();
        // The leader's compaction may have joined our last batches with later ones.
        if let Ok(first @ Batch { header, .. }) = Batch::first(records)
            && let Some(rest) = rest_of_empty(&header, self.end())
        {
            first.verify()?;
            self.copy(&rest, leader_epoch)?;
            records = &records[header.size..];
        }
        while !records.is_empty() {
            let run = self.run_that_fits(records, leader_epoch)?;
            if run.is_empty() {
                self.roll()?;
                continue;
            }
            let (written, rest) = records.split_at(run.iter().map(|(header, _)| header.size).sum());
            self.active().write(written)?;
            run.iter()
                .for_each(|(header, role)| self.observe(header, *role));
            records = rest;
        }
        Ok(())
    }

    /// Verifies the first batches of `records`, as many as the active segment can take.
    fn run_that_fits(
        &self,
        records: &[u8],
        leader_epoch: LeaderEpoch,
    ) -> Result<Vec<(BatchHeader, Role)>, CopyError> {
        let mut run = Vec::new();
        let mut extent = self.active().extent;
        let (mut end, mut last_epoch) = (self.end(), self.last_epoch().unwrap_or_default());
        for batch in batches(records) {
            let batch = batch?;
            let header = batch.header;
            if !extent.has_room(&header, &self.settings) {
                break;
            }
            batch.verify()?;
            let (offset, epoch) = (header.base_offset, header.leader_epoch);
            if offset != end
                || header.end_offset() <= end
                || !(last_epoch..=leader_epoch).contains(&epoch)
            {
                return Err(CopyError::OutOfPlace { offset, epoch });
            }
            (end, last_epoch) = (header.end_offset(), epoch);
            extent.grow(&header);
            run.push((header, Role::of(&batch)));
        }
        Ok(run)
    }

    /// Frees the batches that have been in memory since the last call.
    pub fn sweep_tail(&mut self) {
        self.tail.sweep(self.end());
    }

    pub fn has_tail(&self) -> bool {
        !self.tail.is_empty()
    }

    fn active(&self) -> &Segment {
        &self.segments[self.segments.len() - 1]
    }

    fn active_mut(&mut self) -> &mut Segment {
        let last = self.segments.len() - 1;
        &mut self.segments[last]
    }

    /// The position in `segments` of the one that holds `offset`, or of the nearest.
    fn segment_of(&self, offset: Offset) -> usize {
        let started = self
            .segments
            .partition_point(|segment| segment.extent.base <= offset);
        started.saturating_sub(1)
    }

    fn segment_at(&self, base: Offset) -> Segment {
        Segment::new(
            &self.shared.storage,
            &self.shared.path,
            SavedSegment::empty(base),
        )
    }

    fn roll(&mut self) -> Result<(), StorageError> {
        let next = self.segment_at(self.end());
        next.file.create()?;
        self.segments.push(next);
        Ok(())
    }

    /// Takes note of the batch that is next in the active segment's file.
    fn observe(&mut self, header: &BatchHeader, role: Role) {
        let index_interval = self.settings.index_interval_bytes;
        self.active_mut().observe(header, index_interval);
        self.epochs.observe(header.leader_epoch, header.base_offset);
        self.producers.observe(header);
        if role.is_transactional() || self.transactional.is_some() {
            let base = self.active().extent.base;
            let state = self.make_transactional();
            if let Some(aborted) = state.transactions.observe(header, role, base) {
                state.aborts.push(aborted);
                self.write_aborts(self.segments.len() - 1);
            }
        }
    }
}

/// The part from `offset` on of an empty batch that starts before it and ends after it.
fn rest_of_empty(header: &BatchHeader, offset: Offset) -> Option<Vec<u8>> {
    let end = header.end_offset();
    let straddles = header.record_count == 0 && header.base_offset < offset && offset < end;
    let producer = header.producer.filter(|producer| producer.is_forgotten());
    straddles.then(|| empty_batch(offset..end, header.leader_epoch, producer))
}
