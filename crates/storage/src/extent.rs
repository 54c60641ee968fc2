//! What is known about a segment without reading it.

use highwater_protocol::Offset;
use highwater_protocol::batch::{BatchHeader, HEADER_BYTES};
use serde::{Deserialize, Serialize};

use crate::LogSettings;

pub(crate) const NO_TIMESTAMP: i64 = -1;

/// Index entries hold positions and relative offsets as i32.
pub(crate) const RELATIVE_MAX: u64 = i32::MAX as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub base: Offset,
    pub end: Offset,
    pub size: u64,
    pub max_timestamp: i64,
    /// The last offset of the first batch with that timestamp.
    pub max_timestamp_offset: Offset,
    pub indexed_position: u64,
    pub indexed_timestamp: i64,
    /// That of the first batch that has one.
    pub first_timestamp: i64,
    /// Stands in for the records' timestamps, if they have none.
    pub assumed_timestamp: Option<i64>,
    /// Whether compaction has removed records from any batch, so that other replicas' bytes may
    /// differ.
    pub is_compacted: bool,
    /// Which rewrite made it, or 0.
    pub revision: u64,
}

/// A segment as `log.state` records it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SavedSegment {
    pub extent: Extent,
    pub offset_entries: usize,
    pub time_entries: usize,
}

impl SavedSegment {
    pub fn empty(base: Offset) -> Self {
        let extent = Extent {
            base,
            end: base,
            size: 0,
            max_timestamp: NO_TIMESTAMP,
            max_timestamp_offset: base,
            indexed_position: 0,
            indexed_timestamp: NO_TIMESTAMP,
            first_timestamp: NO_TIMESTAMP,
            assumed_timestamp: None,
            is_compacted: false,
            revision: 0,
        };
        Self {
            extent,
            offset_entries: 0,
            time_entries: 0,
        }
    }

    /// Whether some segment could have been saved so.
    pub fn is_possible(&self) -> bool {
        let extent = &self.extent;
        let batches_max = extent.size / HEADER_BYTES as u64;
        (Offset(0)..=extent.end).contains(&extent.base)
            && extent.size <= 2 * RELATIVE_MAX
            && extent.indexed_position <= extent.size
            && self.offset_entries.max(self.time_entries) as u64 <= batches_max
    }
}

impl Extent {
    pub fn emptied(&self) -> Self {
        Self {
            assumed_timestamp: self.assumed_timestamp,
            revision: self.revision,
            ..SavedSegment::empty(self.base).extent
        }
    }

    /// Age is told from the batches alone, so that all replicas roll at the same offsets.
    pub fn has_room(&self, header: &BatchHeader, settings: &LogSettings) -> bool {
        self.size == 0
            || (self.size + header.size as u64 <= settings.segment_bytes.min(RELATIVE_MAX)
                && (header.end_offset() - self.base) as u64 <= RELATIVE_MAX
                && !self.began_before(header.max_timestamp.saturating_sub(settings.segment_ms)))
    }

    pub fn began_before(&self, time_ms: i64) -> bool {
        (0..time_ms).contains(&self.first_timestamp)
    }

    /// The time from which retention counts, if it has one yet.
    pub fn latest_timestamp(&self) -> Option<i64> {
        Some(self.max_timestamp)
            .filter(|&timestamp| timestamp >= 0)
            .or(self.assumed_timestamp)
    }

    pub fn grow(&mut self, header: &BatchHeader) {
        if self.first_timestamp < 0 {
            self.first_timestamp = header.max_timestamp;
        }
        self.assumed_timestamp = None;
        self.is_compacted |= header.is_compacted();
        self.size += header.size as u64;
        self.end = header.end_offset();
        if header.max_timestamp > self.max_timestamp {
            self.max_timestamp = header.max_timestamp;
            self.max_timestamp_offset = self.end + -1;
        }
    }
}
