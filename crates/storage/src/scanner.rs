//! Steps through the batches of a segment file.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use highwater_protocol::Offset;
use highwater_protocol::batch::{Batch, BatchError, BatchHeader, HEADER_BYTES};

use crate::StorageError;
use crate::epochs::Epochs;
use crate::files::PooledFile;

/// How much to read at a time when looking for one batch nearby.
pub(crate) const SEEK_WINDOW: usize = 8 << 10;

/// How much to read at a time when reading every batch.
pub(crate) const SCAN_WINDOW: usize = 1 << 20;

pub(crate) struct Scanner {
    file: Arc<PooledFile>,
    position: u64,
    end: u64,
    /// The offset that the next batch must start at, which its checksum does not cover.
    offset: Offset,
    window: usize,
    /// The file's bytes from `position` on.
    ahead: Bytes,
    /// What each batch's leader epoch must be, which its checksum does not cover either.
    epochs: Option<Epochs>,
}

impl Scanner {
    /// Scans `bytes` of the file, the first of which starts the batch at `offset`.
    pub fn new(
        file: Arc<PooledFile>,
        bytes: std::ops::Range<u64>,
        offset: Offset,
        window: usize,
    ) -> Self {
        let (position, end, ahead) = (bytes.start, bytes.end, Bytes::new());
        Self {
            file,
            position,
            end,
            offset,
            window,
            ahead,
            epochs: None,
        }
    }

    pub fn expecting(self, epochs: &Epochs) -> Self {
        Self {
            epochs: Some(epochs.clone()),
            ..self
        }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn offset(&self) -> Offset {
        self.offset
    }

    pub fn set_window(&mut self, window: usize) {
        self.window = window;
    }

    /// The next batch's header, or `None` at the end.
    pub fn peek(&mut self) -> Result<Option<BatchHeader>, StorageError> {
        if self.position >= self.end {
            return Ok(None);
        }
        self.fill(HEADER_BYTES)?;
        let header = BatchHeader::parse(&self.ahead).map_err(|error| self.damaged(error))?;
        if header.size as u64 > self.end - self.position {
            return Err(self.damaged(BatchError::CutShort));
        }
        if header.base_offset != self.offset || header.last_offset_delta < 0 {
            return Err(self.damaged(format!(
                "the batch there is not the one at offset {}",
                self.offset
            )));
        }
        Ok(Some(header))
    }

    /// Moves past the batch that was peeked.
    pub fn skip(&mut self, header: &BatchHeader) {
        self.ahead.advance(header.size.min(self.ahead.len()));
        self.position += header.size as u64;
        self.offset = header.end_offset();
    }

    /// Reads and verifies the batch that was peeked, and moves past it.
    pub fn take(&mut self, header: &BatchHeader) -> Result<Bytes, StorageError> {
        self.fill(header.size)?;
        let verified = Batch::first(&self.ahead).and_then(|batch| batch.verify());
        verified.map_err(|error| self.damaged(error))?;
        if self
            .epochs
            .as_ref()
            .is_some_and(|epochs| epochs.at(self.offset) != Some(header.leader_epoch))
        {
            return Err(self.damaged("the batch's leader epoch is wrong"));
        }
        let batch = self.ahead.slice(..header.size);
        self.skip(header);
        Ok(batch)
    }

    /// As `take`, for as many batches as fit in one window and end by `until`, and at
    /// least the one that was peeked. Damage further on is left for the next call.
    pub fn take_run(&mut self, first: &BatchHeader, until: Offset) -> Result<Bytes, StorageError> {
        let length = self.window.max(first.size);
        self.fill(length)?;
        let run = self.ahead.slice(..length.min(self.ahead.len()));
        let mut size = self.take(first)?.len();
        while let Ok(Batch { header, .. }) = Batch::first(&run[size..])
            && header.base_offset == self.offset
            && header.end_offset() <= until
            && self.take(&header).is_ok()
        {
            size += header.size;
        }
        Ok(run.slice(..size))
    }

    fn fill(&mut self, length: usize) -> Result<(), StorageError> {
        let available = (self.end - self.position) as usize;
        if self.ahead.len() < length.min(available) {
            let length = length.max(self.window).min(available);
            self.ahead = self.file.read_at(self.position, length)?.into();
        }
        Ok(())
    }

    pub fn damaged(&self, cause: impl ToString) -> StorageError {
        StorageError::Damaged {
            path: self.file.path().to_owned(),
            position: self.position,
            cause: cause.to_string(),
        }
    }
}
