//! What a quorum is rebuilt from after a disaster, and what the metadata remembers of that.
//!
//! A recovery gives the cluster a new founding id. Every connection between nodes names that
//! id, so the old quorum, and any broker that still follows it, is shut out.

use highwater_protocol::sealed::Sealed;
use highwater_protocol::{
    Call, CallKey, FeatureLevel, FoundingId, LeaderEpoch, NodeId, PartitionId, Refusal,
};
use serde::{Deserialize, Serialize};

pub use crate::quorum_state::Recovery;
use crate::{Configs, Image, PartitionState, Registration, Snapshot};

/// The file in which a broker keeps a [`Backup`], in each of its log directories.
pub const COPY_FILE: &str = "highwater.metadata";

/// In a registration: the broker has seen metadata that the latest recovery does not have.
const AHEAD_SETTING: &str = "highwater.recovery.ahead";

impl Image {
    /// The founding ids that the cluster had before it was recovered, oldest first.
    pub fn ancestors(&self) -> &[FoundingId] {
        self.recovery().map_or(&[], |recovery| &recovery.ancestors)
    }

    /// The cluster's first founding id, which all of its recoveries have in common.
    pub fn origin(&self) -> Option<FoundingId> {
        let own = self.cluster().map(|cluster| cluster.founding);
        self.ancestors().first().copied().or(own)
    }

    /// Whether the partition has had no leader since the latest recovery.
    pub fn awaits_comparison(&self, state: &PartitionState) -> bool {
        let epoch = self.recovery().map(|recovery| recovery.leader_epoch);
        epoch == Some(state.leader_epoch) && state.needs_recovery()
    }
}

/// Whether two recoveries of one cluster were made, each without knowledge of the other. Each
/// quorum is given by its founding id and its ancestors.
pub fn are_rivals(
    (one, before_one): (FoundingId, &[FoundingId]),
    (other, before_other): (FoundingId, &[FoundingId]),
) -> bool {
    let share_origin = !before_one.is_empty() && before_one.first() == before_other.first();
    let is_one_line = one == other || before_one.contains(&other) || before_other.contains(&one);
    share_origin && !is_one_line
}

/// Writes into the settings of a registration that the broker is ahead of the recovered metadata.
pub fn declare_ahead(settings: &mut Configs) {
    settings.insert(AHEAD_SETTING.to_owned(), true.to_string());
}

pub fn is_ahead(registration: &Registration) -> bool {
    registration.settings.contains_key(AHEAD_SETTING)
}

/// All of the metadata, with its secrets: what `highwater backup` writes and each broker keeps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backup {
    /// When it was made, in milliseconds since 1970.
    pub time_ms: i64,
    pub metadata: Snapshot,
}

/// Its version is the feature level of its metadata, so a release that is too old for that
/// refuses the version. There is none at level 0.
impl Sealed for Backup {
    const MAGIC: [u8; 4] = *b"HWBK";
    const VERSION: u16 = FeatureLevel::NEWEST.0 as u16;
    const OLDEST_VERSION: u16 = 1;

    fn version(&self) -> u16 {
        let levels = self.metadata.records.iter().map(|record| record.level());
        u16::from(levels.max().unwrap_or_default().0).max(Self::OLDEST_VERSION)
    }
}

/// Asks a broker what it has. It answers without a quorum, but only to the cluster's nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TakeInventory;

impl Call for TakeInventory {
    const KEY: i16 = CallKey::TakeInventory as i16;
    type Reply = Result<Inventory, Refusal>;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    pub broker: NodeId,
    /// That of its log directories, unless they are blank.
    pub founding: Option<FoundingId>,
    /// The latest that it has.
    pub metadata: Option<Snapshot>,
    /// An active controller has just confirmed that there is none later.
    pub is_current: bool,
    pub replicas: Vec<HeldReplica>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldReplica {
    pub id: PartitionId,
    pub topic: String,
    /// That of its last batch, if it has one and the broker runs.
    pub last_epoch: Option<LeaderEpoch>,
}

/// Asks any controller for the metadata that it knows to be committed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadCommitted;

impl Call for ReadCommitted {
    const KEY: i16 = CallKey::ReadCommitted as i16;
    type Reply = Snapshot;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_recoveries_of_one_cluster_that_skip_each_other_are_rivals() {
        let [origin, first, second, stranger] = [2, 4, 6, 8].map(FoundingId::from_random);
        let with_first = |other, before: &[FoundingId]| {
            let (one, other) = ((first, &[origin][..]), (other, before));
            assert_eq!(are_rivals(one, other), are_rivals(other, one));
            are_rivals(one, other)
        };
        assert!(with_first(second, &[origin]));
        assert!(!with_first(second, &[origin, first]));
        assert!(!with_first(first, &[origin]));
        assert!(!with_first(origin, &[]));
        assert!(!with_first(second, &[stranger]));
        assert!(!are_rivals((first, &[]), (second, &[])));
    }
}
