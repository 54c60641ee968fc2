//! Who holds a partition, who leads it, and who may.

use highwater_protocol::{LeaderEpoch, NodeId, PartitionEpoch};
use serde::{Deserialize, Serialize};

/// Every list of brokers is in assignment order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionState {
    /// During a reassignment, its target followed by those that are to go.
    pub replicas: Vec<NodeId>,
    /// The replicas that go if the reassignment is cancelled.
    pub adding: Vec<NodeId>,
    /// The replicas that go when it completes. One that an earlier, replaced reassignment
    /// added can be in both lists.
    pub removing: Vec<NodeId>,
    /// In-sync replicas. Each holds every committed record.
    pub isr: Vec<NodeId>,
    /// Eligible leader replicas: those that left the ISR while it was below its minimum.
    /// The watermark is frozen then, so they too hold every committed record.
    pub elr: Vec<NodeId>,
    /// Those that left the ISR or ELR by an unclean restart while the ISR was below its
    /// minimum. Each held every committed record, but may have lost the end of its log.
    pub last_known_elr: Vec<NodeId>,
    /// A member of `last_known_elr` came back with a new disk.
    pub lost_a_disk: bool,
    /// Replicas that are repairing their files. They are kept out of the ISR and the ELR
    /// as long as a sound replica is there in their place.
    pub damaged: Vec<NodeId>,
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
}

impl PartitionState {
    pub fn is_reassigning(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    /// The replicas that it has once any reassignment completes.
    pub fn target(&self) -> impl Iterator<Item = NodeId> {
        let replicas = self.replicas.iter().copied();
        replicas.filter(|id| !self.removing.contains(id))
    }

    /// No replica is known to be complete, so their logs have to be compared.
    pub fn needs_recovery(&self) -> bool {
        self.isr.is_empty() && self.elr.is_empty()
    }
}

/// How a leader was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Election {
    FromIsr,
    FromElr,
    /// By comparing logs, after every eligible replica restarted uncleanly.
    MostCompleteLog,
    /// Any live replica, because `unclean.leader.election.enable` is set or an operator asked.
    Unclean,
}

impl Election {
    pub fn may_lose_data(self) -> bool {
        matches!(self, Self::MostCompleteLog | Self::Unclean)
    }
}
