//! Moves replicas between the ISR, the ELR and the last known ELR, and elects leaders.
//!
//! Invariants:
//! - Every member of the ISR is an active broker, and the leader is one of them.
//! - The other two lists are empty unless the ISR is below its minimum. Only then is the
//!   watermark frozen, which is what keeps their members complete.

use highwater_metadata::{Election, Image, PartitionState};
use highwater_protocol::NodeId;

pub(crate) struct Rules<'a> {
    pub image: &'a Image,
    pub min_isr: usize,
    pub allows_unclean: bool,
}

/// A partition's next state, with its epochs still to be raised.
pub(crate) struct Revision {
    pub state: PartitionState,
    pub election: Option<Election>,
}

/// Drops inactive brokers from the ISR, and finds a leader if one is needed.
pub(crate) fn settle(state: &PartitionState, rules: &Rules) -> Revision {
    with_isr(state, |id| state.isr.contains(&id), rules)
}

/// Makes the ISR those active replicas that `belongs` holds for.
pub(crate) fn with_isr(
    before: &PartitionState,
    belongs: impl Fn(NodeId) -> bool,
    rules: &Rules,
) -> Revision {
    let mut state = before.clone();
    set_isr(
        &mut state,
        |id| belongs(id) && rules.image.is_active(id),
        rules.min_isr,
    );
    withdraw_damaged(&mut state, rules.min_isr);
    // A leader's damage may lie in a tail that keeps the ELR from ever catching up.
    let first_active = |ids: &[NodeId]| ids.iter().copied().find(|&id| rules.image.is_active(id));
    if state
        .leader
        .is_some_and(|leader| state.damaged.contains(&leader) && state.isr.contains(&leader))
        && let Some(sound) = first_active(&state.elr).filter(|id| !state.damaged.contains(id))
    {
        let mut revision = elect_alone(state, sound, Election::FromElr, rules);
        withdraw_damaged(&mut revision.state, rules.min_isr);
        return revision;
    }
    if state
        .leader
        .is_some_and(|leader| state.isr.contains(&leader))
    {
        return Revision {
            state,
            election: None,
        };
    }

    if let Some(&leader) = state.isr.first() {
        state.leader = Some(leader);
        Revision {
            state,
            election: Some(Election::FromIsr),
        }
    } else if let Some(leader) = first_active(&state.elr) {
        elect_alone(state, leader, Election::FromElr, rules)
    } else if rules.allows_unclean
        && !rules.image.awaits_comparison(&state)
        && let Some(leader) = first_active(&state.last_known_elr)
            .or_else(|| first_active(&select(&state, |id| !state.adding.contains(&id))))
            .or_else(|| first_active(&state.adding))
    {
        elect_uncleanly(state, leader, rules)
    } else {
        state.leader = None;
        Revision {
            state,
            election: None,
        }
    }
}

/// Elects a replica from outside an empty ISR.
pub(crate) fn elect_alone(
    mut state: PartitionState,
    leader: NodeId,
    election: Election,
    rules: &Rules,
) -> Revision {
    set_isr(&mut state, |id| id == leader, rules.min_isr);
    state.leader = Some(leader);
    Revision {
        state,
        election: Some(election),
    }
}

/// Takes a broker that may have lost the end of its logs out of the ISR and the ELR.
pub(crate) fn distrust(
    before: &PartitionState,
    broker: NodeId,
    lost_a_disk: bool,
    rules: &Rules,
) -> Revision {
    let mut state = before.clone();
    let was_eligible = state.isr.contains(&broker) || state.elr.contains(&broker);
    state.isr.retain(|&id| id != broker);
    state.elr.retain(|&id| id != broker);
    state.last_known_elr = select(before, |id| {
        before.last_known_elr.contains(&id) || (was_eligible && id == broker)
    });
    state.lost_a_disk |= lost_a_disk && state.last_known_elr.contains(&broker);
    settle(&state, rules)
}

fn set_isr(state: &mut PartitionState, belongs: impl Fn(NodeId) -> bool, min_isr: usize) {
    let isr = select(state, belongs);
    state.elr = select(state, |id| {
        !isr.contains(&id) && (state.isr.contains(&id) || state.elr.contains(&id))
    });
    state.last_known_elr.retain(|id| !isr.contains(id));
    state.isr = isr;
    if state.isr.len() >= min_isr {
        forget_eligibility(state);
    }
}

/// A damaged replica gives way to a sound one, and so never to nobody. It stays among
/// the last known, as the rest of its log may yet be the best there is.
fn withdraw_damaged(state: &mut PartitionState, min_isr: usize) {
    if state.damaged.is_empty() {
        return;
    }
    let damaged = state.damaged.clone();
    let is_sound = |id: &NodeId| !damaged.contains(id);
    if state.isr.iter().any(is_sound) {
        let isr = state.isr.clone();
        set_isr(state, |id| isr.contains(&id) && is_sound(&id), min_isr);
    }
    if state.isr.iter().chain(&state.elr).any(is_sound) {
        state.last_known_elr = select(state, |id| {
            state.last_known_elr.contains(&id) || (state.elr.contains(&id) && !is_sound(&id))
        });
        state.elr.retain(is_sound);
    }
}

/// Records which replicas are damaged.
pub(crate) fn mark_damage(
    before: &PartitionState,
    is_damaged: impl Fn(NodeId) -> bool,
    rules: &Rules,
) -> Revision {
    let damaged = select(before, is_damaged);
    settle(
        &PartitionState {
            damaged,
            ..before.clone()
        },
        rules,
    )
}

/// Hands the partition to a member of the ISR or the ELR, and keeps in the ISR those
/// that `stays` holds for. For the others it is as if they had been fenced.
pub(crate) fn hand_over(
    before: &PartitionState,
    leader: NodeId,
    stays: impl Fn(NodeId) -> bool,
    rules: &Rules,
) -> Revision {
    let mut state = before.clone();
    if !before.isr.contains(&leader) {
        return elect_alone(state, leader, Election::FromElr, rules);
    }
    set_isr(
        &mut state,
        |id| id == leader || (before.isr.contains(&id) && stays(id)),
        rules.min_isr,
    );
    state.leader = Some(leader);
    Revision {
        state,
        election: Some(Election::FromIsr),
    }
}

/// Elects a replica that may lack committed records.
pub(crate) fn elect_uncleanly(
    mut state: PartitionState,
    leader: NodeId,
    rules: &Rules,
) -> Revision {
    // The others' logs may now hold what the new history does not.
    forget_eligibility(&mut state);
    elect_alone(state, leader, Election::Unclean, rules)
}

pub(crate) fn forget_eligibility(state: &mut PartitionState) {
    state.elr.clear();
    state.last_known_elr.clear();
    state.lost_a_disk = false;
}

fn select(state: &PartitionState, belongs: impl Fn(NodeId) -> bool) -> Vec<NodeId> {
    state
        .replicas
        .iter()
        .copied()
        .filter(|&id| belongs(id))
        .collect()
}
