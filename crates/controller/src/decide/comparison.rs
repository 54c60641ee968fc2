//! Elects each partition's first leader after the quorum has been rebuilt.
//!
//! The ISR of the recovered metadata may be out of date, so it elects nobody. The logs are
//! compared, once their brokers have registered with the new quorum and so have left the old.
//! The members of that ISR and ELR are kept as the last known ELR, which is emptied if the
//! partition turns out to have moved on since.
//!
//! A replica is *sure* if its broker is back and has lost nothing since that metadata.
//! - Every acknowledged record was on at least the minimum ISR. If fewer replicas than that are
//!   unsure, a sure one has it, and so has any log that continues all the others. The rest need
//!   not be waited for, and are too few to commit anything under the old quorum.
//! - Otherwise every replica is waited for, and the members' logs decide as after a power cut.
//! - If the members are unknown and the logs have diverged, either branch may be the committed
//!   one. Then an operator must choose.

use highwater_metadata::controllers::QuorumRecord;
use highwater_metadata::recovery::is_ahead;
use highwater_metadata::{Election, Extension, Image, PartitionState, Record, Registration};
use highwater_protocol::{EpochEnd, NodeId, PartitionId};

use super::Draft;
use super::history::describe::Causes;
use super::recovery::{Logs, most_complete};
use super::rules::partition::{self, Revision};

/// Takes in what a registration shows of the time since the recovered metadata.
pub(super) fn note_return(draft: &mut Draft, registration: &Registration, is_intact: bool) {
    let id = registration.id;
    let Some(mut recovery) = draft.image().recovery().cloned() else {
        return;
    };
    if !is_intact && recovery.unsure.insert(id) {
        let record = Extension::Quorum(QuorumRecord::Recovery(recovery));
        draft.push(Record::Extension(record));
    }
    if is_ahead(registration) {
        draft.revise_all(|state, rules| {
            let is_outdated = rules.image.awaits_comparison(state) && state.replicas.contains(&id);
            is_outdated.then(|| Revision {
                state: PartitionState {
                    last_known_elr: Vec::new(),
                    ..state.clone()
                },
                election: None,
            })
        });
    }
}

/// The leader that the logs at hand justify, if they justify one.
pub(crate) fn choose(image: &Image, id: PartitionId, logs: &Logs) -> Option<(NodeId, Election)> {
    let (topic, recovery) = (image.topic(id.topic)?, image.recovery()?);
    let state = topic.partition(id.index)?;
    let is_sure = |id: &NodeId| {
        logs.contains_key(id) && !recovery.unsure.contains(id) && !state.damaged.contains(id)
    };
    let unsure = state.replicas.iter().filter(|id| !is_sure(id)).count();
    let has_sure_member = state.last_known_elr.iter().any(is_sure);
    let longest = longest(state, logs);

    if let Some(longest) =
        longest.filter(|_| has_sure_member && unsure < image.min_isr(topic, state))
    {
        return Some((longest, Election::FromElr));
    }
    if logs.len() < state.replicas.len() {
        return None;
    }
    if state.last_known_elr.is_empty() {
        return longest.map(|longest| (longest, Election::MostCompleteLog));
    }
    let election = match unsure {
        0 => Election::FromElr,
        _ => Election::MostCompleteLog,
    };
    most_complete(state, logs).map(|leader| (leader, election))
}

pub(crate) fn elect(draft: &mut Draft, id: PartitionId, logs: &Logs) {
    let Some((leader, election)) = choose(draft.image(), id, logs) else {
        return;
    };
    let cause = Causes::general("the logs were compared after the recovery");
    draft.because(cause, |draft| {
        draft.revise(id, |state, rules| {
            let mut state = state.clone();
            if !election.may_lose_data() {
                partition::forget_eligibility(&mut state);
            }
            partition::elect_alone(state, leader, election, rules)
        });
    });
}

/// The replica whose log continues all the others, if there is one.
fn longest(state: &PartitionState, logs: &Logs) -> Option<NodeId> {
    let continues = |log: &[EpochEnd], other: &[EpochEnd]| {
        let reaches =
            |last: &EpochEnd| (log.iter()).any(|it| it.epoch == last.epoch && it.end >= last.end);
        other.last().is_none_or(reaches)
    };
    let continues_all =
        |id: &NodeId| (logs.get(id)).is_some_and(|log| logs.values().all(|it| continues(log, it)));
    let candidates = state.replicas.iter().copied().filter(continues_all);
    candidates.min_by_key(|id| state.damaged.contains(id))
}
