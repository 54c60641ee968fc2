//! Steps through the batches of a segment file.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use highwater_protocol::Offset;
use highwater_protocol::batch::{Batch, BatchError, BatchHeader, HEADER_BYTES};

use crate::StorageError;
use crate::batch_length::{LENGTH_FIELD, after, is_sound_with};
use crate::epochs::Epochs;
use crate::files::{PooledFile, SCAN_WINDOW};

pub(crate) struct Scanner {
    file: Arc<PooledFile>,
    position: u64,
    end: u64,
    /// The offset that the next batch must start at, which its checksum does not cover.
    offset: Offset,
    /// The offset at which the last batch must end, if that is known.
    end_offset: Option<Offset>,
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
            end_offset: None,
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

    pub fn ending_at(self, end: Offset) -> Self {
        Self {
            end_offset: Some(end),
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
            return match self.end_offset.filter(|&end| end != self.offset) {
                Some(end) => Err(self.damaged(format!("its batches do not end at offset {end}"))),
                None => Ok(None),
            };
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
        self.check_length(header)?;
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
        self.check_length(first)?;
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

    /// No checksum covers a length, so a long one is not believed with memory until the
    /// next header or a piecewise reading bears it out.
    fn check_length(&self, header: &BatchHeader) -> Result<(), StorageError> {
        let stored = (header.size - LENGTH_FIELD.end) as u32;
        if header.size <= SCAN_WINDOW.max(self.window).max(self.ahead.len())
            || self.is_followed_at(header, stored)?
        {
            return Ok(());
        }
        // One flipped bit is the likely cause, and is found without reading that far.
        let shorter = (0..u32::BITS).map(|bit| stored & !(1 << bit));
        for length in shorter.filter(|&length| length != stored) {
            if self.is_followed_at(header, length)?
                && is_sound_with(&self.file, self.position, length)?
            {
                return Err(self.damaged("the batch's length is wrong"));
            }
        }
        if !is_sound_with(&self.file, self.position, stored)? {
            return Err(self.damaged("the batch's length or its content is wrong"));
        }
        Ok(())
    }

    /// Whether the offsets go on where the batch that was peeked would end with `length`.
    fn is_followed_at(&self, header: &BatchHeader, length: u32) -> Result<bool, StorageError> {
        let (next, end) = (after(self.position, length), header.end_offset());
        if next >= self.end {
            return Ok(next == self.end && self.end_offset == Some(end));
        }
        Ok(self.file.read_at(next, size_of::<i64>())? == end.0.to_be_bytes())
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
