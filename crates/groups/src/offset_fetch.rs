//! Gives every version of OffsetFetch the per-group shape of the newest ones.

use highwater_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use highwater_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic,
};
use highwater_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};

pub(crate) const GROUP_ERROR_SINCE: i16 = 2;
const MANY_GROUPS_SINCE: i16 = 8;

pub fn offset_fetch_groups(
    request: OffsetFetchRequest,
    version: i16,
) -> Vec<OffsetFetchRequestGroup> {
    if version >= MANY_GROUPS_SINCE {
        return request.groups;
    }

    let convert = |topic: OffsetFetchRequestTopic| {
        OffsetFetchRequestTopics::default()
            .with_name(topic.name)
            .with_partition_indexes(topic.partition_indexes)
    };
    let topics = request.topics;
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(request.group_id)
        .with_topics(topics.map(|topics| topics.into_iter().map(convert).collect()));
    vec![group]
}

pub fn offset_fetch_response(
    groups: Vec<OffsetFetchResponseGroup>,
    version: i16,
) -> OffsetFetchResponse {
    if version >= MANY_GROUPS_SINCE {
        return OffsetFetchResponse::default().with_groups(groups);
    }

    let group = groups.into_iter().next().unwrap_or_default();
    let (group_error, partition_error) = match group.error_code {
        0 => (0, None),
        error if version >= GROUP_ERROR_SINCE => (error, None),
        error => (0, Some(error)),
    };
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition_error.unwrap_or(partition.error_code))
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default()
        .with_error_code(group_error)
        .with_topics(topics.collect())
}

pub(crate) fn no_offset(index: i32) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(-1)
}
