//! Which replicas have been used lately. Periodic work looks only at those, so an idle replica
//! costs it nothing.

use highwater_protocol::PartitionId;
use parking_lot::Mutex;

/// Work that is done at intervals, and has nothing to do for a replica that has not changed.
#[derive(Clone, Copy)]
pub(crate) enum Round {
    Checkpoint,
    TransactionCheck,
}

impl Round {
    pub const ALL: [Self; 2] = [Self::Checkpoint, Self::TransactionCheck];
}

/// For each kind of round, the replicas that have been used since the last one.
#[derive(Default)]
pub(crate) struct UsedReplicas([Mutex<Vec<PartitionId>>; Round::ALL.len()]);

impl UsedReplicas {
    pub fn add(&self, round: Round, id: PartitionId) {
        self.0[round as usize].lock().push(id);
    }

    /// Only the table of partitions calls it, since the replicas have to know.
    pub fn take(&self, round: Round) -> Vec<PartitionId> {
        std::mem::take(&mut *self.0[round as usize].lock())
    }
}
