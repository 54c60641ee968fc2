//! Opens a log after any kind of stop. All of this blocks.

use std::path::Path;

use highwater_protocol::Offset;
use highwater_protocol::sealed::{UnsealError, unseal};
use tracing::{error, info};

use super::state::{STATE_FILE, State};
use super::{Expired, Log, Start};
use crate::error::At;
use crate::scanner::{SCAN_WINDOW, Scanner};
use crate::segment::Segment;
use crate::{Storage, StorageError};

impl Log {
    /// Trusts the log as far as `log.state` goes, verifies each batch beyond, and cuts it
    /// at the first bad one. Also returns whether `log.state` is lost, and with it the
    /// knowledge of how long the log should be.
    pub(crate) fn recover(
        storage: &Storage,
        path: &Path,
        had_state: bool,
        start: Start,
    ) -> Result<(Self, bool), StorageError> {
        let state_path = path.join(STATE_FILE);
        let saved = storage.disk().read(&state_path).at("read", &state_path)?;
        let fault = match saved.map(|bytes| unseal::<State>(&bytes)) {
            None if had_state => format!("{STATE_FILE} is missing"),
            None => return Self::replay(storage, path, start, false).map(|log| (log, false)),
            Some(Err(error @ UnsealError::Version(_))) => {
                return Err(StorageError::unusable(&state_path, error));
            }
            Some(Ok(state)) if state.is_possible() => {
                return Self::resume(storage, path, state, start).map(|log| (log, false));
            }
            Some(_) => format!("{STATE_FILE} is damaged"),
        };
        let log = Self::rebuild(storage, path, start)?;
        error!(
            "{path:?} is damaged: {fault}; it has valid records up to offset {}",
            log.end()
        );
        Ok((log, true))
    }

    fn resume(
        storage: &Storage,
        path: &Path,
        state: State,
        start: Start,
    ) -> Result<Self, StorageError> {
        let (synced_end, count) = (state.end, state.segments.len());
        let mut log = Self::from_state(storage, path, state, Some(synced_end));
        let bases = log.settle_staged_files()?;

        // Those before the listed start may have been deleted since `log.state` was written.
        let is_expired = |segment: &Segment| {
            segment.extent.size > 0 && segment.extent.end <= start.deletable_until()
        };
        let expired = log.segments.partition_point(is_expired);
        (expired..count).try_for_each(|number| log.check_segment(number))?;
        log.read_on(&bases, false)?;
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
        Ok(log)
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

    /// Finishes the rewrites that were committed, and removes what is left of all others.
    /// Returns the base offsets of the segments' files, in order.
    fn settle_staged_files(&self) -> Result<Vec<Offset>, StorageError> {
        let (storage, path) = (&self.shared.storage, &self.shared.path);
        let (mut bases, mut has_renamed) = (Vec::new(), false);
        for entry in storage.disk().list(path).at("list", path)? {
            bases.extend(Segment::base_of(&entry.name));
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

    /// Reads the whole log, keeps aside what it cannot use, and replaces `log.state`.
    fn rebuild(storage: &Storage, path: &Path, start: Start) -> Result<Self, StorageError> {
        let log = Self::replay(storage, path, start, true)?;
        log.shared.write_state(&State::empty(log.base()))?;
        Ok(log)
    }

    /// Starts from the segment that holds `start`. Any later one could hide a lost segment.
    fn replay(
        storage: &Storage,
        path: &Path,
        start: Start,
        keep_rest: bool,
    ) -> Result<Self, StorageError> {
        let blank = |base| Self::from_state(storage, path, State::empty(base), None);
        let bases = blank(Offset(0)).settle_staged_files()?;
        let first = bases.iter().rfind(|&&base| base <= start.deletable_until());
        let mut log = blank(first.copied().unwrap_or_default());
        if first.is_none() {
            log.active().file.create()?;
            storage.disk().sync_directory(path).synced(path)?;
        }
        log.read_on(&bases, keep_rest)?;
        log.restore_start(start);
        Ok(log)
    }

    /// Takes in the batches that follow the known end, and disposes of all else.
    fn read_on(&mut self, bases: &[Offset], keep_rest: bool) -> Result<(), StorageError> {
        let shared = self.shared.clone();
        let (disk, path) = (shared.storage.disk(), &shared.path);
        loop {
            self.active().shrink_indexes()?;
            if let Some(fault) = self.read_active_segment()? {
                info!("cutting the log at offset {}: {fault}", self.end());
                if keep_rest {
                    self.copy_rest_aside()?;
                }
                self.active().cut_file()?;
            }
            if self.active().extent.size == 0 || bases.binary_search(&self.end()).is_err() {
                break;
            }
            self.segments.push(self.segment_at(self.end()));
        }

        self.durable_end = self.end();

        let is_unknown =
            |&&base: &&Offset| self.segments[self.segment_of(base)].extent.base != base;
        let unknown = bases.iter().filter(is_unknown);
        let unreachable: Vec<_> = unknown.map(|&base| self.segment_at(base)).collect();
        for segment in unreachable.iter().rev() {
            if keep_rest {
                let from = segment.file.path();
                disk.rename(from, &self.aside_path(from)?)
                    .at("rename", from)?;
            }
            segment.remove_files()?;
        }
        if !unreachable.is_empty() {
            disk.sync_directory(path).synced(path)?;
        }
        Ok(())
    }

    /// Returns what stopped it short of the file's end, if anything did.
    fn read_active_segment(&mut self) -> Result<Option<StorageError>, StorageError> {
        let (file, extent) = (self.active().file.clone(), self.active().extent);
        let rest = extent.size..file.size()?.unwrap_or(0);
        let mut scanner = Scanner::new(file, rest, extent.end, SCAN_WINDOW);
        let mut read_batches = || {
            while let Some(header) = scanner.peek()? {
                if header.leader_epoch < self.last_epoch().unwrap_or_default() {
                    return Err(
                        scanner.damaged("the batch's leader epoch is older than the one before")
                    );
                }
                scanner.take(&header)?;
                self.observe(&header);
            }
            Ok(())
        };
        match read_batches() {
            Err(fault @ StorageError::Damaged { .. }) => Ok(Some(fault)),
            result => result.map(|()| None),
        }
    }

    /// Saves the bytes that are about to be cut from the active segment.
    fn copy_rest_aside(&self) -> Result<(), StorageError> {
        let (file, start) = (&self.active().file, self.active().extent.size);
        let copy = self
            .shared
            .storage
            .files
            .file(self.aside_path(file.path())?);
        copy.create()?;
        for position in (start..file.size()?.unwrap_or(0)).step_by(SCAN_WINDOW) {
            copy.write_at(position - start, &file.read_at(position, SCAN_WINDOW)?)?;
        }
        copy.sync()?;
        self.shared
            .storage
            .disk()
            .sync_directory(&self.shared.path)
            .synced(&self.shared.path)
    }

    /// A name beside `file` that nothing has yet.
    fn aside_path(&self, file: &Path) -> Result<std::path::PathBuf, StorageError> {
        let mut attempt = 1;
        loop {
            let path = file.with_added_extension(format!("damaged-{attempt}"));
            if self
                .shared
                .storage
                .files
                .file(path.clone())
                .size()?
                .is_none()
            {
                return Ok(path);
            }
            attempt += 1;
        }
    }
}
