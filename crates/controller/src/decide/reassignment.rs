//! Starts and cancels the move of a partition's replicas to other brokers.

use highwater_protocol::{ErrorCode, NodeId, PartitionId, Refusal};

use super::history::describe::Causes;
use super::rules::partition;
use super::rules::reassignment::{aim_at, can_spare, counts_on, with_replicas};
use super::{Draft, orders, topics};

/// Starts a reassignment, or gives the running one a new target.
pub(crate) fn start(
    draft: &mut Draft,
    id: PartitionId,
    target: &[NodeId],
    may_change_factor: bool,
) -> Result<(), Refusal> {
    let state = draft.state_of(id)?;
    topics::check_replicas(draft.image(), target)?;
    orders::check_receivers(draft.image(), &state.replicas, target)?;
    let factor = state.target().count();
    if !may_change_factor && target.len() != factor {
        let message = format!(
            "The replication factor would change from {factor} to {}, which the request forbids.",
            target.len()
        );
        return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message));
    }
    let is_new = !state.target().eq(target.iter().copied());
    // The controller's move may be waiting for a rack, which an operator's does not.
    let is_taken_over = draft.image().moves().running_on(id).is_some() && state.is_reassigning();
    orders::yield_to_operator(draft, id);
    if is_new || is_taken_over {
        draft.because(Causes::general("an operator is moving replicas"), |draft| {
            draft.revise(id, |state, rules| aim_at(state, target, rules));
        });
    }
    Ok(())
}

/// Goes back to the replicas that the partition had before.
pub(crate) fn cancel(draft: &mut Draft, id: PartitionId) -> Result<(), Refusal> {
    let original = original_replicas(draft, id, draft.rules_of(id)?.allows_unclean)?;
    orders::yield_to_operator(draft, id);
    go_back(draft, id, original, "an operator cancelled the move");
    Ok(())
}

/// The replicas from before the reassignment, if the partition can go back to them.
pub(super) fn original_replicas(
    draft: &Draft,
    id: PartitionId,
    may_lose_data: bool,
) -> Result<Vec<NodeId>, Refusal> {
    let (state, rules) = (draft.state_of(id)?, draft.rules_of(id)?);
    if !state.is_reassigning() {
        let message = "The partition is not being reassigned.";
        return Err(Refusal::new(ErrorCode::NoReassignmentInProgress, message));
    }
    let mut original = state.replicas.clone();
    original.retain(|id| !state.adding.contains(id));
    // No replica can copy past damage that none can repair, so such a move never completes.
    let is_untried = state.leader.is_some() && !counts_on(state, &state.adding);
    if !may_lose_data && !is_untried && !can_spare(state, &state.adding, &rules) {
        let message = format!(
            "Too few of the original replicas {original:?} are known to hold every committed record. Wait for them, or reassign the partition to them."
        );
        return Err(Refusal::new(ErrorCode::InvalidReplicaAssignment, message));
    }
    Ok(original)
}

pub(super) fn go_back(
    draft: &mut Draft,
    id: PartitionId,
    original: Vec<NodeId>,
    cause: &'static str,
) {
    draft.because(Causes::general(cause), |draft| {
        draft.revise(id, |state, rules| {
            let mut state = with_replicas(state, original);
            state.removing.clear();
            partition::settle(&state, rules)
        });
    });
}
