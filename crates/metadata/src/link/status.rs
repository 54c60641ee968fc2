//! How each link stands, for the commands, the page and the metrics. It holds no credentials.

use highwater_protocol::{Call, CallKey, NodeId, Offset};
use serde::{Deserialize, Serialize};

/// Asks any broker about one link, or about all of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DescribeLinks {
    pub name: Option<String>,
}

impl Call for DescribeLinks {
    const KEY: i16 = CallKey::DescribeLinks as i16;
    type Reply = Vec<LinkStatus>;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkStatus {
    pub name: String,
    /// The source's bootstrap servers.
    pub source: String,
    pub source_cluster_id: String,
    /// The regular expression that chooses its topics.
    pub pattern: String,
    pub copies_acls: bool,
    /// Bytes a second, for each broker.
    pub throttle: Option<u64>,
    pub is_paused: bool,
    /// Those that follow the source, in name order.
    pub topics: Vec<TopicStatus>,
    pub promoted: Vec<String>,
    pub skipped: Vec<SkippedTopic>,
    /// What keeps topics, settings, offsets or ACLs from following, as clauses.
    pub problems: Vec<String>,
}

/// A topic of the source that matches, and is not copied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SkippedTopic {
    pub name: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicStatus {
    pub name: String,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionStatus {
    pub index: i32,
    pub leader: Option<NodeId>,
    pub state: CopyState,
    /// Why it is waiting or stopped, as a clause.
    pub reason: Option<String>,
    /// The copy's high watermark. Absent if its leader did not answer.
    pub copied: Option<Offset>,
    /// The source's high watermark, when this leader last heard from it.
    pub source_end: Option<Offset>,
    /// How long ago that was.
    pub silent_ms: Option<u64>,
    /// The source's transactions that have records in the copy, and no marker yet.
    pub open_transactions: u32,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CopyState {
    CaughtUp,
    Copying,
    Paused,
    /// It cannot copy now, and keeps trying.
    Waiting,
    /// The source's log no longer continues the copy, so it will never copy again.
    Stopped,
}

impl CopyState {
    pub const ALL: [Self; 5] = [
        Self::CaughtUp,
        Self::Copying,
        Self::Paused,
        Self::Waiting,
        Self::Stopped,
    ];

    /// As JSON and the metrics have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::CaughtUp => "caught_up",
            Self::Copying => "copying",
            Self::Paused => "paused",
            Self::Waiting => "waiting",
            Self::Stopped => "stopped",
        }
    }
}

impl PartitionStatus {
    /// How many offsets the copy is known to lack.
    pub fn lag(&self) -> Option<u64> {
        Some((self.source_end? - self.copied?).max(0) as u64)
    }
}

impl TopicStatus {
    /// That of its worst partition.
    pub fn state(&self) -> CopyState {
        let states = self.partitions.iter().map(|partition| partition.state);
        states.max().unwrap_or(CopyState::CaughtUp)
    }

    pub fn lag(&self) -> u64 {
        let lags = self.partitions.iter().filter_map(PartitionStatus::lag);
        lags.sum()
    }
}

impl LinkStatus {
    /// That of its worst partition.
    pub fn state(&self) -> CopyState {
        let own = match (self.is_paused, self.problems.is_empty()) {
            (true, _) => CopyState::Paused,
            (false, true) => CopyState::CaughtUp,
            (false, false) => CopyState::Waiting,
        };
        self.topics
            .iter()
            .map(TopicStatus::state)
            .fold(own, Ord::max)
    }

    pub fn lag(&self) -> u64 {
        self.topics.iter().map(TopicStatus::lag).sum()
    }
}
