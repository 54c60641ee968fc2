//! How the leader makes the voters match the roster, and brings back a wiped controller.
//!
//! A controller that is new, or has lost its directory, is a new member. The leader adds it as a
//! learner, lets it catch up, and then promotes it and removes its former self in one joint
//! change. Each step follows from the roster and the membership, which are both in the log, so
//! the next leader carries on where this one stops.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use highwater_protocol::NodeId;
use openraft::{ChangeMembers, EmptyNode, Precondition};
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::quorum::Published;
use crate::quorum::node::{Joined, QuorumNode, leads, log_end, silence};
use crate::quorum::transport::network::Sightings;
use crate::quorum::types::{RaftMembership, ReplicaKey};

#[derive(Debug, PartialEq, Eq)]
enum Step {
    /// Completes a joint change that was interrupted.
    Finish,
    /// Drops a learner whose directory has been lost in turn, or that is no longer wanted.
    Dismiss(ReplicaKey),
    Promote(ReplicaKey),
    Remove(ReplicaKey),
    Admit(ReplicaKey),
    AwaitLearner,
}

fn next_step(
    membership: &RaftMembership,
    wanted: &[NodeId],
    sightings: &Sightings,
    has_caught_up: impl Fn(ReplicaKey) -> bool,
) -> Option<Step> {
    if membership.get_joint_config().len() > 1 {
        return Some(Step::Finish);
    }
    let learners = || membership.non_write_voter_ids();
    let is_wanted = |member: &ReplicaKey| wanted.contains(&member.node);
    let is_gone = |learner: &ReplicaKey| sightings.get(&learner.node).is_some_and(|m| m != learner);
    let is_new = |member: &ReplicaKey| is_wanted(member) && membership.get_node(member).is_none();
    let newcomer = || sightings.values().copied().find(is_new);
    let unwanted = || membership.voter_ids().find(|voter| !is_wanted(voter));
    (learners()
        .find(|it| is_gone(it) || !is_wanted(it))
        .map(Step::Dismiss))
    .or_else(|| learners().find(|&m| has_caught_up(m)).map(Step::Promote))
    .or_else(|| newcomer().map(Step::Admit))
    .or_else(|| unwanted().map(Step::Remove))
    .or_else(|| learners().next().map(|_| Step::AwaitLearner))
}

impl QuorumNode {
    pub(crate) async fn keep_voters_as_wanted(&self, joined: &Joined) -> Infallible {
        let mut sightings = self.network.sightings.subscribe();
        let mut leadership = self.leadership.subscribe();
        let mut published = self.published.subscribe();
        loop {
            let roster = published.borrow().image.roster().map(|it| it.revision);
            let has_changed = |now: &Published| now.image.roster().map(|it| it.revision) != roster;
            sightings.mark_unchanged();
            leadership.mark_unchanged();
            if self.take_step(joined).await {
                sleep(self.config.short_pause()).await;
                continue;
            }
            tokio::select! {
                biased;
                // What an earlier leadership saw may be long out of date.
                _ = leadership.changed() => drop(self.network.sightings.send_replace(BTreeMap::new())),
                _ = sightings.changed() => {}
                () = async { drop(published.wait_for(has_changed).await) } => {}
            }
        }
    }

    /// Returns whether there may be more to do.
    async fn take_step(&self, joined: &Joined) -> bool {
        let metrics = joined.metrics();
        if !leads(&metrics) {
            // The metrics may lag behind the news of an election.
            return self.leadership.borrow().leader == Some(self.config.node);
        }
        // Until then, the published roster may be older than the membership.
        let applied_term = metrics.last_applied.map(|id| id.committed_leader_id().term);
        if applied_term != Some(metrics.current_term) {
            return true;
        }
        let wanted = self.controller_ids();
        let membership = metrics.membership_config.membership();
        let last_membership_log_id = *metrics.membership_config.log_id();
        // The entry that admitted a learner follows all that its former self acknowledged.
        let has_caught_up = |learner| {
            last_membership_log_id.is_some_and(|id| log_end(&metrics, learner) > id.index())
                && silence(&metrics, learner).is_some_and(|age| self.is_recent(age))
        };
        let sightings = self.network.sightings.borrow().clone();
        let Some(step) = next_step(membership, &wanted, &sightings, has_caught_up) else {
            return false;
        };

        let change = match step {
            Step::AwaitLearner => return true,
            // Its successor removes it, so the quorum is never without a leader.
            Step::Remove(voter) if voter == self.member => {
                self.hand_over(joined).await;
                return true;
            }
            Step::Remove(voter) => ChangeMembers::RemoveVoters([voter].into()),
            Step::Finish => ChangeMembers::AddVoterIds(BTreeSet::new()),
            Step::Dismiss(learner) => ChangeMembers::RemoveNodes([learner].into()),
            Step::Admit(member) => ChangeMembers::AddNodes([(member, EmptyNode {})].into()),
            Step::Promote(learner) => {
                let others = membership.voter_ids().filter(|m| m.node != learner.node);
                ChangeMembers::ReplaceAllVoters(others.chain([learner]).collect())
            }
        };
        let unchanged = Precondition::LastMembershipLogId {
            last_membership_log_id,
        };
        let changing = joined.raft.change_membership_if(change, false, [unchanged]);
        if let Ok(Ok(_)) = timeout(self.config.write_timeout(), changing).await {
            match step {
                Step::Admit(ReplicaKey { node, .. }) => {
                    info!("controller {node} has a new directory, and catches up as a learner");
                }
                Step::Promote(ReplicaKey { node, .. }) => {
                    info!("controller {node} has caught up, and rejoins the quorum as a voter");
                }
                Step::Remove(ReplicaKey { node, .. }) => {
                    info!("controller {node} has left the quorum");
                }
                Step::Finish | Step::Dismiss(_) | Step::AwaitLearner => {}
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quorum::tests::member;

    #[test]
    fn a_new_leader_resumes_a_rejoin_from_any_membership() {
        let [a, b, lost, fresh, fresher] =
            [(1, 0), (2, 0), (3, 0), (3, 1), (3, 2)].map(|(node, disk)| member(node, disk));
        let (old, new) = (BTreeSet::from([a, b, lost]), BTreeSet::from([a, b, fresh]));
        let step =
            |voters: &[&BTreeSet<ReplicaKey>], learner, seen: Option<ReplicaKey>, caught_up| {
                let voters = voters.iter().copied().cloned().collect();
                let membership = RaftMembership::new_with_defaults(voters, learner);
                let sightings = seen.map(|seen| (seen.node, seen)).into_iter().collect();
                next_step(&membership, &[1, 2, 3].map(NodeId), &sightings, |_| {
                    caught_up
                })
            };

        assert_eq!(step(&[&old], None, None, false), None);
        assert_eq!(
            step(&[&old], None, Some(fresh), false),
            Some(Step::Admit(fresh))
        );
        assert_eq!(
            step(&[&old], Some(fresh), None, false),
            Some(Step::AwaitLearner)
        );
        assert_eq!(
            step(&[&old], Some(fresh), None, true),
            Some(Step::Promote(fresh))
        );
        assert_eq!(
            step(&[&old], Some(fresh), Some(fresher), true),
            Some(Step::Dismiss(fresh))
        );
        assert_eq!(
            step(&[&old, &new], None, Some(fresher), true),
            Some(Step::Finish)
        );
        assert_eq!(step(&[&new], None, Some(fresh), true), None);
    }

    #[test]
    fn only_the_roster_decides_who_is_admitted_and_who_is_removed() {
        let [a, b, c] = [1, 2, 3].map(|node| member(node, 0));
        let step = |wanted: &[i32], learner: Option<ReplicaKey>| {
            let membership = RaftMembership::new_with_defaults(vec![[a, b].into()], learner);
            let wanted = Vec::from_iter(wanted.iter().copied().map(NodeId));
            next_step(&membership, &wanted, &[(c.node, c)].into(), |_| true)
        };

        assert_eq!(step(&[1, 2], None), None);
        assert_eq!(step(&[1, 2, 3], None), Some(Step::Admit(c)));
        assert_eq!(step(&[1, 2, 3], Some(c)), Some(Step::Promote(c)));
        assert_eq!(step(&[1, 2], Some(c)), Some(Step::Dismiss(c)));
        assert_eq!(step(&[1], None), Some(Step::Remove(b)));
    }
}
