//! The requests that a well-behaved consumer of the group "shop" sends.

use bytes::Bytes;
use highwater_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use highwater_protocol::messages::leave_group_request::MemberIdentity;
use highwater_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use highwater_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use highwater_protocol::messages::{
    GroupId, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, OffsetCommitRequest,
    SyncGroupRequest, TopicName,
};
use highwater_protocol::text;

pub const SESSION_SECONDS: u64 = 10;
pub const REBALANCE_SECONDS: u64 = 30;

pub fn group(id: &str) -> GroupId {
    GroupId(text(id))
}

pub fn protocols(names: &[&str], subscription: &'static str) -> Vec<JoinGroupRequestProtocol> {
    let protocol = |name: &&str| {
        JoinGroupRequestProtocol::default()
            .with_name(text(name))
            .with_metadata(subscription.into())
    };
    names.iter().map(protocol).collect()
}

pub fn join(member: &str) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(group("shop"))
        .with_member_id(text(member))
        .with_session_timeout_ms(SESSION_SECONDS as i32 * 1000)
        .with_rebalance_timeout_ms(REBALANCE_SECONDS as i32 * 1000)
        .with_protocol_type(text("consumer"))
        .with_protocols(protocols(&["range"], "orders"))
}

pub fn join_static(member: &str, instance: &str) -> JoinGroupRequest {
    join(member).with_group_instance_id(Some(text(instance)))
}

/// Each of `assignees` is assigned its own id.
pub fn sync(member: &str, generation: i32, assignees: &[&str]) -> SyncGroupRequest {
    let share = |id: &&str| {
        SyncGroupRequestAssignment::default()
            .with_member_id(text(id))
            .with_assignment(Bytes::copy_from_slice(id.as_bytes()))
    };
    SyncGroupRequest::default()
        .with_group_id(group("shop"))
        .with_member_id(text(member))
        .with_generation_id(generation)
        .with_assignments(assignees.iter().map(share).collect())
}

pub fn heartbeat(member: &str, generation: i32) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(group("shop"))
        .with_member_id(text(member))
        .with_generation_id(generation)
}

pub fn leave(members: &[(&str, Option<&str>)]) -> LeaveGroupRequest {
    let identity = |(id, instance): &(&str, Option<&str>)| {
        MemberIdentity::default()
            .with_member_id(text(id))
            .with_group_instance_id(instance.map(text))
    };
    LeaveGroupRequest::default()
        .with_group_id(group("shop"))
        .with_members(members.iter().map(identity).collect())
}

pub fn offset(topic: &str, index: i32, offset: i64, metadata: &str) -> OffsetCommitRequestTopic {
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(index)
        .with_committed_offset(offset)
        .with_committed_metadata(Some(text(metadata)));
    OffsetCommitRequestTopic::default()
        .with_name(TopicName(text(topic)))
        .with_partitions(vec![partition])
}

/// Commits `position` for the first partition of "orders".
pub fn commit(member: &str, generation: i32, position: i64) -> OffsetCommitRequest {
    OffsetCommitRequest::default()
        .with_group_id(group("shop"))
        .with_member_id(text(member))
        .with_generation_id_or_member_epoch(generation)
        .with_topics(vec![offset("orders", 0, position, "")])
}
