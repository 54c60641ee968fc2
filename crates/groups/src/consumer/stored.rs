//! Writes a consumer group's changes to the log, and brings it back at a new coordinator.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_metadata::OFFSETS_TOPIC;
use highwater_protocol::{ErrorCode, Refusal, StrBytes};
use imbl::OrdMap;
use imbl::ordmap::DiffItem;

use super::{ConsumerGroup, FIRST_EPOCH, Logged, Member, State};
use crate::context::Step;
use crate::record::{ConsumerRecord, Current, GroupEpoch, Partitions, Profile, TooLong};
use crate::refuse::plainly;
use crate::{CHANGE_BYTES_MAX, GroupRecord};

impl ConsumerGroup {
    /// Stores what `next` changes, in one batch, and only then makes it the group's state.
    pub(super) fn adopt<W>(&mut self, next: State, step: &mut Step<'_, W>) -> Result<(), Refusal> {
        let before = (self.logged == Logged::ThisGroup).then_some(&self.state);
        let changes = changes(before, Some(&next));
        let records = self.encode(&changes);
        let records = records.map_err(|error| plainly(error.into()))?;
        if !records.is_empty() {
            step.journal.append(&records).map_err(unstored)?;
        }

        if changes
            .iter()
            .any(|change| matches!(change, ConsumerRecord::GroupEpoch(_)))
        {
            self.epoch_began_at_ms = step.wall_clock_ms;
        }
        for item in self.state.members().diff(next.members()) {
            if let DiffItem::Remove(id, _) = item {
                self.sessions.remove(id);
                self.duties.remove(id);
            }
        }
        (self.state, self.logged) = (next, Logged::ThisGroup);
        Ok(())
    }

    fn encode(&self, changes: &[ConsumerRecord]) -> Result<Vec<GroupRecord>, TooLong> {
        let replaces = self.logged == Logged::ClassicGroup;
        let tombstone = replaces.then(|| GroupRecord::group(&self.id, None));
        let changes = changes.iter().map(|change| change.encode(&self.id));
        tombstone.into_iter().chain(changes).collect()
    }

    pub fn tombstones(&self) -> Result<Vec<GroupRecord>, TooLong> {
        let changes = changes(Some(&self.state), None);
        changes
            .iter()
            .map(|change| change.encode(&self.id))
            .collect()
    }
}

fn unstored(error: ErrorCode) -> Refusal {
    match error {
        // No member would know what to make of these codes in the answer to a heartbeat.
        ErrorCode::MessageTooLarge | ErrorCode::InvalidCommitOffsetSize => Refusal::new(
            ErrorCode::UnknownServerError,
            format!(
                "The change to the group is too large to store. The limit is {CHANGE_BYTES_MAX} \
                 bytes, or max.message.bytes of {OFFSETS_TOPIC} if that is more."
            ),
        ),
        error => plainly(error),
    }
}

fn changes(before: Option<&State>, after: Option<&State>) -> Vec<ConsumerRecord> {
    let mut records = Vec::new();
    let nobody = OrdMap::new();
    let [old, new] = [before, after].map(|state| state.map_or(&nobody, State::members));
    for item in old.diff(new) {
        let (id, old, new) = match item {
            DiffItem::Add(id, new) => (id, None, Some(new)),
            DiffItem::Update { old, new } => (new.0, Some(old.1), Some(new.1)),
            DiffItem::Remove(id, old) => (id, Some(old), None),
        };
        let profile = changed(old, new, |member| member.profile.clone());
        let target = changed(old, new, |member| member.target.clone());
        let current = changed(old, new, |member| member.current.clone());
        records.extend(profile.map(|value| ConsumerRecord::Profile(id.clone(), value)));
        records.extend(target.map(|value| ConsumerRecord::Target(id.clone(), value)));
        records.extend(current.map(|value| ConsumerRecord::Current(id.clone(), value)));
    }
    let assignment_epoch = changed(before, after, |state| state.assignment_epoch);
    records.extend(assignment_epoch.map(ConsumerRecord::AssignmentEpoch));
    records.extend(changed(before, after, |state| state.epoch).map(ConsumerRecord::GroupEpoch));
    records
}

/// The new value of one part of something, if it differs from the old.
fn changed<T, P: PartialEq>(
    old: Option<&T>,
    new: Option<&T>,
    part: fn(&T) -> P,
) -> Option<Option<P>> {
    let new = new.map(part);
    (old.map(part) != new).then_some(new)
}

/// The last value of each of a group's keys. Compaction leaves them in any order, so they are
/// not related to each other until all are there.
#[derive(Default)]
pub(crate) struct FoundConsumers {
    epoch: Option<GroupEpoch>,
    epoch_began_at_ms: i64,
    assignment_epoch: Option<i32>,
    profiles: BTreeMap<StrBytes, Arc<Profile>>,
    targets: BTreeMap<StrBytes, Arc<Partitions>>,
    currents: BTreeMap<StrBytes, Arc<Current>>,
}

impl FoundConsumers {
    pub fn replay(&mut self, record: ConsumerRecord, written_at_ms: i64) {
        fn set<T>(values: &mut BTreeMap<StrBytes, T>, id: StrBytes, value: Option<T>) {
            match value {
                Some(value) => values.insert(id, value),
                None => values.remove(&id),
            };
        }
        match record {
            ConsumerRecord::GroupEpoch(epoch) => {
                (self.epoch, self.epoch_began_at_ms) = (epoch, written_at_ms)
            }
            ConsumerRecord::AssignmentEpoch(epoch) => self.assignment_epoch = epoch,
            ConsumerRecord::Profile(id, profile) => set(&mut self.profiles, id, profile),
            ConsumerRecord::Target(id, target) => set(&mut self.targets, id, target),
            ConsumerRecord::Current(id, current) => set(&mut self.currents, id, current),
        }
    }

    fn member_ids(&self) -> impl Iterator<Item = &StrBytes> {
        self.profiles
            .keys()
            .chain(self.targets.keys())
            .chain(self.currents.keys())
    }

    pub fn is_empty(&self) -> bool {
        self.epoch.is_none()
            && self.assignment_epoch.is_none()
            && self.member_ids().next().is_none()
    }

    /// A replica that was away for longer than tombstones are kept may have stray keys. They
    /// become members that are never heard from, and are deleted when their sessions end.
    pub fn restore(self, id: StrBytes) -> ConsumerGroup {
        let mut state = State::new(FIRST_EPOCH);
        state.epoch = self.epoch.unwrap_or(state.epoch);
        state.assignment_epoch = self.assignment_epoch.unwrap_or(FIRST_EPOCH);
        state.is_unverified = true;
        for id in self.member_ids() {
            let member = Member {
                profile: self.profiles.get(id).cloned().unwrap_or_default(),
                target: self.targets.get(id).cloned().unwrap_or_default(),
                current: self.currents.get(id).cloned().unwrap_or_default(),
            };
            state.insert(id.clone(), member);
        }
        ConsumerGroup {
            epoch_began_at_ms: self.epoch_began_at_ms,
            ..ConsumerGroup::new(id, state, Logged::ThisGroup)
        }
    }
}
