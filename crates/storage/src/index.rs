//! A sorted file of fixed-size entries, whose newest few are still in memory.

use std::sync::Arc;

use crate::StorageError;
use crate::files::PooledFile;

/// Entries are written this many at a time.
const PENDING_MAX: usize = 128;

/// A clone sees the entries as they were, unless the log is truncated.
#[derive(Clone)]
pub(crate) struct Index<const N: usize> {
    file: Arc<PooledFile>,
    written: usize,
    pending: Vec<[u8; N]>,
}

impl<const N: usize> Index<N> {
    /// An index whose file holds `written` entries, or need not exist if that is none.
    pub fn new(file: Arc<PooledFile>, written: usize) -> Self {
        let pending = Vec::new();
        Self {
            file,
            written,
            pending,
        }
    }

    pub fn file(&self) -> &Arc<PooledFile> {
        &self.file
    }

    pub fn has_file(&self) -> bool {
        self.written > 0
    }

    pub fn len(&self) -> usize {
        self.written + self.pending.len()
    }

    /// Whether the file is long enough for the entries that it should hold.
    pub fn is_whole(&self) -> Result<bool, StorageError> {
        Ok(self.written == 0 || self.file.size()? >= Some((self.written * N) as u64))
    }

    pub fn push(&mut self, entry: [u8; N]) {
        self.pending.push(entry);
        if self.pending.len().is_multiple_of(PENDING_MAX) {
            // On failure the entries stay in memory, and the next flush reports it.
            let _ = self.write_pending();
        }
    }

    pub fn write_pending(&mut self) -> Result<(), StorageError> {
        if self.pending.is_empty() {
            return Ok(());
        }
        if self.written == 0 {
            self.file.create()?;
        }
        self.file
            .write_at((self.written * N) as u64, self.pending.as_flattened())?;
        self.written += std::mem::take(&mut self.pending).len();
        Ok(())
    }

    /// The last entry for which `is_before` holds, and how many entries it holds for.
    pub fn search(
        &self,
        is_before: impl Fn(&[u8; N]) -> bool,
    ) -> Result<(usize, Option<[u8; N]>), StorageError> {
        let in_memory = self.pending.partition_point(&is_before);
        if in_memory > 0 {
            return Ok((self.written + in_memory, Some(self.pending[in_memory - 1])));
        }
        let (mut low, mut high, mut found) = (0, self.written, None);
        while low < high {
            let middle = low.midpoint(high);
            let entry = self.file.read_at((middle * N) as u64, N)?.try_into().ok();
            match entry.filter(&is_before) {
                Some(entry) => (low, found) = (middle + 1, Some(entry)),
                None => high = middle,
            }
        }
        Ok((low, found))
    }

    /// The first entry for which `is_before` does not hold.
    pub fn first_after(
        &self,
        is_before: impl Fn(&[u8; N]) -> bool,
    ) -> Result<Option<[u8; N]>, StorageError> {
        let (count, _) = self.search(is_before)?;
        match count.checked_sub(self.written) {
            Some(in_memory) => Ok(self.pending.get(in_memory).copied()),
            None => Ok(self.file.read_at((count * N) as u64, N)?.try_into().ok()),
        }
    }

    /// Keeps the first `count` entries. The file is cut by [`Self::shrink_file`].
    pub fn truncate(&mut self, count: usize) {
        self.pending.truncate(count.saturating_sub(self.written));
        self.written = self.written.min(count);
    }

    pub fn shrink_file(&self) -> Result<(), StorageError> {
        self.file.shrink((self.written * N) as u64).map(drop)
    }
}
