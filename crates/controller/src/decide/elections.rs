//! Elections that no broker's death calls for: an operator's, the return of preferred
//! leaders, and the replacement of a leader that its followers cannot reach.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeSet;

use highwater_metadata::PartitionState;
use highwater_protocol::{ErrorCode, NodeId, PartitionId, Refusal};

use super::narrate::Causes;
use super::partition::{self, Rules};
use super::recovery::{Logs, most_complete};
use super::{Draft, Subject};

/// A leader must be within reach of enough replicas for this many copies, whatever the
/// minimum ISR, if another could be.
const COPIES_MIN: usize = 2;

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
        let preferred = state.replicas[0];
        // Below the minimum, a new leader could not even tell the latest offset.
        let is_due = state.leader != Some(preferred)
            && state.isr.contains(&preferred)
            && state.isr.len() >= rules.min_isr
            && !state.damaged.contains(&preferred)
            && is_fit(preferred, &state.isr);
        room.set(room.get().checked_sub(1).filter(|_| is_due)?);
        Some(partition::hand_over(state, preferred, |_| true, rules))
    };
    draft.because(Causes::general("leaders are being balanced"), |draft| {
        draft.revise_all(balance)
    });
    room.get() == 0
}

/// Replaces each leader that too few replicas reach, if another eligible replica is
/// reached by enough. Since that one then is, a lasting fault moves a partition once.
pub(crate) fn replace_cut_off_leaders(
    draft: &mut Draft,
    is_cut_off: impl Fn(NodeId) -> bool,
    reaches: impl Fn(NodeId, NodeId) -> bool,
) {
    let replaced = RefCell::new(BTreeSet::new());
    let replace = |state: &PartitionState, rules: &Rules| {
        let leader = state.leader.filter(|&leader| is_cut_off(leader))?;
        let follows = |id: NodeId, head: NodeId| {
            id == head || (id != leader && rules.image.is_active(id) && reaches(id, head))
        };
        let copies = |head| {
            state
                .replicas
                .iter()
                .filter(|&&id| follows(id, head))
                .count()
        };
        let wanted = rules.min_isr.max(COPIES_MIN);
        if copies(leader) >= wanted {
            return None;
        }
        let eligible = state.isr.iter().chain(&state.elr).copied();
        let able = eligible.filter(|&id| {
            rules.image.is_active(id) && !state.damaged.contains(&id) && copies(id) >= wanted
        });
        let successor = able.min_by_key(|&id| (!state.isr.contains(&id), Reverse(copies(id))))?;
        replaced.borrow_mut().insert(leader);
        Some(partition::hand_over(
            state,
            successor,
            |id| follows(id, successor),
            rules,
        ))
    };
    let causes = Causes::general("too few followers reached the leader");
    draft.because(causes, |draft| draft.revise_all(replace));
    for leader in replaced.into_inner() {
        draft.note(Subject::Cluster, format!("broker {leader} cannot be reached by enough of its followers, and is replaced as their leader"));
    }
}
