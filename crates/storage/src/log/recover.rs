//! Opens a log after any kind of stop. All of this blocks.

use std::collections::BTreeMap;
use std::path::Path;

use highwater_protocol::Offset;
use highwater_protocol::batch::{Batch, HEADER_BYTES};
use highwater_protocol::sealed::UnsealError;
use tracing::{error, warn};

use super::salvage::{BadBatch, is_epoch_too_high};
use super::state::{STATE_FILE, State};
use super::{Expired, Log, Start};
use crate::error::At;
use crate::files::SCAN_WINDOW;
use crate::scanner::Scanner;
use crate::segment::Segment;
use crate::transactions::{Digest, Role};
use crate::{Storage, StorageError};

impl Log {
    /// Trusts the log as far as `log.state` goes, and verifies each batch beyond. It is cut
    /// at the first one that is torn or cannot be placed, and what is cut is kept aside.
    /// If `log.state` is lost, and with it the knowledge of how long the log should be,
    /// `record_loss` is called before a new one hides that.
    /// `committed` is the high watermark that was last saved.
    pub(crate) fn recover(
        storage: &Storage,
        path: &Path,
        had_state: bool,
        start: Start,
        committed: Offset,
        record_loss: impl FnOnce() -> Result<(), StorageError>,
    ) -> Result<Self, StorageError> {
        let state_path = path.join(STATE_FILE);
        let saved = storage.disk().read(&state_path).at("read", &state_path)?;
        let fault = match saved.map(|bytes| State::decode(&bytes)) {
            None if had_state => format!("{STATE_FILE} is missing"),
            None => return Self::replay(storage, path, start, committed),
            Some(Err(error @ UnsealError::Version(_))) => {
                return Err(StorageError::unusable(&state_path, error));
            }
            Some(Ok(state)) if state.is_possible() => {
                return Self::resume(storage, path, state, start, committed);
            }
            Some(_) => format!("{STATE_FILE} is damaged"),
        };
        record_loss()?;
        let log = Self::rebuild(storage, path, start, committed)?;
        error!(
            "{path:?} is damaged: {fault}; it has valid records up to offset {}",
            log.end()
        );
        Ok(log)
    }

    fn resume(
        storage: &Storage,
        path: &Path,
        state: State,
        start: Start,
        committed: Offset,
    ) -> Result<Self, StorageError> {
        let (synced_end, count) = (state.end, state.segments.len());
        let indexes = (state.transactional.as_ref()).map(|saved| saved.indexes.clone());
        let indexes = indexes.unwrap_or_default();
        let mut log = Self::from_state(storage, path, state, Some(synced_end));
        let bases = log.settle_files(&indexes)?;
        let unindexed = log.load_aborts(&indexes)?;

        // Those before the listed start may have been deleted since `log.state` was written.
        let is_expired = |segment: &Segment| {
            segment.extent.size > 0 && segment.extent.end <= start.deletable_until()
        };
        let expired = log.segments.partition_point(is_expired);
        (expired..count).try_for_each(|number| log.check_segment(number))?;
        log.read_on(&bases, committed)?;
        log.restore_start(start);
        // Only a full disk refuses, and that must not stop the start.
        let _ = log.roll_if_expired();
        let expired_end = expired
            .checked_sub(1)
            .map(|last| log.segments[last].extent.end);
        log.detach_expired(start).map_or(Ok(()), Expired::remove)?;
        let left = log
            .segments
            .partition_point(|segment| Some(segment.extent.base) < expired_end);
        (0..left).try_for_each(|number| log.check_segment(number))?;
        for base in unindexed {
            if base >= log.base() {
                warn!("{path:?}: rebuilding the transaction index of the segment at offset {base}");
                log.reindex_aborts(log.segment_of(base))?;
            }
        }
        Ok(log)
    }

    /// Returns the base offsets of the segments whose `.txnindex` is missing or wrong.
    fn load_aborts(
        &mut self,
        saved: &BTreeMap<Offset, Digest>,
    ) -> Result<Vec<Offset>, StorageError> {
        let mut unindexed = Vec::new();
        for segment in &self.segments {
            if let Some(state) = &mut self.transactional
                && let Some(&digest) = saved.get(&segment.extent.base)
                && !state.aborts.load(segment, digest)?
            {
                unindexed.push(segment.extent.base);
            }
        }
        Ok(unindexed)
    }

    /// A short or missing segment keeps its place in the log, until a peer refills it.
    fn check_segment(&mut self, number: usize) -> Result<(), StorageError> {
        let segment = &mut self.segments[number];
        let (found, size) = (segment.file.size()?, segment.extent.size);
        if found.is_none() {
            segment.file.create()?;
        }
        let checked = match found.unwrap_or(0) {
            position if position < size => Err(StorageError::Damaged {
                path: segment.file.path().into(),
                position,
                cause: format!("{size} bytes were synced"),
            }),
            _ => Ok(()),
        };
        let reindexed = if segment.has_whole_indexes()? {
            Ok(())
        } else {
            segment.reindex(self.settings.index_interval_bytes)
        };
        match self.shared.inspect(segment, checked.and(reindexed)) {
            Err(error) if !error.is_damage() => Err(error),
            _ => Ok(()),
        }
    }

    /// Finishes the rewrites that were committed, and removes what is left of all others,
    /// and any `.txnindex` but these. Returns the base offsets of the segments' files, in order.
    fn settle_files(
        &self,
        indexes: &BTreeMap<Offset, Digest>,
    ) -> Result<Vec<Offset>, StorageError> {
        let (storage, path) = (&self.shared.storage, &self.shared.path);
        let (mut bases, mut has_renamed) = (Vec::new(), false);
        for entry in storage.disk().list(path).at("list", path)? {
            bases.extend(Segment::base_of(&entry.name));
            if Segment::base_of_abort_file(&entry.name)
                .is_some_and(|base| !indexes.contains_key(&base))
            {
                storage.files.file(path.join(&entry.name)).remove()?;
            }
            let Some((name, base, revision)) = Segment::unstage(&entry.name) else {
                continue;
            };
            let extent = self.segments[self.segment_of(base)].extent;
            let file = storage.files.file(path.join(&entry.name));
            if (extent.base, extent.revision) == (base, revision) {
                // A killed process may have left the commit itself unsynced.
                storage.disk().sync_directory(path).synced(path)?;
                file.rename(&path.join(name))?;
                has_renamed = true;
            } else {
                file.remove()?;
            }
        }
        if has_renamed {
            storage.disk().sync_directory(path).synced(path)?;
        }
        Ok(bases)
    }

    /// Reads the whole log, and replaces `log.state`.
    fn rebuild(
        storage: &Storage,
        path: &Path,
        start: Start,
        committed: Offset,
    ) -> Result<Self, StorageError> {
        let log = Self::replay(storage, path, start, committed)?;
        log.shared.write_state(&State::empty(log.base()))?;
        Ok(log)
    }

    /// Starts from the segment that holds `start`. Any later one could hide a lost segment.
    fn replay(
        storage: &Storage,
        path: &Path,
        start: Start,
        committed: Offset,
    ) -> Result<Self, StorageError> {
        let blank = |base| Self::from_state(storage, path, State::empty(base), None);
        let bases = blank(Offset(0)).settle_files(&BTreeMap::new())?;
        let first = bases.iter().rfind(|&&base| base <= start.deletable_until());
        let mut log = blank(first.copied().unwrap_or_default());
        if first.is_none() {
            log.active().file.create()?;
            storage.disk().sync_directory(path).synced(path)?;
        }
        log.read_on(&bases, committed)?;
        log.restore_start(start);
        Ok(log)
    }

    /// Takes in the batches that follow the known end, and disposes of all else.
    fn read_on(&mut self, bases: &[Offset], committed: Offset) -> Result<(), StorageError> {
        loop {
            self.active().shrink_indexes()?;
            while let Some(fault) = self.read_active_segment(committed)? {
                self.pass_or_cut(fault, bases, committed)?;
            }
            if self.active().extent.size == 0 || bases.binary_search(&self.end()).is_err() {
                break;
            }
            self.segments.push(self.segment_at(self.end()));
        }

        self.durable_end = self.end();
        if self.end() < committed {
            let (path, end) = (&self.shared.path, self.end());
            warn!(
                "{path:?} ends at offset {end}, below its saved high watermark {committed}; the records between are lost unless another replica has them"
            );
        }
        self.dispose_of_unreachable(bases)
    }

    /// Deals with a bad batch at the end of what is known of the active segment.
    fn pass_or_cut(
        &mut self,
        fault: StorageError,
        bases: &[Offset],
        committed: Offset,
    ) -> Result<(), StorageError> {
        let (file, extent) = (self.active().file.clone(), self.active().extent);
        let bad = BadBatch {
            file: &file,
            rest: extent.size..file.size()?.unwrap_or(0),
            base: extent.end,
            epoch_before: self.last_epoch().unwrap_or_default(),
            timestamp_before: extent.max_timestamp,
            committed,
            bases,
        };
        if let Some(header) = bad.stand_in()? {
            self.observe(&header, Role::Unknown);
            let _ = self.shared.inspect::<()>(self.active(), Err(fault));
            return Ok(());
        }

        let cutting = format!("cutting the log at offset {}: {fault}", extent.end);
        if bad.rest.end - bad.rest.start < HEADER_BYTES as u64 {
            warn!("{cutting}");
            return self.active().cut_file();
        }
        match self.shared.storage.copy_aside(&file, bad.rest.clone()) {
            Ok(copy) => warn!("{cutting}; what is cut is kept in {copy:?}"),
            // A full disk must not stop the start for the sake of a torn write.
            Err(error @ StorageError::Io { .. })
                if extent.end >= committed && bad.looks_torn()? =>
            {
                warn!("{cutting}; no copy of this torn write is kept: {error}")
            }
            Err(error) => return Err(error),
        }
        self.active().cut_file()
    }

    /// Removes the segments that were deleted or replaced, and keeps aside those that lie
    /// beyond a gap.
    fn dispose_of_unreachable(&self, bases: &[Offset]) -> Result<(), StorageError> {
        let (storage, path) = (&self.shared.storage, &self.shared.path);
        let is_unknown =
            |&&base: &&Offset| self.segments[self.segment_of(base)].extent.base != base;
        let unknown = bases.iter().filter(is_unknown);
        let unreachable: Vec<_> = unknown.map(|&base| self.segment_at(base)).collect();
        for segment in unreachable.iter().rev() {
            let is_superseded = segment.extent.base < self.synced_end();
            if !is_superseded && segment.file.size()? > Some(0) {
                let copy = storage.move_aside(&segment.file)?;
                warn!("a segment that does not continue its log is kept as {copy:?}");
            }
            segment.remove_files()?;
        }
        if !unreachable.is_empty() {
            storage.disk().sync_directory(path).synced(path)?;
        }
        Ok(())
    }

    /// Returns what stopped it short of the file's end, if anything did.
    fn read_active_segment(
        &mut self,
        committed: Offset,
    ) -> Result<Option<StorageError>, StorageError> {
        let (file, extent) = (self.active().file.clone(), self.active().extent);
        let rest = extent.size..file.size()?.unwrap_or(0);
        let mut scanner = Scanner::new(file.clone(), rest, extent.end, SCAN_WINDOW);
        let mut read_batches = || {
            while let Some(header) = scanner.peek()? {
                let (epoch, before) = (header.leader_epoch, self.last_epoch().unwrap_or_default());
                if epoch < before
                    || (epoch > before && is_epoch_too_high(&file, scanner.position(), &header)?)
                {
                    return Err(scanner.damaged("the batch's leader epoch is out of order"));
                }
                let bytes = &scanner.take(&header)?;
                self.observe(&header, Role::of(&Batch { header, bytes }));
                self.settle(committed);
            }
            Ok(())
        };
        match read_batches() {
            Err(fault @ StorageError::Damaged { .. }) => Ok(Some(fault)),
            result => result.map(|()| None),
        }
    }
}
