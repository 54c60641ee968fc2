//! Tells damage from a torn write, in the part of a log that `log.state` does not cover.
//!
//! That part may hold acknowledged records, and under `flush.messages` synced ones. A
//! power cut leaves a file short, or with sectors that read as zeros, and the log ends
//! there. A bad batch that shows neither was once whole. It keeps its place as damage if
//! its offsets and its epoch can still be told, so that the batches after it are kept.

use std::ops::Range;
use std::sync::Arc;

use bytes::Buf;
use highwater_protocol::batch::{BatchHeader, HEADER_BYTES, Producer};
use highwater_protocol::{LeaderEpoch, Offset};

use crate::StorageError;
use crate::batch_length::{LENGTH_FIELD, is_sound_with};
use crate::files::{PooledFile, SCAN_WINDOW};

/// The least that a disk writes or loses as a whole.
const SECTOR_BYTES: u64 = 512;

const MAGIC_AT: usize = 16;
const MAGIC: u8 = 2;

/// A batch that recovery cannot take in, and what is known around it.
pub(super) struct BadBatch<'a> {
    pub file: &'a Arc<PooledFile>,
    /// From the batch to the end of the file.
    pub rest: Range<u64>,
    pub base: Offset,
    pub epoch_before: LeaderEpoch,
    pub timestamp_before: i64,
    /// The high watermark that was last saved.
    pub committed: Offset,
    /// The base offsets of all the log's files.
    pub bases: &'a [Offset],
}

impl BadBatch<'_> {
    /// A header that can stand for the batch. `None` if the log has to end before it.
    pub fn stand_in(&self) -> Result<Option<BatchHeader>, StorageError> {
        let mut front = self.file.read_at(self.rest.start, HEADER_BYTES)?;
        if front.len() < HEADER_BYTES {
            return Ok(None);
        }
        front[MAGIC_AT] = MAGIC;
        let stored = (&front[LENGTH_FIELD]).get_u32();
        let corrected = (0..u32::BITS).map(|bit| stored ^ (1 << bit));
        for length in corrected.chain([stored]) {
            front[LENGTH_FIELD].copy_from_slice(&length.to_be_bytes());
            if let Ok(header) = BatchHeader::parse(&front)
                && let Some(placed) = self.place(header)?
                && (length == stored || is_sound_with(self.file, self.rest.start, length)?)
            {
                return Ok((!self.has_blank_sector(placed.size)?).then_some(placed));
            }
        }
        Ok(None)
    }

    /// Whether it is what a crash in mid-write leaves.
    pub fn looks_torn(&self) -> Result<bool, StorageError> {
        let size = header_at(self.file, self.rest.start)?.map_or(HEADER_BYTES, |found| found.size);
        Ok(self.rest.start + size as u64 > self.rest.end || self.has_blank_sector(size)?)
    }

    /// Any field of `header` may be wrong, so each counts only as far as the batch's
    /// neighbours bear it out.
    fn place(&self, mut header: BatchHeader) -> Result<Option<BatchHeader>, StorageError> {
        let next_position = self.rest.start + header.size as u64;
        if next_position > self.rest.end {
            return Ok(None);
        }
        let next = header_at(self.file, next_position)?;
        let counts = [
            header.last_offset_delta.wrapping_add(1),
            header.record_count,
        ];
        let ends_the_file = |end: Offset| {
            self.bases.binary_search(&end).is_ok()
                || end == self.committed
                || (end < self.committed && counts[0] == counts[1])
        };
        let is_confirmed = |&count: &i32| {
            let end = self.base + i64::from(count);
            count > 0
                && next.map_or_else(
                    || next_position == self.rest.end && ends_the_file(end),
                    |next| next.base_offset == end,
                )
        };
        let epoch_after = next.map(|next| next.leader_epoch);
        let epoch = epoch_between(self.epoch_before, header.leader_epoch, epoch_after);
        let Some((count, epoch)) = counts.into_iter().find(is_confirmed).zip(epoch) else {
            return Ok(None);
        };

        (header.base_offset, header.last_offset_delta) = (self.base, count - 1);
        header.leader_epoch = epoch;
        // In doubt it counts as compacted, so that no longer copy is written over it in place.
        if header.record_count != count {
            header.record_count = 0;
        }
        header.max_timestamp = next.map_or(self.timestamp_before, |next| next.max_timestamp);
        // A wrong sequence number could make a new batch pass for a retry.
        header.producer = header.producer.map(|known| Producer::forgotten(known.id));
        Ok(Some(header))
    }

    /// Whether any sector that holds some of the batch has only zeros from there on.
    fn has_blank_sector(&self, size: usize) -> Result<bool, StorageError> {
        let is_blank = |bytes: &[u8]| !bytes.is_empty() && bytes.iter().all(|&byte| byte == 0);
        let start = self.rest.start;
        let aligned = start.next_multiple_of(SECTOR_BYTES);
        let front = self.file.read_at(start, (aligned - start) as usize)?;
        // A base offset begins with zeros of its own.
        if is_blank(&front) && !self.base.0.to_be_bytes().starts_with(&front) {
            return Ok(true);
        }

        let end = (start + size as u64).next_multiple_of(SECTOR_BYTES);
        for position in (aligned..end).step_by(SCAN_WINDOW) {
            let length = SCAN_WINDOW.min((end - position) as usize);
            let window = self.file.read_at(position, length)?;
            if window.chunks(SECTOR_BYTES as usize).any(is_blank) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Whether the batches after the one at `position` show that its epoch is too high. No
/// checksum covers an epoch. If only the next batch has a lower one, the fault is there.
pub(super) fn is_epoch_too_high(
    file: &Arc<PooledFile>,
    position: u64,
    header: &BatchHeader,
) -> Result<bool, StorageError> {
    let follower = |position: u64, of: &BatchHeader| {
        let found = header_at(file, position + of.size as u64)?;
        Ok::<_, StorageError>(found.filter(|found| found.base_offset == of.end_offset()))
    };
    let is_lower = |later: &BatchHeader| later.leader_epoch < header.leader_epoch;
    let Some(next) = follower(position, header)?.filter(is_lower) else {
        return Ok(false);
    };
    let third = follower(position + header.size as u64, &next)?;
    Ok(next.leader_epoch >= LeaderEpoch(0) && third.as_ref().is_none_or(is_lower))
}

/// The epoch of a batch that claims `stored`, if its neighbours' epochs leave no doubt.
fn epoch_between(
    before: LeaderEpoch,
    stored: LeaderEpoch,
    after: Option<LeaderEpoch>,
) -> Option<LeaderEpoch> {
    let Some(after) = after.filter(|&after| after >= before) else {
        return (stored >= before).then_some(stored);
    };
    if before == after || (before..=after).contains(&stored) {
        return Some(stored.clamp(before, after));
    }
    let is_one_bit_off = |epoch: LeaderEpoch| (epoch.0 ^ stored.0).count_ones() == 1;
    match (is_one_bit_off(before), is_one_bit_off(after)) {
        (true, false) => Some(before),
        (false, true) => Some(after),
        _ => None,
    }
}

fn header_at(file: &Arc<PooledFile>, position: u64) -> Result<Option<BatchHeader>, StorageError> {
    Ok(BatchHeader::parse(&file.read_at(position, HEADER_BYTES)?).ok())
}
