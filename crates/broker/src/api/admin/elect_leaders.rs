//! ElectLeaders.

use std::collections::BTreeMap;

use highwater_metadata::control::ElectLeaders;
use highwater_protocol::messages::elect_leaders_response::{
    PartitionResult, ReplicaElectionResult,
};
use highwater_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use highwater_protocol::produce::TopicRef;
use highwater_protocol::{ErrorCode, Frame, Refusal, WireError, text};

use super::forward;
use crate::api::Context;
use crate::state::resolve;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

const FIRST_VERSION_WITH_ERROR: i16 = 1;

/// The partitions of each topic.
type Asked = BTreeMap<std::sync::Arc<str>, Vec<i32>>;

pub(in crate::api) async fn answer(
    context: Context,
    request: ElectLeadersRequest,
) -> ElectLeadersResponse {
    let asked = asked(&context, &request);
    let mut partitions = Vec::new();
    for (name, indexes) in &asked {
        let topic = TopicRef::Name(name.clone());
        partitions.extend(indexes.iter().map(|&index| {
            match request.election_type {
                PREFERRED | UNCLEAN => resolve(&context.view.image, &topic, index)
                    .map_err(|error| Refusal::new(error, "The partition does not exist.")),
                other => Err(Refusal::new(
                    ErrorCode::InvalidRequest,
                    format!("Election type {other} is unknown."),
                )),
            }
        }));
    }
    let call = |partitions| ElectLeaders {
        partitions,
        is_unclean: request.election_type == UNCLEAN,
    };
    let mut results = forward::decide(
        &context,
        partitions,
        call,
        forward::deadline(request.timeout_ms),
    )
    .await
    .into_iter();

    let is_of_interest = |(_, refusal): &(i32, Option<Refusal>)| {
        request.topic_partitions.is_some()
            || !refusal
                .as_ref()
                .is_some_and(|refusal| refusal.is(ErrorCode::ElectionNotNeeded))
    };
    let topics = asked.into_iter().map(|(name, indexes)| {
        let refusals = indexes.into_iter().zip(results.by_ref().map(Result::err));
        let partitions = refusals.filter(is_of_interest).map(|(index, refusal)| {
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(refusal.as_ref().map_or(0, Refusal::code))
                .with_error_message(refusal.and_then(|refusal| refusal.message()))
        });
        ReplicaElectionResult::default()
            .with_topic(text(&name).into())
            .with_partition_result(partitions.collect())
    });
    let response = ElectLeadersResponse::default().with_replica_election_results(topics.collect());
    match request.election_type {
        PREFERRED | UNCLEAN => response,
        _ => response.with_error_code(ErrorCode::InvalidRequest.code()),
    }
}

/// A request without a list asks for every partition.
fn asked(context: &Context, request: &ElectLeadersRequest) -> Asked {
    let Some(topics) = &request.topic_partitions else {
        let topics = context.view.image.topics();
        return topics
            .map(|topic| {
                (
                    topic.name.clone(),
                    (0..topic.partitions.len() as i32).collect(),
                )
            })
            .collect();
    };
    let mut asked = Asked::new();
    for topic in topics {
        asked
            .entry(topic.topic.as_str().into())
            .or_default()
            .extend(&topic.partitions);
    }
    asked
}

pub(in crate::api) fn deny(
    context: &Context,
    request: ElectLeadersRequest,
) -> Result<Frame, WireError> {
    let error = ErrorCode::ClusterAuthorizationFailed.code();
    let refused = PartitionResult::default().with_error_code(error);
    let topics = request.topic_partitions.into_iter().flatten().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .map(|&index| refused.clone().with_partition_id(index));
        ReplicaElectionResult::default()
            .with_partition_result(partitions.collect())
            .with_topic(topic.topic)
    });
    let mut response =
        ElectLeadersResponse::default().with_replica_election_results(topics.collect());
    if context.version() >= FIRST_VERSION_WITH_ERROR {
        response.error_code = error;
    }
    context.encode(&response)
}
