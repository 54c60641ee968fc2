//! The 61 bytes in front of a batch's records.

use std::ops::Range;

use bytes::{Buf, BufMut};
use crc_fast::{CrcAlgorithm, Digest};
use serde::{Deserialize, Serialize};

use super::{BatchError, Compression, crc32c};
use crate::{LeaderEpoch, Offset};

pub const HEADER_BYTES: usize = 61;

pub(super) const LEADER_EPOCH_AT: usize = 12;
const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
pub(super) const ATTRIBUTES_AT: usize = 21;
pub(super) const MAX_TIMESTAMP_AT: usize = 35;

pub(super) const NO_TIMESTAMP: i64 = -1;

const MAGIC: i8 = 2;
pub(super) const COMPRESSION_BITS: i16 = 0b111;
pub(super) const LOG_APPEND_TIME_BIT: i16 = 1 << 3;
pub(super) const TRANSACTIONAL_BIT: i16 = 1 << 4;
pub(super) const CONTROL_BIT: i16 = 1 << 5;

/// An idempotent producer, and the sequence number of a batch's first record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    pub sequence: i32,
}

impl Producer {
    /// What compaction leaves of a producer that has expired: its id, and no sequence.
    pub fn forgotten(id: i64) -> Self {
        Self {
            id,
            epoch: -1,
            sequence: -1,
        }
    }

    pub fn is_forgotten(&self) -> bool {
        self.epoch < 0 && self.sequence < 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// Of the whole batch, this header included.
    pub size: usize,
    pub leader_epoch: LeaderEpoch,
    pub(super) crc: u32,
    pub(super) attributes: i16,
    pub last_offset_delta: i32,
    pub(super) base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer: Option<Producer>,
    pub record_count: i32,
}

impl BatchHeader {
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        // Older formats have shorter headers, with the magic in the same place.
        let magic = *bytes.get(MAGIC_AT).ok_or(BatchError::CutShort)? as i8;
        match magic {
            MAGIC => {}
            0 | 1 => return Err(BatchError::Format(magic)),
            _ => return Err(BatchError::Corrupt("its format number is unknown")),
        }

        let mut fields = bytes.get(..HEADER_BYTES).ok_or(BatchError::CutShort)?;
        let base_offset = Offset(fields.get_i64());
        let size = usize::try_from(fields.get_i32()).unwrap_or(0) + LEADER_EPOCH_AT;
        if size < HEADER_BYTES {
            return Err(BatchError::Corrupt("its length is less than a header's"));
        }
        let leader_epoch = LeaderEpoch(fields.get_i32());
        fields.advance(size_of_val(&magic));
        Ok(Self {
            base_offset,
            size,
            leader_epoch,
            crc: fields.get_u32(),
            attributes: fields.get_i16(),
            last_offset_delta: fields.get_i32(),
            base_timestamp: fields.get_i64(),
            max_timestamp: fields.get_i64(),
            producer: Some(Producer {
                id: fields.get_i64(),
                epoch: fields.get_i16(),
                sequence: fields.get_i32(),
            })
            .filter(|producer| producer.id >= 0),
            record_count: fields.get_i32(),
        })
    }

    /// The header of a batch with one offset and no records.
    pub(super) fn blank() -> Self {
        Self {
            base_offset: Offset(0),
            size: HEADER_BYTES,
            leader_epoch: LeaderEpoch(-1),
            crc: 0,
            attributes: 0,
            last_offset_delta: 0,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            producer: None,
            record_count: 0,
        }
    }

    /// Fills in the front of `batch`, with the length and checksum of what is there.
    /// Returns the checksum.
    pub(super) fn write(&self, batch: &mut [u8]) -> u32 {
        let length = batch.len() - LEADER_EPOCH_AT;
        let producer = self.producer.unwrap_or(Producer::forgotten(-1));
        let mut fields = &mut batch[..HEADER_BYTES];
        fields.put_i64(self.base_offset.0);
        fields.put_i32(length as i32);
        fields.put_i32(self.leader_epoch.0);
        fields.put_i8(MAGIC);
        fields.put_u32(0); // Checksum.
        fields.put_i16(self.attributes);
        fields.put_i32(self.last_offset_delta);
        fields.put_i64(self.base_timestamp);
        fields.put_i64(self.max_timestamp);
        fields.put_i64(producer.id);
        fields.put_i16(producer.epoch);
        fields.put_i32(producer.sequence);
        fields.put_i32(self.record_count);
        write_checksum(batch)
    }

    /// Verifies the checksum of a batch that is too long to hold at once. `read` gives
    /// the bytes in a range of it, which is never longer than `piece_bytes`.
    pub fn verify_in_pieces<E>(
        &self,
        piece_bytes: usize,
        mut read: impl FnMut(Range<usize>) -> Result<Vec<u8>, E>,
    ) -> Result<bool, E> {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        for start in (ATTRIBUTES_AT..self.size).step_by(piece_bytes) {
            digest.update(&read(start..self.size.min(start + piece_bytes))?);
        }
        Ok(digest.finalize() == u64::from(self.crc))
    }

    /// Whether compaction has removed any of its records.
    pub fn is_compacted(&self) -> bool {
        self.record_count <= self.last_offset_delta
    }

    /// The offset after the batch's last.
    pub fn end_offset(&self) -> Offset {
        self.base_offset + (i64::from(self.last_offset_delta) + 1)
    }

    pub fn compression(&self) -> Result<Compression, BatchError> {
        Compression::from_id(self.attributes & COMPRESSION_BITS)
    }

    /// Whether it holds a transaction marker, which consumers skip.
    pub fn is_control(&self) -> bool {
        self.has(CONTROL_BIT)
    }

    /// Whether it holds a transaction's records or its marker.
    pub fn is_transactional(&self) -> bool {
        self.has(TRANSACTIONAL_BIT)
    }

    pub(super) fn has(&self, bit: i16) -> bool {
        self.attributes & bit != 0
    }
}

pub(super) fn overwrite<const N: usize>(batch: &mut [u8], at: usize, value: [u8; N]) {
    batch[at..at + N].copy_from_slice(&value);
}

pub(super) fn write_checksum(batch: &mut [u8]) -> u32 {
    let crc = crc32c(&batch[ATTRIBUTES_AT..]);
    overwrite(batch, CRC_AT, crc.to_be_bytes());
    crc
}
