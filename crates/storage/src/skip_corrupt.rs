//! Finds the sound batches that a damaged header hides.
//!
//! A record's value can look like a batch, so the file is never searched for one. The
//! walk goes only where a damaged batch's own length leads, or else the index.

use bytes::Buf;
use highwater_protocol::Offset;
use highwater_protocol::batch::{BatchHeader, HEADER_BYTES};

use crate::StorageError;
use crate::batch_length::{LENGTH_FIELD, after, is_sound_with};
use crate::files::SEEK_WINDOW;
use crate::scanner::Scanner;
use crate::segment::{BatchPosition, Segment};

impl Segment {
    /// As `seek`, but it steps over damaged batches that end by `offset`.
    pub fn seek_past_damage(&self, offset: Offset) -> Result<Scanner, StorageError> {
        let mut scanner = self.scan_from_index(offset)?;
        loop {
            let place = (scanner.position(), scanner.offset());
            // A header is right about where its batch ends if the next one agrees.
            if let Ok(Some(header)) = scanner.peek()
                && header.end_offset() <= offset
            {
                scanner.skip(&header);
                if scanner.peek().is_ok() {
                    continue;
                }
            }

            scanner = self.scan_at(place, SEEK_WINDOW);
            match take_next(&mut scanner) {
                Ok(Some(end)) if end <= offset => {}
                Ok(_) => return Ok(self.scan_at(place, SEEK_WINDOW)),
                Err(damage) => match self.next_findable(place)? {
                    Some(next) if next.1 <= offset => scanner = self.scan_at(next, SEEK_WINDOW),
                    _ => return Err(damage),
                },
            }
        }
    }

    /// The first batch after a damaged one that can be found, if any can.
    pub fn next_findable(
        &self,
        damaged: BatchPosition,
    ) -> Result<Option<BatchPosition>, StorageError> {
        match self.after_damaged(damaged) {
            Ok(Some(next)) => Ok(Some(next)),
            Err(error) if !error.is_damage() => Err(error),
            _ => Ok(self
                .next_indexed(damaged.0)?
                .filter(|next| next.1 > damaged.1)),
        }
    }

    /// `None` unless the damaged batch's length is intact, or is all that is wrong with
    /// it and by one bit.
    fn after_damaged(
        &self,
        (position, base): BatchPosition,
    ) -> Result<Option<BatchPosition>, StorageError> {
        let front = self.file.read_at(position, LENGTH_FIELD.end)?;
        let Some(stored) = front.get(LENGTH_FIELD).map(|mut field| field.get_u32()) else {
            return Ok(None);
        };
        let corrected = (0..u32::BITS).map(|bit| stored ^ (1 << bit));
        for length in corrected.chain([stored]) {
            let next = after(position, length);
            if let Some(next_base) = self.confirmed_base(next)?.filter(|&next| next > base)
                && (length == stored || is_sound_with(&self.file, position, length)?)
            {
                return Ok(Some((next, next_base)));
            }
        }
        Ok(None)
    }

    /// No checksum covers a base offset, so it counts only if what follows agrees with it.
    fn confirmed_base(&self, position: u64) -> Result<Option<Offset>, StorageError> {
        let offsets = self.extent.base..self.extent.end;
        let header = self.header_at(position)?;
        let Some(header) = header.filter(|header| offsets.contains(&header.base_offset)) else {
            return Ok(None);
        };
        let next_base = match position + header.size as u64 {
            next if next == self.extent.size => Some(self.extent.end),
            next => self.header_at(next)?.map(|next| next.base_offset),
        };
        Ok((next_base == Some(header.end_offset())).then_some(header.base_offset))
    }

    fn header_at(&self, position: u64) -> Result<Option<BatchHeader>, StorageError> {
        if position >= self.extent.size {
            return Ok(None);
        }
        Ok(BatchHeader::parse(&self.file.read_at(position, HEADER_BYTES)?).ok())
    }
}

/// Verifies the next batch, if there is one, and returns where it ends.
fn take_next(scanner: &mut Scanner) -> Result<Option<Offset>, StorageError> {
    let Some(header) = scanner.peek()? else {
        return Ok(None);
    };
    scanner.take(&header).map(|_| Some(header.end_offset()))
}
