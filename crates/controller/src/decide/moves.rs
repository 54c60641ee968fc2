//! The steps by which the controller empties a broker or balances the cluster.
//!
//! They are chosen on another thread, from metadata that may be old by now. So each is checked
//! again here, and is skipped if it no longer applies.

use std::collections::BTreeMap;

use highwater_metadata::moves::{Balance, Departure, Move, MoveRate, MoveRecord};
use highwater_metadata::{BrokerState, Image};
use highwater_protocol::{NodeId, PartitionId};

use super::history::describe::Causes;
pub(crate) use super::rules::moves::{Hindrance, hindrance, is_wanted, narrowed, rate_for};
use super::rules::partition;
use super::rules::reassignment::{aim_at, with_replicas};
use super::{Draft, Subject, brokers, elections, orders, reassignment};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Start(Move),
    /// Forgets a move that is complete, and has its preferred replica lead.
    Finish(PartitionId),
    Undo(PartitionId),
    /// Gives up one of a move's receivers. These are the ones that are lost.
    Narrow(PartitionId, Vec<NodeId>),
    /// Sets the rate, unless an operator has.
    Pace(u64),
    MarkGone(NodeId),
    UnmarkGone(NodeId),
    /// Unregisters a broker that has been emptied.
    Retire(NodeId),
    EndBalance(Balance),
}

/// `is_fit` says whether a broker can be trusted to lead an ISR.
pub(crate) fn take(draft: &mut Draft, step: Step, is_fit: &impl Fn(NodeId, &[NodeId]) -> bool) {
    match step {
        Step::Start(planned) => start(draft, planned, is_fit),
        Step::Finish(id) => finish(draft, id, is_fit),
        Step::Undo(id) => undo(draft, id),
        Step::Narrow(id, lost) => narrow(draft, id, &lost),
        Step::Pace(automatic) => pace(draft, automatic),
        Step::MarkGone(id) => mark_gone(draft, id),
        Step::UnmarkGone(id) => unmark_gone(draft, id),
        Step::Retire(id) => retire(draft, id),
        Step::EndBalance(balance) if balance == draft.image().moves().balance() => {
            draft.note(Subject::Cluster, "the balance is finished");
            draft.push_move(MoveRecord::Balance(Balance::Idle));
        }
        Step::EndBalance(_) => {}
    }
}

fn cause(planned: &Move) -> Causes {
    Causes::general(match planned.empties {
        Some(_) => "a broker is being emptied",
        None => "the cluster is being balanced",
    })
}

fn start(draft: &mut Draft, mut planned: Move, is_fit: &impl Fn(NodeId, &[NodeId]) -> bool) {
    if hindrance(draft.image(), &planned).is_some() {
        return;
    }
    let (id, target, cause) = (planned.partition, planned.to.clone(), cause(&planned));
    if planned.copies() == 0 {
        if is_fit(target[0], &target) {
            draft.because(cause, |draft| {
                draft.revise(id, |state, rules| {
                    let reordered = with_replicas(state, target.clone());
                    let election = elections::return_to_preferred(&reordered, rules, is_fit);
                    election.unwrap_or_else(|| partition::settle(&reordered, rules))
                });
            });
        }
        return;
    }

    if let Some(replaced) = draft.image().moves().running_on(id) {
        planned.from = replaced.from.clone();
    }
    draft.push_move(MoveRecord::Started(planned));
    draft.because(cause, |draft| {
        draft.revise(id, |state, rules| aim_at(state, &target, rules));
    });
}

fn finish(draft: &mut Draft, id: PartitionId, is_fit: &impl Fn(NodeId, &[NodeId]) -> bool) {
    let image = draft.image().clone();
    let (running, state) = (image.moves().running_on(id), image.partition(id));
    let Some(done) = running.filter(|_| state.is_none_or(|it| !it.is_reassigning())) else {
        return;
    };
    draft.push_move(MoveRecord::Ended(id));

    if let (Some(state), Ok(rules)) = (state, draft.rules_of(id))
        && (done.empties.is_none() || done.from[0] != done.to[0])
        && let Some(election) = elections::return_to_preferred(state, &rules, is_fit)
    {
        draft.because(cause(done), |draft| draft.revise(id, |_, _| election));
    }
}

/// Whether the partition is as safe without the replicas that it is being given.
pub(crate) fn can_undo(draft: &Draft, id: PartitionId) -> bool {
    reassignment::original_replicas(draft, id, false).is_ok()
}

fn undo(draft: &mut Draft, id: PartitionId) {
    let running = draft.image().moves().running_on(id).cloned();
    let original = reassignment::original_replicas(draft, id, false);
    if let (Some(running), Ok(mut original)) = (running, original) {
        let rank = |id: &NodeId| running.from.iter().position(|it| it == id);
        original.sort_by_key(|id| rank(id).unwrap_or(usize::MAX));
        draft.push_move(MoveRecord::Ended(id));
        reassignment::go_back(draft, id, original, "the controller gave up its move");
    }
}

fn narrow(draft: &mut Draft, id: PartitionId, lost: &[NodeId]) {
    let running = draft.image().moves().running_on(id);
    let Some(rest) = running.and_then(|it| narrowed(draft.image(), it, lost)) else {
        return;
    };
    let target = rest.to.clone();
    draft.push_move(MoveRecord::Started(rest));
    let cause = Causes::general("the controller gave up a part of its move");
    draft.because(cause, |draft| {
        draft.revise(id, |state, rules| aim_at(state, &target, rules));
    });
}

fn pace(draft: &mut Draft, automatic: u64) {
    let moves = draft.image().moves();
    let (before, after) = (moves.rate(), rate_for(moves, automatic));
    if let (Some(MoveRate::Automatic(old)), Some(MoveRate::Automatic(new))) = (before, after)
        && old != new
    {
        let text = format!("the controller's moves are throttled to {new} bytes per second");
        draft.note(Subject::Cluster, text);
    }
    if before != after {
        draft.push_move(MoveRecord::Rate(after));
    }
}

fn mark_gone(draft: &mut Draft, id: NodeId) {
    let image = draft.image();
    if draft.may_move()
        && image.moves().departure(id).is_none()
        && image.broker(id).is_some_and(|broker| broker.is_fenced())
    {
        let text =
            format!("broker {id} has been gone for long, so other brokers take its replicas");
        draft.note(Subject::Cluster, text);
        draft.push_move(MoveRecord::Departure(id, Some(Departure::Gone)));
    }
}

fn unmark_gone(draft: &mut Draft, id: NodeId) {
    if draft.image().moves().departure(id) == Some(&Departure::Gone) {
        let text = format!("other brokers no longer take the replicas of broker {id}");
        draft.note(Subject::Cluster, text);
        draft.push_move(MoveRecord::Departure(id, None));
        if draft.image().is_active(id) {
            orders::welcome(draft, id);
        }
    }
}

pub(crate) fn holds_nothing(image: &Image, id: NodeId) -> bool {
    let mut states = image.topics().flat_map(|topic| &topic.partitions);
    !states.any(|state| state.replicas.contains(&id))
}

fn retire(draft: &mut Draft, id: NodeId) {
    let image = draft.image().clone();
    if !image.moves().is_decommissioning(id) || !holds_nothing(&image, id) {
        return;
    }
    let mut directories = Vec::new();
    if let Some(broker) = image.broker(id) {
        directories.clone_from(&broker.registration.directories);
        if !broker.is_fenced() {
            let fenced = (id, BrokerState::Fenced, "it has been emptied");
            brokers::change_states(draft, &[fenced], &BTreeMap::new());
        }
        if brokers::unregister(draft, id).is_err() {
            return;
        }
    }
    draft.note(Subject::Cluster, format!("broker {id} is decommissioned"));
    let departure = Departure::Decommissioned(directories);
    draft.push_move(MoveRecord::Departure(id, Some(departure)));
}
