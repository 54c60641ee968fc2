//! What the checks of transactions ask of a partition.

use std::collections::BTreeMap;
use std::ops::Range;

use highwater_protocol::{LeaderEpoch, NodeId, Offset};

use super::Ledger;
use crate::check::committed::Fate;
use crate::check::walk::Found;
use crate::check::{Replica, StoredBatch};

impl Ledger {
    /// What the markers make of the transactional batches in `offsets`, as far as the leader of
    /// `epoch` is bound by that.
    pub fn fates(&self, epoch: LeaderEpoch, offsets: Range<Offset>) -> BTreeMap<Offset, Fate> {
        let committed = &self.history.committed;
        let mut fates = committed.fates(offsets.start, offsets.end);
        // Compaction may have acted on a marker that has since been lost.
        let is_binding = |batch: &StoredBatch| {
            !self.cleanup.compacts() || self.counts(batch.header.leader_epoch)
        };
        fates.retain(|&base, fate| {
            let is_in_doubt = |batch| {
                *fate == Fate::Open
                    && (self.may_have_been_decided(batch) || self.was_decided_before(batch, epoch))
            };
            let batch = committed.holding(base);
            self.counts(epoch) && batch.is_some_and(|it| is_binding(it) && !is_in_doubt(it))
        });
        fates
    }

    /// An unclean election can take the watermark back behind a marker that a replica still has,
    /// and knows to have been committed.
    fn may_have_been_decided(&self, batch: &StoredBatch) -> bool {
        let id = |batch: &StoredBatch| batch.header.producer.map(|it| it.id);
        let mut earlier = self
            .written
            .iter()
            .take_while(|((epoch, _), _)| !self.counts(*epoch));
        earlier.any(|(&(epoch, offset), other)| {
            let is_later = epoch >= batch.header.leader_epoch && offset > batch.header.base_offset;
            let is_kept = (self.history.committed.holding(offset)).is_none_or(|it| it == other);
            other.header.is_control() && id(other) == id(batch) && is_later && is_kept
        })
    }

    /// A follower takes each leader's watermark, even a lower one. So if it is elected, its watermark
    /// can be behind a marker that it has seen committed.
    fn was_decided_before(&self, batch: &StoredBatch, epoch: LeaderEpoch) -> bool {
        let id = |batch: &StoredBatch| batch.header.producer.map(|it| it.id);
        let mut later = (self.history.committed).batches_from(batch.header.base_offset);
        let marker = later.find(|other| other.header.is_control() && id(other) == id(batch));
        marker.is_some_and(|marker| marker.header.leader_epoch < epoch)
    }

    pub fn walk(&mut self) -> Vec<Found> {
        self.history.walk.advance(&self.history.committed)
    }

    /// How many markers some disk has held where other batches were committed.
    pub fn markers_cut_off(&self) -> u64 {
        let is_replaced = |marker: &&StoredBatch| {
            let committed = self.history.committed.holding(marker.header.base_offset);
            committed.is_some_and(|batch| batch != *marker)
        };
        let markers = self.written.values().filter(|it| it.header.is_control());
        markers.filter(is_replaced).count() as u64
    }

    /// A replica that must hold all that was ever committed, and does not pass the test.
    pub fn member_that_fails(&mut self, passes: impl Fn(&Replica) -> bool) -> Option<NodeId> {
        let mut members = Vec::from_iter(self.replicas.keys().copied());
        members.retain(|&id| self.is_intact() && self.must_be_complete(id));
        members.into_iter().find(|id| {
            self.replicas.get_mut(id).is_some_and(|replica| {
                replica.is_bounded = self.cleanup.is_bounded();
                replica.read_appended();
                if !passes(replica) {
                    replica.refresh();
                }
                !passes(replica)
            })
        })
    }
}
