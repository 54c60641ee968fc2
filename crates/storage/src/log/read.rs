//! Reads a log by offset or by time.
//!
//! A read that needs the disk is planned under the partition's lock and run outside it.
//! It copies the bytes and then checks that no truncation began meanwhile, so bytes
//! that a truncation replaced never reach a reader.

use std::sync::Arc;

use bytes::Bytes;
use highwater_protocol::batch::{Batch, INFLATED_BYTES_MAX};
use highwater_protocol::{LeaderEpoch, Offset};

use super::Log;
use super::state::Shared;
use crate::StorageError;
use crate::epochs::Epochs;
use crate::segment::Segment;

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

    pub(crate) fn push(&mut self, batches: Bytes, next: Offset) {
        self.size += batches.len();
        self.next = next;
        self.buffers.push(batches);
    }
}

pub enum Read {
    Ready(Batches),
    Cold(Box<ColdRead>),
}

/// One segment as it stood.
#[derive(Clone)]
pub(super) struct View {
    pub shared: Arc<Shared>,
    pub generation: u64,
    pub segment: Segment,
    pub epochs: Epochs,
}

impl View {
    /// `None` if the log was truncated or deleted since the view was taken.
    pub fn confirm<T>(&self, result: Result<T, StorageError>) -> Result<Option<T>, StorageError> {
        if self.shared.generation() == self.generation {
            self.shared.inspect(&self.segment, result).map(Some)
        } else {
            Ok(None)
        }
    }
}

pub struct ColdRead {
    view: View,
    span: Span,
}

/// A record found by its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timestamped {
    pub offset: Offset,
    pub timestamp: i64,
    pub epoch: LeaderEpoch,
}

pub struct TimeSearch {
    view: View,
    timestamp: i64,
}

impl Log {
    pub fn read(&self, span: Span) -> Read {
        if span.from >= span.until || (span.bytes_max == 0 && !span.at_least_one) {
            return Read::Ready(Batches::none(span.from));
        }
        match self.tail.read(&span) {
            Some(batches) => Read::Ready(batches),
            None => {
                let view = self.view(&self.segments[self.segment_of(span.from)]);
                Read::Cold(Box::new(ColdRead { view, span }))
            }
        }
    }

    /// The highest timestamp of any record, if one has a timestamp.
    pub fn max_timestamp(&self) -> Option<i64> {
        let highest = self
            .segments
            .iter()
            .map(|segment| segment.extent.max_timestamp)
            .max();
        highest.filter(|&timestamp| timestamp >= 0)
    }

    /// Plans the search for the first record at or after `timestamp`, if there is one.
    pub fn search_time(&self, timestamp: i64) -> Option<TimeSearch> {
        let mut segments = self
            .segments
            .iter()
            .filter(|segment| segment.extent.size > 0);
        let view = self.view(segments.find(|segment| segment.extent.max_timestamp >= timestamp)?);
        Some(TimeSearch { view, timestamp })
    }

    pub(super) fn view(&self, segment: &Segment) -> View {
        let (shared, generation) = (self.shared.clone(), self.shared.generation());
        View {
            shared,
            generation,
            segment: segment.clone(),
            epochs: self.epochs.clone(),
        }
    }
}

impl ColdRead {
    /// The most that it returns, but for a first batch that is larger.
    pub fn bytes_max(&self) -> usize {
        self.span
            .bytes_max
            .min(self.view.segment.extent.size as usize)
    }

    /// Lowers the limit, for a response that has filled up since the read was planned.
    pub fn limit(&mut self, bytes_max: usize) {
        self.span.bytes_max = self.span.bytes_max.min(bytes_max);
    }

    /// Reads from one segment and verifies every checksum. `None` if the log changed
    /// under it. Blocks.
    pub fn run(&self) -> Result<Option<Batches>, StorageError> {
        self.view.confirm(self.read())
    }

    fn read(&self) -> Result<Batches, StorageError> {
        let Span {
            from,
            until,
            bytes_max,
            at_least_one,
        } = self.span;
        let mut batches = Batches::none(from);
        if bytes_max == 0 && !at_least_one {
            return Ok(batches);
        }
        let mut scanner = self.view.segment.seek(from)?.expecting(&self.view.epochs);
        if let Some(first) = scanner.peek()?
            && (first.size <= bytes_max || at_least_one)
        {
            scanner.set_window(bytes_max);
            // The header's offsets count only once its checksum has been verified.
            let run = scanner.take_run(&first, until)?;
            if scanner.offset() <= until {
                batches.push(run, scanner.offset());
            }
        }
        Ok(batches)
    }
}

impl TimeSearch {
    /// `None` if the log changed under it. Blocks.
    pub fn run(&self) -> Result<Option<Timestamped>, StorageError> {
        self.view.confirm(self.search())
    }

    fn search(&self) -> Result<Timestamped, StorageError> {
        let mut scanner = self
            .view
            .segment
            .seek_time(self.timestamp)?
            .expecting(&self.view.epochs);
        while let Some(header) = scanner.peek()? {
            if header.max_timestamp < self.timestamp {
                scanner.skip(&header);
                continue;
            }
            let bytes = scanner.take(&header)?;
            let records = Batch {
                header,
                bytes: &bytes,
            }
            .records(INFLATED_BYTES_MAX);
            let records = records.map_err(|error| scanner.damaged(error))?;
            if let Some(record) = records
                .iter()
                .flatten()
                .find(|record| record.timestamp >= self.timestamp)
            {
                let (offset, timestamp) = (record.offset, record.timestamp);
                return Ok(Timestamped {
                    offset,
                    timestamp,
                    epoch: header.leader_epoch,
                });
            }
        }
        Err(scanner.damaged("its time index does not match its records"))
    }
}
