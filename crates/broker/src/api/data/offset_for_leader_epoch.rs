//! OffsetForLeaderEpoch, by which a consumer finds out whether its position was truncated.

use highwater_protocol::LeaderEpoch;
use highwater_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use highwater_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use highwater_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use highwater_protocol::produce::TopicRef;

use crate::api::Context;

pub(in crate::api) fn answer(
    context: &Context,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let answer_topic = |topic: OffsetForLeaderTopic| {
        let name = TopicRef::Name(topic.topic.as_str().into());
        let partitions = topic
            .partitions
            .iter()
            .map(|asked| end_of_epoch(context, &name, asked));
        OffsetForLeaderTopicResult::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic)
    };
    OffsetForLeaderEpochResponse::default()
        .with_topics(request.topics.into_iter().map(answer_topic).collect())
}

fn end_of_epoch(
    context: &Context,
    topic: &TopicRef,
    asked: &OffsetForLeaderPartition,
) -> EpochEndOffset {
    let current = LeaderEpoch::from_wire(asked.current_leader_epoch);
    let wanted = LeaderEpoch::from_wire(asked.leader_epoch);
    let partition = context.partition(topic, asked.partition);
    let answer = EpochEndOffset::default().with_partition(asked.partition);
    match partition.and_then(|partition| partition.end_of_epoch(current, wanted)) {
        Ok(Some(found)) => answer
            .with_leader_epoch(found.epoch.0)
            .with_end_offset(found.end.0),
        Ok(None) => answer,
        Err(error) => answer.with_error_code(error.code()),
    }
}
