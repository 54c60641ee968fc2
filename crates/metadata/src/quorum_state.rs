//! What the metadata holds about the quorum: its controllers, and its recoveries.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use highwater_protocol::{Endpoint, FoundingId, LeaderEpoch, NodeId};
use serde::{Deserialize, Serialize};

use crate::ImageVersion;

/// Controllers, each with the address of its controller listener.
pub type Addresses = BTreeMap<NodeId, Endpoint>;

/// Stored by position: add a variant at the end, and never change one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum QuorumRecord {
    Roster(Roster),
    Recovery(Recovery),
}

/// The controllers that the quorum is to have. Its leader makes the voters match, one step at
/// a time. A cluster whose controllers have never changed has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// Rises with each change.
    pub revision: u64,
    pub controllers: Addresses,
    /// The last to be removed. It votes until the leader has carried that out.
    pub departing: Option<(NodeId, Endpoint)>,
}

impl Roster {
    /// Every controller that may vote or lead.
    pub fn addresses(&self) -> Addresses {
        let mut addresses = Addresses::from_iter(self.departing.clone());
        addresses.extend(self.controllers.clone());
        addresses
    }
}

/// The recoveries that a cluster has been through.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    /// Its earlier founding ids, oldest first.
    pub ancestors: Vec<FoundingId>,
    /// The versions that each recovery skipped. Whoever has seen one of them knows of changes
    /// that are lost.
    pub skipped: Vec<Range<ImageVersion>>,
    /// A partition is in this epoch until its logs have been compared.
    pub leader_epoch: LeaderEpoch,
    /// The brokers that may have lost records since the metadata that was recovered.
    pub unsure: BTreeSet<NodeId>,
}

impl Recovery {
    /// The first version after the latest recovery.
    pub fn resumed_at(&self) -> ImageVersion {
        (self.skipped.last()).map_or(ImageVersion(0), |skipped| skipped.end)
    }

    pub fn has_skipped(&self, version: ImageVersion) -> bool {
        self.skipped.iter().any(|range| range.contains(&version))
    }
}
