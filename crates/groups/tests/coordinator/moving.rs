//! A new coordinator picks up from the log.

use highwater_protocol::ErrorCode::*;

use crate::harness::*;
use crate::requests::*;

#[test]
fn a_stable_group_carries_on_with_its_offsets_and_fresh_sessions() {
    let mut broker = Broker::new();
    let [leader, silent] = broker.stable_pair();
    broker.commit(commit(&leader, 1, 42));
    let before = broker.describe();

    broker.pass(SESSION_SECONDS - 1);
    broker.move_coordinator();
    broker.pass(SESSION_SECONDS - 1);
    assert_eq!(broker.describe(), before);
    assert_eq!(broker.offsets(), [42]);
    assert_eq!(broker.heartbeat(heartbeat(&leader, 1)), None);

    broker.pass(1);
    assert_eq!(
        broker.heartbeat(heartbeat(&silent, 1)),
        Some(UnknownMemberId)
    );
    assert_eq!(broker.join_at_once(join(&leader)).generation_id, 2);
}

#[test]
fn an_emptied_group_keeps_counting_generations() {
    let mut broker = Broker::new();
    broker.stable_pair();
    broker.pass(SESSION_SECONDS);
    broker.move_coordinator();

    let ticket = broker.arrive(join(""));
    broker.pass(DELAY_SECONDS);
    assert_eq!(broker.joined(ticket).generation_id, 3);
}

#[test]
fn a_group_above_a_lowered_limit_shrinks_to_it() {
    let mut broker = Broker::new();
    let [first, second] = broker.stable_pair();
    broker.settings.group_size_max = 1;
    broker.move_coordinator();
    assert_eq!(
        broker.heartbeat(heartbeat(&first, 1)),
        Some(RebalanceInProgress)
    );

    let waiting = broker.join(join(&second));
    assert_eq!(
        error(broker.join_at_once(join(&first)).error_code),
        Some(GroupMaxSizeReached)
    );
    assert_eq!(broker.joined(waiting).leader, second);
}
