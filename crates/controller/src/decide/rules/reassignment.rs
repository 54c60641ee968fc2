//! Moves a partition's replicas to other brokers.
//!
//! New replicas join the assignment at once, and the ISR as any follower does. Only
//! taking one away can cost records, and there are two ways to:
//! - A reassignment completes when the replicas that it adds are in the ISR, and the
//!   target has at least the minimum ISR there. Those all hold every committed record.
//!   One that lowers the replication factor waits for its whole target.
//! - A replica that was being added is given up only if [`can_spare`] says so.
//!
//! Either way the leader epoch rises. That ends the leader's pending proposal and what it
//! knew of its followers, so a broker that is added again starts with no credit. Nor can
//! such a broker fetch before it has applied its own removal or skipped over it, so it
//! never deletes a log that the leader has counted.

use highwater_metadata::{Election, PartitionState};
use highwater_protocol::NodeId;

use super::partition;
use super::partition::{Revision, Rules};

pub(crate) fn aim_at(before: &PartitionState, target: &[NodeId], rules: &Rules) -> Revision {
    let is_unwanted = |id: &NodeId| !target.contains(id);
    let abandoned: Vec<_> = before.adding.iter().copied().filter(is_unwanted).collect();
    let mut removing: Vec<_> = before
        .replicas
        .iter()
        .copied()
        .filter(is_unwanted)
        .collect();
    if can_spare(before, &abandoned, rules) {
        removing.retain(|id| !abandoned.contains(id));
    }

    let mut state = with_replicas(before, [target, &removing].concat());
    let is_new = |id: &NodeId| before.adding.contains(id) || !before.replicas.contains(id);
    state.adding = state.replicas.iter().copied().filter(is_new).collect();
    state.removing = removing;
    partition::settle(&state, rules)
}

/// Whether the committed records are as safe as promised without these replicas, and the
/// partition keeps a leader if it has one.
pub(crate) fn can_spare(state: &PartitionState, leaving: &[NodeId], rules: &Rules) -> bool {
    let stays = |id: &&NodeId| !leaving.contains(id);
    let complete = || state.isr.iter().chain(&state.elr);
    let copies_wanted = if counts_on(state, leaving) {
        rules.min_isr
    } else {
        1
    };
    let sound = complete().filter(|id| !state.damaged.contains(id));
    let keeps_leader = state.isr.is_empty() || state.isr.iter().any(|id| stays(&id));
    leaving.is_empty() || (keeps_leader && sound.filter(stays).count() >= copies_wanted)
}

/// Whether any of these replicas is known, or was last known, to hold every committed record.
pub(crate) fn counts_on(state: &PartitionState, replicas: &[NodeId]) -> bool {
    let mut counted = state
        .isr
        .iter()
        .chain(&state.elr)
        .chain(&state.last_known_elr);
    counted.any(|id| replicas.contains(id))
}

/// Completes the reassignment if the revision allows that.
pub(crate) fn complete_if_ready(
    revision: Revision,
    min_isr: impl Fn(&PartitionState) -> usize,
) -> Revision {
    let moving = &revision.state;
    if !moving.is_reassigning() {
        return revision;
    }
    let mut state = with_replicas(moving, moving.target().collect());
    let added = std::mem::take(&mut state.adding);

    let shrinks = moving.adding.len() < moving.removing.len();
    let awaited = if shrinks { &state.replicas } else { &added };
    let is_in_sync = |id: &NodeId| state.isr.contains(id) && !state.damaged.contains(id);
    let copies = state.replicas.iter().filter(|id| is_in_sync(id)).count();
    let is_ready = awaited.iter().all(is_in_sync) && copies >= min_isr(&state);
    if !is_ready {
        return revision;
    }
    partition::forget_eligibility(&mut state);

    let mut election = revision.election;
    if !state
        .leader
        .is_some_and(|leader| state.isr.contains(&leader))
    {
        state.leader = state.isr.first().copied();
        election = election.or(Some(Election::FromIsr));
    }
    Revision { state, election }
}

/// Takes whoever is not among `replicas` off every list, and puts the rest in their order.
pub(crate) fn with_replicas(before: &PartitionState, replicas: Vec<NodeId>) -> PartitionState {
    let kept = |list: &[NodeId]| {
        let replicas = replicas.iter().copied();
        replicas.filter(|id| list.contains(id)).collect()
    };
    PartitionState {
        adding: kept(&before.adding),
        removing: kept(&before.removing),
        isr: kept(&before.isr),
        elr: kept(&before.elr),
        last_known_elr: kept(&before.last_known_elr),
        damaged: kept(&before.damaged),
        replicas,
        ..*before
    }
}
