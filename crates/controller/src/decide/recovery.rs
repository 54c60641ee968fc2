//! Elects the most complete log once the ISR and the ELR are both empty.
//!
//! Each member of the last known ELR has a prefix of a log that held every committed
//! record. So if any of them lost nothing, the one with the highest last epoch and end
//! offset holds them all.
//!
//! Any other replica may be on an abandoned branch, even with a higher epoch: a later
//! leader can commit an older epoch's records without writing one of its own. It wins
//! only if its log continues the best member's.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use highwater_metadata::{Election, PartitionState};
use highwater_protocol::{EpochEnd, NodeId, PartitionId};

use super::Draft;
use super::rules::partition;

/// The latest epochs of the log of each active replica that has answered.
pub(crate) type Logs<'a> = BTreeMap<NodeId, &'a [EpochEnd]>;

/// The replicas without whose answer there can be no election.
pub(crate) fn awaited(state: &PartitionState, logs: &Logs) -> Vec<NodeId> {
    let needs_all = state.lost_a_disk || state.last_known_elr.is_empty();
    let needed = if needs_all {
        &state.replicas
    } else {
        &state.last_known_elr
    };
    needed
        .iter()
        .copied()
        .filter(|id| !logs.contains_key(id))
        .collect()
}

/// Call only when no one is [`awaited`].
pub(crate) fn elect(draft: &mut Draft, id: PartitionId, logs: &Logs) {
    let state = draft
        .image()
        .partition(id)
        .filter(|state| state.needs_recovery());
    if let Some(leader) = state.and_then(|state| most_complete(state, logs)) {
        draft.revise(id, |state, rules| {
            partition::elect_alone(state.clone(), leader, Election::MostCompleteLog, rules)
        });
    }
}

pub(super) fn most_complete(state: &PartitionState, logs: &Logs) -> Option<NodeId> {
    let members = logs
        .iter()
        .filter(|(id, _)| state.last_known_elr.contains(id));
    let best_member = members.filter_map(|(_, log)| log.last()).max();
    let continues = |log: &[EpochEnd]| {
        best_member.is_none_or(|best| {
            log.iter()
                .any(|own| own.epoch == best.epoch && own.end >= best.end)
        })
    };

    // Among equals, the first in the assignment wins.
    let answers = state
        .replicas
        .iter()
        .filter_map(|id| Some((*id, *logs.get(id)?)));
    let winner = answers
        .filter(|(_, log)| continues(log))
        .min_by_key(|(_, log)| Reverse(log.last()));
    winner.map(|(id, _)| id)
}
