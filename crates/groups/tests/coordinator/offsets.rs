//! Offsets are committed, refused and forgotten.

use highwater_protocol::ErrorCode::*;

use crate::harness::*;
use crate::requests::*;

#[test]
fn anyone_may_commit_to_a_group_without_members_but_only_members_to_one_with() {
    let mut broker = Broker::new();
    assert_eq!(broker.commit(commit("", -1, 5)), [None]);
    assert_eq!(broker.state(), "Empty");

    let [member, _] = broker.stable_pair();
    assert_eq!(broker.commit(commit("", -1, 6)), [Some(UnknownMemberId)]);
    assert_eq!(
        broker.commit(commit(&member, 7, 6)),
        [Some(IllegalGeneration)]
    );
    assert_eq!(broker.offsets(), [5]);
}

#[test]
fn a_members_commit_to_an_unknown_group_fails_as_its_version_expects() {
    let mut broker = Broker::new();
    assert_eq!(
        broker.commit(commit("member", 1, 5)),
        [Some(GroupIdNotFound)]
    );
    broker.version = 8;
    assert_eq!(
        broker.commit(commit("member", 1, 5)),
        [Some(IllegalGeneration)]
    );
    assert_eq!(broker.state(), "Dead");
}

#[test]
fn each_partition_has_its_own_verdict_and_unknown_ones_come_first() {
    let mut broker = Broker::new();
    let verdicts = broker.commit(commit("", -1, 0).with_topics(vec![
        offset("orders", 0, 5, "éééééééé"),
        offset("orders", 1, 6, "123456789"),
        offset("orders", 2, 7, ""),
        offset("missing", 0, 8, ""),
    ]));
    let unknown = Some(UnknownTopicOrPartition);
    assert_eq!(
        verdicts,
        [unknown, None, Some(OffsetMetadataTooLarge), unknown]
    );
    assert_eq!(broker.offsets(), [5]);
}

#[test]
fn a_commit_that_cannot_be_stored_changes_nothing() {
    let mut broker = Broker::new();
    broker.log.refusal = Some(NotCoordinator);
    assert_eq!(broker.commit(commit("", -1, 5)), [Some(NotCoordinator)]);
    assert_eq!(broker.state(), "Dead");
}

#[test]
fn offsets_end_with_their_topic_even_if_its_name_returns() {
    let mut broker = Broker::new();
    broker.create_topic("kept", 2);
    broker.create_topic("gone", 3);
    let topics = ["orders", "kept", "gone"].map(|topic| offset(topic, 0, 5, ""));
    broker.commit(commit("", -1, 0).with_topics(topics.to_vec()));
    let before = broker.image.clone();

    broker.delete_topic("gone");
    broker.delete_topic("orders");
    broker.create_topic("orders", 4);
    broker.move_coordinator();
    assert_eq!(broker.offsets(), [5]);

    for _ in 0..2 {
        broker.forget_deleted_topics();
        assert_eq!(broker.log.records.len(), 3 + 2);
    }
    broker.image = before;
    broker.move_coordinator();
    assert_eq!(broker.offsets(), [5]);
}
