//! Tells from a partition's states alone who has been elected.

use highwater_metadata::{Era, PartitionState};
use highwater_protocol::NodeId;

pub(super) fn elected(before: &PartitionState, after: &PartitionState) -> Option<NodeId> {
    after
        .leader
        .filter(|_| after.leader_epoch > before.leader_epoch)
}

/// Whether one change elected a leader and then deposed it. That spends a leader epoch
/// which neither the old leader's going, the new one's coming nor a departure explains.
pub(super) fn has_fleeting_leader(before: &PartitionState, after: &PartitionState) -> bool {
    let has_departed = |id: &&NodeId| !after.replicas.contains(id);
    let explained = [before.leader, after.leader].iter().flatten().count()
        + before.replicas.iter().filter(has_departed).count();
    let era = Era::of(after.leader_epoch).first_leader_epoch();
    after.leader_epoch.0 - before.leader_epoch.max(era).0 > explained.max(1) as i32
}

#[cfg(test)]
mod tests {
    use highwater_protocol::LeaderEpoch;

    use super::*;

    fn state(epoch: i32, leader: Option<i32>) -> PartitionState {
        PartitionState {
            leader: leader.map(NodeId),
            leader_epoch: LeaderEpoch(epoch),
            ..PartitionState::default()
        }
    }

    #[test]
    fn a_leader_that_one_change_elects_and_deposes_is_noticed() {
        assert!(has_fleeting_leader(&state(0, Some(1)), &state(2, None)));
        assert!(has_fleeting_leader(&state(0, None), &state(2, None)));
        assert!(has_fleeting_leader(&state(0, None), &state(2, Some(3))));
    }

    #[test]
    fn losing_a_leader_and_electing_another_is_no_fault() {
        assert!(!has_fleeting_leader(&state(0, Some(1)), &state(1, None)));
        assert!(!has_fleeting_leader(&state(0, Some(1)), &state(2, Some(3))));
    }
}
