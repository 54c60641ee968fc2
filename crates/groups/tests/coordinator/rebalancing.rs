//! Members come and go, and the group agrees on each new generation.

use highwater_protocol::ErrorCode::*;
use highwater_protocol::text;

use crate::harness::*;
use crate::requests::*;

#[test]
fn a_first_member_is_given_an_id_waits_out_the_delay_and_leads() {
    let mut broker = Broker::new();
    let first = broker.join_at_once(join(""));
    assert_eq!(error(first.error_code), Some(MemberIdRequired));
    assert_eq!(&first.member_id, "app-00000000-0000-4000-8000-000000000001");
    assert_eq!((first.generation_id, first.protocol_name), (-1, None));

    let ticket = broker.join(join(&first.member_id));
    broker.pass(DELAY_SECONDS - 1);
    assert!(broker.is_waiting(ticket));
    broker.pass(1);

    let joined = broker.joined(ticket);
    assert_eq!((joined.generation_id, joined.leader), (1, first.member_id));
    assert_eq!(joined.protocol_name, Some(text("range")));
    assert_eq!(joined.members[0].metadata, "orders");
}

#[test]
fn arrivals_prolong_the_first_rebalance_but_not_beyond_the_rebalance_timeout() {
    let mut broker = Broker::new();
    let impatient = || join("").with_rebalance_timeout_ms(7_000);
    let first = broker.arrive(impatient());
    for _ in 0..3 {
        broker.pass(2);
        broker.arrive(impatient());
    }
    assert!(broker.is_waiting(first));
    broker.pass(1);
    assert_eq!(broker.joined(first).members.len(), 4);
}

#[test]
fn followers_wait_for_the_leaders_assignment_and_one_left_out_gets_nothing() {
    let mut broker = Broker::new();
    let [leader, follower, forgotten] = broker.joined_group([join(""), join(""), join("")]);
    let waiting = broker.sync(sync(&follower, 1, &[]));
    assert!(broker.is_waiting(waiting));

    broker.sync(sync(&leader, 1, &[&leader, &follower]));
    assert_eq!(broker.synced(waiting).assignment, follower.as_bytes());
    let late = broker.sync_at_once(sync(&forgotten, 1, &[]));
    assert_eq!((late.error_code, late.assignment.len()), (0, 0));
    assert_eq!(broker.state(), "Stable");
}

#[test]
fn a_newcomer_makes_the_others_rejoin_and_they_may_commit_first() {
    let mut broker = Broker::new();
    let [leader] = broker.stable_group([join("")]);
    let newcomer = broker.arrive(join(""));
    assert_eq!(
        broker.heartbeat(heartbeat(&leader, 1)),
        Some(RebalanceInProgress)
    );
    assert_eq!(broker.commit(commit(&leader, 1, 5)), [None]);

    assert_eq!(broker.join_at_once(join(&leader)).members.len(), 2);
    let joined = broker.joined(newcomer);
    assert_eq!((joined.generation_id, joined.members.len()), (2, 0));
    assert_eq!(
        broker.commit(commit(&leader, 2, 6)),
        [Some(RebalanceInProgress)]
    );
    assert_eq!(
        broker.heartbeat(heartbeat(&leader, 1)),
        Some(IllegalGeneration)
    );
}

#[test]
fn a_follower_starts_a_rebalance_only_by_changing_its_subscription() {
    let mut broker = Broker::new();
    let [leader, follower] = broker.stable_pair();
    assert_eq!(broker.join_at_once(join(&follower)).generation_id, 1);
    assert_eq!(broker.state(), "Stable");

    // This is how a cooperative member reports the partitions that it has given up.
    broker.join(join(&follower).with_protocols(protocols(&["range"], "revoked")));
    let joined = broker.join_at_once(join(&leader));
    assert_eq!(joined.generation_id, 2);
    assert_eq!(joined.members[1].metadata, "revoked");
}

#[test]
fn the_leader_starts_a_rebalance_just_by_rejoining() {
    let mut broker = Broker::new();
    let [leader, _] = broker.stable_pair();
    let first = broker.join(join(&leader));
    assert_eq!(broker.state(), "PreparingRebalance");

    let retry = broker.join(join(&leader));
    assert_eq!(
        error(broker.joined(first).error_code),
        Some(RebalanceInProgress)
    );
    assert!(broker.is_waiting(retry));
}

#[test]
fn the_group_uses_the_most_favoured_protocol_that_all_support() {
    let mut broker = Broker::new();
    let offering = |names: &[&str]| join("").with_protocols(protocols(names, ""));
    broker.stable_group([
        offering(&["sticky", "range", "roundrobin"]),
        offering(&["sticky", "roundrobin", "range"]),
        offering(&["roundrobin", "range"]),
    ]);
    assert_eq!(&broker.describe().protocol_data, "roundrobin");

    for misfit in [
        offering(&["sticky"]),
        offering(&[]),
        join("").with_protocol_type(text("connect")),
    ] {
        assert_eq!(
            error(broker.join_at_once(misfit).error_code),
            Some(InconsistentGroupProtocol)
        );
    }
}

#[test]
fn a_departure_fails_waiting_syncs_and_passes_on_the_leadership() {
    let mut broker = Broker::new();
    let [leader, follower] = broker.joined_group([join(""), join("")]);
    let waiting = broker.sync(sync(&follower, 1, &[]));
    let left = broker.leave(leave(&[(&leader, None), (&leader, None)]));
    assert_eq!(error(left.members[0].error_code), None);
    assert_eq!(error(left.members[1].error_code), Some(UnknownMemberId));

    assert_eq!(
        error(broker.synced(waiting).error_code),
        Some(RebalanceInProgress)
    );
    assert_eq!(broker.join_at_once(join(&follower)).leader, follower);
}

#[test]
fn wrong_requests_are_refused_and_leave_the_group_stable() {
    let mut broker = Broker::new();
    let [member, _] = broker.stable_pair();
    for (request, expected) in [
        (join(&member).with_group_id(group("")), InvalidGroupId),
        (join(&member).with_group_id(group("other")), UnknownMemberId),
        (
            join(&member).with_session_timeout_ms(5_999),
            InvalidSessionTimeout,
        ),
        (
            join(&member).with_session_timeout_ms(1_800_001),
            InvalidSessionTimeout,
        ),
        (join_static("", &"x".repeat(40_000)), InvalidRequest),
        (join("stranger"), UnknownMemberId),
    ] {
        let response = broker.join_at_once(request.clone());
        assert_eq!(error(response.error_code), Some(expected));
        assert_eq!(response.member_id, request.member_id);
    }
    for (request, expected) in [
        (
            sync(&member, 1, &[]).with_group_id(group("")),
            InvalidGroupId,
        ),
        (sync("stranger", 1, &[]), UnknownMemberId),
        (sync(&member, 2, &[]), IllegalGeneration),
        (
            sync(&member, 1, &[]).with_protocol_name(Some(text("other"))),
            InconsistentGroupProtocol,
        ),
    ] {
        assert_eq!(
            error(broker.sync_at_once(request).error_code),
            Some(expected)
        );
    }
    assert_eq!(broker.state(), "Stable");
}

#[test]
fn an_assignment_that_cannot_be_stored_is_never_handed_out() {
    let mut broker = Broker::new();
    let [leader, follower] = broker.joined_group([join(""), join("")]);
    let waiting = broker.sync(sync(&follower, 1, &[]));
    broker.log.refusal = Some(CoordinatorNotAvailable);
    broker.sync(sync(&leader, 1, &[&leader, &follower]));

    let response = broker.synced(waiting);
    assert_eq!(error(response.error_code), Some(CoordinatorNotAvailable));
    assert!(response.assignment.is_empty());
    assert_eq!(broker.state(), "PreparingRebalance");
}

#[test]
fn the_last_member_leaves_only_once_that_is_stored() {
    let mut broker = Broker::new();
    let [member] = broker.stable_group([join("")]);
    broker.log.refusal = Some(NotCoordinator);
    assert_eq!(
        error(broker.leave(leave(&[(&member, None)])).error_code),
        Some(NotCoordinator)
    );
    assert_eq!(broker.heartbeat(heartbeat(&member, 1)), None);

    broker.log.refusal = None;
    broker.leave(leave(&[(&member, None)]));
    assert_eq!(broker.state(), "Empty");
}
