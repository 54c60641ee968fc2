//! Offsets and groups are deleted, or expire.

use highwater_protocol::ErrorCode::{self, *};
use highwater_protocol::messages::OffsetDeleteRequest;
use highwater_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use highwater_protocol::text;

use crate::consumer::Consumer;
use crate::embedded::join_owning;
use crate::harness::*;
use crate::requests::*;

impl Broker {
    pub fn delete_group(&mut self) -> Result<(), ErrorCode> {
        self.call(2, |shard, context, _, log| {
            shard.delete_group(context, "shop", log)
        })
        .1
    }

    /// The verdict on the group, or else on the topic's first partition.
    pub fn delete_offset(&mut self, topic: &str) -> Option<ErrorCode> {
        let topic = OffsetDeleteRequestTopic::default()
            .with_name(text(topic).into())
            .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
        let request = OffsetDeleteRequest::default()
            .with_group_id(group("shop"))
            .with_topics(vec![topic]);
        let (_, response) = self.call(0, |shard, context, _, log| {
            shard.delete_offsets(context, &request, log)
        });
        error(response.error_code).or_else(|| error(response.topics[0].partitions[0].error_code))
    }

    fn age_and_check(&mut self, milliseconds: i64) {
        self.wall_clock_ms += milliseconds;
        self.pass(CHECK_SECONDS);
    }
}

/// A group of each kind whose member reads "orders", with offset 5 there and 6 in "stock".
fn busy_groups() -> [(Broker, String); 2] {
    [false, true].map(|is_classic| {
        let mut broker = Broker::new();
        broker.settings.consumer_session_timeout *= 40;
        broker.move_coordinator();
        broker.create_topic("stock", 2);
        let offsets = vec![offset("orders", 0, 5, ""), offset("stock", 0, 6, "")];
        broker.commit(commit("", -1, 0).with_topics(offsets));
        if is_classic {
            let [id] =
                broker.stable_group([join_owning("", &[]).with_session_timeout_ms(1_800_000)]);
            return (broker, id.to_string());
        }
        Consumer::new("ann").beat(&mut broker);
        (broker, "ann".to_owned())
    })
}

#[test]
fn only_an_empty_group_is_deleted_and_it_stays_deleted() {
    for (mut broker, member) in busy_groups() {
        assert_eq!(broker.delete_group(), Err(NonEmptyGroup));
        broker.leave(leave(&[(&member, None)]));
        broker.log.refusal = Some(NotCoordinator);
        assert_eq!(broker.delete_group(), Err(NotCoordinator));
        assert_eq!(broker.offsets(), [5, 6]);

        broker.log.refusal = None;
        assert_eq!(broker.delete_group(), Ok(()));
        assert_eq!(broker.shard.next_deadline(), None);
        broker.move_coordinator();
        assert_eq!(broker.delete_group(), Err(GroupIdNotFound));
    }
}

#[test]
fn only_offsets_of_topics_that_nobody_reads_are_deleted() {
    for (mut broker, _) in busy_groups() {
        assert_eq!(broker.delete_offset("orders"), Some(GroupSubscribedToTopic));
        assert_eq!(
            broker.delete_offset("missing"),
            Some(UnknownTopicOrPartition)
        );
        assert_eq!(broker.delete_offset("stock"), None);
        broker.move_coordinator();
        assert_eq!(broker.offsets(), [5]);
    }
}

#[test]
fn offsets_stay_while_there_is_no_telling_what_members_read() {
    for (kind, verdict) in [
        ("connect", NonEmptyGroup),
        ("consumer", GroupSubscribedToTopic),
    ] {
        let mut broker = Broker::new();
        assert_eq!(broker.delete_offset("orders"), Some(GroupIdNotFound));
        broker.commit(commit("", -1, 5));
        broker.stable_group([join("")
            .with_protocol_type(text(kind))
            .with_session_timeout_ms(1_800_000)]);
        assert_eq!(broker.delete_offset("orders"), Some(verdict));
        broker.age_and_check(RETENTION_MS);
        assert_eq!(broker.offsets(), [5]);
    }
}

#[test]
fn a_subscribed_topics_offsets_age_only_from_when_the_group_empties() {
    for (mut broker, member) in busy_groups() {
        broker.age_and_check(RETENTION_MS - 1);
        assert_eq!(broker.offsets(), [5, 6]);
        broker.age_and_check(1);
        assert_eq!(broker.offsets(), [5]);

        broker.leave(leave(&[(&member, None)]));
        broker.age_and_check(RETENTION_MS / 2);
        broker.move_coordinator();
        broker.age_and_check(RETENTION_MS / 2 - 1);
        assert_eq!(broker.offsets(), [5]);
        broker.age_and_check(1);
        assert_eq!(broker.listing(), "none");
        broker.move_coordinator();
        assert_eq!(broker.listing(), "none");
    }
}

#[test]
fn without_members_each_offset_has_its_own_age_and_a_refused_expiry_is_tried_again() {
    let mut broker = Broker::new();
    broker.commit(commit("", -1, 5));
    broker.commit(
        commit("", -1, 0)
            .with_topics(vec![offset("orders", 1, 6, "")])
            .with_retention_time_ms(7),
    );
    broker.age_and_check(7);
    assert_eq!(broker.offsets(), [5]);

    broker.log.refusal = Some(NotCoordinator);
    broker.age_and_check(RETENTION_MS);
    assert_eq!(broker.offsets(), [5]);
    broker.log.refusal = None;
    broker.age_and_check(0);
    assert_eq!(broker.listing(), "none");
}
