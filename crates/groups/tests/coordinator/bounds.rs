//! Nothing that a client abandons stays in memory.

use bytes::Bytes;
use highwater_protocol::ErrorCode::*;
use highwater_protocol::StrBytes;
use highwater_protocol::messages::{GroupId, ListGroupsRequest};

use crate::consumer::Consumer;
use crate::harness::*;
use crate::requests::*;

#[test]
fn a_full_group_turns_newcomers_away_undisturbed() {
    let mut broker = Broker::new();
    broker.stable_group([join(""), join(""), join(""), join("")]);
    assert_eq!(
        error(broker.join_at_once(join("")).error_code),
        Some(GroupMaxSizeReached)
    );
    assert_eq!(broker.state(), "Stable");
}

#[test]
fn an_empty_group_is_dropped_for_good_unless_it_has_offsets() {
    for (has_offsets, state) in [(false, "Dead"), (true, "Empty")] {
        let mut broker = Broker::new();
        let [member, _] = broker.stable_pair();
        if has_offsets {
            broker.commit(commit(&member, 1, 5));
        }
        broker.pass(SESSION_SECONDS + 599);
        assert_eq!(broker.state(), "Empty");

        broker.pass(1);
        assert_eq!(broker.shard.next_deadline().is_some(), has_offsets);
        broker.move_coordinator();
        assert_eq!(broker.state(), state);
    }
}

#[test]
fn the_oldest_unused_member_id_makes_way_in_a_crowded_group() {
    let mut broker = Broker::new();
    let oldest = broker.join_at_once(join("")).member_id;
    for _ in 0..1_000 {
        broker.join(join(""));
    }
    assert_eq!(
        error(broker.join_at_once(join(&oldest)).error_code),
        Some(UnknownMemberId)
    );
}

#[test]
fn unused_member_ids_and_the_groups_that_they_leave_behind_are_capped() {
    let mut broker = Broker::new();
    for number in 0..10_000 {
        broker.join(join("").with_group_id(group(&number.to_string())));
    }
    assert_eq!(
        error(broker.join_at_once(join("")).error_code),
        Some(CoordinatorLoadInProgress)
    );

    broker.pass(SESSION_SECONDS);
    assert_eq!(
        broker.shard.list(&ListGroupsRequest::default()).len(),
        1_000
    );
    assert_eq!(
        error(broker.join_at_once(join("")).error_code),
        Some(MemberIdRequired)
    );
}

#[test]
fn no_part_of_a_request_is_kept() {
    let frame = Bytes::from(b"shop".to_vec());
    let slice = || StrBytes::from_utf8(frame.clone()).unwrap();
    let mut broker = Broker::new();
    broker.create_topic("shop", 2);

    let mut request = join("")
        .with_group_id(GroupId(slice()))
        .with_group_instance_id(Some(slice()))
        .with_protocol_type(slice());
    request.protocols[0].name = slice();
    request.protocols[0].metadata = frame.clone();
    let [member] = broker.joined_group([request]);

    let mut request = sync(&member, 1, &[&member]);
    request.assignments[0].assignment = frame.clone();
    broker.sync(request);

    let mut request = commit(&member, 1, 5);
    request.topics[0].name.0 = slice();
    request.topics[0].partitions[0].committed_metadata = Some(slice());
    assert_eq!(broker.commit(request), [None]);

    let request = Consumer::new("ann")
        .request()
        .with_group_id(group("modern"))
        .with_member_id(slice())
        .with_instance_id(Some(slice()))
        .with_rack_id(Some(slice()))
        .with_subscribed_topic_names(Some(vec![slice().into()]))
        .with_subscribed_topic_regex(Some(slice()));
    assert_eq!(broker.consumer_heartbeat(request).error_code, 0);
    assert!(frame.is_unique());
}
