//! Takes in what a member says of itself, and moves it a step towards its target.

use std::sync::Arc;
use std::time::Instant;

use highwater_metadata::groups::Cause;
use highwater_protocol::{ErrorCode, PartitionId, Refusal, StrBytes};

use super::ConsumerGroup;
use super::state::{Member, State};
use crate::GroupSettings;
use crate::context::Step;
use crate::rebalances::Note;
use crate::record::{Current, Holdings, Partitions, Profile, Progress};

/// Each is matched against every name whenever a topic comes or goes.
const PATTERNS_MAX: usize = 100;

/// What a member has just said.
pub(super) struct Report<'a> {
    pub profile: Arc<Profile>,
    /// The partitions that it is using. Absent if it did not say.
    pub owned: Option<&'a Partitions>,
    /// Only a classic member can give one.
    pub reason: Option<&'a str>,
}

impl ConsumerGroup {
    /// Puts `member` under `id` in `next`, assigns if that is due, reconciles the member, and
    /// stores the result.
    pub(super) fn hear<W>(
        &mut self,
        mut next: State,
        id: &StrBytes,
        member: Member,
        report: Report<'_>,
        step: &mut Step<'_, W>,
    ) -> Result<Member, Refusal> {
        let is_new = member == Member::default();
        let is_successor = !is_new && !self.state.members().contains_key(id);
        let epoch_before = next.epoch.number;
        let resubscribes = next.update(id, member, report.profile, step.settings)?;
        let epoch_of_member = next.epoch.number;
        if self.may_assign(step.now) && next.assign(step.image, step.settings) {
            // Even if the journal refuses it, or else every heartbeat would compute it again.
            self.next_assignment_at = Some(step.now + step.assignment_interval);
        }
        let is_trimmed = resubscribes && next.is_assigning() && next.trim_target(id, step.image);

        let mut member = next.members()[id].clone();
        if (is_trimmed || !next.is_reconciled(&member))
            && let Some(current) = next.reconcile(&member, report.owned)
        {
            member.current = Arc::new(current);
            next.insert(id.clone(), member.clone());
        }
        self.adopt(next, step)?;

        let rebalances = epoch_of_member != epoch_before;
        let cause = [
            (is_new, Cause::Joined),
            (resubscribes, Cause::Resubscribed),
            (rebalances, Cause::ChangedAssignor),
            (is_successor, Cause::Restarted),
        ];
        if let Some((_, cause)) = cause.into_iter().find(|&(holds, _)| holds) {
            let note = Note::new(cause, Some(member.name(id))).saying(report.reason);
            step.notes.push(note.rebalancing(rebalances));
        }
        if self.state.epoch.number != epoch_of_member {
            step.notes.push(Note::new(Cause::TopicsChanged, None));
        }
        Ok(member)
    }

    pub(super) fn may_assign(&self, now: Instant) -> bool {
        self.is_empty() || self.next_assignment_at.is_none_or(|at| at <= now)
    }
}

impl State {
    /// Gives a member its new profile, and begins the epoch that this calls for. Tells whether
    /// its subscription has changed.
    fn update(
        &mut self,
        id: &StrBytes,
        member: Member,
        profile: Arc<Profile>,
        settings: &GroupSettings,
    ) -> Result<bool, Refusal> {
        let (old, new) = (member.profile.clone(), profile.clone());
        let resubscribes = old != new && (old.topics != new.topics || old.regex != new.regex);
        let assignor_before = (old.assignor != new.assignor).then(|| self.assignor(settings));
        self.insert(id.clone(), Member { profile, ..member });

        if old.regex != new.regex && self.topics.pattern_count() > PATTERNS_MAX {
            let cause =
                format!("A group may have {PATTERNS_MAX} different regular expressions at most.");
            return Err(Refusal::new(ErrorCode::InvalidRequest, cause));
        }
        if resubscribes || assignor_before.is_some_and(|before| before != self.assignor(settings)) {
            self.begin_epoch();
        }
        Ok(resubscribes)
    }

    /// The member's next step, if it can take one.
    fn reconcile(&self, member: &Member, owned: Option<&Partitions>) -> Option<Current> {
        let (current, target) = (&member.current, &member.target);
        let may_use = |holdings: &Holdings| {
            holdings
                .keys()
                .any(|partition| owned.is_none_or(|owned| owned.contains(partition)))
        };
        if may_use(&current.revoking) {
            return None;
        }

        let assigned = current.assigned.clone().into_iter();
        let (mut assigned, revoking): (Holdings, Holdings) =
            assigned.partition(|(partition, _)| target.contains(partition));
        // A heartbeat from an earlier epoch must not pass for the confirmation that is awaited
        // here, so the previous epoch moves up even though the epoch does not.
        let previous_epoch = current.epoch;
        if may_use(&revoking) {
            let (epoch, progress) = (current.epoch, Progress::Unrevoked);
            return Some(Current {
                epoch,
                previous_epoch,
                progress,
                assigned,
                revoking,
            });
        }

        let epoch = self.assignment_epoch;
        for partition in target
            .iter()
            .filter(|partition| self.is_free_for(current, partition))
        {
            assigned.entry(*partition).or_insert(epoch);
        }
        let progress = if assigned.len() == target.len() {
            Progress::Stable
        } else {
            Progress::Unreleased
        };
        Some(Current {
            epoch,
            previous_epoch,
            progress,
            assigned,
            revoking: Holdings::new(),
        })
    }

    /// A partition that the member has just given up may be due to it again.
    fn is_free_for(&self, current: &Current, partition: &PartitionId) -> bool {
        self.holder_count(partition) == usize::from(current.revoking.contains_key(partition))
    }

    pub fn is_reconciled(&self, member: &Member) -> bool {
        member.current.progress == Progress::Stable && member.current.epoch == self.assignment_epoch
    }

    /// Whether the member's target has a partition that another member holds.
    pub fn is_kept_waiting(&self, member: &Member) -> bool {
        let current = &member.current;
        let mut missing = member
            .target
            .iter()
            .filter(|partition| !current.assigned.contains_key(partition));
        missing.any(|partition| !self.is_free_for(current, partition))
    }
}
