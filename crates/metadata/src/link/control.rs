//! The calls by which brokers have the controller change links.

use std::sync::Arc;

use highwater_protocol::{Call, CallKey, LeaderEpoch, PartitionId, TopicId};
use highwater_security::acl::AclChange;
use serde::{Deserialize, Serialize};

use super::{Link, Progress, SourceAccess};
use crate::Configs;
use crate::control::{ControlCall, ControlError, Decided};

/// An operator's changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlterLinks(pub Vec<LinkEdit>);

impl Call for AlterLinks {
    const KEY: i16 = CallKey::AlterLinks as i16;
    type Reply = Result<Decided<()>, ControlError>;
}

impl ControlCall for AlterLinks {
    type Output = Decided<()>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LinkEdit {
    Create(Arc<Link>),
    Change(String, LinkChange),
    Promote {
        link: String,
        topics: Vec<TopicId>,
        is_forced: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LinkChange {
    Pause,
    Resume,
    Throttle(Option<u64>),
    /// Another way to the same cluster.
    Source(SourceAccess),
    /// Topics that still follow are promoted by force.
    Delete,
}

impl LinkChange {
    /// The link after the change, unless it is gone.
    pub fn applied_to(&self, link: &Link) -> Option<Link> {
        let mut link = link.clone();
        match self {
            Self::Pause => link.is_paused = true,
            Self::Resume => link.is_paused = false,
            Self::Throttle(rate) => link.throttle = *rate,
            Self::Source(source) => link.source = source.clone(),
            Self::Delete => return None,
        }
        Some(link)
    }
}

/// What a broker has learnt of a source. It is safe to repeat.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FollowSource {
    pub link: Arc<str>,
    pub link_id: u128,
    pub updates: Vec<SourceUpdate>,
}

impl Call for FollowSource {
    const KEY: i16 = CallKey::FollowSource as i16;
    type Reply = Result<Decided<()>, ControlError>;
}

impl ControlCall for FollowSource {
    type Output = Decided<()>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SourceUpdate {
    Topic(SourceTopic),
    /// They take effect together.
    Acls(Vec<AclChange>),
    /// From the partition's leader of this epoch.
    Progress(PartitionId, LeaderEpoch, Progress),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceTopic {
    /// That of the copy, which is created if no topic has it.
    pub id: TopicId,
    pub name: String,
    pub source_id: Option<TopicId>,
    pub partitions: i32,
    /// Absent for a copy that exists, so that one that was deleted meanwhile does not come back.
    pub replication_factor: Option<i16>,
    pub configs: Configs,
}
