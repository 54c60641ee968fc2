//! What real consumers put inside the classic protocol, coded apart from the crate's own code.

use bytes::{BufMut, Bytes};
use highwater_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use highwater_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use highwater_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, JoinGroupRequest, SyncGroupRequest,
    SyncGroupResponse, consumer_protocol_assignment, consumer_protocol_subscription,
};
use highwater_protocol::text;
use kafka_protocol::protocol::{Decodable, Encodable};

use crate::requests::*;

const VERSION: i16 = 3;

pub fn encoded(message: &impl Encodable) -> Bytes {
    let mut bytes = Vec::new();
    bytes.put_i16(VERSION);
    message.encode(&mut bytes, VERSION).unwrap();
    bytes.into()
}

/// A cooperative member that subscribes to "orders", and keeps these partitions while it joins.
pub fn join_owning(member: &str, indexes: &[i32]) -> JoinGroupRequest {
    let owned = consumer_protocol_subscription::TopicPartition::default()
        .with_topic(text("orders").into())
        .with_partitions(indexes.to_vec());
    let subscription = ConsumerProtocolSubscription::default()
        .with_topics(vec![text("orders")])
        .with_owned_partitions(vec![owned]);
    let protocol = JoinGroupRequestProtocol::default()
        .with_name(text("cooperative-sticky"))
        .with_metadata(encoded(&subscription));
    join(member).with_protocols(vec![protocol])
}

pub fn assignment(indexes: &[i32]) -> ConsumerProtocolAssignment {
    let assigned = consumer_protocol_assignment::TopicPartition::default()
        .with_topic(text("orders").into())
        .with_partitions(indexes.to_vec());
    ConsumerProtocolAssignment::default().with_assigned_partitions(vec![assigned])
}

pub fn sync_assigning(
    leader: &str,
    generation: i32,
    shares: &[(&str, &[i32])],
) -> SyncGroupRequest {
    let shares = shares.iter().map(|(id, indexes)| {
        SyncGroupRequestAssignment::default()
            .with_member_id(text(id))
            .with_assignment(encoded(&assignment(indexes)))
    });
    sync(leader, generation, &[]).with_assignments(shares.collect())
}

pub fn assigned(response: SyncGroupResponse) -> Vec<i32> {
    assert_eq!(response.error_code, 0);
    let mut body = response.assignment;
    assert_eq!(*body.split_to(2), VERSION.to_be_bytes());
    let topics = ConsumerProtocolAssignment::decode(&mut body, VERSION)
        .unwrap()
        .assigned_partitions;
    topics
        .into_iter()
        .flat_map(|topic| topic.partitions)
        .collect()
}
