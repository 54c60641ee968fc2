//! Takes partitions from a broker that runs but does not serve them: one that its followers
//! cannot reach, or one whose disk is slow to answer.
//!
//! Overload can look like either. So neither remedy takes a partition below its minimum ISR
//! on one side's word alone, and the caller may hold any partition back.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use highwater_metadata::{Image, PartitionState};
use highwater_protocol::{NodeId, PartitionId};

use super::history::describe::Causes;
use super::rules::partition::{self, Revision, Rules};
use super::{Draft, Subject};

/// A leader must be within reach of enough replicas for this many copies, whatever the
/// minimum ISR, if another could be.
const COPIES_MIN: usize = 2;

/// Replaces each leader that too few replicas reach, if another eligible replica is
/// reached by enough. Since that one then is, a lasting fault moves a partition once.
pub(crate) fn replace_cut_off_leaders(
    draft: &mut Draft,
    cut_off: &BTreeSet<NodeId>,
    reaches: impl Fn(NodeId, NodeId) -> bool,
    mut may_move: impl FnMut(PartitionId) -> bool,
) {
    let replace = |state: &PartitionState, rules: &Rules| {
        let leader = state.leader?;
        let follows = |id: NodeId, head: NodeId| {
            id == head || (id != leader && rules.image.is_active(id) && reaches(id, head))
        };
        let copies = |head| {
            let replicas = state.replicas.iter();
            replicas.filter(|&&id| follows(id, head)).count()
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
        let revision = partition::hand_over(state, successor, |id| follows(id, successor), rules);

        // The leader's own probes leave from a thread that its clients cannot hold up.
        let falls_below_minimum =
            state.isr.len() >= rules.min_isr && revision.state.isr.len() < rules.min_isr;
        (!falls_below_minimum || !reaches(leader, successor)).then_some(revision)
    };
    for &leader in cut_off {
        let cause = Causes::general("too few followers reached the leader");
        let is_led = |state: &PartitionState| state.leader == Some(leader);
        if apply(draft, cause, is_led, replace, &mut may_move) {
            draft.note(Subject::Cluster, format!("broker {leader} cannot be reached by enough of its followers, and is replaced as their leader"));
        }
    }
}

/// Whether some partition would fall below its minimum ISR, or lose its last member, if the
/// broker were fenced along with those that are `leaving`.
pub(crate) fn is_indispensable(image: &Image, broker: NodeId, leaving: &[NodeId]) -> bool {
    image.topics().any(|topic| {
        let mut states = topic.partitions.iter();
        states.any(|state| {
            let remaining = state.isr.iter().filter(|id| !leaving.contains(id)).count();
            state.isr.contains(&broker)
                && (remaining == 1 || remaining == image.min_isr(topic, state))
        })
    })
}

/// In place of fencing a broker whose disk hangs: moves its leaderships to brokers that are
/// well, and drops it from the ISRs that can spare it.
pub(crate) fn relieve(
    draft: &mut Draft,
    broker: NodeId,
    well: &[NodeId],
    mut may_move: impl FnMut(PartitionId) -> bool,
) {
    let relieve = |state: &PartitionState, rules: &Rules| {
        let stays = |id| id != broker || state.isr.len() <= rules.min_isr;
        if state.leader.is_some_and(|leader| leader != broker) {
            let belongs = |id| state.isr.contains(&id) && stays(id);
            return Some(partition::with_isr(state, belongs, rules));
        }
        let successor = successor_among(well, state)?;
        Some(partition::hand_over(state, successor, stays, rules))
    };
    let cause = Causes::of([(broker, "its disk hangs")]);
    let is_member = |state: &PartitionState| state.isr.contains(&broker);
    if apply(draft, cause, is_member, relieve, &mut may_move) {
        let text = format!(
            "broker {broker} keeps only the partitions that cannot do without it: its disk hangs"
        );
        draft.note(Subject::Cluster, text);
    }
}

/// Whether some partition has or gets a leader only if the broker is active.
pub(crate) fn is_last_resort(image: &Image, broker: NodeId) -> bool {
    let mut states = image.topics().flat_map(|topic| &topic.partitions);
    states.any(|state| match state.leader {
        Some(_) => state.isr == [broker],
        None if state.needs_recovery() => state.replicas.contains(&broker),
        None => state.elr.contains(&broker),
    })
}

/// Leaves a broker whose disk is full only the partitions that none of the `well` can lead.
pub(crate) fn replace_full_leader(draft: &mut Draft, broker: NodeId, well: &[NodeId]) {
    let replace = |state: &PartitionState, rules: &Rules| {
        let successor = successor_among(well, state)?;
        let stays = |id| id != broker;
        Some(partition::hand_over(state, successor, stays, rules))
    };
    let cause = Causes::of([(broker, "it cannot write to its disk")]);
    let is_led = |state: &PartitionState| state.leader == Some(broker);
    apply(draft, cause, is_led, replace, &mut |_| true);
}

fn successor_among(well: &[NodeId], state: &PartitionState) -> Option<NodeId> {
    let mut eligible = state.isr.iter().chain(&state.elr).copied();
    eligible.find(|id| well.contains(id) && !state.damaged.contains(id))
}

/// Records what `remedy` makes of the partitions that it `concerns`. Returns whether any changed.
fn apply(
    draft: &mut Draft,
    causes: Causes,
    concerns: impl Fn(&PartitionState) -> bool,
    remedy: impl Fn(&PartitionState, &Rules) -> Option<Revision>,
    may_move: &mut impl FnMut(PartitionId) -> bool,
) -> bool {
    let image = draft.image().clone();
    let mut has_changed = false;
    draft.because(causes, |draft| {
        for topic in image.topics() {
            for (id, state) in topic.partitions().filter(|(_, state)| concerns(state)) {
                let revision = remedy(state, &draft.rules(topic, state));
                if let Some(revision) = revision.filter(|revision| revision.state != **state)
                    && may_move(id)
                {
                    draft.revise(id, |_, _| revision);
                    has_changed = true;
                }
            }
        }
    });
    has_changed
}
