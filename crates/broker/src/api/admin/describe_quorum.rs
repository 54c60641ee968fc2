//! DescribeQuorum, relayed to the active controller.

use highwater_metadata::control::{DescribeQuorum, QuorumStatus};
use highwater_metadata::controllers::DescribeControllers;
use highwater_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use highwater_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use highwater_protocol::{ErrorCode, FeatureLevel, Frame, NodeId, WireError, text};

use super::forward;
use crate::api::Context;

/// The name by which Kafka's tools ask for the metadata log.
const METADATA_TOPIC: &str = "__cluster_metadata";
const FIRST_VERSION_WITH_NODES: i16 = 2;

pub(in crate::api) async fn answer(
    context: Context,
    request: DescribeQuorumRequest,
) -> DescribeQuorumResponse {
    let response = DescribeQuorumResponse::default();
    if !names_the_metadata_log(&request) {
        return response.with_topics(request.topics.into_iter().map(unknown_topic).collect());
    }
    let status = match context
        .parts
        .controller
        .link
        .ask(&DescribeQuorum, forward::deadline(0))
        .await
    {
        Ok(status) => status,
        Err(refusal) => {
            return response
                .with_error_code(refusal.code())
                .with_error_message(refusal.message());
        }
    };

    let mut log = describe_log(&status, context.parts.broker.host.wall_clock_ms());
    if context.version() >= FIRST_VERSION_WITH_NODES {
        name_directories(&context, &mut log).await;
    }
    let topic = TopicData::default()
        .with_topic_name(text(METADATA_TOPIC).into())
        .with_partitions(vec![log]);
    let nodes = status
        .members
        .iter()
        .filter(|_| context.version() >= FIRST_VERSION_WITH_NODES)
        .map(|member| {
            let listener = Listener::default()
                .with_name("CONTROLLER".into())
                .with_host(text(&member.endpoint.host))
                .with_port(member.endpoint.port);
            Node::default()
                .with_node_id(member.id.0.into())
                .with_listeners(vec![listener])
        });
    response
        .with_topics(vec![topic])
        .with_nodes(nodes.collect())
}

/// Kafka's tool needs a voter's directory id to remove it, which level 0 does not allow anyway.
async fn name_directories(context: &Context, log: &mut PartitionData) {
    if context.view.image.feature_level() == FeatureLevel::FIRST {
        return;
    }
    let link = &context.parts.controller.link;
    let Ok(controllers) = link.ask(&DescribeControllers, forward::deadline(0)).await else {
        return;
    };
    for replica in log.current_voters.iter_mut().chain(&mut log.observers) {
        if let Some(directory) = controllers.directories.get(&NodeId(replica.replica_id.0)) {
            replica.replica_directory_id = directory.0;
        }
    }
}

fn names_the_metadata_log(request: &DescribeQuorumRequest) -> bool {
    let [topic] = &request.topics[..] else {
        return false;
    };
    topic.topic_name.as_str() == METADATA_TOPIC
        && matches!(&topic.partitions[..], [only] if only.partition_index == 0)
}

fn unknown_topic(
    topic: highwater_protocol::messages::describe_quorum_request::TopicData,
) -> TopicData {
    let unknown =
        PartitionData::default().with_error_code(ErrorCode::UnknownTopicOrPartition.code());
    let partitions = topic
        .partitions
        .iter()
        .map(|asked| unknown.clone().with_partition_index(asked.partition_index));
    TopicData::default()
        .with_partitions(partitions.collect())
        .with_topic_name(topic.topic_name)
}

fn describe_log(status: &QuorumStatus, now_ms: i64) -> PartitionData {
    let time_of = |age_ms: Option<u64>| age_ms.map_or(-1, |age_ms| now_ms - age_ms as i64);
    let describe = |id: NodeId, log_end: u64, silent_ms: Option<u64>| {
        let heard_at = time_of(silent_ms);
        ReplicaState::default()
            .with_replica_id(id.0.into())
            .with_log_end_offset(log_end as i64)
            .with_last_fetch_timestamp(heard_at)
            .with_last_caught_up_timestamp(if log_end >= status.committed {
                heard_at
            } else {
                -1
            })
    };
    let members = |is_voter| {
        let members = status.members.iter();
        members
            .filter(move |member| member.is_voter == is_voter)
            .map(|member| describe(member.id, member.log_end, member.silent_ms))
    };
    let brokers = status.observers.iter().map(|broker| {
        let log_end = status.committed.saturating_sub(broker.lag);
        describe(broker.id, log_end, Some(broker.silent_ms))
            .with_last_caught_up_timestamp(time_of(broker.behind_ms))
    });
    PartitionData::default()
        .with_leader_id(status.leader.0.into())
        .with_leader_epoch(status.term as i32)
        .with_high_watermark(status.committed as i64)
        .with_current_voters(members(true).collect())
        .with_observers(members(false).chain(brokers).collect())
}

pub(in crate::api) fn deny(
    context: &Context,
    _: DescribeQuorumRequest,
) -> Result<Frame, WireError> {
    let error = ErrorCode::ClusterAuthorizationFailed.code();
    let response = DescribeQuorumResponse::default().with_error_code(error);
    context.encode(&response)
}
