//! What a read asks for, and what it returns.

use bytes::Bytes;
use highwater_protocol::Offset;
use highwater_protocol::batch::batches;

/// What to read. Both offsets lie within the log.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The batch that holds this offset is the first.
    pub from: Offset,
    /// No batch reaches beyond this offset.
    pub until: Offset,
    pub bytes_max: usize,
    /// The first batch is returned whatever its size.
    pub at_least_one: bool,
}

/// Whole batches, back to back.
#[derive(Clone, Debug)]
pub struct Batches {
    pub buffers: Vec<Bytes>,
    pub size: usize,
    /// Where the next read starts.
    pub next: Offset,
}

impl Batches {
    pub fn none(next: Offset) -> Self {
        Self {
            buffers: Vec::new(),
            size: 0,
            next,
        }
    }

    /// Adds the batches that follow these.
    pub fn extend(&mut self, later: Self) {
        self.size += later.size;
        self.next = later.next;
        if self.buffers.is_empty() {
            self.buffers = later.buffers;
        } else {
            self.buffers.extend(later.buffers);
        }
    }

    /// Keeps the batches that have records, or else the last batch.
    pub(crate) fn without_empty_ones(self) -> Self {
        let all = || self.buffers.iter().flat_map(|run| batches(run)).flatten();
        if all().all(|batch| batch.header.record_count > 0) {
            return self;
        }
        let with_records = all().filter(|batch| batch.header.record_count > 0);
        let mut kept: Vec<_> = with_records.map(|batch| batch.bytes).collect();
        if kept.is_empty() {
            kept.extend(all().last().map(|batch| batch.bytes));
        }
        let mut served = Self::none(self.next);
        served.push(kept.concat().into(), self.next);
        served
    }

    pub(crate) fn push(&mut self, batches: Bytes, next: Offset) {
        self.size += batches.len();
        self.next = next;
        self.buffers.push(batches);
    }
}
