//! Gathers what replicas hold when none is known to be complete, and times the election.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use highwater_metadata::Image;
use highwater_protocol::{NodeId, PartitionId};

use super::Sessions;
use crate::decide::recovery::{self, Logs};
use crate::decide::{Draft, Subject, comparison};

/// How long a recovery that could go ahead waits for the remaining replicas.
const RECOVERY_GRACE: Duration = Duration::from_secs(5);

const DIVERGED: &str = "the logs have diverged, and the recovered metadata is too old to tell which is right; `highwater elect` takes the latest";

#[derive(PartialEq)]
pub(super) enum Recovery {
    Awaiting(Vec<NodeId>),
    PossibleSince(Instant),
}

impl Sessions {
    /// What the active replicas of a leaderless partition have said that they hold.
    pub fn logs(&self, image: &Image, id: PartitionId) -> Logs<'_> {
        let Some(state) = image.partition(id) else {
            return Logs::new();
        };
        let answer = |replica: &NodeId| {
            let session = self
                .sessions
                .get(replica)
                .filter(|session| image.active_epoch(*replica) == Some(session.epoch))?;
            let log = session
                .logs
                .get(&id)
                .filter(|log| log.leader_epoch == state.leader_epoch)?;
            // An epoch from the future is a flipped bit, which the batch checksum misses.
            // Those that restored metadata forgot were passed when the broker registered.
            let real = log
                .epochs
                .partition_point(|stretch| stretch.epoch < state.leader_epoch);
            Some((*replica, &log.epochs[..real]))
        };
        state.replicas.iter().filter_map(answer).collect()
    }

    pub(super) fn recover(&mut self, draft: &mut Draft, now: Instant) {
        let reported: BTreeSet<_> = self
            .sessions
            .values()
            .flat_map(|session| session.logs.keys().copied())
            .collect();
        let mut earlier = std::mem::take(&mut self.recoveries);
        let mut ongoing = BTreeMap::new();
        for id in reported {
            let image = draft.image();
            let Some(state) = image
                .partition(id)
                .filter(|state| state.needs_recovery())
                .cloned()
            else {
                continue;
            };
            let logs = self.logs(image, id);

            let is_first = image.awaits_comparison(&state);
            let awaited = recovery::awaited(&state, &logs);
            let must_wait = match is_first {
                true => comparison::choose(image, id, &logs).is_none(),
                false => !awaited.is_empty(),
            };
            let recovery = match earlier.remove(&id) {
                before if must_wait => {
                    let recovery = Recovery::Awaiting(awaited.clone());
                    if before.as_ref() != Some(&recovery)
                        && let Some(topic) = image.topic(id.topic).cloned()
                    {
                        let text = match awaited.is_empty() {
                            true => DIVERGED.to_owned(),
                            false => format!(
                                "no replica is known to be complete; waiting for brokers {awaited:?} to compare logs"
                            ),
                        };
                        draft.note(Subject::Partition(&topic.name, id.index), text);
                    }
                    recovery
                }
                Some(Recovery::PossibleSince(since)) => Recovery::PossibleSince(since),
                _ => Recovery::PossibleSince(now),
            };
            match recovery {
                Recovery::PossibleSince(since)
                    if logs.len() == state.replicas.len() || now >= since + RECOVERY_GRACE =>
                {
                    match is_first {
                        true => comparison::elect(draft, id, &logs),
                        false => recovery::elect(draft, id, &logs),
                    }
                }
                _ => drop(ongoing.insert(id, recovery)),
            }
        }
        self.recoveries = ongoing;
    }
}
