//! A leader's part in a link: appending the source's batches, and ending what they left open.
//!
//! One flag under the partition's lock says whose writes the log takes, the source's or our
//! clients'. So a fetch that is still under way at a promotion appends nothing.

use std::collections::BTreeSet;

use highwater_metadata::Image;
use highwater_protocol::batch::{Marker, Producer, TransactionResult};
use highwater_protocol::{LeaderEpoch, Offset};
use highwater_storage::{CopyError, Log};
use tracing::info;

use super::{Commit, Partition, Replica};

/// How far a leader's copy has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CopyPosition {
    pub start: Offset,
    pub end: Offset,
    pub high_watermark: Offset,
    /// The producers that have a transaction open at the end.
    pub open: BTreeSet<i64>,
    pub is_below_min_isr: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum NotCopied {
    /// The leader epoch, the log's end or the link is not what the batches were fetched for.
    #[error("the partition has changed here")]
    Outdated,
    #[error("the disk here refuses writes")]
    Disk,
    #[error("the source's batches do not fit the log: {0}")]
    Unfit(CopyError),
}

impl Replica {
    /// Whether it has a transaction open that the source will never end for it.
    pub(super) fn has_orphaned_transaction(&self) -> bool {
        !self.is_linked && self.log.as_ref().and_then(orphans_abort).is_some()
    }
}

fn orphans_abort(log: &Log) -> Option<Marker> {
    // Damage may hide the marker that committed it.
    let is_known = log.outcomes_unknown_from().is_none();
    let mut open = log.open_transactions().map(|open| open.producer_id);
    let producer = log.producer(open.find(|&id| is_known && Producer::is_inherited_id(id))?)?;
    Some(Marker {
        producer_id: producer.id,
        producer_epoch: producer.epoch,
        result: TransactionResult::Abort,
        coordinator_epoch: producer.coordinator_epoch.max(0),
    })
}

impl Partition {
    /// `None` unless it is linked, and led here in `epoch`.
    pub fn copy_position(&self, epoch: LeaderEpoch) -> Option<CopyPosition> {
        let mut replica = self.replica.lock();
        let is_linked = replica.is_linked;
        let (log, leader) = replica.as_leader(Some(epoch)).ok().filter(|_| is_linked)?;
        Some(CopyPosition {
            start: log.start(),
            end: log.end(),
            high_watermark: leader.rules.high_watermark(),
            open: log.open_transactions().map(|it| it.producer_id).collect(),
            is_below_min_isr: leader.rules.is_below_min_isr(),
        })
    }

    /// Appends `batches` at `from`, and deletes what is committed and before the source's start.
    /// Returns the wait for all that was there before them.
    pub fn append_copied(
        &self,
        image: &Image,
        (epoch, from): (LeaderEpoch, Offset),
        batches: &[u8],
        source_start: Offset,
    ) -> Result<Commit, NotCopied> {
        let replica = &mut *self.replica.lock();
        let is_linked = replica.is_linked;
        let led = replica.as_leader(Some(epoch)).ok();
        let (log, leader) = led
            .filter(|(log, _)| is_linked && log.end() == from)
            .ok_or(NotCopied::Outdated)?;

        let signals = &self.context.signals;
        let copied = match batches {
            [] => Ok(()),
            _ if signals.cannot_write() => Err(NotCopied::Disk),
            _ => log.copy(batches, epoch).map_err(|error| match error {
                CopyError::Storage(error) => {
                    signals.write_failed(error);
                    NotCopied::Disk
                }
                other => NotCopied::Unfit(other),
            }),
        };
        log.settle(leader.rules.high_watermark());
        let earlier = leader.commit_of(from);
        self.publish_growth(image, replica, from);
        self.advance_start(replica, source_start);
        copied.map(|()| earlier)
    }

    /// Every leader does this once the topic is promoted, so a failover cannot leave one open.
    pub(super) fn abort_orphaned_transactions(&self, image: &Image, replica: &mut Replica) {
        while !replica.is_linked
            && let Ok((log, leader)) = replica.as_leader(None)
            && let Some(marker) = orphans_abort(log)
            && !self.context.signals.cannot_write()
        {
            let (from, rules) = (log.end(), &leader.rules);
            let batch = marker.to_batch(self.context.host.wall_clock_ms());
            if let Err(error) = log.append(batch, rules.epoch(), rules.high_watermark(), 0) {
                self.context.signals.write_failed(error);
                return;
            }
            info!(
                "{self}: aborting a transaction that was open at its promotion, at offset {from}"
            );
            self.publish_growth(image, replica, from);
        }
    }

    fn publish_growth(&self, image: &Image, replica: &mut Replica, from: Offset) {
        if let Ok((log, leader)) = replica.as_leader(None)
            && log.end() > from
        {
            self.sync_if_due(log);
            self.with_leader_context(image, log, |context| {
                leader.rules.record_append(from, context)
            });
            self.schedule_isr_check(replica);
            replica.watchers.log_grew();
            replica.publish_watermark();
        }
    }
}
