//! Tests a batch on disk against a length, since its checksum does not cover its own.

use std::sync::Arc;

use highwater_protocol::batch::{BatchHeader, HEADER_BYTES};

use crate::StorageError;
use crate::files::{PooledFile, SCAN_WINDOW};

/// Where a batch has its length, which counts the bytes after it.
pub(crate) const LENGTH_FIELD: std::ops::Range<usize> = 8..12;

/// Where the batch at `position` ends if it has this length.
pub(crate) fn after(position: u64, length: u32) -> u64 {
    position + LENGTH_FIELD.end as u64 + u64::from(length)
}

/// Whether the checksum of the batch at `position` matches if it has this length.
pub(crate) fn is_sound_with(
    file: &Arc<PooledFile>,
    position: u64,
    length: u32,
) -> Result<bool, StorageError> {
    let mut front = file.read_at(position, HEADER_BYTES)?;
    if let Some(field) = front.get_mut(LENGTH_FIELD) {
        field.copy_from_slice(&length.to_be_bytes());
    }
    BatchHeader::parse(&front).map_or(Ok(false), |header| {
        header.verify_in_pieces(SCAN_WINDOW, |piece| {
            file.read_at(position + piece.start as u64, piece.len())
        })
    })
}
