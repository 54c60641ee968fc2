//! One partition of a fetch session, and its share of the response being filled.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use highwater_metadata::Image;
use highwater_protocol::batch::BatchHeader;
use highwater_protocol::fetch::{FetchedPartition, Stability};
use highwater_protocol::messages::fetch_request::FetchPartition;
use highwater_protocol::produce::TopicRef;
use highwater_protocol::{ErrorCode, LeaderEpoch, Offset};
use highwater_storage::{Batches, ColdRead};

use crate::partition::{
    Bounds, Denied, DiskRead, Found, Partition, PartitionTable, ReadRequest, Reader, Served, Watch,
};
use crate::security::Permit;
use crate::state::{Allowances, ThrottledBy};

pub(super) struct Slot {
    topic: TopicRef,
    index: i32,
    leader_epoch: Option<LeaderEpoch>,
    offset: Offset,
    last_epoch: Option<LeaderEpoch>,
    log_start: Offset,
    bytes_max: usize,
    /// Whether the partition has yet to hear of `offset`.
    is_progress: bool,
    watch: Arc<Watch>,
    /// The replica that holds the watch.
    watched: Weak<Partition>,
    /// What the reader was last told.
    told: Option<Bounds>,
    share: Option<Share>,
}

struct Share {
    served: Served,
    /// How far the reader may read.
    until: Offset,
    bounds: Result<Bounds, ErrorCode>,
    denied: Option<Denied>,
    throttled_by: Option<ThrottledBy>,
}

/// Who reads, and how much of the response is left for one slot.
#[derive(Clone, Copy)]
pub(super) struct ReadParams<'a> {
    pub permit: &'a Permit,
    pub reader: Reader,
    pub rack: Option<&'a str>,
    pub allowances: Allowances,
    pub room: usize,
    pub at_least_one: bool,
}

impl Slot {
    pub fn new(topic: TopicRef, watch: Arc<Watch>) -> Self {
        Self {
            topic,
            index: 0,
            leader_epoch: None,
            offset: Offset(0),
            last_epoch: None,
            log_start: Offset(0),
            bytes_max: 0,
            is_progress: false,
            watch,
            watched: Weak::new(),
            told: None,
            share: None,
        }
    }

    pub fn ask(&mut self, asked: &FetchPartition) {
        self.index = asked.partition;
        self.leader_epoch = LeaderEpoch::from_wire(asked.current_leader_epoch);
        self.offset = Offset(asked.fetch_offset);
        self.last_epoch = LeaderEpoch::from_wire(asked.last_fetched_epoch);
        self.bytes_max = usize::try_from(asked.partition_max_bytes).unwrap_or(0);
        self.log_start = Offset(asked.log_start_offset);
        self.is_progress = true;
        self.watch.mark();
    }

    pub fn has_share(&self) -> bool {
        self.share.is_some()
    }

    /// Reads on from what the share already holds. Returns `None`
    /// if the slot has something to say that must not wait.
    pub fn read(
        &mut self,
        partitions: &PartitionTable,
        image: &Image,
        read_params: ReadParams,
    ) -> Option<Found> {
        let share = self.share.get_or_insert_with(|| Share {
            served: Served::nothing(self.offset),
            until: self.offset,
            bounds: Err(ErrorCode::UnknownServerError),
            denied: None,
            throttled_by: None,
        });
        let request = ReadRequest {
            reader: read_params.reader,
            rack: read_params.rack,
            allowances: read_params.allowances,
            log_start: self.log_start,
            leader_epoch: self.leader_epoch,
            offset: self.offset,
            last_epoch: self.last_epoch,
            is_progress: self.is_progress,
            wants_records: self.bytes_max > 0,
            from: share.served.batches.next,
            bytes_max: read_params
                .room
                .min(self.bytes_max.saturating_sub(share.served.batches.size)),
            at_least_one: read_params.at_least_one,
        };
        let outcome = (read_params.permit.topic(image, &self.topic))
            .and_then(|topic| partitions.find(topic, self.index))
            .and_then(|partition| {
                let is_new = self.watched.as_ptr() != Arc::as_ptr(&partition);
                if is_new {
                    self.watched = Arc::downgrade(&partition);
                }
                partition.read(image, request, is_new.then_some(&self.watch))
            });

        let outcome = outcome
            .inspect_err(|&error| share.bounds = Err(error))
            .ok()?;
        share.bounds = Ok(outcome.bounds);
        (share.until, share.throttled_by) = (outcome.until, outcome.throttled_by);
        self.is_progress &= outcome.read.is_err();
        outcome
            .read
            .inspect_err(|&denied| share.denied = Some(denied))
            .ok()
    }

    /// A read that a rewrite or a deletion overtook gives nothing, and is soon repeated.
    pub fn finish_read(
        &self,
        reader: Reader,
        read: &ColdRead,
        batches: DiskRead<Batches>,
    ) -> Result<Served, ErrorCode> {
        let (partition, share) = self
            .watched
            .upgrade()
            .zip(self.share.as_ref())
            .ok_or(ErrorCode::NotLeaderOrFollower)?;
        let from = share.served.batches.next;
        Ok(match partition.check_read(batches)? {
            Some(batches) => partition.finish_read(reader, from, read, batches),
            None => Served::nothing(from),
        })
    }

    pub fn lists_aborts(&self) -> bool {
        (self.share.as_ref()).is_some_and(|share| !share.served.aborted.is_empty())
    }

    pub fn throttled_by(&self) -> Option<ThrottledBy> {
        self.share.as_ref()?.throttled_by
    }

    /// Call once for each time that the slot leaves the queue, before it is read. Any
    /// more, and it could be queued twice and give the same batches twice.
    pub fn unmark(&self) {
        self.watch.clear();
    }

    /// Queues the slot for the next pass.
    pub fn mark(&self) {
        self.watch.mark();
    }

    /// Whether the log's start, or if `minds_watermark` its watermark, is news to the reader.
    pub fn has_new_bounds(&self, minds_watermark: bool) -> bool {
        let bounds = self.share.as_ref().and_then(|share| share.bounds.ok());
        bounds.is_some_and(|bounds| {
            let told_start = self.told.map_or(self.log_start, |told| told.log_start);
            let told_watermark = self.told.map_or(Offset(0), |told| told.high_watermark);
            bounds.log_start > told_start
                || (minds_watermark && bounds.high_watermark > told_watermark)
        })
    }

    pub fn add(&mut self, read: Result<Served, ErrorCode>) {
        let Some(share) = &mut self.share else { return };
        match read {
            Ok(served) => share.served.extend(served),
            Err(error) => share.bounds = Err(error),
        }
    }

    /// Whether `batches` would add an empty batch to those that the share holds.
    pub fn would_add_empty(&self, batches: &Batches) -> bool {
        let is_empty =
            |run: &Bytes| BatchHeader::parse(run).is_ok_and(|first| first.record_count == 0);
        self.share
            .as_ref()
            .is_some_and(|share| share.served.batches.size > 0)
            && batches.buffers.first().is_some_and(is_empty)
    }

    /// Whether the last read left batches that the reader may have.
    pub fn has_more(&self) -> bool {
        self.share
            .as_ref()
            .is_some_and(|share| share.served.batches.next < share.until)
    }

    /// Queues the slot for the next request if this one had no room for its batches.
    pub fn mark_if_passed_over(&self) {
        if self.has_more()
            && self
                .share
                .as_ref()
                .is_some_and(|share| share.served.batches.size == 0)
        {
            self.watch.mark();
        }
    }

    /// Gives up the share, unless it says nothing new and `is_required` is false.
    pub fn answer(&mut self, reader: Reader, is_required: bool) -> Option<PartitionAnswer> {
        let share = self.share.take()?;
        let bounds = share.bounds.ok();
        let has_news = share.served.batches.size > 0 || bounds.is_none() || share.denied.is_some();
        // Unless the next request moves on, it gets the same answer.
        if has_news {
            self.watch.mark();
        }
        // A reader whose log diverges ignores the bounds in that answer, so they are told again.
        let is_heeded = !matches!(share.denied, Some(Denied::Diverging(_)));
        let told = std::mem::replace(&mut self.told, bounds.filter(|_| is_heeded));
        if !is_required && !has_news && told == bounds {
            return None;
        }

        let is_readable = bounds.is_some() && share.denied.is_none();
        let served = match is_readable {
            true => share.served,
            false => Served::nothing(self.offset),
        };
        if reader.is_consumer()
            && served.batches.size > 0
            && let Some(partition) = self.watched.upgrade()
        {
            partition.traffic.count_out(served.batches.size as u64);
        }
        let partition = FetchedPartition {
            topic: self.topic.clone(),
            index: self.index,
            error: share.bounds.err(),
            high_watermark: bounds.map(|bounds| bounds.high_watermark),
            log_start: bounds.map(|bounds| bounds.log_start),
            diverging: match share.denied {
                Some(Denied::Diverging(end)) => Some(end),
                _ => None,
            },
            preferred_replica: match share.denied {
                Some(Denied::PreferredReadReplica(follower)) => Some(follower),
                _ => None,
            },
            current_leader: None,
            records: served.batches.buffers,
        };
        let last_stable = bounds.map(|bounds| bounds.last_stable);
        Some((partition, Stability::new(last_stable, served.aborted)))
    }
}

pub(super) type PartitionAnswer = (FetchedPartition, Stability);

/// A slot's number, and its read that needs the disk.
pub(super) type Cold = (usize, Box<ColdRead>);
