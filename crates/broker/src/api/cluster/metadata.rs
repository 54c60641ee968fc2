//! Metadata, which is also what creates a topic automatically.

use std::collections::BTreeSet;

use highwater_metadata::settings::keys;
use highwater_metadata::{PartitionState, Topic, check_topic_name};
use highwater_protocol::messages::metadata_request::MetadataRequestTopic;
use highwater_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use highwater_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use highwater_protocol::produce::TopicRef;
use highwater_protocol::{ErrorCode, NodeId, TopicId, text};

use crate::api::Context;
use crate::api::mutations;
use crate::api::view::{Address, broker_ids};
use crate::security::{Operation, ResourceType};
use crate::state::InternalTopic;

const FIRST_VERSION_WITH_LISTENER_ERRORS: i16 = 6;
const FIRST_VERSION_WITH_LOOKUP_BY_ID: i16 = 12;

pub(in crate::api) fn answer(context: &Context, request: MetadataRequest) -> MetadataResponse {
    let view = &context.view;
    // Version 0 has no null, and asks for all topics with an empty list.
    let asked = request
        .topics
        .filter(|topics| context.version() > 0 || !topics.is_empty());
    let mut topics: Vec<_> = match &asked {
        None => view
            .image
            .topics()
            .filter(|topic| context.permit.allows_topic(&topic.name))
            .map(|topic| describe(context, topic))
            .collect(),
        Some(asked)
            if context.version() < FIRST_VERSION_WITH_LOOKUP_BY_ID
                && asked.iter().any(is_by_id) =>
        {
            return refuse_lookup_by_id(asked);
        }
        Some(asked) if asked.iter().any(|topic| !topic.topic_id.is_nil()) => {
            let ids: BTreeSet<_> = asked
                .iter()
                .map(|topic| topic.topic_id)
                .filter(|id| !id.is_nil())
                .collect();
            ids.into_iter()
                .map(|id| by_id(context, TopicId(id)))
                .collect()
        }
        Some(asked) => {
            let mut seen = BTreeSet::new();
            let names = asked
                .iter()
                .filter_map(|topic| topic.name.as_ref())
                .filter(|name| seen.insert(*name));
            names
                .map(|name| by_name(context, name, request.allow_auto_topic_creation))
                .collect()
        }
    };
    if request.include_topic_authorized_operations {
        let denied = ErrorCode::TopicAuthorizationFailed.code();
        for topic in topics.iter_mut().filter(|it| it.error_code != denied) {
            if let Some(name) = &topic.name {
                let caller = &context.permit.caller;
                topic.topic_authorized_operations = caller.operations_on(ResourceType::Topic, name);
            }
        }
    }

    let names_topics = asked.is_some_and(|topics| !topics.is_empty());
    let brokers = listed_brokers(context, names_topics)
        .into_iter()
        .map(|broker| {
            MetadataResponseBroker::default()
                .with_node_id(broker.id)
                .with_host(broker.host)
                .with_port(broker.port)
                .with_rack(broker.rack)
        });
    let mut response = MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(view.cluster_id()))
        .with_controller_id(view.controller_id(context.parts.broker.id))
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = context.permit.caller.operations_on_cluster();
    }
    response
}

/// If one answer both moves a partition and drops its old leader, librdkafka 2.10 and later forget
/// the new leader too, and ask again up to a second later. So producers and consumers, which name
/// their topics, are still told of a broker that has only just gone.
fn listed_brokers(context: &Context, names_topics: bool) -> Vec<Address> {
    let (view, me) = (&context.view, &context.parts.broker);
    let mut listed = view.listed_addresses(me.id);
    if names_topics {
        let departed = me.suspects.departing().filter(|&id| !view.is_live(id));
        listed.extend(departed.filter_map(|id| view.address(view.image.broker(id)?)));
        listed.sort_by_key(|broker| broker.id.0);
        listed.dedup_by_key(|broker| broker.id.0);
    }
    listed
}

fn is_by_id(topic: &MetadataRequestTopic) -> bool {
    topic.name.is_none() || !topic.topic_id.is_nil()
}

fn refuse_lookup_by_id(asked: &[MetadataRequestTopic]) -> MetadataResponse {
    let refuse = |topic: &MetadataRequestTopic| {
        MetadataResponseTopic::default()
            .with_name(Some(topic.name.clone().unwrap_or_default()))
            .with_topic_id(topic.topic_id)
            .with_error_code(ErrorCode::InvalidRequest.code())
    };
    MetadataResponse::default().with_topics(asked.iter().map(refuse).collect())
}

fn by_id(context: &Context, id: TopicId) -> MetadataResponseTopic {
    match context.permit.topic(&context.view.image, &TopicRef::Id(id)) {
        Ok(topic) => describe(context, &topic),
        Err(error) => MetadataResponseTopic::default()
            .with_name(None)
            .with_topic_id(id.0)
            .with_error_code(error.code()),
    }
}

fn by_name(context: &Context, name: &TopicName, may_create: bool) -> MetadataResponseTopic {
    let refuse = |error: ErrorCode| {
        MetadataResponseTopic::default()
            .with_name(Some(name.clone()))
            .with_error_code(error.code())
    };
    if let Err(error) = context.permit.check_topic(name) {
        return refuse(error);
    }
    if let Some(topic) = context.view.image.topic_named(name) {
        return describe(context, topic);
    }
    let is_legal = check_topic_name(name).is_ok();
    if is_legal && may_create && context.parts.broker.settings.get(&keys::AUTO_CREATE_TOPICS) {
        let caller = &context.permit.caller;
        if !caller.may_on_cluster(Operation::Create)
            && !caller.may(Operation::Create, ResourceType::Topic, name)
        {
            (context.permit).refuse(Operation::Create, ResourceType::Topic, name);
            return refuse(ErrorCode::TopicAuthorizationFailed);
        }
        if mutations::may_auto_create(context, name) {
            let client = caller.author().map(|principal| (principal, caller.address));
            context.parts.controller.queue_auto_create_for(client, name);
        }
    }
    let error = if is_legal {
        ErrorCode::UnknownTopicOrPartition
    } else {
        ErrorCode::InvalidTopicException
    };
    refuse(error).with_is_internal(InternalTopic::named(&context.view.image, name).is_some())
}

fn describe(context: &Context, topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic
        .partitions()
        .map(|(id, state)| describe_partition(context, state).with_partition_index(id.index));
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name).into()))
        .with_topic_id(topic.id.0)
        .with_is_internal(InternalTopic::named(&context.view.image, &topic.name).is_some())
        .with_partitions(partitions.collect())
}

fn describe_partition(context: &Context, state: &PartitionState) -> MetadataResponsePartition {
    let view = &context.view;
    let leader = state.leader.filter(|&leader| view.is_live(leader));
    let offline = view.offline_replicas(state);
    // A client of version 0 expects an address for every broker that is named.
    let is_shown = |id: &&NodeId| context.version() > 0 || view.is_live(**id);
    let error = match leader {
        None if state.leader.is_some()
            && context.version() >= FIRST_VERSION_WITH_LISTENER_ERRORS =>
        {
            Some(ErrorCode::ListenerNotFound)
        }
        None => Some(ErrorCode::LeaderNotAvailable),
        Some(_) if context.version() == 0 && !offline.is_empty() => {
            Some(ErrorCode::ReplicaNotAvailable)
        }
        Some(_) => None,
    };
    MetadataResponsePartition::default()
        .with_error_code(error.map_or(0, |error| error.code()))
        .with_leader_id(NodeId::to_wire(leader).into())
        .with_leader_epoch(state.leader_epoch.0)
        .with_replica_nodes(broker_ids(state.replicas.iter().filter(is_shown)))
        .with_isr_nodes(broker_ids(state.isr.iter().filter(is_shown)))
        .with_offline_replicas(offline)
}
