//! Answers a fetch.

use std::sync::Arc;

use highwater_metadata::Image;
use highwater_protocol::fetch::Aborted;
use highwater_protocol::{EpochEnd, ErrorCode, LeaderEpoch, NodeId, Offset};
use highwater_replication::{FollowerFetch, divergence};
use highwater_storage::{Batches, ColdRead, Log, Read, Span};

use super::{Bounds, Partition, Reader, Role, Watch};
use crate::state::{Allowances, ThrottledBy};

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadRequest<'a> {
    pub reader: Reader,
    /// A consumer's rack, if it may be sent to a follower there.
    pub rack: Option<&'a str>,
    /// Where a follower's log starts.
    pub log_start: Offset,
    /// What a throttled follower may have now.
    pub allowances: Allowances,
    pub leader_epoch: Option<LeaderEpoch>,
    /// Where the reader's own log or position ends, and the epoch just before there.
    pub offset: Offset,
    pub last_epoch: Option<LeaderEpoch>,
    /// Whether `offset` is news from the reader.
    pub is_progress: bool,
    /// A follower asks for no bytes while its disk is full.
    pub wants_records: bool,
    /// Beyond `offset` if the response already holds some batches.
    pub from: Offset,
    pub bytes_max: usize,
    pub at_least_one: bool,
}

/// A consumer is beyond this leader's log. No client gets this code: it is out of range only if
/// the leader has not been deposed.
pub(crate) const AHEAD_OF_LOG: ErrorCode = ErrorCode::OffsetNotAvailable;

pub(crate) struct ReadOutcome {
    pub bounds: Bounds,
    /// How far this reader may read.
    pub until: Offset,
    pub throttled_by: Option<ThrottledBy>,
    pub read: Result<Found, Denied>,
}

pub(crate) enum Found {
    Ready(Served),
    /// To be run outside the lock, and then given to [`Partition::finish_read`].
    Cold(Box<ColdRead>),
}

/// Batches, with what a `read_committed` consumer needs to leave out the aborted ones.
pub(crate) struct Served {
    pub batches: Batches,
    pub aborted: Vec<Aborted>,
}

impl Served {
    pub fn nothing(next: Offset) -> Self {
        Self {
            batches: Batches::none(next),
            aborted: Vec::new(),
        }
    }

    /// `batches` were read from offset `from` of the log as it is now.
    fn new(log: &Log, reader: Reader, from: Offset, batches: Batches) -> Self {
        let mut aborted = Vec::new();
        if reader == Reader::COMMITTED && batches.size > 0 {
            let overlapping = log.aborted_transactions(from, batches.next);
            aborted.extend(overlapping.map(|it| Aborted::new(it.producer_id, it.first_offset)));
        }
        Self { batches, aborted }
    }

    /// Adds the batches that follow these. A transaction may span both reads.
    pub fn extend(&mut self, later: Self) {
        self.batches.extend(later.batches);
        if !later.aborted.is_empty() {
            self.aborted.extend(later.aborted);
            self.aborted.sort_unstable();
            self.aborted.dedup();
        }
    }
}

/// What a reader gets in place of batches.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Denied {
    /// Its log parts from this one there.
    Diverging(EpochEnd),
    /// That follower is nearer to it.
    PreferredReadReplica(NodeId),
}

impl ReadRequest<'_> {
    pub(super) fn read(&self, log: &Log, bounds: Bounds, until: Offset) -> ReadOutcome {
        let span = Span {
            from: self.from,
            until,
            bytes_max: self.bytes_max,
            at_least_one: self.at_least_one,
        };
        let read = match self.reader {
            Reader::Consumer(_) => log.read_records(span),
            Reader::Follower(..) => log.read(span),
        };
        let found = match read {
            Read::Ready(batches) => Found::Ready(Served::new(log, self.reader, self.from, batches)),
            Read::Cold(read) => Found::Cold(read),
        };
        ReadOutcome {
            bounds,
            until,
            throttled_by: None,
            read: Ok(found),
        }
    }
}

impl Partition {
    /// Subscribes `watch` under the lock that it reads under, so that no wake-up is lost.
    pub fn read(
        &self,
        image: &Image,
        mut request: ReadRequest,
        watch: Option<&Arc<Watch>>,
    ) -> Result<ReadOutcome, ErrorCode> {
        let mut replica = self.replica.lock();
        if let Some(watch) = watch {
            replica.watchers.subscribe(watch, request.reader);
        }
        if request.rack.is_some() && matches!(replica.role, Role::Follower) {
            return self.read_as_follower(image, &mut replica, request);
        }
        if request.is_progress && !request.reader.is_consumer() {
            self.schedule_isr_check(&mut replica);
        }
        let (log, leader) = replica.as_leader(request.leader_epoch)?;
        let preferred = self.preferred_read_replica(image, leader, &request);
        let rules = &mut leader.rules;
        let (log_start, log_end) = (log.start(), log.end());
        if let Reader::Follower(id, epoch) = request.reader {
            if !rules.has_follower(id) {
                return Err(ErrorCode::UnknownLeaderEpoch);
            }
            if image.broker(id).is_some_and(|broker| broker.epoch > epoch) {
                return Err(ErrorCode::NotLeaderOrFollower);
            }
        }
        // A follower can have such an epoch only by damage, which reconciling cuts off.
        let is_from_the_future =
            request.reader.is_consumer() && request.last_epoch > Some(rules.epoch());
        // A follower copies from where a batch is known to start.
        let first = match request.reader {
            Reader::Consumer(_) => log_start,
            Reader::Follower(..) => log.base(),
        };
        if request.offset < first {
            return Err(ErrorCode::OffsetOutOfRange);
        } else if is_from_the_future {
            return Err(AHEAD_OF_LOG);
        }

        // A reader on another branch of history has made no progress on this one.
        let reader_end = request.last_epoch.map(|epoch| EpochEnd {
            epoch,
            end: request.offset,
        });
        let diverging = reader_end.and_then(|end| divergence(end, |epoch| log.end_of_epoch(epoch)));
        if let Some(denied) = diverging
            .map(Denied::Diverging)
            .or(preferred.map(Denied::PreferredReadReplica))
        {
            let high_watermark = rules.high_watermark();
            return Ok(ReadOutcome {
                bounds: Bounds::of(log, high_watermark),
                until: log_start,
                throttled_by: None,
                read: Err(denied),
            });
        }
        if request.from > log_end {
            return Err(match request.reader {
                Reader::Consumer(_) => AHEAD_OF_LOG,
                Reader::Follower(..) => ErrorCode::OffsetOutOfRange,
            });
        }

        let mut throttled_by = None;
        let mut until = request.reader.visible_end(log, rules.high_watermark());
        if let Reader::Follower(follower, broker_epoch) = request.reader {
            let fetch = FollowerFetch {
                follower,
                broker_epoch,
                offset: request.offset,
            };
            rules.record_room(follower, request.wants_records);
            let may_be_in_sync = request.log_start.max(Offset(0)) >= leader.deleted_until
                || rules.isr().contains(&follower);
            if request.is_progress
                && may_be_in_sync
                && self
                    .with_leader_context(image, log, |context| rules.record_fetch(fetch, context))
            {
                self.context.signals.proposals.add(self.id);
            }
            if request.log_start > Offset(0) {
                leader.follower_starts.insert(follower, request.log_start);
            } else {
                leader.follower_starts.remove(&follower);
            }
            let is_listed = || {
                let throttled = &self.settings.read().leader_throttled;
                throttled.contains(self.id.index, self.context.broker)
                    && !rules.isr().contains(&follower)
            };
            let is_moved = || image.is_receiving(self.id, follower);
            let allowance;
            (throttled_by, allowance) = request.allowances.for_replica(is_listed, is_moved).unzip();
            request.bytes_max = request.bytes_max.min(allowance.unwrap_or(usize::MAX));
            if allowance == Some(0) || !request.wants_records {
                until = request.from;
            }
        }
        let outcome = request.read(log, Bounds::of(log, rules.high_watermark()), until);
        replica.watchers.record_read(request.reader, until);
        replica.publish_watermark();
        replica.publish_deletions(image, self.id);
        Ok(ReadOutcome {
            throttled_by,
            ..outcome
        })
    }

    /// Completes a cold read from offset `from`, which ends where its reader's view ended when it
    /// was planned. Gives nothing if the log may since have dropped an abort that it needs.
    pub fn finish_read(
        &self,
        reader: Reader,
        from: Offset,
        read: &ColdRead,
        batches: Batches,
    ) -> Served {
        if reader != Reader::COMMITTED {
            let aborted = Vec::new();
            return Served { batches, aborted };
        }
        let replica = self.replica.lock();
        let is_intact = |log: &Log| {
            let until = reader.visible_end(log, replica.high_watermark);
            read.is_current() && from >= log.start() && batches.next <= until
        };
        match &replica.log {
            Some(log) if is_intact(log) => Served::new(log, reader, from, batches),
            _ => Served::nothing(from),
        }
    }

    /// Reads for the leader itself, committed or not. `None` at the end of the log.
    pub fn read_own(
        &self,
        epoch: LeaderEpoch,
        from: Offset,
        bytes_max: usize,
    ) -> Result<Option<Read>, ErrorCode> {
        let mut replica = self.replica.lock();
        let (log, _) = replica.as_leader(Some(epoch))?;
        let span = Span {
            from: from.max(log.start()),
            until: log.end(),
            bytes_max,
            at_least_one: true,
        };
        Ok((span.from < span.until).then(|| log.read(span)))
    }
}
