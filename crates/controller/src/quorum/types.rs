//! The types with which openraft is instantiated.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use highwater_metadata::{Change, Extension, Image, Record};
use highwater_protocol::{DirectoryId, FoundingId, NodeId};
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};

use super::runtime::HostRuntime;
use crate::config_size::bytes_of;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Proposal,
        R = Verdict,
        NodeId = ReplicaKey,
        Node = openraft::EmptyNode,
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, ReplicaKey>,
        AsyncRuntime = HostRuntime,
);

pub(crate) type RaftEntry = alias::EntryOf<Types>;
pub(crate) type RaftLogId = alias::LogIdOf<Types>;
pub(crate) type RaftMembership = openraft::Membership<ReplicaKey, openraft::EmptyNode>;
pub(crate) type RaftMetrics = openraft::RaftMetrics<Types>;
pub(crate) type RaftSnapshot = alias::SnapshotOf<Types, Arc<Image>>;
pub(crate) type RaftSnapshotMeta = alias::SnapshotMetaOf<Types>;
pub(crate) type RaftVote = alias::VoteOf<Types>;

/// A controller together with its directory: what Raft knows as a node.
///
/// A controller that loses its directory returns as another member. It therefore cannot
/// vote or acknowledge in the name of the one whose promises it has forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ReplicaKey {
    pub node: NodeId,
    pub directory: DirectoryId,
}

impl fmt::Display for ReplicaKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.node, self.directory)
    }
}

/// How a cluster began.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BootstrapRecord {
    pub founding: FoundingId,
    pub initial_voters: BTreeSet<ReplicaKey>,
}

impl BootstrapRecord {
    /// Directories are replaced over time. These ids stay until the metadata has a roster.
    pub fn voter_ids(&self) -> Vec<NodeId> {
        self.initial_voters
            .iter()
            .map(|member| member.node)
            .collect()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Proposal(pub Arc<Change>);

impl fmt::Display for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a change to version {}", self.0.base)
    }
}

/// What the image made of a committed entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Applied,
    Refused,
}

/// Stands for a change's size without encoding it. One unit is some tens of bytes.
pub(crate) fn weight(change: &Change) -> usize {
    const UNIT_BYTES: usize = 32;
    const CREDENTIAL_BYTES: usize = 200;

    let contents = change.records.iter().map(|record| match record {
        Record::Topic(topic) => topic.partitions.len() + bytes_of(&topic.configs) / UNIT_BYTES,
        Record::TopicConfigs(_, configs) => bytes_of(configs) / UNIT_BYTES,
        Record::PartitionsAdded(_, added) => added.len(),
        Record::Extension(Extension::Acl(change)) => change.acl().size() / UNIT_BYTES,
        Record::History(events, _) => events.iter().map(|event| event.size() / UNIT_BYTES).sum(),
        Record::Extension(Extension::ScramUser(user)) => {
            (user.name.len() + CREDENTIAL_BYTES * user.credentials.len()) / UNIT_BYTES
        }
        _ => 0,
    });
    1 + change.records.len() + contents.sum::<usize>()
}

/// The weight past which a message takes no further change.
pub(crate) const MESSAGE_WEIGHT_MAX: usize = 10_000;
