//! A cooperative rebalance of a classic group takes two rounds, and members work on through both.

use highwater_protocol::ErrorCode::*;

use crate::embedded::*;
use crate::harness::*;
use crate::requests::*;

#[test]
fn a_partition_moves_in_two_rounds_while_its_owner_commits() {
    let mut broker = Broker::new();
    let [leader] = broker.joined_group([join_owning("", &[])]);
    broker.sync(sync_assigning(&leader, 1, &[(&leader, &[])]));
    let arrival = broker.arrive(join_owning("", &[]));
    broker.join(join_owning(&leader, &[]));
    let owner = broker.joined(arrival).member_id;
    broker.sync(sync_assigning(&leader, 2, &[(&owner, &[0, 1])]));
    assert_eq!(assigned(broker.sync_at_once(sync(&owner, 2, &[]))), [0, 1]);

    // In the first round the leader learns what the owner has, and takes a partition away.
    let leading = broker.join(join_owning(&leader, &[]));
    assert_eq!(
        broker.heartbeat(heartbeat(&owner, 2)),
        Some(RebalanceInProgress)
    );
    assert_eq!(broker.commit(commit(&owner, 2, 5)), [None]);
    let claim = join_owning(&owner, &[0, 1]);
    broker.join(claim.clone());
    let members = broker.joined(leading).members;
    assert!(
        members
            .iter()
            .any(|member| member.metadata == claim.protocols[0].metadata)
    );
    broker.sync(sync_assigning(&leader, 3, &[(&owner, &[1])]));
    assert_eq!(assigned(broker.sync_at_once(sync(&owner, 3, &[]))), [1]);

    // It commits what it gives up. Its next join, which claims less, starts the second round.
    assert_eq!(broker.commit(commit(&owner, 3, 6)), [None]);
    broker.join(join_owning(&owner, &[1]));
    assert_eq!(
        broker.heartbeat(heartbeat(&leader, 3)),
        Some(RebalanceInProgress)
    );
    broker.join(join_owning(&leader, &[]));
    let synced = broker.sync_at_once(sync_assigning(
        &leader,
        4,
        &[(&leader, &[0]), (&owner, &[1])],
    ));
    assert_eq!(assigned(synced), [0]);
    assert_eq!(broker.offsets(), [6]);
}
