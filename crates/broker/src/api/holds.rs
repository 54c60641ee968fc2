//! Which requests wait for metadata that is about to arrive. See [`Hold`].
//!
//! None is held for a resource that its sender may not see, since the delay would show it.

use std::collections::BTreeSet;

use highwater_metadata::{PartitionState, Topic};
use highwater_protocol::fetch::FIRST_VERSION_WITH_TOPIC_IDS;
use highwater_protocol::messages::metadata_request::MetadataRequestTopic;
use highwater_protocol::messages::{
    FetchRequest, FindCoordinatorRequest, ListOffsetsRequest, MetadataRequest,
    OffsetForLeaderEpochRequest,
};
use highwater_protocol::produce::{Produce, TopicRef};
use highwater_protocol::{LeaderEpoch, NodeId, PartitionId, TopicId};

use super::Context;
use super::cluster::find_coordinator::{FIRST_VERSION_WITH_MANY_KEYS, home_of};
use crate::state::Hold;

const OPENING_SESSION_EPOCH: i32 = 0;

/// If the answer would name a doubted broker as a leader.
pub(super) fn metadata(context: &Context, request: &MetadataRequest) -> Option<Hold> {
    let (image, doubted_leader) = (&context.view.image, doubted_leader(context)?);
    let named = |asked: &MetadataRequestTopic| {
        let by_name = || image.topic_named(asked.name.as_ref()?);
        Some(image.topic(TopicId(asked.topic_id)).or_else(by_name)?.id)
    };
    let asked = request.topics.as_ref();
    let ids: BTreeSet<_> = match asked.filter(|asked| context.version() > 0 || !asked.is_empty()) {
        Some(asked) => asked.iter().filter_map(named).collect(),
        None => image.topics().map(|topic| topic.id).collect(),
    };
    let topics = ids.into_iter().filter_map(|id| image.topic(id));
    let visible = topics.filter(|topic| context.permit.allows_topic(&topic.name));
    let states = visible.flat_map(|topic| &topic.partitions);
    decision_about(states.filter_map(|state| doubted_leader(state)))
}

/// If the answer would name a doubted broker.
pub(super) fn find_coordinator(
    context: &Context,
    request: &FindCoordinatorRequest,
) -> Option<Hold> {
    let doubted_leader = doubted_leader(context)?;
    let keys = match context.version() {
        FIRST_VERSION_WITH_MANY_KEYS.. => &request.coordinator_keys[..],
        _ => std::slice::from_ref(&request.key),
    };
    let homes = keys
        .iter()
        .filter_map(|key| home_of(context, request.key_type, key).ok()?.1);
    let states = homes.filter_map(|id| context.view.image.partition(id));
    decision_about(states.filter_map(|state| doubted_leader(state)))
}

/// Absent unless some broker is doubted, as is nearly always so.
fn doubted_leader(context: &Context) -> Option<impl Fn(&PartitionState) -> Option<NodeId> + use<>> {
    let doubted = context.parts.broker.suspects.doubted(&context.view.image);
    if doubted.is_empty() {
        return None;
    }
    Some(move |state: &PartitionState| state.leader.filter(|id| doubted.contains_key(id)))
}

fn decision_about(leaders: impl Iterator<Item = NodeId>) -> Option<Hold> {
    let leaders = BTreeSet::from_iter(leaders);
    (!leaders.is_empty()).then_some(Hold::Decision(leaders))
}

/// If this broker may have been elected for a partition that it would refuse.
pub(super) fn produce(context: &Context, request: &Produce) -> Option<Hold> {
    let (image, parts) = (&context.view.image, &context.parts);
    request.topics.iter().find_map(|batches| {
        let topic = match &batches.topic {
            TopicRef::Name(name) => image.topic_named(name)?,
            TopicRef::Id(id) => image.topic(*id)?,
        };
        let hold = batches.partitions.iter().find_map(|&(index, _)| {
            let id = PartitionId {
                topic: topic.id,
                index,
            };
            Hold::for_leader(&parts.broker, &parts.metadata, image, id)
        });
        hold.filter(|_| context.permit.allows_topic(&topic.name))
    })
}

pub(super) fn fetch(context: &Context, request: &FetchRequest) -> Option<Hold> {
    let image = &context.view.image;
    request.topics.iter().find_map(|asked| {
        let topic = match context.version() {
            FIRST_VERSION_WITH_TOPIC_IDS.. => image.topic(TopicId(asked.topic_id))?,
            _ => image.topic_named(&asked.topic)?,
        };
        let epochs = asked.partitions.iter();
        for_epochs(
            context,
            topic,
            epochs.map(|it| (it.partition, it.current_leader_epoch)),
        )
    })
}

/// A follower opens a session whenever its leaders change. Holding its later fetches too would let
/// one partition slow the replication of all others, if this broker's metadata is stuck.
pub(super) fn replica_fetch(context: &Context, request: &FetchRequest) -> Option<Hold> {
    (request.session_epoch == OPENING_SESSION_EPOCH).then(|| fetch(context, request))?
}

pub(super) fn list_offsets(context: &Context, request: &ListOffsetsRequest) -> Option<Hold> {
    request.topics.iter().find_map(|asked| {
        let topic = context.view.image.topic_named(&asked.name)?;
        let epochs = asked.partitions.iter();
        for_epochs(
            context,
            topic,
            epochs.map(|it| (it.partition_index, it.current_leader_epoch)),
        )
    })
}

pub(super) fn end_of_epoch(
    context: &Context,
    request: &OffsetForLeaderEpochRequest,
) -> Option<Hold> {
    request.topics.iter().find_map(|asked| {
        let topic = context.view.image.topic_named(&asked.topic)?;
        let epochs = asked.partitions.iter();
        for_epochs(
            context,
            topic,
            epochs.map(|it| (it.partition, it.current_leader_epoch)),
        )
    })
}

/// If the sender knows of a later leader epoch than this broker, for some index of the topic.
fn for_epochs(
    context: &Context,
    topic: &Topic,
    mut epochs: impl Iterator<Item = (i32, i32)>,
) -> Option<Hold> {
    let hold = epochs.find_map(|(index, epoch)| {
        let id = PartitionId {
            topic: topic.id,
            index,
        };
        Hold::for_epoch(&context.view.image, id, LeaderEpoch::from_wire(epoch)?)
    });
    hold.filter(|_| context.permit.allows_topic(&topic.name))
}
