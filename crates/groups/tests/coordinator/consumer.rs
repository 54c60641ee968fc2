//! A well-behaved member of "shop" that speaks the consumer protocol.

use std::collections::BTreeSet;

use highwater_protocol::messages::consumer_group_describe_response::DescribedGroup;
use highwater_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use highwater_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use highwater_protocol::{ErrorCode, text};
use uuid::Uuid;

use crate::harness::*;
use crate::requests::*;

#[derive(Clone, Debug)]
pub struct Consumer {
    pub id: String,
    pub epoch: i32,
    pub instance: Option<&'static str>,
    pub topics: Vec<&'static str>,
    pub regex: Option<&'static str>,
    pub assignor: Option<&'static str>,
    /// By topic id and index.
    pub owned: BTreeSet<(u128, i32)>,
}

impl Consumer {
    pub fn new(id: &str) -> Self {
        Self {
            id: id.to_owned(),
            epoch: 0,
            instance: None,
            topics: vec!["orders"],
            regex: None,
            assignor: None,
            owned: BTreeSet::new(),
        }
    }

    pub fn of_instance(id: &str, instance: &'static str) -> Self {
        Self {
            instance: Some(instance),
            ..Self::new(id)
        }
    }

    pub fn indexes(&self) -> Vec<i32> {
        self.owned.iter().map(|(_, index)| *index).collect()
    }

    /// A heartbeat that says everything.
    pub fn request(&self) -> ConsumerGroupHeartbeatRequest {
        let owned = self.owned.iter().map(|&(topic, index)| {
            TopicPartitions::default()
                .with_topic_id(Uuid::from_u128(topic))
                .with_partitions(vec![index])
        });
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group("shop"))
            .with_member_id(text(&self.id))
            .with_member_epoch(self.epoch)
            .with_instance_id(self.instance.map(text))
            .with_rebalance_timeout_ms(REBALANCE_SECONDS as i32 * 1000)
            .with_subscribed_topic_names(Some(
                self.topics.iter().map(|name| text(name).into()).collect(),
            ))
            .with_subscribed_topic_regex(self.regex.map(text))
            .with_server_assignor(self.assignor.map(text))
            .with_topic_partitions(Some(owned.collect()))
    }

    /// Sends a heartbeat, and does as it is told.
    pub fn beat(&mut self, broker: &mut Broker) -> Option<ErrorCode> {
        let response = broker.consumer_heartbeat(self.request());
        let error = error(response.error_code);
        match error {
            None => {
                let topics = response.assignment.unwrap().topic_partitions.into_iter();
                let owned = topics.flat_map(|topic| {
                    topic
                        .partitions
                        .into_iter()
                        .map(move |index| (topic.topic_id.as_u128(), index))
                });
                (self.epoch, self.owned) = (response.member_epoch, owned.collect());
            }
            Some(
                ErrorCode::FencedMemberEpoch
                | ErrorCode::UnknownMemberId
                | ErrorCode::GroupIdNotFound,
            ) => self.forget(),
            Some(_) => {}
        }
        error
    }

    pub fn forget(&mut self) {
        self.epoch = 0;
        self.owned.clear();
    }

    /// A static member says that it will be back.
    pub fn leave(&mut self, broker: &mut Broker) -> Option<ErrorCode> {
        self.forget();
        let request = self
            .request()
            .with_member_epoch(self.instance.map_or(-1, |_| -2));
        error(broker.consumer_heartbeat(request).error_code)
    }
}

impl Broker {
    pub fn consumer_heartbeat(
        &mut self,
        request: ConsumerGroupHeartbeatRequest,
    ) -> ConsumerGroupHeartbeatResponse {
        let (_, response) = self.call(1, |shard, context, _, log| {
            shard.check_and_hear(context, &request, log)
        });
        assert_encodes(&response, 1);
        response
    }

    pub fn describe_consumers(&mut self) -> DescribedGroup {
        self.call(1, |shard, context, _, _| {
            shard.describe_consumers(context, "shop")
        })
        .1
    }

    /// The type and state of "shop", as it is listed.
    pub fn listing(&self) -> String {
        let groups = self.shard.list(&Default::default());
        let shop = groups
            .iter()
            .find(|listed| listed.group_id == group("shop"));
        shop.map_or("none".into(), |shop| {
            format!("{} {}", shop.group_type, shop.group_state)
        })
    }

    /// Rounds in which to arrive, to be told to revoke, to confirm that, and to take over.
    pub fn settle(&mut self, members: &mut [Consumer]) {
        for _ in 0..4 {
            for member in members.iter_mut() {
                assert_eq!(member.beat(self), None);
            }
        }
        assert_eq!(self.listing(), "consumer Stable");
    }

    pub fn settled<const N: usize>(&mut self, mut members: [Consumer; N]) -> [Consumer; N] {
        self.settle(&mut members);
        members
    }
}
