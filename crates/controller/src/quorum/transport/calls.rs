//! The calls that controllers make to each other.

use std::ops::Range;

use highwater_metadata::controllers::Addresses;
use highwater_protocol::{Call, CallKey, FoundingId, IncarnationId, NodeId, WireError};
use openraft::raft::{AppendError, AppendResult};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::quorum::format::{Checkpoint, Entry, LogId, Vote};
use crate::quorum::types::{BootstrapRecord, ReplicaKey, Types};

pub(crate) const KEYS: [Range<i16>; 2] = [10_200..10_300, 10_380..10_390];

/// Asks any controller, of any cluster or none, where it stands.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Discover {
    /// The caller may found a cluster on the strength of a blank answer.
    pub may_found: bool,
    /// The caller has just started or joined, so a blank controller should look again.
    pub is_news: bool,
}

impl Call for Discover {
    const KEY: i16 = CallKey::Discover as i16;
    type Reply = DiscoverReply;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DiscoverReply {
    pub member: ReplicaKey,
    pub voter_ids: Vec<NodeId>,
    pub bootstrap_state: BootstrapState,
    pub has_lease: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BootstrapState {
    Blank,
    /// It is storing a bootstrap record, or waits for that of a cluster which it knows to exist.
    Joining,
    Joined(BootstrapRecord),
}

/// Tells a controller that a cluster's roster lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Invite {
    pub to: NodeId,
    pub founding: FoundingId,
    /// The founding ids of the quorums that this one replaces.
    pub ancestors: Vec<FoundingId>,
    pub controllers: Addresses,
}

impl Call for Invite {
    const KEY: i16 = CallKey::Invite as i16;
    /// The member that answers, once it has joined that cluster.
    type Reply = Option<ReplicaKey>;
}

/// A message that only one member of one cluster may act on.
pub(crate) trait Message: Serialize + DeserializeOwned + Send + Sync {
    const KEY: i16;
    type Answer: Serialize + DeserializeOwned + Send;
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Addressed<M> {
    pub founding: FoundingId,
    pub to: ReplicaKey,
    pub sender: IncarnationId,
    pub message: M,
}

impl<M: Message> Call for Addressed<M> {
    const KEY: i16 = M::KEY;
    type Reply = Result<M::Answer, Undelivered>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Undelivered {
    #[error("it has joined no cluster yet")]
    Blank,
    #[error("it belongs to another cluster")]
    OtherCluster,
    #[error("member {0} answered in its place")]
    OtherMember(ReplicaKey),
    #[error("it is stopping")]
    Stopping,
}

macro_rules! messages {
    ($($message:ident => $answer:ty,)*) => {$(
        impl Message for $message {
            const KEY: i16 = CallKey::$message as i16;
            type Answer = $answer;
        }
    )*};
}

messages! {
    Append => Appended,
    RequestVote => Ballot,
    InstallSnapshot => Vote,
    TransferLeader => (),
    Suspect => Suspicion,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Append {
    pub vote: Vote,
    pub previous: Option<LogId>,
    pub entries: Vec<Entry>,
    pub committed: Option<LogId>,
}

impl Append {
    /// Where the follower's log agrees with the leader's up to, once it has taken this.
    pub fn last(&self) -> Option<LogId> {
        self.entries.last().map(|entry| entry.id).or(self.previous)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Appended {
    All,
    UpTo(Option<LogId>),
    Conflict,
    HigherVote(Vote),
}

impl Appended {
    /// What this says of an append that reached from `previous` to `last`. openraft asserts
    /// that an answer fits its request, where we would rather fail the call.
    pub fn answering(
        self,
        previous: Option<LogId>,
        last: Option<LogId>,
    ) -> Result<AppendResult<Types>, WireError> {
        let was_sent = |id: Option<LogId>| {
            let indexes = LogId::index_after(previous)..=LogId::index_after(last);
            (previous..=last).contains(&id) && indexes.contains(&LogId::index_after(id))
        };
        match (self, previous) {
            (Self::All, _) => Ok(Ok(last.map(Into::into))),
            (Self::UpTo(id), _) if was_sent(id) => Ok(Ok(id.map(Into::into))),
            (Self::Conflict, Some(previous)) => Ok(Err(AppendError::Conflict {
                log_id: previous.into(),
                hint: None,
            })),
            (Self::HigherVote(vote), _) => Ok(Err(AppendError::HigherVote(vote.into()))),
            (Self::UpTo(_) | Self::Conflict, _) => {
                Err(WireError::new("the answer does not fit the append"))
            }
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RequestVote {
    pub vote: Vote,
    pub last: Option<LogId>,
    /// Only asks whether the vote would be granted.
    pub is_pre_vote: bool,
    /// The leader of the term before has given up, so its lease is no reason to refuse.
    pub is_transfer: bool,
}

impl RequestVote {
    /// Whether `leader` handed over to this candidate.
    ///
    /// A successor stands in the term after its leader's, and a term has one leader at most.
    /// So the flag names one vote, and a request that comes late ends no newer leader's lease.
    pub fn is_transfer_from(&self, leader: Vote) -> bool {
        self.is_transfer && leader.is_elected && leader.term.checked_add(1) == Some(self.vote.term)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Ballot {
    pub vote: Vote,
    pub last: Option<LogId>,
    pub is_granted: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct InstallSnapshot {
    pub vote: Vote,
    pub checkpoint: Checkpoint,
}

/// Has `successor` stand at once, if it still follows `from` and holds `last`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TransferLeader {
    pub from: Vote,
    pub successor: ReplicaKey,
    pub last: Option<LogId>,
}

/// Names a leader's process, and asks a follower to see for itself whether it is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Suspect {
    pub vote: Vote,
    pub incarnation: IncarnationId,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Suspicion {
    NotShared,
    Shared { last: Option<LogId> },
}
