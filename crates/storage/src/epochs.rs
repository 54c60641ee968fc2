//! Which leader epoch wrote each stretch of a log.
//!
//! Only batches make entries, so the history follows from the log itself. An
//! epoch in which nothing was written leaves no trace, and an election costs no write.

use std::sync::Arc;

use highwater_protocol::{EpochEnd, LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

/// How many epochs are kept from before a log's first segment, for comparing it with
/// logs that lag far behind.
const DELETED_EPOCHS_MAX: usize = 64;

/// Each epoch and its first offset. Both rise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Epochs(Arc<Vec<(LeaderEpoch, Offset)>>);

impl Epochs {
    pub fn last(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|&(epoch, _)| epoch)
    }

    pub fn observe(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if self.last() < Some(epoch) {
            Arc::make_mut(&mut self.0).push((epoch, offset));
        }
    }

    pub fn truncate(&mut self, end: Offset) {
        Arc::make_mut(&mut self.0).retain(|&(_, start)| start < end);
    }

    /// Call when all before `base` is deleted.
    pub fn trim(&mut self, base: Offset) {
        let deleted = self.0.partition_point(|&(_, start)| start < base);
        if deleted > DELETED_EPOCHS_MAX {
            Arc::make_mut(&mut self.0).drain(..deleted - DELETED_EPOCHS_MAX);
        }
    }

    /// The first offset after `offset` at which an epoch starts.
    pub fn next_start(&self, offset: Offset) -> Option<Offset> {
        let started = self.0.partition_point(|&(_, start)| start <= offset);
        self.0.get(started).map(|&(_, start)| start)
    }

    /// The epoch of the last record at or before `offset`.
    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let started = self.0.partition_point(|&(_, start)| start <= offset);
        self.0[..started].last().map(|&(epoch, _)| epoch)
    }

    /// The latest epoch up to `wanted`, or `wanted` itself if there is none, and the
    /// offset at which later epochs begin.
    pub fn end_of(&self, wanted: LeaderEpoch, log_end: Offset) -> EpochEnd {
        let (earlier, later) = self
            .0
            .split_at(self.0.partition_point(|&(epoch, _)| epoch <= wanted));
        EpochEnd {
            epoch: earlier.last().map_or(wanted, |&(epoch, _)| epoch),
            end: later.first().map_or(log_end, |&(_, start)| start),
        }
    }

    /// The last `count` epochs, oldest first.
    pub fn latest(&self, count: usize, log_end: Offset) -> Vec<EpochEnd> {
        let latest = &self.0[self.0.len().saturating_sub(count)..];
        latest
            .iter()
            .map(|&(epoch, _)| self.end_of(epoch, log_end))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_known_one_starts() {
        let epochs = Epochs(vec![(LeaderEpoch(2), Offset(0)), (LeaderEpoch(5), Offset(10))].into());
        let end_of = |wanted| {
            let found = epochs.end_of(LeaderEpoch(wanted), Offset(14));
            (found.epoch.0, found.end.0)
        };
        assert_eq!(
            [1, 2, 4, 5, 9].map(end_of),
            [(1, 0), (2, 10), (2, 10), (5, 14), (5, 14)]
        );
    }
}
