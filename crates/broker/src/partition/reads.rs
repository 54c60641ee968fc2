//! Answers, as the leader, what readers ask about the log.

use std::sync::Arc;

use highwater_metadata::Image;
use highwater_protocol::{BrokerEpoch, EpochEnd, ErrorCode, LeaderEpoch, NodeId, Offset};
use highwater_replication::{FollowerFetch, divergence};
use highwater_storage::{Read, Span, TimeSearch};

use super::{Partition, Watch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    /// Sees only what is committed.
    Consumer,
    Follower(NodeId, BrokerEpoch),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadRequest {
    pub reader: Reader,
    pub leader_epoch: Option<LeaderEpoch>,
    /// Where the reader's own log or position ends, and the epoch just before there.
    pub offset: Offset,
    pub last_epoch: Option<LeaderEpoch>,
    /// Whether `offset` is news from the reader.
    pub is_progress: bool,
    /// Beyond `offset` if the response already holds some batches.
    pub from: Offset,
    pub bytes_max: usize,
    pub at_least_one: bool,
}

pub(crate) struct ReadOutcome {
    pub high_watermark: Offset,
    pub log_start: Offset,
    /// How far this reader may read.
    pub until: Offset,
    /// The batches, or where the reader's log parts from this one.
    pub read: Result<Read, EpochEnd>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum OffsetQuery {
    Earliest,
    Latest,
    LargestTimestamp,
    Time(i64),
}

pub(crate) enum Lookup {
    Found(Offset, LeaderEpoch),
    /// A record that the search finds counts only below `committed`.
    Search {
        search: Option<Box<TimeSearch>>,
        committed: Offset,
        is_watermark_current: bool,
    },
}

impl Partition {
    /// Subscribes `watch` under the lock that it reads under, so that no wake-up is lost.
    pub fn read(
        &self,
        image: &Image,
        request: ReadRequest,
        watch: Option<&Arc<Watch>>,
    ) -> Result<ReadOutcome, ErrorCode> {
        let mut replica = self.replica.lock();
        if let Some(watch) = watch {
            replica.watchers.subscribe(watch, request.reader);
        }
        let (log, leader) = replica.as_leader(request.leader_epoch)?;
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
            request.reader == Reader::Consumer && request.last_epoch > Some(rules.epoch());
        if request.offset < log_start || is_from_the_future {
            return Err(ErrorCode::OffsetOutOfRange);
        }

        // A reader on another branch of history has made no progress on this one.
        let reader_end = request.last_epoch.map(|epoch| EpochEnd {
            epoch,
            end: request.offset,
        });
        if let Some(diverging) =
            reader_end.and_then(|end| divergence(end, |epoch| log.end_of_epoch(epoch)))
        {
            let high_watermark = rules.high_watermark();
            return Ok(ReadOutcome {
                high_watermark,
                log_start,
                until: log_start,
                read: Err(diverging),
            });
        }
        if request.from > log_end {
            return Err(ErrorCode::OffsetOutOfRange);
        }

        let until = match request.reader {
            Reader::Consumer => rules.high_watermark(),
            Reader::Follower(follower, broker_epoch) => {
                let fetch = FollowerFetch {
                    follower,
                    broker_epoch,
                    offset: request.offset,
                };
                if request.is_progress
                    && self.standing(image, log, |standing| rules.record_fetch(fetch, standing))
                {
                    self.common.signals.proposals.add(self.id);
                }
                log_end
            }
        };
        let ReadRequest {
            from,
            bytes_max,
            at_least_one,
            ..
        } = request;
        let read = Ok(log.read(Span {
            from,
            until,
            bytes_max,
            at_least_one,
        }));
        replica.publish_watermark();
        Ok(ReadOutcome {
            high_watermark: replica.high_watermark,
            log_start,
            until,
            read,
        })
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

    pub fn look_up(
        &self,
        epoch: Option<LeaderEpoch>,
        query: OffsetQuery,
    ) -> Result<Lookup, ErrorCode> {
        let mut replica = self.replica.lock();
        let (log, leader) = replica.as_leader(epoch)?;
        let rules = &leader.rules;
        let (committed, is_watermark_current) =
            (rules.high_watermark(), rules.is_watermark_current());
        let timestamp = match query {
            OffsetQuery::Earliest => {
                let epoch = log.epoch_at(log.start()).unwrap_or(rules.epoch());
                return Ok(Lookup::Found(log.start(), epoch));
            }
            OffsetQuery::Latest if is_watermark_current => {
                return Ok(Lookup::Found(committed, rules.epoch()));
            }
            // An earlier leader may have answered with a higher one.
            OffsetQuery::Latest => return Err(ErrorCode::OffsetNotAvailable),
            OffsetQuery::LargestTimestamp => log.max_timestamp(),
            OffsetQuery::Time(timestamp) => Some(timestamp),
        };
        let search = timestamp
            .and_then(|timestamp| log.search_time(timestamp))
            .map(Box::new);
        Ok(Lookup::Search {
            search,
            committed,
            is_watermark_current,
        })
    }

    /// Where `wanted` ends in this log. `None` if no such epoch has begun.
    pub fn end_of_epoch(
        &self,
        epoch: Option<LeaderEpoch>,
        wanted: Option<LeaderEpoch>,
    ) -> Result<Option<EpochEnd>, ErrorCode> {
        let mut replica = self.replica.lock();
        let (log, leader) = replica.as_leader(epoch)?;
        let current = leader.rules.epoch();
        Ok(match wanted {
            Some(wanted) if wanted == current => Some(EpochEnd {
                epoch: current,
                end: log.end(),
            }),
            Some(wanted) if wanted < current => Some(log.end_of_epoch(wanted)),
            _ => None,
        })
    }
}
