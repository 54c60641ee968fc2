//! The membership of a consumer group (KIP-848), in which the coordinator assigns partitions.
//!
//! The group's epoch rises when its members, their subscriptions or their topics change. An
//! assignor then gives each member a target, at the first heartbeat after the assignment interval.
//! Each member moves towards its target with its heartbeats: it first gives up what it is to lose,
//! then takes the new epoch, and is handed each new partition once nobody holds it.
//!
//! Invariants:
//! - A partition is handed out only while no other member holds it.
//! - The state changes only once the journal has taken the change. Only timers are not stored.
//! - Every string kept here is a copy, never a slice of a request.
//! - Apart from an assignment, a heartbeat costs in proportion to its own member alone.

mod classic;
mod describe;
mod effort;
mod heartbeat;
mod migrate;
pub(crate) mod pattern;
mod reconcile;
mod state;
mod stored;
mod topics;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use highwater_metadata::Image;
use highwater_metadata::groups::Cause;
use highwater_protocol::messages::OffsetCommitRequest;
use highwater_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use highwater_protocol::{ErrorCode, PartitionId, Refusal, StrBytes, TopicId, text};

use crate::context::{Step, duration};
use crate::deadlines::Deadlines;
use crate::rebalances::Note;
use crate::record::Progress;
use crate::{GroupSettings, refuse};
use state::{FIRST_EPOCH, Member, State};
pub(crate) use stored::FoundConsumers;

/// The member epochs that stand for something else.
pub(crate) const JOINING: i32 = 0;
pub(crate) const LEAVING: i32 = -1;
/// A static member leaves, and its partitions are kept for its return.
pub(crate) const PAUSING: i32 = -2;
pub(crate) const UNCHANGED_TIMEOUT: i32 = -1;

const MEMBER_EPOCH_IN_COMMITS_SINCE: i16 = 9;
/// The time between attempts to store the removal of a member.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const REMOVALS_PER_BATCH_MAX: usize = 100;

/// What the log holds under a group's id.
#[derive(Clone, Copy, PartialEq)]
enum Logged {
    Nothing,
    ClassicGroup,
    ThisGroup,
}

pub(crate) struct ConsumerGroup {
    id: StrBytes,
    state: State,
    logged: Logged,
    /// When the epoch last rose. For an empty group, that is when it emptied.
    epoch_began_at_ms: i64,
    next_assignment_at: Option<Instant>,
    sessions: Deadlines,
    /// By when members must have revoked, or classic members must have joined or synced.
    duties: Deadlines,
}

impl ConsumerGroup {
    fn new(id: StrBytes, state: State, logged: Logged) -> Self {
        Self {
            id,
            state,
            logged,
            epoch_began_at_ms: 0,
            next_assignment_at: None,
            sessions: Deadlines::default(),
            duties: Deadlines::default(),
        }
    }

    pub fn id(&self) -> &StrBytes {
        &self.id
    }

    pub fn is_empty(&self) -> bool {
        self.state.members().is_empty()
    }

    pub fn emptied_at_ms(&self) -> Option<i64> {
        self.is_empty().then_some(self.epoch_began_at_ms)
    }

    pub fn subscribed_topics(&mut self, image: &Image) -> BTreeSet<StrBytes> {
        self.state.topics.refresh(image);
        self.state.topics.names().into_iter().cloned().collect()
    }

    /// The member that a request speaks for, unless a newer process has taken its instance id.
    fn identify(
        &self,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
    ) -> Result<(&StrBytes, &Member), ErrorCode> {
        let found = match instance_id {
            Some(instance_id) => self.state.instance(instance_id),
            None => self.state.members().get_key_value(id),
        };
        match found {
            Some(found) if found.0 == id => Ok(found),
            Some(_) => Err(ErrorCode::FencedInstanceId),
            None => Err(ErrorCode::UnknownMemberId),
        }
    }

    /// Finds the place of a member that joins: its own, its instance's or a new one. The state
    /// that is returned lacks the member that it replaces.
    fn admit(
        &self,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
        settings: &GroupSettings,
    ) -> Result<(State, Member), Refusal> {
        let mut next = self.state.clone();
        let own = self.state.members().get(id);
        let predecessor = instance_id.and_then(|instance_id| self.state.instance(instance_id));
        let member = match (own, predecessor.filter(|(old_id, _)| *old_id != id)) {
            (Some(_), Some(_)) => return Err(refuse::plainly(ErrorCode::FencedInstanceId)),
            (Some(member), None) => member.clone(),
            (None, Some((old_id, member))) => {
                next.remove(old_id);
                member.clone()
            }
            (None, None) if next.members().len() < settings.consumer_group_size_max => {
                Member::default()
            }
            (None, None) => {
                let size_max = settings.consumer_group_size_max;
                let cause = format!("The group is full: group.consumer.max.size is {size_max}.");
                return Err(Refusal::new(ErrorCode::GroupMaxSizeReached, cause));
            }
        };
        Ok((next, member))
    }

    pub fn admit_commit(
        &self,
        request: &OffsetCommitRequest,
        version: i16,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ErrorCode> {
        if version < MEMBER_EPOCH_IN_COMMITS_SINCE
            && let Ok((_, member)) = self.identify(&request.member_id, None)
            && member.profile.classic.is_none()
        {
            return Err(ErrorCode::UnsupportedVersion);
        }
        self.check_committer(request, partitions)
    }

    /// An older epoch will do for partitions that the member has held ever since (KIP-1251).
    pub fn check_committer(
        &self,
        request: &OffsetCommitRequest,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ErrorCode> {
        let epoch = request.generation_id_or_member_epoch;
        if epoch < 0 && self.is_empty() {
            return Ok(());
        }
        let (_, member) = self.identify(&request.member_id, None)?;
        let current = &member.current;
        let was_held = |partition| {
            let since = current
                .assigned
                .get(&partition)
                .or(current.revoking.get(&partition));
            since.is_some_and(|since| *since <= epoch)
        };
        if epoch < current.epoch && partitions.all(was_held) {
            return Ok(());
        }
        check_epoch(member, epoch)
    }

    pub fn admit_fetch(&self, request: &OffsetFetchRequestGroup) -> Result<(), ErrorCode> {
        match &request.member_id {
            None if request.member_epoch < 0 => Ok(()),
            None => Err(ErrorCode::UnknownMemberId),
            Some(id) => check_epoch(self.identify(id, None)?.1, request.member_epoch),
        }
    }

    fn renew_session(&mut self, id: &StrBytes, now: Instant, settings: &GroupSettings) {
        if let Some((id, member)) = self.state.members().get_key_value(id) {
            self.sessions
                .set(id, now + session_timeout(member, settings));
        }
    }

    /// Gives a member its rebalance timeout, from now, to do what it has been told.
    fn set_duty(&mut self, id: &StrBytes, now: Instant) {
        if let Some((id, member)) = self.state.members().get_key_value(id) {
            self.duties
                .set(id, now + duration(member.profile.rebalance_timeout_ms));
        }
    }

    /// Gives every member its full time in which to find its new coordinator.
    pub fn resume(&mut self, now: Instant, settings: &GroupSettings) {
        for (id, member) in &self.state.members().clone() {
            self.renew_session(id, now, settings);
            if member.current.progress == Progress::Unrevoked {
                self.set_duty(id, now);
            }
        }
    }

    /// Frees the members' partitions. The next assignment shares them out.
    fn remove<'a, W>(
        &mut self,
        ids: impl IntoIterator<Item = &'a StrBytes>,
        notes: Vec<Note>,
        step: &mut Step<'_, W>,
    ) -> Result<(), ErrorCode> {
        let mut next = self.state.clone();
        ids.into_iter().for_each(|id| next.remove(id));
        next.begin_epoch();
        if next.members().is_empty() {
            next.assign(step.image, step.settings);
        }
        self.adopt(next, step)
            .map_err(|refusal| refusal.error_code())?;
        step.notes.extend(notes);
        Ok(())
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.sessions
            .next()
            .into_iter()
            .chain(self.duties.next())
            .min()
    }

    /// Removes members whose deadlines are due, many in one epoch.
    pub fn expire_next<W>(&mut self, step: &mut Step<'_, W>) {
        let is_session = self.sessions.next() == self.next_deadline();
        let timers: fn(&mut Self) -> &mut Deadlines = match is_session {
            true => |group| &mut group.sessions,
            false => |group| &mut group.duties,
        };
        let due = std::iter::from_fn(|| timers(self).pop_due(step.now));
        let ids = Vec::from_iter(due.take(REMOVALS_PER_BATCH_MAX));
        let members = ids
            .iter()
            .filter_map(|id| self.state.members().get_key_value(id));
        let notes = members.map(|(id, member)| {
            let allowed = duration(member.profile.rebalance_timeout_ms);
            let (cause, timeout) = match member.current.progress {
                _ if is_session => (
                    Cause::SessionExpired,
                    session_timeout(member, step.settings),
                ),
                Progress::Unrevoked => (Cause::MissedRevocation, allowed),
                _ => (Cause::MissedJoin, allowed),
            };
            Note::new(cause, Some(member.name(id))).after(timeout)
        });
        let notes = notes.collect();
        if self.remove(&ids, notes, step).is_err() {
            for id in &ids {
                timers(self).set(id, step.now + RETRY_INTERVAL);
            }
        }
    }
}

fn session_timeout(member: &Member, settings: &GroupSettings) -> Duration {
    let classic = member.profile.classic.as_ref();
    let own = classic.map(|terms| duration(terms.session_timeout_ms));
    own.unwrap_or(settings.consumer_session_timeout)
}

fn check_epoch(member: &Member, epoch: i32) -> Result<(), ErrorCode> {
    match member.profile.classic {
        _ if epoch == member.current.epoch => Ok(()),
        Some(_) => Err(ErrorCode::IllegalGeneration),
        None => Err(ErrorCode::StaleMemberEpoch),
    }
}

/// A copy of the id that a member gave, or else a new one, spelled as Kafka spells all its ids.
fn member_id(given: &str, random: u128) -> StrBytes {
    match given {
        "" => TopicId::from_random(random).to_string().into(),
        _ => text(given),
    }
}
