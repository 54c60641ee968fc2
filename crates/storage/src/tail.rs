//! A leader's latest batches, kept in the buffers in which they arrived.
//!
//! Followers and consumers that keep up are served from here, without a system call or
//! a copy. The buffers are immutable, so no truncation can change what a reader holds.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use highwater_protocol::Offset;

use crate::{Batches, Span};

/// How much committed data a log keeps for consumers that are a moment behind.
const COMMITTED_BYTES_MAX: usize = 1 << 20;

/// So many are quicker to walk than the whole tail is to bisect.
const LATEST_BATCHES: usize = 16;

pub(crate) struct TailBudget {
    bytes_max: usize,
    bytes: AtomicUsize,
}

impl TailBudget {
    pub fn new(bytes_max: usize) -> Self {
        let bytes = AtomicUsize::new(0);
        Self { bytes_max, bytes }
    }
}

pub(crate) struct Tail {
    budget: Arc<TailBudget>,
    /// Where the first batch starts.
    start: Offset,
    /// Consecutive batches up to the log's end, each with its end offset.
    batches: VecDeque<(Offset, Bytes)>,
    bytes: usize,
    /// The log's end at the last sweep.
    swept_at: Offset,
}

impl Tail {
    pub fn new(budget: Arc<TailBudget>) -> Self {
        let (start, swept_at) = Default::default();
        Self {
            budget,
            start,
            batches: VecDeque::new(),
            bytes: 0,
            swept_at,
        }
    }

    pub fn push(&mut self, base: Offset, end: Offset, batch: Bytes, committed: Offset) {
        if self.batches.is_empty() {
            self.start = base;
        }
        self.bytes += batch.len();
        self.budget.bytes.fetch_add(batch.len(), Ordering::Relaxed);
        self.batches.push_back((end, batch));
        self.drop_while(|tail, end| {
            tail.budget.bytes.load(Ordering::Relaxed) > tail.budget.bytes_max
                || (end <= committed && tail.bytes > COMMITTED_BYTES_MAX)
        });
    }

    /// Drops what was already here at the last sweep, so that an idle log holds nothing.
    pub fn sweep(&mut self, log_end: Offset) {
        self.drop_while(|tail, end| end <= tail.swept_at);
        self.swept_at = log_end;
        if self.batches.is_empty() {
            self.batches = VecDeque::new();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Drops the batches before `offset`.
    pub fn trim(&mut self, offset: Offset) {
        self.drop_while(|_, end| end <= offset);
    }

    pub fn clear(&mut self) {
        self.drop_while(|_, _| true);
    }

    fn drop_while(&mut self, should_drop: impl Fn(&Self, Offset) -> bool) {
        while let Some((end, batch)) = self.batches.front()
            && should_drop(self, *end)
        {
            self.start = *end;
            self.bytes -= batch.len();
            self.budget.bytes.fetch_sub(batch.len(), Ordering::Relaxed);
            self.batches.pop_front();
        }
    }

    /// `None` if the span starts before what is held.
    pub fn read(&self, span: &Span) -> Option<Batches> {
        if self.batches.is_empty() || span.from < self.start {
            return None;
        }
        let mut read = Batches::none(span.from);
        for (end, batch) in self.batches.range(self.position_of(span.from)..) {
            let fits = read.size + batch.len() <= span.bytes_max;
            if *end > span.until || !(fits || (span.at_least_one && read.size == 0)) {
                break;
            }
            read.push(batch.clone(), *end);
        }
        Some(read)
    }

    /// The first batch that ends after `offset`. Most readers are only a few batches behind.
    fn position_of(&self, offset: Offset) -> usize {
        let is_passed = |(end, _): &(Offset, Bytes)| *end <= offset;
        let mut latest = self.batches.iter().rev().take(LATEST_BATCHES);
        match latest.position(is_passed) {
            Some(unread) => self.batches.len() - unread,
            None => self.batches.partition_point(is_passed),
        }
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_starts_at_the_batch_that_holds_its_offset_however_far_behind() {
        let mut tail = Tail::new(Arc::new(TailBudget::new(usize::MAX)));
        let count = 3 * LATEST_BATCHES;
        let base_of = |number: usize| Offset(2 * number as i64);
        for number in 0..count {
            let (base, end) = (base_of(number), base_of(number + 1));
            tail.push(base, end, Bytes::from_static(b"batch"), Offset(0));
        }
        for number in 0..=count {
            assert_eq!(tail.position_of(base_of(number)), number);
            assert_eq!(tail.position_of(base_of(number) + 1), number);
        }
    }
}
