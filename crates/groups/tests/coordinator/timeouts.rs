//! What becomes of members that fall silent or fall behind.

use highwater_protocol::ErrorCode::*;

use crate::harness::*;
use crate::requests::*;

#[test]
fn a_silent_member_is_removed_while_heartbeats_and_commits_keep_others() {
    let mut broker = Broker::new();
    let [beating, committing, silent] = broker.stable_group([join(""), join(""), join("")]);
    broker.pass(SESSION_SECONDS - 1);
    assert_eq!(broker.heartbeat(heartbeat(&beating, 1)), None);
    assert_eq!(broker.commit(commit(&committing, 1, 5)), [None]);

    broker.pass(1);
    assert_eq!(
        broker.heartbeat(heartbeat(&silent, 1)),
        Some(UnknownMemberId)
    );
    assert_eq!(
        broker.heartbeat(heartbeat(&committing, 1)),
        Some(RebalanceInProgress)
    );
    assert_eq!(broker.describe().members.len(), 2);
}

#[test]
fn a_member_that_never_rejoins_is_dropped_while_one_that_waits_outlives_its_session() {
    let mut broker = Broker::new();
    let [leader, stuck] = broker.stable_pair();
    let waiting = broker.join(join(&leader));
    for _ in 0..REBALANCE_SECONDS {
        assert!(broker.is_waiting(waiting));
        assert_eq!(
            broker.heartbeat(heartbeat(&stuck, 1)),
            Some(RebalanceInProgress)
        );
        broker.pass(1);
    }
    let joined = broker.joined(waiting);
    assert_eq!((joined.generation_id, joined.members.len()), (2, 1));
}

#[test]
fn a_leader_that_never_syncs_is_dropped() {
    let mut broker = Broker::new();
    let [leader, follower] = broker.joined_group([join(""), join("")]);
    let waiting = broker.sync(sync(&follower, 1, &[]));
    for _ in 0..REBALANCE_SECONDS {
        assert_eq!(broker.heartbeat(heartbeat(&leader, 1)), None);
        broker.pass(1);
    }
    assert_eq!(
        error(broker.synced(waiting).error_code),
        Some(RebalanceInProgress)
    );
    assert_eq!(broker.join_at_once(join(&follower)).leader, follower);
}

#[test]
fn an_abandoned_member_id_holds_up_a_rebalance_only_until_it_expires() {
    let mut broker = Broker::new();
    let [leader] = broker.stable_group([join("")]);
    let abandoned = broker.join_at_once(join("")).member_id;
    let waiting = broker.join(join(&leader));
    broker.pass(SESSION_SECONDS - 1);
    assert!(broker.is_waiting(waiting));

    broker.pass(1);
    assert_eq!(broker.joined(waiting).generation_id, 2);
    assert_eq!(
        error(broker.join_at_once(join(&abandoned)).error_code),
        Some(UnknownMemberId)
    );
}

#[test]
fn the_oldest_clients_get_their_session_timeout_in_which_to_rejoin() {
    let mut broker = Broker::new();
    broker.version = 0;
    let old = |member: &str| join(member).with_rebalance_timeout_ms(-1);
    let [leader, follower] = broker.stable_group([old(""), old("")]);
    broker.join(old(&leader));
    broker.pass(SESSION_SECONDS - 1);
    assert_eq!(broker.join_at_once(old(&follower)).generation_id, 2);
}

#[test]
fn a_group_whose_emptying_is_refused_tries_again() {
    let mut broker = Broker::new();
    broker.stable_pair();
    broker.log.refusal = Some(CoordinatorNotAvailable);
    broker.pass(SESSION_SECONDS);
    assert_eq!(broker.state(), "PreparingRebalance");

    broker.log.refusal = None;
    broker.pass(1);
    broker.move_coordinator();
    assert_eq!(broker.state(), "Empty");
}
