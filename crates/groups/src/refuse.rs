//! The response that fails a whole request, for each API.
//!
//! A function takes the version or the request only if its response depends on it.

use highwater_protocol::messages::describe_groups_response::DescribedGroup;
use highwater_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use highwater_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use highwater_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponseTopics,
};
use highwater_protocol::messages::{
    ConsumerGroupHeartbeatResponse, GroupId, HeartbeatResponse, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupResponse, OffsetCommitRequest, OffsetCommitResponse,
    OffsetDeleteResponse, SyncGroupResponse, consumer_group_describe_response,
};
use highwater_protocol::{ErrorCode, Refusal, StrBytes, text};

use crate::offset_fetch::{GROUP_ERROR_SINCE, no_offset};

const NULL_PROTOCOL_NAME_SINCE: i16 = 7;

pub fn join(request: &JoinGroupRequest, version: i16, error: ErrorCode) -> JoinGroupResponse {
    let member_id = match error {
        ErrorCode::InvalidGroupId
        | ErrorCode::InvalidSessionTimeout
        | ErrorCode::InconsistentGroupProtocol
        | ErrorCode::UnknownMemberId
        | ErrorCode::FencedInstanceId => text(&request.member_id),
        _ => StrBytes::new(),
    };
    join_as(member_id, version, error)
}

pub(crate) fn join_as(member_id: StrBytes, version: i16, error: ErrorCode) -> JoinGroupResponse {
    JoinGroupResponse::default()
        .with_error_code(error.code())
        .with_member_id(member_id)
        .with_protocol_name(protocol_name(&StrBytes::new(), version))
}

/// JoinGroup spells "no protocol" as an empty name at first, and later as null.
pub(crate) fn protocol_name(name: &StrBytes, version: i16) -> Option<StrBytes> {
    (version < NULL_PROTOCOL_NAME_SINCE || !name.is_empty()).then(|| name.clone())
}

pub fn sync(error: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse::default().with_error_code(error.code())
}

/// A coordinator that is still loading reports success, so that members keep their partitions.
pub fn heartbeat(error: ErrorCode) -> HeartbeatResponse {
    match error {
        ErrorCode::CoordinatorLoadInProgress => HeartbeatResponse::default(),
        _ => HeartbeatResponse::default().with_error_code(error.code()),
    }
}

pub fn leave(error: ErrorCode) -> LeaveGroupResponse {
    LeaveGroupResponse::default().with_error_code(error.code())
}

pub fn commit(request: &OffsetCommitRequest, error: ErrorCode) -> OffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(error.code())
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

/// For [`offset_fetch_response`](crate::offset_fetch_response) to wrap.
pub fn fetch_offsets(
    request: &OffsetFetchRequestGroup,
    version: i16,
    error: ErrorCode,
) -> OffsetFetchResponseGroup {
    let response = OffsetFetchResponseGroup::default().with_group_id(request.group_id.clone());
    if version >= GROUP_ERROR_SINCE {
        return response.with_error_code(error.code());
    }

    let topics = request.topics.iter().flatten().map(|topic| {
        let partitions = topic.partition_indexes.iter();
        let partitions = partitions.map(|index| no_offset(*index).with_error_code(error.code()));
        OffsetFetchResponseTopics::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    response.with_topics(topics.collect())
}

pub fn describe(group_id: &str, error: ErrorCode) -> DescribedGroup {
    DescribedGroup::default()
        .with_group_id(GroupId(text(group_id)))
        .with_error_code(error.code())
}

pub fn delete_offsets(error: ErrorCode) -> OffsetDeleteResponse {
    OffsetDeleteResponse::default().with_error_code(error.code())
}

/// For an error whose code says it all.
pub fn plainly(error: ErrorCode) -> Refusal {
    Refusal::new(error, error.to_string())
}

pub fn consumer_heartbeat(refusal: Refusal) -> ConsumerGroupHeartbeatResponse {
    ConsumerGroupHeartbeatResponse::default()
        .with_error_code(refusal.code())
        .with_error_message(refusal.message())
}

pub fn describe_consumers(
    group_id: &str,
    refusal: Refusal,
) -> consumer_group_describe_response::DescribedGroup {
    consumer_group_describe_response::DescribedGroup::default()
        .with_group_id(GroupId(text(group_id)))
        .with_error_code(refusal.code())
        .with_error_message(refusal.message())
}
