//! The calls that brokers make to controllers.

use std::collections::BTreeSet;
use std::sync::Arc;

use highwater_protocol::{
    BrokerEpoch, Call, CallKey, Endpoint, EpochEnd, FeatureLevel, IncarnationId, LeaderEpoch,
    NodeId, PartitionEpoch, PartitionId, Refusal, TopicId,
};
use highwater_security::acl::AclChange;
use serde::{Deserialize, Serialize};

use crate::deletions::RecordEvent;
use crate::scram::AlterScramUsers;
use crate::{Change, Cluster, Configs, ImageVersion, Registration, Snapshot};

#[allow(deprecated)]
pub use crate::deprecated::Wish;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ControlError {
    /// The request may or may not have taken effect.
    #[error("it is not the active controller")]
    NotController { leader: Option<NodeId> },
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// A call that only the active controller answers.
pub trait ControlCall: Call<Reply = Result<Self::Output, ControlError>> + Send + Sync {
    type Output: Send;
}

macro_rules! calls {
    ($($call:ident => $output:ty,)*) => {$(
        impl Call for $call {
            const KEY: i16 = CallKey::$call as i16;
            type Reply = Result<$output, ControlError>;
        }

        impl ControlCall for $call {
            type Output = $output;
        }
    )*};
}

calls! {
    Register => Registered,
    Heartbeat => HeartbeatReply,
    FetchMetadata => MetadataUpdate,
    AlterPartitions => Vec<Result<(), Refusal>>,
    AllocateProducerIds => std::ops::Range<i64>,
    CreateTopics => Decided<CreatedTopic>,
    DeleteTopics => Decided<(TopicId, String)>,
    AlterConfigs => Decided<()>,
    DescribeQuorum => QuorumStatus,
    ElectLeaders => Decided<()>,
    CreatePartitions => Decided<()>,
    Reassign => Decided<()>,
    UnregisterBrokers => Decided<()>,
    ConfirmVersion => ImageVersion,
    SurveyQuorum => (ActiveController, Option<Snapshot>),
    ClaimChange => (),
    RaiseLevel => ImageVersion,
    ActFor => (),
    RecordEvent => ImageVersion,
    AlterAcls => Decided<()>,
    AlterScramUsers => Decided<()>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Register {
    pub registration: Registration,
    /// The cluster id that the broker was configured with.
    pub cluster_id: Option<String>,
    /// Earlier incarnations whose writes are all on disk. The restart is clean only if
    /// the last one to register is among them.
    pub intact_since: Vec<IncarnationId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registered {
    pub cluster: Cluster,
    pub epoch: BrokerEpoch,
}

/// The state that a broker asks to be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DesiredState {
    /// It is still starting.
    Fence,
    Serve,
    /// It cannot write.
    Drain,
    /// Its disk does not answer.
    Withdraw,
    ShutDown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub broker: NodeId,
    pub epoch: BrokerEpoch,
    pub wish: DesiredState,
    /// One for each of its replicas whose partition has no leader.
    pub logs: Vec<LogReport>,
    /// Its replicas that have damaged files.
    pub damaged: BTreeSet<PartitionId>,
    /// The brokers that have stopped answering it.
    pub unreachable: BTreeSet<NodeId>,
}

/// What a replica holds, stated while the partition has no leader to change it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogReport {
    pub partition: PartitionId,
    /// The partition's epoch when the report was made.
    pub leader_epoch: LeaderEpoch,
    /// The log's latest epochs, oldest first. None for an empty log.
    pub epochs: Vec<EpochEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeartbeatReply {
    pub session_timeout_ms: u64,
    /// The broker's partitions have moved, and the other brokers know.
    pub may_shut_down: bool,
}

/// Waits for the changes after `applied`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FetchMetadata {
    pub broker: NodeId,
    pub applied: ImageVersion,
    pub wait_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MetadataUpdate {
    Changes(Vec<Arc<Change>>),
    Snapshot(Snapshot),
}

/// A leader's proposals. Only metadata settles one: whether the controller accepts it or
/// finds a member ineligible, the partition epoch rises, so no late copy can still apply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlterPartitions {
    pub broker: NodeId,
    pub epoch: BrokerEpoch,
    pub proposals: Vec<(PartitionId, IsrProposal)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrProposal {
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// Each member, with the broker epoch of its fetches if it has made any.
    pub isr: Vec<(NodeId, Option<BrokerEpoch>)>,
    /// Each member that is left out, and what the leader saw of it.
    pub departures: Vec<(NodeId, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AllocateProducerIds;

/// The result for each item of a request, and the metadata version that shows them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decided<T> {
    pub version: ImageVersion,
    pub results: Vec<Result<T, Refusal>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateTopics {
    pub topics: Vec<NewTopic>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewTopic {
    /// Chosen by the caller, so that a repeated call finds its own topic.
    pub id: TopicId,
    pub name: String,
    pub layout: Layout,
    pub configs: Configs,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Layout {
    /// An absent count takes the cluster's default.
    Counts {
        partitions: Option<i32>,
        replication_factor: Option<i16>,
    },
    /// The replicas of each partition, in order.
    Assigned(Vec<Vec<NodeId>>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreatedTopic {
    pub partitions: i32,
    pub replication_factor: i16,
    pub configs: Configs,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteTopics {
    pub topics: Vec<TopicSelector>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TopicSelector {
    Name(String),
    Id(TopicId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlterConfigs {
    pub resources: Vec<(ConfigResource, Vec<(String, ConfigEdit)>)>,
    /// Whether the settings that no edit names are deleted.
    pub replaces_all: bool,
    pub validate_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConfigResource {
    Cluster,
    Topic(String),
    Broker(NodeId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConfigEdit {
    Set(String),
    Delete,
    /// Adds items to a list.
    Append(String),
    /// Takes items from a list.
    Subtract(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ElectLeaders {
    pub partitions: Vec<PartitionId>,
    /// Whether to give leaderless partitions the best replica at hand, and not to give
    /// each partition its first replica.
    pub is_unclean: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreatePartitions {
    pub topics: Vec<MorePartitions>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MorePartitions {
    pub topic: String,
    /// How many the topic is to have in all.
    pub count: i32,
    /// The replicas of each new partition, unless the controller is to place them.
    pub assignment: Option<Vec<Vec<NodeId>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reassign {
    /// Each with its new replicas, or with none to cancel its reassignment.
    pub partitions: Vec<(PartitionId, Option<Vec<NodeId>>)>,
    pub may_change_factor: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnregisterBrokers(pub Vec<NodeId>);

/// Makes this connection the only one whose calls may make a client's change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClaimChange(u128);

impl ClaimChange {
    pub fn from_random(bits: u128) -> Self {
        Self(bits)
    }
}

/// Names the client whose changes this connection carries from now on, for their events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActFor {
    pub principal: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlterAcls(pub Vec<AclChange>);

/// Brings the cluster to at least this level. The reply is a metadata version that shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RaiseLevel {
    pub level: FeatureLevel,
    pub validate_only: bool,
}

/// Asks for a metadata version that shows every change decided before the call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConfirmVersion;

/// Asks how the quorum stands, and for the metadata if there is later than `known`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SurveyQuorum {
    pub known: ImageVersion,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DescribeQuorum;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuorumStatus {
    pub leader: NodeId,
    pub term: u64,
    /// The number of committed entries in the Raft log.
    pub committed: u64,
    pub members: Vec<QuorumMember>,
    /// The running brokers that are not members.
    pub observers: Vec<Observer>,
}

impl QuorumStatus {
    /// Whether the quorum can count on a controller: it votes, answers and is caught up.
    pub fn is_in_step(&self, id: NodeId) -> bool {
        const SILENCE_MAX_MS: u64 = 2000;
        const LAG_ENTRIES_MAX: u64 = 100;

        self.members.iter().any(|member| {
            member.id == id
                && member.is_voter
                && member
                    .silent_ms
                    .is_some_and(|silent| silent <= SILENCE_MAX_MS)
                && self.committed.saturating_sub(member.log_end) <= LAG_ENTRIES_MAX
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observer {
    pub id: NodeId,
    /// How many committed changes it has yet to receive.
    pub lag: u64,
    pub silent_ms: u64,
    /// How long ago it was last seen to have every change, if it has been.
    pub behind_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuorumMember {
    pub id: NodeId,
    pub endpoint: Endpoint,
    /// False while it catches up as a learner.
    pub is_voter: bool,
    /// The number of entries that it is known to hold.
    pub log_end: u64,
    /// How long ago it last answered the leader, if it has.
    pub silent_ms: Option<u64>,
}

/// What a controller says of itself once a majority has confirmed it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActiveController {
    pub quorum: QuorumStatus,
    /// Those in its file that bear on elections.
    pub settings: Configs,
}
