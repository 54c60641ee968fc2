//! OffsetForLeaderEpoch, by which a consumer finds out whether its position was truncated.

use highwater_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use highwater_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use highwater_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use highwater_protocol::produce::TopicRef;
use highwater_protocol::{ErrorCode, LeaderEpoch};
use highwater_rpc::Reply;

use crate::api::Context;

/// Only a leader whose metadata is current says that a later epoch does not exist.
pub(in crate::api) fn serve(mut context: Context, request: OffsetForLeaderEpochRequest) -> Reply {
    let mut is_in_doubt = false;
    let response = answer(&context, &request, || {
        is_in_doubt = true;
        None
    });
    if !is_in_doubt {
        return Reply::now(context.encode(&response));
    }
    Reply::later(async move {
        let is_current = context.parts.controller.is_metadata_current().await;
        context.view.image = context.parts.metadata.image();
        let refusal = (!is_current).then_some(ErrorCode::UnknownLeaderEpoch);
        context.encode(&answer(&context, &request, || refusal))
    })
}

/// `if_ahead` gives the error, if any, for an epoch that is later than the leader's.
fn answer(
    context: &Context,
    request: &OffsetForLeaderEpochRequest,
    mut if_ahead: impl FnMut() -> Option<ErrorCode>,
) -> OffsetForLeaderEpochResponse {
    let answer_topic = |topic: &OffsetForLeaderTopic| {
        let name = TopicRef::Name(topic.topic.as_str().into());
        let partitions = topic
            .partitions
            .iter()
            .map(|asked| end_of_epoch(context, &name, asked, &mut if_ahead));
        OffsetForLeaderTopicResult::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic.clone())
    };
    OffsetForLeaderEpochResponse::default()
        .with_topics(request.topics.iter().map(answer_topic).collect())
}

fn end_of_epoch(
    context: &Context,
    topic: &TopicRef,
    asked: &OffsetForLeaderPartition,
    if_ahead: impl FnOnce() -> Option<ErrorCode>,
) -> EpochEndOffset {
    let current = LeaderEpoch::from_wire(asked.current_leader_epoch);
    let wanted = LeaderEpoch::from_wire(asked.leader_epoch);
    let partition = context.partition(topic, asked.partition);
    let answer = EpochEndOffset::default().with_partition(asked.partition);
    match partition.and_then(|partition| partition.end_of_epoch(current, wanted)) {
        Ok(Some(found)) => answer
            .with_leader_epoch(found.epoch.0)
            .with_end_offset(found.end.0),
        Ok(None) => {
            let error = wanted.and_then(|_| if_ahead());
            answer.with_error_code(error.map_or(0, |error| error.code()))
        }
        Err(error) => answer.with_error_code(error.code()),
    }
}
