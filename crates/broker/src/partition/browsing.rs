//! Reads for the console, which is no consumer and so leaves no trace in the replica.

use std::ops::Range;

use highwater_protocol::Offset;
use highwater_protocol::batch::BatchHeader;
use highwater_storage::{AbortedTransaction, Read, Span};

use super::{Bounds, Partition};

/// What became of the transactions in a part of the log.
pub(crate) struct Outcomes {
    pub last_stable: Offset,
    aborted: Vec<AbortedTransaction>,
}

impl Outcomes {
    pub fn is_aborted(&self, batch: &BatchHeader) -> bool {
        let Some(producer) = batch.producer.filter(|_| batch.is_transactional()) else {
            return false;
        };
        self.aborted.iter().any(|it| {
            it.producer_id == producer.id
                && (it.first_offset..it.marker_offset).contains(&batch.base_offset)
        })
    }
}

/// Each gives `None` unless this replica leads.
impl Partition {
    pub fn led_bounds(&self) -> Option<Bounds> {
        let mut replica = self.replica.lock();
        let (log, leader) = replica.as_leader(None).ok()?;
        Some(Bounds::of(log, leader.rules.high_watermark()))
    }

    /// Also `None` unless `span` lies within the committed part of the log.
    pub fn browse(&self, span: Span) -> Option<Read> {
        let mut replica = self.replica.lock();
        let (log, leader) = replica.as_leader(None).ok()?;
        let is_within = log.start() <= span.from && span.until <= leader.rules.high_watermark();
        is_within.then(|| log.read(span))
    }

    pub fn outcomes(&self, offsets: Range<Offset>) -> Option<Outcomes> {
        let mut replica = self.replica.lock();
        let (log, leader) = replica.as_leader(None).ok()?;
        Some(Outcomes {
            last_stable: log.last_stable_offset(leader.rules.high_watermark()),
            aborted: (log.aborted_transactions(offsets.start, offsets.end)).collect(),
        })
    }
}
