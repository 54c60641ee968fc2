//! A page of a topic's records, and how the pages of its partitions become one.

use std::collections::BTreeMap;

use highwater_protocol::{Call, CallKey, Offset, TopicId};
use serde::{Deserialize, Serialize};

const RECORDS_MAX: usize = 100;

/// The records of a page share this among their keys, and again among their values and headers.
const SHOWN_BYTES_MAX: usize = 256 << 10;

/// Asks a leader for committed records, in the order of their offsets or against it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadRecords {
    pub topic: TopicId,
    pub partitions: Vec<(i32, Start)>,
    pub is_newest_first: bool,
    pub count: u32,
    /// Unless this is empty, a record must have it in its key, its value or a header.
    pub containing: String,
}

impl Call for ReadRecords {
    const KEY: i16 = CallKey::ReadRecords as i16;
    type Reply = RecordPage;
}

impl ReadRecords {
    pub(super) fn count(&self) -> usize {
        (self.count as usize).clamp(1, RECORDS_MAX)
    }

    pub(super) fn field_bytes_max(&self) -> usize {
        SHOWN_BYTES_MAX / self.count()
    }
}

/// A place between two records. The read goes one way or the other from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    /// The log's end for the newest records, and otherwise its start.
    Edge,
    Before(Offset),
    /// Before the first record that is at least as late, in milliseconds since 1970.
    Time(i64),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecordPage {
    pub records: Vec<ShownRecord>,
    /// Of each partition that could be read.
    pub progress: BTreeMap<i32, Progress>,
    /// How many records were looked at.
    pub examined: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The next page starts before this offset.
    pub next: Offset,
    pub has_more: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShownRecord {
    pub partition: i32,
    pub offset: Offset,
    pub timestamp_ms: i64,
    pub key: Option<Field>,
    pub value: Option<Field>,
    /// The first ones.
    pub headers: Vec<(Field, Option<Field>)>,
    pub has_more_headers: bool,
    pub outcome: Outcome,
}

/// The start of a key, a value or a part of a header.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Field {
    pub start: Vec<u8>,
    /// Of the whole.
    pub bytes: u32,
}

impl Field {
    pub(super) fn new(whole: &[u8], bytes_max: usize) -> Self {
        Self {
            start: whole[..whole.len().min(bytes_max)].to_vec(),
            bytes: whole.len() as u32,
        }
    }
}

/// What a `read_committed` consumer makes of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Visible,
    Aborted,
    /// It is in an open transaction, or behind one.
    HeldBack,
}

impl RecordPage {
    /// Interleaves the pages of different partitions by time, and keeps each partition's own
    /// order. Whatever does not fit is left for the next page, so paging skips nothing.
    pub(super) fn merge(mut self, other: Self, call: &ReadRecords) -> Self {
        self.progress.extend(other.progress);
        self.examined += other.examined;

        let mut ours = std::mem::take(&mut self.records).into_iter().peekable();
        let mut theirs = other.records.into_iter().peekable();
        while self.records.len() < call.count() {
            let is_ours = match (ours.peek(), theirs.peek()) {
                (Some(a), Some(b)) if call.is_newest_first => a.timestamp_ms >= b.timestamp_ms,
                (Some(a), Some(b)) => a.timestamp_ms <= b.timestamp_ms,
                (Some(_), None) => true,
                (None, Some(_)) => false,
                (None, None) => break,
            };
            (self.records).extend(if is_ours { ours.next() } else { theirs.next() });
        }
        for left_out in ours.chain(theirs).rev() {
            let progress = Progress {
                next: left_out.offset + i64::from(call.is_newest_first),
                has_more: true,
            };
            self.progress.insert(left_out.partition, progress);
        }
        self
    }
}
