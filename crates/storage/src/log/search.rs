//! Finds a record by its time.

use highwater_protocol::batch::{Batch, BatchHeader, INFLATED_BYTES_MAX};
use highwater_protocol::{LeaderEpoch, Offset};

use super::Log;
use super::read::View;
use crate::StorageError;
use crate::scanner::Scanner;
use crate::segment::Segment;

/// A record found by its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timestamped {
    pub offset: Offset,
    pub timestamp: i64,
    pub epoch: LeaderEpoch,
}

/// A search among the records from the log's start on.
pub struct TimeSearch {
    /// The segment that the start lies in, if it has deleted records. What is known
    /// of its timestamps may be of those.
    partial: Option<View>,
    /// The first whole segment that has a match.
    whole: Option<View>,
    start: Offset,
    /// `None` asks for the highest.
    timestamp: Option<i64>,
}

impl Log {
    /// Plans the search for the first record at or after `timestamp`, or without one,
    /// for the first with the highest timestamp.
    pub fn search_time(&self, timestamp: Option<i64>) -> Option<TimeSearch> {
        let live = &self.segments[self.segment_of(self.start)..];
        let (partial, whole) = live.split_at(usize::from(live[0].extent.base < self.start));
        let highest = whole
            .iter()
            .map(|segment| segment.extent.max_timestamp)
            .max();
        let wanted = timestamp.or(highest).unwrap_or(0).max(0);
        let find = |segments: &[Segment]| {
            let found = segments
                .iter()
                .find(|segment| segment.extent.max_timestamp >= wanted);
            found.map(|segment| self.view(segment))
        };
        let search = TimeSearch {
            partial: find(partial),
            whole: find(whole),
            start: self.start,
            timestamp,
        };
        (search.partial.is_some() || search.whole.is_some()).then_some(search)
    }
}

impl TimeSearch {
    /// The outer `None` says that the log changed under it. Blocks.
    pub fn run(&self) -> Result<Option<Option<Timestamped>>, StorageError> {
        let mut best: Option<Timestamped> = None;
        for view in [&self.partial, &self.whole].into_iter().flatten() {
            let Some(found) = view.confirm(self.search(view))? else {
                return Ok(None);
            };
            let time = |record: Option<Timestamped>| record.map(|record| record.timestamp);
            if time(found) > time(best) {
                best = found;
            }
            if best.is_some() && self.timestamp.is_some() {
                break;
            }
        }
        Ok(Some(best))
    }

    fn search(&self, view: &View) -> Result<Option<Timestamped>, StorageError> {
        let segment = &view.segment;
        let wanted = self.timestamp.unwrap_or(segment.extent.max_timestamp);
        let mut scanner = segment.seek_time(wanted)?;
        if scanner.offset() < self.start {
            scanner = segment.seek(self.start)?;
        }
        let mut scanner = scanner.expecting(&view.epochs);
        match self.next_match(&mut scanner, wanted)? {
            Some(found) => Ok(Some(found)),
            None if segment.extent.base >= self.start => {
                Err(scanner.damaged("its time index does not match its records"))
            }
            None if self.timestamp.is_some() => Ok(None),
            None => self.highest(segment.seek(self.start)?.expecting(&view.epochs)),
        }
    }

    /// Moves past the batch in which it finds a record.
    fn next_match(
        &self,
        scanner: &mut Scanner,
        wanted: i64,
    ) -> Result<Option<Timestamped>, StorageError> {
        while let Some(header) = scanner.peek()? {
            if header.max_timestamp < wanted {
                scanner.skip(&header);
                continue;
            }
            let mut records = self.take_records(scanner, header)?.into_iter();
            if let Some(found) = records.find(|record| record.timestamp >= wanted) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// For when the segment's highest timestamp is that of a deleted record.
    fn highest(&self, mut scanner: Scanner) -> Result<Option<Timestamped>, StorageError> {
        let mut best: Option<Timestamped> = None;
        while let Some(header) = scanner.peek()? {
            for record in self.take_records(&mut scanner, header)? {
                if record.timestamp > best.map_or(-1, |best| best.timestamp) {
                    best = Some(record);
                }
            }
        }
        Ok(best)
    }

    /// The records of the next batch that are later than all before them in it.
    fn take_records(
        &self,
        scanner: &mut Scanner,
        header: BatchHeader,
    ) -> Result<Vec<Timestamped>, StorageError> {
        let bytes = &scanner.take(&header)?;
        let records = Batch { header, bytes }.records(INFLATED_BYTES_MAX);
        let records = records.map_err(|error| scanner.damaged(error))?;
        let mut rising: Vec<Timestamped> = Vec::new();
        for record in records.iter().flatten() {
            let is_later = rising
                .last()
                .is_none_or(|last| record.timestamp > last.timestamp);
            if record.offset >= self.start && is_later {
                rising.push(Timestamped {
                    offset: record.offset,
                    timestamp: record.timestamp,
                    epoch: header.leader_epoch,
                });
            }
        }
        Ok(rising)
    }
}
