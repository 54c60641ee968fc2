//! The calls by which commands and the page learn how consumer groups stand, and why they
//! rebalance.

use std::fmt;
use std::sync::Arc;

use highwater_protocol::{Call, CallKey, Offset, Refusal};
use highwater_security::acl::{Operation, ResourceType};
use serde::{Deserialize, Serialize};

use crate::redaction::Viewer;

/// Asks a group's coordinator for all that it knows of the group. It needs Describe on the group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DescribeGroup {
    pub group: String,
}

impl Call for DescribeGroup {
    const KEY: i16 = CallKey::DescribeGroup as i16;
    type Reply = Result<GroupStatus, Refusal>;
}

/// Asks another broker about the groups that it coordinates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InspectGroups {
    /// This group in full. Without it, every group without its members and rebalances.
    pub group: Option<String>,
}

impl Call for InspectGroups {
    const KEY: i16 = CallKey::InspectGroups as i16;
    type Reply = GroupListing;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupListing {
    pub groups: Vec<GroupStatus>,
    /// Groups may be missing: a coordinator is absent or loading, or there are too many to list.
    pub is_partial: bool,
}

impl GroupListing {
    /// Leaves out the groups and the topics that the viewer may not describe.
    pub fn redact(&mut self, viewer: &Viewer) {
        self.groups.retain(|group| viewer.sees_group(&group.id));
        self.groups.iter_mut().for_each(|it| it.redact(viewer));
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupStatus {
    pub id: String,
    /// As ListGroups names it, such as `Stable`.
    pub state: String,
    /// `classic`, or `consumer` for the protocol of KIP-848.
    pub protocol: String,
    /// Empty while none has been chosen.
    pub assignor: String,
    /// The generation, or the group epoch.
    pub epoch: i32,
    pub member_count: u32,
    /// Empty in a listing of all groups.
    pub members: Vec<MemberStatus>,
    pub topics: Vec<TopicPositions>,
    /// The latest, oldest first. Empty in a listing of all groups.
    pub rebalances: Vec<Rebalance>,
    /// With those that are no longer listed.
    pub rebalance_count: u64,
    /// How long its coordinator has had it. Rebalances before that are unknown.
    pub watched_ms: u64,
}

impl GroupStatus {
    /// Unknown if that of any partition is.
    pub fn lag(&self) -> Option<i64> {
        let positions = self.topics.iter().flat_map(|topic| &topic.partitions);
        positions.map(Position::lag).sum()
    }

    /// A client's own words may name any topic. They are left for a viewer that may join the
    /// group, since a member can see the others' subscriptions anyway.
    pub fn redact(&mut self, viewer: &Viewer) {
        self.topics.retain(|it| viewer.sees_topic(&it.topic));
        for member in &mut self.members {
            (member.assignment).retain(|(topic, _)| viewer.sees_topic(topic));
        }
        if !viewer.may(Operation::Read, ResourceType::Group, &self.id) {
            let triggers = self.rebalances.iter_mut().flat_map(|it| &mut it.triggers);
            triggers.for_each(|trigger| trigger.reason = None);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberStatus {
    pub name: MemberName,
    /// Empty for a member that is no consumer, such as a Connect worker.
    pub assignment: Vec<(Arc<str>, Vec<i32>)>,
}

/// All but the host are the client's own text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberName {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicPositions {
    pub topic: Arc<str>,
    pub partitions: Vec<Position>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub partition: i32,
    pub committed: Offset,
    /// A coordinator does not know it. Whoever collects the status asks the partition's leader.
    pub high_watermark: Option<Offset>,
}

impl Position {
    pub fn lag(&self) -> Option<i64> {
        self.high_watermark.map(|end| (end - self.committed).max(0))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rebalance {
    /// What started it, and then the latest of what else happened before partitions were assigned.
    pub triggers: Vec<Trigger>,
    /// How many triggers are left out after the first.
    pub omitted: u32,
    /// Absent while it goes on, and for good if the next one interrupted it.
    pub outcome: Option<Settled>,
}

/// The end of a rebalance, when every member could have its partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settled {
    pub took_ms: u64,
    pub epoch: i32,
    pub member_count: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger {
    /// By the coordinator's clock, in milliseconds since 1970.
    pub time_ms: i64,
    pub cause: Cause,
    /// Long names are shortened.
    pub member: Option<MemberName>,
    /// The timeout that ran out.
    pub timeout_ms: Option<u64>,
    /// What the client said, as Java's does (KIP-800).
    pub reason: Option<String>,
}

/// What happened, without the member's name: "sent no heartbeat within its session (45000 ms)".
impl fmt::Display for Trigger {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.cause.words().1)?;
        if let Some(timeout_ms) = self.timeout_ms {
            write!(formatter, " ({timeout_ms} ms)")?;
        }
        match &self.reason {
            Some(reason) => write!(formatter, ", saying {reason:?}"),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Cause {
    Joined,
    Left,
    Removed,
    SessionExpired,
    MissedJoin,
    MissedSync,
    MissedRevocation,
    Resubscribed,
    ChangedAssignor,
    Revoked,
    LeaderRejoined,
    Rejoined,
    Restarted,
    Paused,
    GroupFull,
    TopicsChanged,
    Downgraded,
    Unstored,
}

impl Cause {
    /// In the order of their numbers.
    pub const ALL: &[Self] = &[
        Self::Joined,
        Self::Left,
        Self::Removed,
        Self::SessionExpired,
        Self::MissedJoin,
        Self::MissedSync,
        Self::MissedRevocation,
        Self::Resubscribed,
        Self::ChangedAssignor,
        Self::Revoked,
        Self::LeaderRejoined,
        Self::Rejoined,
        Self::Restarted,
        Self::Paused,
        Self::GroupFull,
        Self::TopicsChanged,
        Self::Downgraded,
        Self::Unstored,
    ];

    /// For metrics and JSON.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Joined => ("joined", "joined"),
            Self::Left => ("left", "left"),
            Self::Removed => ("removed", "was removed by its instance id"),
            Self::SessionExpired => ("session-expired", "sent no heartbeat within its session"),
            Self::MissedJoin => ("missed-join", "did not join again in time"),
            Self::MissedSync => ("missed-sync", "did not sync in time"),
            Self::MissedRevocation => ("missed-revocation", "did not give up partitions in time"),
            Self::Resubscribed => ("resubscribed", "changed its subscription"),
            Self::ChangedAssignor => ("changed-assignor", "asked for another assignor"),
            Self::Revoked => ("revoked", "gave up partitions for others to take"),
            Self::LeaderRejoined => ("leader-rejoined", "joined again as the leader"),
            Self::Rejoined => ("rejoined", "asked for a rebalance"),
            Self::Restarted => ("restarted", "came back to its former place"),
            Self::Paused => ("paused", "left, and its place is kept"),
            Self::GroupFull => ("group-full", "was dropped from a full group"),
            Self::TopicsChanged => ("topics-changed", "the subscribed topics changed"),
            Self::Downgraded => ("downgraded", "only classic members were left"),
            Self::Unstored => ("unstored", "the assignment could not be stored"),
        }
    }

    /// Where to look if it keeps happening.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Joined | Self::Left | Self::Removed => {
                "Members come and go. Look for processes that restart, and for consumers that \
                 take longer than max.poll.interval.ms between polls, which makes them leave. \
                 With group.instance.id, a restart needs no rebalance."
            }
            Self::SessionExpired => {
                "Look for a process that was killed, long pauses or a bad network, or raise the \
                 session timeout."
            }
            Self::MissedJoin | Self::MissedSync | Self::MissedRevocation => {
                "The member is alive but does not poll. Lower max.poll.records, or raise \
                 max.poll.interval.ms."
            }
            Self::Resubscribed => {
                "The application subscribes anew, or topics that match its pattern come and go."
            }
            Self::ChangedAssignor | Self::Downgraded => {
                "The members are not configured alike, as during a rolling change."
            }
            Self::Revoked => "This is the second round of a cooperative rebalance.",
            Self::LeaderRejoined | Self::TopicsChanged => {
                "Look in `highwater events` for topics that are created, deleted or enlarged."
            }
            Self::Rejoined => {
                "The application or its assignor asks for it, as Kafka Streams does while it \
                 warms up tasks."
            }
            Self::Restarted | Self::Paused => {
                "Look for a process that restarts, or two with the same group.instance.id."
            }
            Self::GroupFull => "Run fewer members, or raise group.max.size.",
            Self::Unstored => "See `highwater explain __consumer_offsets` and the broker's log.",
        }
    }
}
