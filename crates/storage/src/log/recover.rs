//! Opens a log after any kind of stop. All of this blocks.

use std::path::Path;

use highwater_protocol::Offset;
use highwater_protocol::sealed::{UnsealError, seal, unseal};
use tracing::{error, info};

use super::Log;
use super::state::{STATE_FILE, State};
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
    ) -> Result<(Self, bool), StorageError> {
        let state_path = path.join(STATE_FILE);
        let saved = storage.disk().read(&state_path).at("read", &state_path)?;
        let fault = match saved.map(|bytes| unseal::<State>(&bytes)) {
            None if had_state => format!("{STATE_FILE} is missing"),
            None => return Self::replay(storage, path, false).map(|log| (log, false)),
            Some(Err(error @ UnsealError::Version(_))) => {
                return Err(StorageError::unusable(&state_path, error));
            }
            Some(Ok(state)) if state.is_possible() => {
                return Self::resume(storage, path, state).map(|log| (log, false));
            }
            Some(_) => format!("{STATE_FILE} is damaged"),
        };
        let log = Self::rebuild(storage, path)?;
        error!(
            "{path:?} is damaged: {fault}; it has valid records up to offset {}",
            log.end()
        );
        Ok((log, true))
    }

    fn resume(storage: &Storage, path: &Path, state: State) -> Result<Self, StorageError> {
        let synced_end = state.segments.last().map(|saved| saved.extent.end);
        let mut log = Self::from_state(storage, path, state, synced_end);

        // A short or missing segment keeps its place in the log, until a peer refills it.
        for segment in &mut log.segments {
            let (found, size) = (segment.file.size()?, segment.extent.size);
            if found.is_none() {
                segment.file.create()?;
            }
            let checked = match found.unwrap_or(0) {
                position if position < size => {
                    let (path, cause) = (
                        segment.file.path().into(),
                        format!("{size} bytes were synced"),
                    );
                    Err(StorageError::Damaged {
                        path,
                        position,
                        cause,
                    })
                }
                _ => Ok(()),
            };
            let reindexed = if segment.has_whole_indexes()? {
                Ok(())
            } else {
                segment.reindex(log.settings.index_interval_bytes)
            };
            match log.shared.inspect(segment, checked.and(reindexed)) {
                Err(error) if !error.is_damage() => return Err(error),
                _ => {}
            }
        }
        log.read_on(false)?;
        Ok(log)
    }

    /// Reads the whole log, keeps aside what it cannot use, and replaces `log.state`.
    fn rebuild(storage: &Storage, path: &Path) -> Result<Self, StorageError> {
        let log = Self::replay(storage, path, true)?;
        let start = log.start();
        let state_path = path.join(STATE_FILE);
        storage
            .disk()
            .replace(&state_path, &seal(&State::empty(start)))
            .at("write", &state_path)?;
        log.shared.set_saved_end(start);
        Ok(log)
    }

    fn replay(storage: &Storage, path: &Path, keep_rest: bool) -> Result<Self, StorageError> {
        let mut log = Self::from_state(storage, path, State::empty(Offset(0)), None);
        if log.active().file.size()?.is_none() {
            log.active().file.create()?;
            storage.disk().sync_directory(path).synced(path)?;
        }
        log.read_on(keep_rest)?;
        Ok(log)
    }

    /// Takes in the batches that follow the known end, and disposes of all else.
    fn read_on(&mut self, keep_rest: bool) -> Result<(), StorageError> {
        let shared = self.shared.clone();
        let (disk, path) = (shared.storage.disk(), &shared.path);
        let entries = disk.list(path).at("list", path)?;
        let bases = entries
            .iter()
            .filter_map(|entry| Segment::base_of(&entry.name));
        let known = self.active().extent.base;
        let mut later = bases.filter(|&base| base > known).peekable();

        loop {
            self.active().shrink_indexes()?;
            if let Some(fault) = self.read_active_segment()? {
                info!("cutting the log at offset {}: {fault}", self.end());
                if keep_rest {
                    self.copy_rest_aside()?;
                }
                self.active().cut_file()?;
            }
            let Some(base) = later.next_if_eq(&self.end()) else {
                break;
            };
            self.segments.push(self.segment_at(base));
        }

        self.durable_end = self.end();

        let unreachable: Vec<_> = later.map(|base| self.segment_at(base)).collect();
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
