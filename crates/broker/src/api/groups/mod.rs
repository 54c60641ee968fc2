//! The requests that a group's coordinator answers.

pub(super) mod bounds;
pub(super) mod requests;
mod shard_client;
mod topic_access;

use highwater_protocol::messages::ApiKey;

pub(super) use shard_client::{ShardClient, serve};

pub(super) const APIS: &[ApiKey] = &[
    ApiKey::JoinGroup,
    ApiKey::SyncGroup,
    ApiKey::Heartbeat,
    ApiKey::LeaveGroup,
    ApiKey::OffsetCommit,
    ApiKey::OffsetFetch,
    ApiKey::DescribeGroups,
    ApiKey::ListGroups,
    ApiKey::DeleteGroups,
    ApiKey::OffsetDelete,
    ApiKey::ConsumerGroupHeartbeat,
    ApiKey::ConsumerGroupDescribe,
];
