//! Groups of the consumer protocol.

use highwater_protocol::ErrorCode::*;
use highwater_protocol::text;

use crate::consumer::Consumer;
use crate::harness::*;
use crate::requests::*;

/// Ann has just been told to give partition 1 up for Bob.
fn in_mid_handover(broker: &mut Broker) -> [Consumer; 2] {
    let [mut ann, mut bob] = ["ann", "bob"].map(Consumer::new);
    ann.beat(broker);
    assert_eq!((ann.epoch, ann.indexes()), (2, vec![0, 1]));
    bob.beat(broker);
    ann.beat(broker);
    assert_eq!((ann.epoch, ann.indexes()), (2, vec![0]));
    [ann, bob]
}

#[test]
fn a_partition_is_handed_on_only_once_its_owner_has_confirmed_even_to_a_new_coordinator() {
    let mut broker = Broker::new();
    let [mut ann, mut bob] = in_mid_handover(&mut broker);
    broker.move_coordinator();
    broker.consumer_heartbeat(ann.request().with_topic_partitions(None));
    bob.beat(&mut broker);
    assert_eq!((bob.epoch, bob.indexes()), (3, vec![]));
    assert_eq!(broker.listing(), "consumer Reconciling");

    ann.beat(&mut broker);
    bob.beat(&mut broker);
    assert_eq!((ann.epoch, bob.indexes()), (3, vec![1]));

    let written = broker.log.records.len();
    broker.move_coordinator();
    broker.settled([ann, bob]);
    assert_eq!(broker.log.records.len(), written);
}

#[test]
fn a_member_that_does_not_revoke_in_time_is_removed() {
    let mut broker = Broker::new();
    let [mut ann, mut bob] = in_mid_handover(&mut broker);
    ann.owned.insert((1, 1));
    broker.pass(REBALANCE_SECONDS - 1);
    assert_eq!(broker.consumer_heartbeat(ann.request()).error_code, 0);
    broker.pass(1);
    assert_eq!(ann.beat(&mut broker), Some(UnknownMemberId));
    bob.beat(&mut broker);
    assert_eq!(bob.indexes(), [0, 1]);
}

#[test]
fn a_silent_member_keeps_its_partitions_until_its_removal_is_stored() {
    let mut broker = Broker::new();
    let [_, mut bob] = broker.settled(["ann", "bob"].map(Consumer::new));
    broker.log.refusal = Some(CoordinatorNotAvailable);
    for _ in 0..2 {
        broker.pass(CONSUMER_SESSION_SECONDS - 1);
        assert_eq!((bob.beat(&mut broker), bob.indexes()), (None, vec![1]));
    }
    broker.log.refusal = None;
    broker.pass(1);
    assert_eq!(broker.listing(), "consumer Assigning");
    bob.beat(&mut broker);
    assert_eq!(bob.indexes(), [0, 1]);
}

#[test]
fn only_a_member_that_missed_one_answer_may_use_an_old_epoch() {
    let mut broker = Broker::new();
    let [ann, _] = in_mid_handover(&mut broker);
    broker.consumer_heartbeat(ann.request());
    assert_eq!(broker.consumer_heartbeat(ann.request()).member_epoch, 3);

    let greedy = Consumer {
        owned: [(1, 0), (1, 1)].into(),
        ..ann.clone()
    };
    for request in [
        greedy.request(),
        ann.request().with_member_epoch(1),
        ann.request().with_member_epoch(4),
    ] {
        assert_eq!(
            error(broker.consumer_heartbeat(request).error_code),
            Some(FencedMemberEpoch)
        );
    }
}

#[test]
fn a_commit_needs_an_epoch_in_which_the_member_had_the_partition() {
    let mut broker = Broker::new();
    broker.settled(["ann", "bob"].map(Consumer::new));
    broker.move_coordinator();
    let cases = [
        ("ann", 3, None),
        ("ann", 2, None),
        ("ann", 1, Some(StaleMemberEpoch)),
        ("ann", 4, Some(StaleMemberEpoch)),
        ("bob", 2, Some(StaleMemberEpoch)),
        ("", -1, Some(UnknownMemberId)),
    ];
    for (member, epoch, verdict) in cases {
        assert_eq!(broker.commit(commit(member, epoch, 5)), [verdict]);
    }
    broker.version = 8;
    assert_eq!(
        broker.commit(commit("ann", 3, 5)),
        [Some(UnsupportedVersion)]
    );
}

#[test]
fn a_static_member_returns_to_its_partitions_and_disturbs_nobody() {
    let mut broker = Broker::new();
    let [mut ann, bob] =
        broker.settled([Consumer::of_instance("ann", "east"), Consumer::new("bob")]);
    let mut heir = Consumer::of_instance("heir", "east");
    assert_eq!(heir.beat(&mut broker), Some(UnreleasedInstanceId));

    let ghost = ann.request();
    ann.leave(&mut broker);
    broker.move_coordinator();
    let [bob, heir] = broker.settled([bob, heir]);
    assert_eq!((heir.indexes(), bob.epoch), (vec![0], 3));
    assert_eq!(
        error(broker.consumer_heartbeat(ghost).error_code),
        Some(FencedInstanceId)
    );

    broker.leave(leave(&[("", Some("east"))]));
    assert_eq!(broker.settled([bob])[0].indexes(), [0, 1]);
}

#[test]
fn a_subscription_follows_its_topics() {
    for (topics, regex) in [(vec!["late"], None), (vec![], Some("l.*e|order"))] {
        let mut broker = Broker::new();
        let mut ann = [Consumer {
            topics,
            regex,
            ..Consumer::new("ann")
        }];
        let mut owned = |broker: &mut Broker| {
            broker.settle(&mut ann);
            Vec::from_iter(ann[0].owned.clone())
        };
        assert_eq!(owned(&mut broker), []);
        broker.set_topic("late", 7, 1);
        assert_eq!(owned(&mut broker), [(7, 0)]);
        broker.set_topic("late", 7, 2);
        assert_eq!(owned(&mut broker), [(7, 0), (7, 1)]);
        broker.delete_topic("late");
        broker.set_topic("late", 8, 1);
        broker.move_coordinator();
        assert_eq!(owned(&mut broker), [(8, 0)]);
        broker.delete_topic("late");
        assert_eq!(owned(&mut broker), []);
    }
}

#[test]
fn an_expression_must_be_valid_and_small_and_match_the_whole_name() {
    let invalid = Err(InvalidRegularExpression);
    let cases = [
        ("(^ord.*)|(^x)", Ok(2)),
        (r"\Qorder\E\w", Ok(2)),
        (r"(?i)ORD\pL+", Ok(2)),
        (r"\Q.*\E", Ok(0)),
        ("rders", Ok(0)),
        ("a)(b", invalid),
        (r"(a)\1", invalid),
        ("((a{999}){999}){999}", invalid),
    ];
    for (regex, expected) in cases {
        let mut ann = Consumer {
            topics: vec![],
            regex: Some(regex),
            ..Consumer::new("ann")
        };
        let outcome = ann
            .beat(&mut Broker::new())
            .map_or(Ok(ann.owned.len()), Err);
        assert_eq!(outcome, expected, "{regex}");
    }
}

#[test]
fn a_group_is_limited_in_members_and_in_expressions() {
    for (size_max, admitted, refusal) in [(3, 3, GroupMaxSizeReached), (500, 100, InvalidRequest)] {
        let mut broker = Broker::new();
        broker.settings.consumer_group_size_max = size_max;
        broker.move_coordinator();
        for number in 0..=admitted {
            let name = number.to_string();
            let request = Consumer::new(&name)
                .request()
                .with_subscribed_topic_regex(Some(text(&name)));
            let verdict = error(broker.consumer_heartbeat(request).error_code);
            assert_eq!(verdict, (number == admitted).then_some(refusal));
        }
    }
}

#[test]
fn a_refused_heartbeat_makes_no_group() {
    let mut broker = Broker::new();
    assert_eq!(
        Consumer::new("ann").leave(&mut broker),
        Some(GroupIdNotFound)
    );
    broker.log.refusal = Some(NotCoordinator);
    assert_eq!(Consumer::new("ann").beat(&mut broker), Some(NotCoordinator));
    assert_eq!(broker.listing(), "none");
}

#[test]
fn a_static_members_successor_does_not_inherit_its_expression() {
    let mut broker = Broker::new();
    broker.set_topic("late", 7, 1);
    let [mut ann] = broker.settled([Consumer {
        regex: Some("late"),
        ..Consumer::of_instance("ann", "east")
    }]);
    assert_eq!(ann.owned.len(), 3);
    ann.leave(&mut broker);
    let [heir] = broker.settled([Consumer::of_instance("heir", "east")]);
    assert_eq!(Vec::from_iter(heir.owned), [(1, 0), (1, 1)]);
}

#[test]
fn heartbeats_that_the_journal_refuses_still_keep_a_member_in_its_group() {
    let mut broker = Broker::new();
    let [mut ann] = broker.settled([Consumer::new("ann")]);
    broker.set_topic("orders", 1, 3);
    broker.log.refusal = Some(CoordinatorNotAvailable);
    broker.pass(CONSUMER_SESSION_SECONDS - 1);
    assert_eq!(ann.beat(&mut broker), Some(CoordinatorNotAvailable));
    broker.log.refusal = None;
    broker.pass(2);
    assert_eq!(
        (ann.beat(&mut broker), ann.indexes()),
        (None, vec![0, 1, 2])
    );
}

#[test]
fn whichever_batch_of_its_log_is_given_up_a_group_comes_to_own_each_partition_once() {
    let story = || {
        let mut broker = Broker::new();
        broker.set_topic("orders", 1, 9);
        let (mut members, mut batches) = (Vec::new(), Vec::new());
        for name in ["ann", "bob", "cy", "di", "ed"] {
            members.push(Consumer::new(name));
            for turn in 0..4 * members.len() {
                let (start, count) = (broker.log.records.len(), members.len());
                members[turn % count].beat(&mut broker);
                batches.push(start..broker.log.records.len());
            }
        }
        batches.retain(|batch| !batch.is_empty());
        (broker, members, batches)
    };
    for lost in story().2 {
        let (mut broker, mut members, _) = story();
        broker.log.records.drain(lost.clone());
        broker.move_coordinator();
        for turn in 0..5 * members.len() {
            members[turn % 5].beat(&mut broker);
        }
        let mut owned = Vec::from_iter(members.iter().flat_map(Consumer::indexes));
        owned.sort();
        assert_eq!(owned, Vec::from_iter(0..9), "without records {lost:?}");
    }
}

#[test]
fn an_epoch_whose_batch_is_given_up_is_not_used_for_other_targets() {
    let mut broker = Broker::new();
    broker.set_topic("orders", 1, 6);
    let [mut ann] = broker.settled([Consumer::new("ann")]);
    let (mut bob, start) = (Consumer::new("bob"), broker.log.records.len());
    bob.topics = vec!["other"];
    bob.beat(&mut broker);
    let lost = start..broker.log.records.len();
    ann.beat(&mut broker);
    broker.log.records.drain(lost);
    broker.move_coordinator();

    let mut members = [Consumer::new("cy"), ann];
    for turn in 0..10 {
        members[turn % 2].beat(&mut broker);
    }
    assert_eq!(members.map(|member| member.indexes().len()), [3, 3]);
}
