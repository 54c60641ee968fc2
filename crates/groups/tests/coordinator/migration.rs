//! An application rolls from one protocol to the other.

use highwater_protocol::ErrorCode::*;
use highwater_protocol::{StrBytes, text};

use crate::consumer::Consumer;
use crate::embedded::*;
use crate::harness::*;
use crate::requests::*;

/// The only member of a classic group, with both partitions in generation 1.
fn veteran(broker: &mut Broker) -> StrBytes {
    let [id] = broker.joined_group([join_owning("", &[])]);
    broker.sync(sync_assigning(&id, 1, &[(&id, &[0, 1])]));
    id
}

#[test]
fn a_classic_member_hands_a_partition_to_a_new_one_and_later_gets_its_group_back() {
    for moves in [false, true] {
        let mut broker = Broker::new();
        let old = veteran(&mut broker);
        let mut new = Consumer::new("new");
        assert_eq!(new.beat(&mut broker), None);
        if moves {
            broker.move_coordinator();
        }
        assert_eq!(broker.listing(), "consumer Reconciling");

        assert_eq!(
            broker.heartbeat(heartbeat(&old, 1)),
            Some(RebalanceInProgress)
        );
        assert_eq!(
            broker
                .join_at_once(join_owning(&old, &[0, 1]))
                .generation_id,
            1
        );
        assert_eq!(assigned(broker.sync_at_once(sync(&old, 1, &[]))), [0]);
        assert_eq!(broker.commit(commit(&old, 1, 5)), [None]);
        new.beat(&mut broker);
        assert!(new.owned.is_empty());

        assert_eq!(
            broker.join_at_once(join_owning(&old, &[0])).generation_id,
            2
        );
        assert_eq!(assigned(broker.sync_at_once(sync(&old, 2, &[]))), [0]);
        assert_eq!(broker.heartbeat(heartbeat(&old, 2)), None);
        new.beat(&mut broker);
        assert_eq!(new.indexes(), [1]);

        new.leave(&mut broker);
        if moves {
            broker.move_coordinator();
        }
        assert_eq!(broker.listing(), "classic PreparingRebalance");
        assert_eq!(broker.commit(commit(&old, 2, 6)), [None]);
        let joined = broker.join_at_once(join_owning(&old, &[0]));
        assert_eq!((joined.generation_id, joined.leader), (3, old));
    }
}

#[test]
fn an_upgrade_in_mid_rebalance_respects_what_members_still_use() {
    let mut broker = Broker::new();
    let old = veteran(&mut broker);
    broker.join(join_owning(&old, &[0, 1]));
    // This arrival makes the group drop its assignment.
    let waiting = broker.arrive(join_owning("", &[]));

    let mut new = Consumer::new("a");
    new.beat(&mut broker);
    assert_eq!(
        error(broker.joined(waiting).error_code),
        Some(RebalanceInProgress)
    );
    assert!(new.owned.is_empty());
    broker.join(join_owning(&old, &[]));
    new.beat(&mut broker);
    assert_eq!(new.indexes(), [0]);
}

#[test]
fn a_static_member_changes_protocol_and_keeps_its_partitions() {
    let mut broker = Broker::new();
    let east = || join_owning("", &[]).with_group_instance_id(Some("east".into()));
    let [old] = broker.joined_group([east()]);
    broker.sync(sync_assigning(&old, 1, &[(&old, &[0, 1])]));

    let mut new = Consumer::of_instance("new", "east");
    new.beat(&mut broker);
    assert_eq!((new.epoch, new.indexes()), (1, vec![0, 1]));
    new.leave(&mut broker);
    assert_eq!(error(broker.join_at_once(east()).error_code), None);
    assert_eq!(broker.listing(), "classic PreparingRebalance");
}

#[test]
fn a_classic_member_that_heartbeats_but_does_not_rejoin_is_removed() {
    let mut broker = Broker::new();
    let old = veteran(&mut broker);
    let mut new = Consumer::new("new");
    new.beat(&mut broker);
    for _ in 0..REBALANCE_SECONDS {
        assert_eq!(
            broker.heartbeat(heartbeat(&old, 1)),
            Some(RebalanceInProgress)
        );
        broker.pass(1);
    }
    new.beat(&mut broker);
    assert_eq!(new.indexes(), [0, 1]);
}

#[test]
fn an_empty_group_changes_kind_and_keeps_its_offsets_whatever_the_policy() {
    let mut broker = Broker::new();
    (broker.settings.upgrades, broker.settings.downgrades) = (false, false);
    broker.move_coordinator();
    let old = veteran(&mut broker);
    broker.commit(commit(&old, 1, 5));
    let mut new = Consumer::new("new");
    assert_eq!(new.beat(&mut broker), Some(GroupIdNotFound));

    broker.leave(leave(&[(&old, None)]));
    assert_eq!(new.beat(&mut broker), None);
    let refused = broker.join_at_once(join_owning("", &[]));
    assert_eq!(error(refused.error_code), Some(InconsistentGroupProtocol));

    new.leave(&mut broker);
    veteran(&mut broker);
    broker.move_coordinator();
    assert_eq!(broker.listing(), "classic Stable");
    assert_eq!(broker.offsets(), [5]);
}

#[test]
fn without_downgrades_classic_members_stay_in_the_consumer_group_and_get_new_partitions() {
    let mut broker = Broker::new();
    broker.settings.downgrades = false;
    broker.move_coordinator();
    let old = veteran(&mut broker);
    let mut new = Consumer::new("new");
    new.beat(&mut broker);
    new.leave(&mut broker);
    let generation = broker
        .join_at_once(join_owning(&old, &[0, 1]))
        .generation_id;
    assert_eq!(broker.listing(), "consumer Stable");

    broker.set_topic("orders", 1, 3);
    assert_eq!(
        broker.heartbeat(heartbeat(&old, generation)),
        Some(RebalanceInProgress)
    );
    broker.join(join_owning(&old, &[0, 1]));
    assert_eq!(
        assigned(broker.sync_at_once(sync(&old, generation + 1, &[]))),
        [0, 1, 2]
    );
}

fn with_user_data(broker: &mut Broker, assignor: &'static str) {
    let mut request = join_owning("", &[]);
    request.protocols[0].name = assignor.into();
    let [id] = broker.joined_group([request]);
    let mut request = sync(&id, 1, &[&id]);
    request.assignments[0].assignment =
        encoded(&assignment(&[0]).with_user_data(Some("mine".into())));
    broker.sync(request);
}

#[test]
fn user_data_from_a_stock_assignor_does_not_prevent_an_upgrade() {
    let mut broker = Broker::new();
    with_user_data(&mut broker, "cooperative-sticky");
    assert_eq!(Consumer::new("new").beat(&mut broker), None);
}

#[test]
fn a_group_that_cannot_be_upgraded_is_left_as_it_was() {
    let opaque = |broker: &mut Broker| drop(broker.stable_pair());
    let custom = |broker: &mut Broker| with_user_data(broker, "home-made");
    let unwritable = |broker: &mut Broker| {
        veteran(broker);
        broker.log.refusal = Some(NotCoordinator);
    };
    let cases: [(fn(&mut Broker), _); 3] = [
        (opaque, GroupIdNotFound),
        (custom, GroupIdNotFound),
        (unwritable, NotCoordinator),
    ];
    for (prepare, expected) in cases {
        let mut broker = Broker::new();
        prepare(&mut broker);
        let before = broker.describe();
        assert_eq!(Consumer::new("new").beat(&mut broker), Some(expected));
        assert_eq!(broker.describe(), before);
    }
}

#[test]
fn a_classic_join_that_comes_to_nothing_does_not_shorten_the_life_of_offsets() {
    let mut broker = Broker::new();
    let [mut ann] = broker.settled([Consumer::new("ann")]);
    broker.commit(commit(&text("ann"), ann.epoch, 5));
    broker.wall_clock_ms += 2 * RETENTION_MS;
    ann.leave(&mut broker);
    let abandoned = broker.join_at_once(join_owning("", &[]));
    assert_eq!(error(abandoned.error_code), Some(MemberIdRequired));
    broker.move_coordinator();
    broker.pass(2 * CHECK_SECONDS);
    assert_eq!(broker.offsets(), [5]);
}
