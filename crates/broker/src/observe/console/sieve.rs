//! Picks the records that a page wants from a run of batches.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use highwater_protocol::Offset;
use highwater_protocol::batch::{Batch, INFLATED_BYTES_MAX, Record, RecordHeader, batches};
use highwater_storage::Batches;
use memchr::memmem::Finder;

use super::{Field, Outcome, ReadRecords, RecordPage, ShownRecord};
use crate::partition::Outcomes;

/// Later ones are neither shown nor searched.
const HEADERS_MAX: usize = 32;

pub(super) struct Sieve {
    pub call: Arc<ReadRecords>,
    pub partition: i32,
    pub outcomes: Outcomes,
    /// A batch may reach beyond them.
    pub offsets: Range<Offset>,
    pub wanted: usize,
    /// How many more bytes it may decompress.
    pub budget: usize,
    pub found: RecordPage,
}

impl Sieve {
    /// Returns the place that it reached, or `None` if a batch cannot be read.
    pub fn sift(&mut self, run: &Batches) -> Option<Offset> {
        let all = run.buffers.iter().flat_map(|buffer| batches(buffer));
        let mut all = all.collect::<Result<Vec<_>, _>>().ok()?;
        if self.call.is_newest_first {
            all.reverse();
        }
        let mut reached = None;
        for batch in all {
            if !batch.header.is_control() {
                self.sift_batch(&batch)?;
            }
            reached = Some(match self.call.is_newest_first {
                true => batch.header.base_offset.max(self.offsets.start),
                false => batch.header.end_offset(),
            });
            if self.budget == 0 || self.found.records.len() == self.wanted {
                break;
            }
        }
        reached
    }

    fn sift_batch(&mut self, batch: &Batch) -> Option<()> {
        let records = batch.records(INFLATED_BYTES_MAX).ok()?;
        self.budget = self.budget.saturating_sub(records.inflated_bytes());
        let (room, mut kept) = (self.wanted - self.found.records.len(), VecDeque::new());
        let sought = Finder::new(self.call.containing.as_bytes());
        for record in records.with_first_headers(HEADERS_MAX + 1) {
            let (record, headers) = record.ok()?;
            if !self.offsets.contains(&record.offset) {
                continue;
            }
            self.found.examined += 1;
            if sought.needle().is_empty() || contains(&record, &headers, &sought) {
                kept.push_back((record, headers));
            }
            if kept.len() == room && !self.call.is_newest_first {
                break;
            } else if kept.len() > room {
                kept.pop_front();
            }
        }
        if self.call.is_newest_first {
            kept.make_contiguous().reverse();
        }
        for (record, headers) in kept {
            let shown = self.show(batch, &record, &headers);
            self.found.records.push(shown);
        }
        Some(())
    }

    fn show(&self, batch: &Batch, record: &Record, headers: &[RecordHeader]) -> ShownRecord {
        let bytes_max = self.call.field_bytes_max();
        let share = bytes_max / (2 * headers.len()).max(1);
        let shown = headers.iter().take(HEADERS_MAX).map(|&(name, value)| {
            (
                Field::new(name, share),
                value.map(|it| Field::new(it, share)),
            )
        });
        ShownRecord {
            partition: self.partition,
            offset: record.offset,
            timestamp_ms: record.timestamp,
            key: record.key.map(|key| Field::new(key, bytes_max)),
            value: record.value.map(|value| Field::new(value, bytes_max)),
            headers: shown.collect(),
            has_more_headers: headers.len() > HEADERS_MAX,
            outcome: if self.outcomes.is_aborted(&batch.header) {
                Outcome::Aborted
            } else if record.offset >= self.outcomes.last_stable {
                Outcome::HeldBack
            } else {
                Outcome::Visible
            },
        }
    }
}

fn contains(record: &Record, headers: &[RecordHeader], sought: &Finder) -> bool {
    let has_it = |field: Option<&[u8]>| field.is_some_and(|it| sought.find(it).is_some());
    let mut headers = headers.iter().take(HEADERS_MAX);
    has_it(record.key)
        || has_it(record.value)
        || headers.any(|&(name, value)| has_it(Some(name)) || has_it(value))
}
