//! Finds where a follower's log parts from its leader's, by leader epoch.
//!
//! One leader writes all the records of an epoch, so two logs that have the same epoch
//! at the same offset are identical up to there.

use highwater_protocol::{EpochEnd, LeaderEpoch, Offset};

/// The leader's side. The follower's log ends at `follower`, and `end_of_epoch` looks an
/// epoch up in the leader's log. Returns what to tell a follower that must truncate.
pub fn divergence(
    follower: EpochEnd,
    end_of_epoch: impl FnOnce(LeaderEpoch) -> EpochEnd,
) -> Option<EpochEnd> {
    let leader = end_of_epoch(follower.epoch);
    (leader.epoch < follower.epoch || leader.end < follower.end).then_some(leader)
}

/// The follower's side, where `end_of_epoch` looks in its own log. Nothing beyond the
/// result can be in the leader's log. The next fetch may find that it must cut more.
pub fn truncation_point(
    leader: EpochEnd,
    end_of_epoch: impl FnOnce(LeaderEpoch) -> EpochEnd,
) -> Offset {
    leader.end.min(end_of_epoch(leader.epoch).end)
}
