//! What the running moves take of each broker: its turns to send and receive, and its free disk.

use std::collections::BTreeMap;

use highwater_metadata::Image;
use highwater_metadata::moves::{Move, Usages};
use highwater_planner::room;
use highwater_protocol::NodeId;

use crate::decide::moves::Hindrance;

pub(super) struct Transfers<'a> {
    image: &'a Image,
    usages: &'a Usages,
    sent: BTreeMap<Option<NodeId>, usize>,
    received: BTreeMap<NodeId, usize>,
    /// The bytes that are on their way to each broker, and not in its last report.
    expected: BTreeMap<NodeId, u64>,
}

impl<'a> Transfers<'a> {
    pub fn running(image: &'a Image, usages: &'a Usages) -> Self {
        let mut transfers = Self {
            image,
            usages,
            sent: BTreeMap::new(),
            received: BTreeMap::new(),
            expected: BTreeMap::new(),
        };
        for running in image.moves().running() {
            for to in running.receivers() {
                transfers.expect(running, to);
                if image.is_active(to) && image.is_receiving(running.partition, to) {
                    transfers.take_turn(running, to);
                }
            }
        }
        transfers
    }

    /// Whether its sender and its receivers each work on fewer than `limit` partitions.
    pub fn has_turn(&self, planned: &Move, limit: usize) -> bool {
        let is_free = |busy: Option<&usize>| busy.copied().unwrap_or(0) < limit;
        is_free(self.sent.get(&self.sender(planned)))
            && (planned.receivers()).all(|to| is_free(self.received.get(&to)))
    }

    /// Counts the move in, if the partition as it is now fits each receiver's disks.
    pub fn admit(&mut self, planned: &Move) -> Result<(), Hindrance> {
        for to in planned.receivers() {
            let usage = self.usages.get(&to).ok_or(Hindrance::ReceiverSilent)?;
            let expected = self.expected.get(&to).copied().unwrap_or(0);
            if self.size(planned) > room(usage).saturating_sub(expected) {
                return Err(Hindrance::NoRoom);
            }
        }
        for to in planned.receivers() {
            self.expect(planned, to);
            self.take_turn(planned, to);
        }
        Ok(())
    }

    fn take_turn(&mut self, planned: &Move, to: NodeId) {
        let from = self.sender(planned);
        *self.sent.entry(from).or_default() += 1;
        *self.received.entry(to).or_default() += 1;
    }

    fn expect(&mut self, planned: &Move, to: NodeId) {
        let left = (self.size(planned)).saturating_sub(self.held_by(to, planned).unwrap_or(0));
        let expected = self.expected.entry(to).or_default();
        *expected = expected.saturating_add(left);
    }

    fn sender(&self, planned: &Move) -> Option<NodeId> {
        self.image.partition(planned.partition)?.leader
    }

    fn size(&self, planned: &Move) -> u64 {
        let reported = (self.sender(planned)).and_then(|id| self.held_by(id, planned));
        reported.unwrap_or(planned.bytes)
    }

    fn held_by(&self, broker: NodeId, planned: &Move) -> Option<u64> {
        self.usages.get(&broker)?.bytes_of(planned.partition)
    }
}
