//! Elections that no fault calls for: an operator's, and the return of preferred leaders.

use std::cell::Cell;

use highwater_metadata::{Image, PartitionState};
use highwater_protocol::{ErrorCode, NodeId, PartitionId, Refusal};

use super::Draft;
use super::history::describe::Causes;
use super::recovery::{Logs, most_complete};
use super::rules::partition::{self, Revision, Rules};

const BALANCED_AT_ONCE_MAX: usize = 1000;

/// Gives the partition to its first replica.
pub(crate) fn elect_preferred(draft: &mut Draft, id: PartitionId) -> Result<(), Refusal> {
    let state = draft.state_of(id)?;
    let preferred = state.replicas[0];
    if state.leader == Some(preferred) {
        return Err(Refusal::new(
            ErrorCode::ElectionNotNeeded,
            "The preferred replica already leads.",
        ));
    }
    if !state.isr.contains(&preferred) {
        return Err(Refusal::new(
            ErrorCode::PreferredLeaderNotAvailable,
            format!("Broker {preferred} is not in the ISR."),
        ));
    }
    draft.because(
        Causes::general("an operator asked for the preferred leader"),
        |draft| {
            draft.revise(id, |state, rules| {
                partition::hand_over(state, preferred, |_| true, rules)
            });
        },
    );
    Ok(())
}

/// Stops waiting for an eligible replica, and elects the most complete log at hand.
pub(crate) fn elect_unclean(
    draft: &mut Draft,
    id: PartitionId,
    logs: &Logs,
) -> Result<(), Refusal> {
    let state = draft.state_of(id)?;
    if state.leader.is_some() {
        return Err(Refusal::new(
            ErrorCode::ElectionNotNeeded,
            "The partition has a leader.",
        ));
    }
    let none = || {
        Refusal::new(
            ErrorCode::EligibleLeadersNotAvailable,
            "None of the partition's brokers is running.",
        )
    };
    let leader = most_complete(state, logs).ok_or_else(none)?;
    draft.because(Causes::general("an operator asked for a leader"), |draft| {
        draft.revise(id, |state, rules| {
            partition::elect_uncleanly(state.clone(), leader, rules)
        });
    });
    Ok(())
}

/// Gives partitions back to their first replicas where `is_fit` trusts that one to lead
/// that ISR. Returns whether there are more than one change should hold.
pub(crate) fn balance_leaders(
    draft: &mut Draft,
    is_fit: impl Fn(NodeId, &[NodeId]) -> bool,
) -> bool {
    let room = Cell::new(BALANCED_AT_ONCE_MAX);
    let balance = |state: &PartitionState, rules: &Rules| {
        let left = room.get().checked_sub(1)?;
        return_to_preferred(state, rules, &is_fit).inspect(|_| room.set(left))
    };
    draft.because(Causes::general("leaders are being balanced"), |draft| {
        draft.revise_all(balance)
    });
    room.get() == 0
}

/// A broker that is being emptied is given no leadership either.
pub(super) fn return_to_preferred(
    state: &PartitionState,
    rules: &Rules,
    is_fit: &impl Fn(NodeId, &[NodeId]) -> bool,
) -> Option<Revision> {
    let preferred = state.replicas[0];
    // Below the minimum, a new leader could not even tell the latest offset.
    let is_due = state.leader != Some(preferred)
        && state.isr.contains(&preferred)
        && state.isr.len() >= rules.min_isr
        && !state.damaged.contains(&preferred)
        && !rules.image.moves().is_leaving(preferred)
        && is_fit(preferred, &state.isr);
    is_due.then(|| partition::hand_over(state, preferred, |_| true, rules))
}

/// The preferred replica, if it does not lead, and is neither still arriving nor leaving.
pub(crate) fn displaced(image: &Image, state: &PartitionState) -> Option<NodeId> {
    Some(state.replicas[0]).filter(|&id| {
        state.leader != Some(id) && !state.adding.contains(&id) && !image.moves().is_leaving(id)
    })
}
