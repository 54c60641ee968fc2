//! Reads a page of records from the logs that this broker leads, at a bounded cost.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use highwater_host::{CpuShare, Host};
use highwater_protocol::{Offset, PartitionId};
use highwater_storage::{Batches, Read, Span};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::sieve::Sieve;
use super::{Progress, Question, ReadRecords, RecordPage, Start};
use crate::observe::LocalStatus;
use crate::partition::{Isolation, Lookup, OffsetQuery, Outcomes, Partition, Reader};

/// What one call may read and decompress. Each partition still gets one batch, whatever its size.
const SCANNED_BYTES_MAX: usize = 32 << 20;
const READ_BYTES_MAX: usize = 1 << 20;

/// A busy broker answers with what it has by then, rather than too late.
const SCAN_TIME_MAX: Duration = Duration::from_secs(3);

/// How much farther back each read reaches than the one before.
const GROWTH: i64 = 4;

impl Question for ReadRecords {
    async fn answer(self, local: Arc<LocalStatus>) -> RecordPage {
        let (mut page, deadline) = (RecordPage::default(), Instant::now() + SCAN_TIME_MAX);
        let Ok(turn) = local.console.reading_turn.clone().acquire_owned().await else {
            return page;
        };
        let (call, turn) = (Arc::new(self), Arc::new(turn));
        for &(index, start) in &call.partitions {
            let topic = call.topic;
            let Some(partition) = local.partitions.get(PartitionId { topic, index }) else {
                continue;
            };
            let scan = Scan {
                host: local.broker.host.clone(),
                call: call.clone(),
                turn: turn.clone(),
                partition,
                budget: SCANNED_BYTES_MAX / call.partitions.len(),
                deadline,
                page: RecordPage::default(),
            };
            if let Some(found) = scan.run(start).await {
                page = page.merge(found, &call);
            }
        }
        page
    }
}

/// The read of one partition. A step gives `None` if the log is damaged or no longer led here.
struct Scan {
    host: Host,
    call: Arc<ReadRecords>,
    /// Goes with each job to its thread, since the job outlives a caller that leaves.
    turn: Arc<OwnedSemaphorePermit>,
    partition: Arc<Partition>,
    budget: usize,
    deadline: Instant,
    page: RecordPage,
}

impl Scan {
    async fn run(mut self, start: Start) -> Option<RecordPage> {
        let bounds = self.partition.led_bounds()?;
        let log = bounds.log_start..bounds.high_watermark.max(bounds.log_start);
        let place = match start {
            Start::Edge if self.call.is_newest_first => log.end,
            Start::Edge => log.start,
            Start::Before(offset) => offset,
            Start::Time(time_ms) => self.find_time(time_ms).await?.unwrap_or(log.end),
        };
        let place = place.clamp(log.start, log.end);
        let (next, last) = match self.call.is_newest_first {
            true => (self.backward(place, &log).await?, log.start),
            false => (self.forward(place, log.end).await?, log.end),
        };
        let has_more = next != last;
        (self.page.progress).insert(self.partition.id.index, Progress { next, has_more });
        Some(self.page)
    }

    async fn find_time(&self, time_ms: i64) -> Option<Option<Offset>> {
        let reader = Reader::Consumer(Isolation::ReadUncommitted);
        let query = OffsetQuery::Time(time_ms.max(0));
        let search = match self.partition.look_up(None, reader, query).ok()? {
            Lookup::Found(offset, _) => return Some(Some(offset)),
            Lookup::Search { search: None, .. } => return Some(None),
            Lookup::Search {
                search: Some(search),
                ..
            } => search,
        };
        let turn = self.turn.clone();
        let run = move || {
            let _turn = turn;
            search.run()
        };
        let found = self.partition.read_disk(&self.host, run).await.ok()??;
        Some(found.map(|record| record.offset))
    }

    /// One more than fits, so that the merge knows where the next page starts.
    fn wanted(&self) -> usize {
        (self.call.count() + 1).saturating_sub(self.page.records.len())
    }

    fn may_go_on(&self) -> bool {
        self.budget > 0 && self.wanted() > 0
    }

    async fn forward(&mut self, mut from: Offset, end: Offset) -> Option<Offset> {
        let mut bytes_max = READ_BYTES_MAX / 64;
        while from < end && self.may_go_on() {
            let (batches, outcomes) = self.read(from..end, bytes_max).await?;
            from = self.sift(batches, outcomes, from..end).await?;
            bytes_max = READ_BYTES_MAX.min(bytes_max * GROWTH as usize);
        }
        Some(from)
    }

    /// A log can be read only forward, so this takes ever longer runs that end at `before`.
    async fn backward(&mut self, mut before: Offset, log: &Range<Offset>) -> Option<Offset> {
        let mut reach = 1;
        while before > log.start && self.may_go_on() {
            let from = Offset(before.0.saturating_sub(reach)).max(log.start);
            // Only the first read can end within a batch, and it takes that batch alone.
            let (batches, outcomes) = match reach {
                1 => self.read(from..log.end, 0).await?,
                _ => self.read(from..before, READ_BYTES_MAX).await?,
            };
            if batches.next < before {
                reach = ((before - batches.next) / 2).max(1);
                continue;
            }
            let reached = self.sift(batches, outcomes, log.start..before).await?;
            (reach, before) = ((before - reached).saturating_mul(GROWTH), reached);
        }
        Some(before)
    }

    /// At least one batch.
    async fn read(
        &mut self,
        offsets: Range<Offset>,
        bytes_max: usize,
    ) -> Option<(Batches, Outcomes)> {
        let span = Span {
            from: offsets.start,
            until: offsets.end,
            bytes_max,
            at_least_one: true,
        };
        let (from, read) = (span.from, self.partition.browse(span)?);
        let batches = match read {
            Read::Ready(batches) => batches,
            Read::Cold(read) => {
                let turn = self.turn.clone();
                let run = move || {
                    let _turn = turn;
                    read.run()
                };
                self.partition.read_disk(&self.host, run).await.ok()??
            }
        };
        self.budget = match Instant::now() < self.deadline {
            true => self.budget.saturating_sub(batches.size),
            false => 0,
        };
        let outcomes = self.partition.outcomes(from..batches.next)?;
        (batches.next > from).then_some((batches, outcomes))
    }

    /// Adds the matching records among `offsets` to the page. Returns the place that it reached.
    async fn sift(
        &mut self,
        batches: Batches,
        outcomes: Outcomes,
        offsets: Range<Offset>,
    ) -> Option<Offset> {
        let mut sieve = Sieve {
            call: self.call.clone(),
            partition: self.partition.id.index,
            outcomes,
            offsets,
            wanted: self.wanted(),
            budget: self.budget,
            found: RecordPage::default(),
        };
        let turn = self.turn.clone();
        let sifting = self.host.compute(&CpuShare::presumed_costly(), move || {
            let _turn = turn;
            (sieve.sift(&batches), sieve)
        });
        let (reached, sieve) = sifting.await;
        self.budget = sieve.budget;
        self.page.examined += sieve.found.examined;
        self.page.records.extend(sieve.found.records);
        reached
    }
}
