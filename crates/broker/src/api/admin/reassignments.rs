//! AlterPartitionReassignments and ListPartitionReassignments.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use highwater_metadata::control::Reassign;
use highwater_metadata::{PartitionState, Topic};
use highwater_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use highwater_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use highwater_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
use highwater_protocol::{ErrorCode, Frame, PartitionId, Refusal, WireError, text};
use tokio::time::Instant;

use super::forward;
use crate::api::Context;
use crate::api::bounds::check_repeats;
use crate::api::view::{broker_ids, node_ids};

/// How long a request waits for this broker's metadata to be the latest. kafka-topics lists
/// reassignments whenever it describes, which should work while the quorum is down.
const CONFIRMATION_WAIT: Duration = Duration::from_secs(1);

/// The caller may have just changed the cluster through another broker.
async fn confirm_metadata(context: &Context) {
    let controller = context.parts.controller.clone();
    let deadline = Instant::now() + CONFIRMATION_WAIT;
    // A task of its own, or the time could run out while the caller waits for a compute thread.
    let confirming = async move { controller.confirmed_image(deadline).await };
    let _ = context.parts.broker.host.spawn(confirming).await;
}

pub(in crate::api) async fn alter(
    context: Context,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let deadline = forward::deadline(request.timeout_ms);
    confirm_metadata(&context).await;
    let image = context.parts.metadata.image();
    let mut partitions = Vec::new();
    for asked in &request.topics {
        let topic = image.topic_named(&asked.name);
        partitions.extend(asked.partitions.iter().map(|partition| {
            let unknown = || {
                Refusal::new(
                    ErrorCode::UnknownTopicOrPartition,
                    "There is no such topic.",
                )
            };
            let id = PartitionId {
                topic: topic.ok_or_else(unknown)?.id,
                index: partition.partition_index,
            };
            Ok((id, partition.replicas.as_deref().map(node_ids)))
        }));
    }
    let call = |partitions| Reassign {
        partitions,
        may_change_factor: request.allow_replication_factor_change,
    };
    let results = forward::decide(&context, partitions, call, deadline).await;

    let mut results = results.into_iter();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(results.by_ref());
        let partitions = partitions.map(|(partition, result)| {
            let (code, message) = forward::error_fields(result);
            ReassignablePartitionResponse::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(request.allow_replication_factor_change)
        .with_error_message(None)
        .with_responses(topics.collect())
}

pub(in crate::api) async fn list(
    context: Context,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    confirm_metadata(&context).await;
    let image = context.parts.metadata.image();
    let topics = match &request.topics {
        None => (image.topics())
            .filter_map(|topic| ongoing(topic, 0..topic.partitions.len() as i32))
            .collect(),
        Some(topics) => {
            let mut asked = BTreeMap::<_, BTreeSet<i32>>::new();
            for topic in topics {
                let indexes = asked.entry(topic.name.as_str()).or_default();
                indexes.extend(&topic.partition_indexes);
            }
            (asked.into_iter())
                .filter_map(|(name, indexes)| ongoing(image.topic_named(name)?, indexes))
                .collect()
        }
    };
    ListPartitionReassignmentsResponse::default()
        .with_error_message(None)
        .with_topics(topics)
}

fn ongoing(
    topic: &Topic,
    indexes: impl IntoIterator<Item = i32>,
) -> Option<OngoingTopicReassignment> {
    let describe = |index| {
        let state: &PartitionState = topic.partition(index)?;
        state.is_reassigning().then(|| {
            OngoingPartitionReassignment::default()
                .with_partition_index(index)
                .with_replicas(broker_ids(&state.replicas))
                .with_adding_replicas(broker_ids(&state.adding))
                .with_removing_replicas(broker_ids(&state.removing))
        })
    };
    let partitions: Vec<_> = indexes.into_iter().filter_map(describe).collect();
    (!partitions.is_empty()).then(|| {
        OngoingTopicReassignment::default()
            .with_name(text(&topic.name).into())
            .with_partitions(partitions)
    })
}

pub(in crate::api) fn deny_alter(
    context: &Context,
    _: AlterPartitionReassignmentsRequest,
) -> Result<Frame, WireError> {
    let error = ErrorCode::ClusterAuthorizationFailed.code();
    let response = AlterPartitionReassignmentsResponse::default().with_error_code(error);
    context.encode(&response)
}

pub(in crate::api) fn deny_list(
    context: &Context,
    _: ListPartitionReassignmentsRequest,
) -> Result<Frame, WireError> {
    let error = ErrorCode::ClusterAuthorizationFailed.code();
    let response = ListPartitionReassignmentsResponse::default().with_error_code(error);
    context.encode(&response)
}

pub(in crate::api) fn bounds(
    request: &AlterPartitionReassignmentsRequest,
) -> Result<(), WireError> {
    let partitions = request.topics.iter().flat_map(|topic| {
        let partitions = topic.partitions.iter();
        partitions.map(|partition| (partition.partition_index, &topic.name))
    });
    check_repeats("partitions", partitions)
}
