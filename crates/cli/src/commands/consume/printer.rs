//! Writes fetched records to standard output.

use std::io::{self, BufWriter, Stdout, Write};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use highwater_protocol::Offset;
use highwater_protocol::batch::{BatchError, INFLATED_BYTES_MAX, batches};
use tokio::time::Instant;

use super::aborted::Aborted;
use super::format::{Consumed, Format};
use crate::terminal::forgive_closed_pipe;

const BUFFER_BYTES: usize = 64 << 10;

/// A member sends no heartbeat while it writes, and a pipe may be slow. So it writes in small
/// pieces, and only for so long. The rest of an answer is fetched again.
const MEMBER_BUFFER_BYTES: usize = 4 << 10;
const MEMBER_STINT: Duration = Duration::from_millis(500);

pub struct Printer {
    output: BufWriter<Stdout>,
    format: Format,
    records_left: u64,
    pub is_member: bool,
    /// Set by a stint's first record, so that each prints something.
    stint_ends: Option<Instant>,
}

impl Printer {
    pub fn new(format: Format, records_max: Option<u64>, is_member: bool) -> Self {
        let buffer_bytes = match is_member {
            true => MEMBER_BUFFER_BYTES,
            false => BUFFER_BYTES,
        };
        Self {
            output: BufWriter::with_capacity(buffer_bytes, io::stdout()),
            format,
            records_left: records_max.unwrap_or(u64::MAX),
            is_member,
            stint_ends: None,
        }
    }

    pub fn is_done(&self) -> bool {
        self.records_left == 0
    }

    pub fn begin_stint(&mut self) {
        self.stint_ends = None;
    }

    fn is_stint_over(&mut self) -> bool {
        self.is_member && {
            let now = Instant::now();
            *self.stint_ends.get_or_insert(now + MEMBER_STINT) <= now
        }
    }

    /// Prints the records that are `wanted`, and returns the offset to go on from. A group commits
    /// that offset, so it never passes a record that has not been written out.
    pub fn print(
        &mut self,
        (topic, partition): (&str, i32),
        fetched: &[u8],
        mut aborted: Aborted,
        wanted: Range<Offset>,
    ) -> Result<Offset> {
        let mut next = wanted.start;
        'batches: for batch in batches(fetched) {
            // Kafka cuts an answer off at the size asked for, even within a batch.
            if self.is_done() || next >= wanted.end || matches!(batch, Err(BatchError::CutShort)) {
                break;
            }
            let at = move || format!("at offset {next}");
            let batch = batch.with_context(at)?;
            batch.verify().with_context(at)?;
            if !aborted.hides(&batch.header) {
                let records = batch.records(INFLATED_BYTES_MAX).with_context(at)?;
                for found in records.with_headers() {
                    let (record, headers) = found.with_context(at)?;
                    if !(next..wanted.end).contains(&record.offset) {
                        continue;
                    }
                    if self.is_done() || self.is_stint_over() {
                        next = record.offset;
                        break 'batches;
                    }
                    let consumed = Consumed {
                        topic,
                        partition,
                        record,
                        headers,
                    };
                    if let Err(error) = self.format.write(&mut self.output, &consumed) {
                        return self.give_up(error).map(|()| wanted.start);
                    }
                    self.records_left -= 1;
                }
            }
            next = next.max(batch.header.end_offset().min(wanted.end));
        }
        match self.output.flush() {
            Ok(()) => Ok(next),
            Err(error) => self.give_up(error).map(|()| wanted.start),
        }
    }

    fn give_up(&mut self, error: io::Error) -> Result<()> {
        self.records_left = 0;
        forgive_closed_pipe(Err(error))
    }
}
