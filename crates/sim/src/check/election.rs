//! Tells from a partition's states alone who has been elected.

use highwater_metadata::PartitionState;
use highwater_protocol::NodeId;

/// One change can elect a broker from outside the ISR and the ELR, and then depose it.
/// That takes two epochs, and leaves it alone in the ELR.
pub(super) fn elected(before: &PartitionState, after: &PartitionState) -> Option<NodeId> {
    let epochs = after.leader_epoch.0 - before.leader_epoch.0;
    let was_eligible = |id| before.isr.contains(&id) || before.elr.contains(&id);
    match (after.leader, after.elr.as_slice()) {
        (Some(leader), _) if epochs > 0 => Some(leader),
        (None, &[deposed]) if epochs > 1 && !was_eligible(deposed) => Some(deposed),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use highwater_protocol::LeaderEpoch;

    use super::*;

    fn state(epoch: i32, isr: &[i32], elr: &[i32]) -> PartitionState {
        PartitionState {
            leader: isr.first().copied().map(NodeId),
            leader_epoch: LeaderEpoch(epoch),
            isr: isr.iter().copied().map(NodeId).collect(),
            elr: elr.iter().copied().map(NodeId).collect(),
            ..PartitionState::default()
        }
    }

    #[test]
    fn a_leader_that_one_change_elects_and_deposes_was_elected() {
        let before = state(0, &[1], &[2]);
        assert_eq!(elected(&before, &state(1, &[3], &[])), Some(NodeId(3)));
        assert_eq!(elected(&before, &state(2, &[], &[3])), Some(NodeId(3)));
    }

    #[test]
    fn no_other_way_into_the_elr_passes_for_an_election() {
        let before = state(0, &[1], &[2]);
        assert_eq!(elected(&before, &state(0, &[1], &[3])), None);
        assert_eq!(elected(&before, &state(1, &[], &[3])), None);
        assert_eq!(elected(&before, &state(2, &[], &[2])), None);
        assert_eq!(elected(&before, &state(2, &[], &[1, 3])), None);
    }
}
