//! Members with an instance id keep their place across a restart.

use highwater_protocol::ErrorCode::*;
use highwater_protocol::text;

use crate::harness::*;
use crate::requests::*;

#[test]
fn a_restarted_member_takes_over_without_a_rebalance_and_fences_its_predecessor() {
    let mut broker = Broker::new();
    let [leader, old] = broker.stable_static_pair();
    let new = broker.join_at_once(join_static("", "west"));
    assert!(new.member_id.starts_with("west-") && new.member_id != old);
    assert_eq!((new.generation_id, new.skip_assignment), (1, false));

    broker.move_coordinator();
    assert_eq!(
        broker.sync_at_once(sync(&new.member_id, 1, &[])).assignment,
        old.as_bytes()
    );
    assert_eq!(broker.heartbeat(heartbeat(&leader, 1)), None);

    let west = Some(text("west"));
    let fenced = Some(FencedInstanceId);
    assert_eq!(
        broker.heartbeat(heartbeat(&old, 1).with_group_instance_id(west.clone())),
        fenced
    );
    assert_eq!(
        broker.commit(commit(&old, 1, 5).with_group_instance_id(west)),
        [fenced]
    );
    assert_eq!(
        error(broker.join_at_once(join_static(&old, "west")).error_code),
        fenced
    );
}

#[test]
fn a_restarted_leader_is_kept_from_assigning_in_the_way_that_its_version_allows() {
    let mut broker = Broker::new();
    broker.stable_static_pair();
    let told = broker.join_at_once(join_static("", "east"));
    assert!(told.skip_assignment && told.leader == told.member_id);
    assert_eq!(told.members.len(), 2);

    broker.version = 8;
    let misled = broker.join_at_once(join_static("", "east"));
    assert_eq!((misled.leader, misled.members.len()), (told.member_id, 0));
}

#[test]
fn a_restart_that_changes_the_groups_protocol_rebalances() {
    let mut broker = Broker::new();
    let offering = |names: &[&str]| join_static("", "east").with_protocols(protocols(names, ""));
    broker.stable_group([offering(&["range", "sticky"])]);
    let joined = broker.join_at_once(offering(&["sticky"]));
    assert_eq!(
        (joined.generation_id, joined.protocol_name),
        (2, Some(text("sticky")))
    );
}

#[test]
fn a_restart_during_a_rebalance_fences_the_predecessors_waiting_request() {
    let mut broker = Broker::new();
    let [_, old] = broker.joined_group([join_static("", "east"), join_static("", "west")]);
    let syncing = broker.sync(sync(&old, 1, &[]));
    let joining = broker.join(join_static("", "west"));
    assert_eq!(
        error(broker.synced(syncing).error_code),
        Some(FencedInstanceId)
    );

    broker.join(join_static("", "west"));
    assert_eq!(
        error(broker.joined(joining).error_code),
        Some(FencedInstanceId)
    );
}

#[test]
fn a_takeover_that_cannot_be_stored_leaves_the_predecessor_in_place() {
    let mut broker = Broker::new();
    broker.stable_static_pair();
    let before = broker.describe();
    broker.log.refusal = Some(NotCoordinator);
    let refused = broker.join_at_once(join_static("", "east"));
    assert_eq!(error(refused.error_code), Some(NotCoordinator));
    assert_eq!(broker.describe(), before);
}

#[test]
fn a_static_leader_that_misses_a_rebalance_stays_a_member_but_stops_leading() {
    let mut broker = Broker::new();
    let patient = |instance| join_static("", instance).with_session_timeout_ms(60_000);
    let [_, follower] = broker.stable_group([patient("east"), patient("west")]);
    let changed = join_static(&follower, "west").with_protocols(protocols(&["range"], "more"));
    let waiting = broker.join(changed);
    broker.pass(REBALANCE_SECONDS);

    let joined = broker.joined(waiting);
    assert_eq!((joined.leader, joined.members.len()), (follower, 2));
}

#[test]
fn an_operator_removes_a_member_by_its_instance_id() {
    let mut broker = Broker::new();
    broker.stable_static_pair();
    let left = broker.leave(leave(&[
        ("stale", Some("east")),
        ("", Some("north")),
        ("", Some("west")),
    ]));
    let verdicts = Vec::from_iter(left.members.iter().map(|member| error(member.error_code)));
    assert_eq!(
        verdicts,
        [Some(FencedInstanceId), Some(UnknownMemberId), None]
    );
    assert_eq!(broker.describe().members.len(), 1);
}
