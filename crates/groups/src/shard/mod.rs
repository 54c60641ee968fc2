//! The coordinator of the groups that one partition of `__consumer_offsets` holds.

mod groups;
mod offsets;

use std::collections::BTreeSet;
use std::mem;
use std::time::Instant;

use highwater_protocol::messages::describe_groups_response::DescribedGroup;
use highwater_protocol::messages::list_groups_response::ListedGroup;
use highwater_protocol::messages::{
    GroupId, HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, LeaveGroupRequest,
    LeaveGroupResponse, ListGroupsRequest, SyncGroupRequest,
};
use highwater_protocol::{ErrorCode, StrBytes, text};

use crate::classic::{ClassicGroup, JoinWaiter, leave_unknown_group};
use crate::context::Step;
use crate::record::{Record, STRING_BYTES_MAX};
use crate::{Context, GroupSettings, Journal, RecordError, Response, precheck, refuse};
use groups::Groups;

const DESCRIBE_NOT_FOUND_SINCE: i16 = 6;
const SHARD_PENDING_MAX: usize = 10_000;

/// `W` is the broker's handle on a join or sync that waits for its answer.
///
/// Replay the partition, call [`loaded`](Self::loaded), and then serve requests. Any call that
/// takes `&mut self` may make responses due and may move [`next_deadline`](Self::next_deadline).
pub struct Shard<W> {
    settings: GroupSettings,
    groups: Groups<W>,
    responses: Vec<(W, Response)>,
    /// The time of the last load, commit or expiry, for the one call that is not told the time.
    clock: Option<Instant>,
}

impl<W> Shard<W> {
    pub fn new(settings: GroupSettings) -> Self {
        Self {
            settings,
            groups: Groups::new(),
            responses: Vec::new(),
            clock: None,
        }
    }

    /// Applies the next record of the log. One that cannot be read changes nothing.
    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), RecordError> {
        match Record::decode(key, value)? {
            Record::Offset {
                group,
                topic,
                index,
                value,
            } => self.groups.replay(&group, |group| match value {
                Some(offset) => group.offsets.insert(topic, index, offset),
                None => group.offsets.remove(&topic, index),
            }),
            Record::Group { group: id, value } => self.groups.replay(&id, |group| {
                group.membership = match value {
                    Some(stored) => ClassicGroup::restore(id.clone(), stored),
                    None => ClassicGroup::new(id.clone()),
                };
            }),
        }
        Ok(())
    }

    /// Ends the replay, and starts the sessions of the members that it found.
    pub fn loaded(&mut self, now: Instant) {
        self.clock = Some(now);
        let size_max = self.settings.group_size_max;
        for id in self.groups.ids() {
            self.groups
                .update(&id, now, |group| group.membership.resume(now, size_max));
        }
    }

    pub fn join(
        &mut self,
        context: &Context<'_>,
        request: JoinGroupRequest,
        waiter: W,
        journal: &mut dyn Journal,
    ) {
        let waiter = JoinWaiter {
            handle: waiter,
            version: context.version,
        };
        if let Err(error) = self.admit_join(&request, &waiter) {
            let response = refuse::join(&request, context.version, error);
            return self
                .responses
                .push((waiter.handle, Response::Join(response)));
        }

        self.groups.create_if_absent(&request.group_id);
        let (now, wall_clock_ms) = (context.now, context.wall_clock_ms);
        self.step(
            &request.group_id,
            now,
            wall_clock_ms,
            journal,
            |group, step| {
                group.join(context, &request, waiter, step);
            },
        );
    }

    fn admit_join(
        &self,
        request: &JoinGroupRequest,
        waiter: &JoinWaiter<W>,
    ) -> Result<(), ErrorCode> {
        precheck::join(request, &self.settings)?;
        if !request.member_id.is_empty() && self.groups.get(&request.group_id).is_none() {
            return Err(ErrorCode::UnknownMemberId);
        }
        if waiter.needs_member_id(request) && self.groups.pending_count() >= SHARD_PENDING_MAX {
            // This code makes clients back off and ask the same coordinator again.
            return Err(ErrorCode::CoordinatorLoadInProgress);
        }
        Ok(())
    }

    pub fn sync(
        &mut self,
        context: &Context<'_>,
        request: SyncGroupRequest,
        waiter: W,
        journal: &mut dyn Journal,
    ) {
        let id = &request.group_id;
        let found = self.groups.get(id).ok_or(ErrorCode::UnknownMemberId);
        if let Err(error) = precheck::group_id(id).and(found) {
            return self
                .responses
                .push((waiter, Response::Sync(refuse::sync(error))));
        }
        self.step(
            id,
            context.now,
            context.wall_clock_ms,
            journal,
            |group, step| {
                group.sync(&request, waiter, step);
            },
        );
    }

    pub fn heartbeat(
        &mut self,
        context: &Context<'_>,
        request: HeartbeatRequest,
    ) -> HeartbeatResponse {
        let outcome = precheck::group_id(&request.group_id).and_then(|()| {
            let outcome = self.groups.update(&request.group_id, context.now, |group| {
                group.membership.heartbeat(&request, context.now)
            });
            outcome.unwrap_or(Err(ErrorCode::UnknownMemberId))
        });
        outcome.map_or_else(refuse::heartbeat, |()| HeartbeatResponse::default())
    }

    pub fn leave(
        &mut self,
        context: &Context<'_>,
        request: LeaveGroupRequest,
        journal: &mut dyn Journal,
    ) -> LeaveGroupResponse {
        let id = &request.group_id;
        if let Err(error) = precheck::group_id(id) {
            return refuse::leave(error);
        }
        let response = self.step(
            id,
            context.now,
            context.wall_clock_ms,
            journal,
            |group, step| group.leave(&request, context.version, step),
        );
        response.unwrap_or_else(|| leave_unknown_group(&request, context.version))
    }

    /// Leaves the authorized operations for the broker to fill in.
    pub fn describe(&self, context: &Context<'_>, group_id: &str) -> DescribedGroup {
        if let Some(group) = self.groups.get(group_id) {
            return group.membership.describe();
        }

        let dead = DescribedGroup::default()
            .with_group_id(GroupId(text(group_id)))
            .with_group_state(StrBytes::from_static_str("Dead"));
        if context.version < DESCRIBE_NOT_FOUND_SINCE {
            return dead;
        }
        let message = format!("Group {group_id} not found.");
        let message = &message[..message.floor_char_boundary(STRING_BYTES_MAX)];
        dead.with_error_code(ErrorCode::GroupIdNotFound.code())
            .with_error_message(Some(text(message)))
    }

    pub fn list(&self, request: &ListGroupsRequest) -> Vec<ListedGroup> {
        // As in Kafka, states are trimmed and types are not.
        let states = request.states_filter.iter().map(|state| state.trim());
        let types = request.types_filter.iter().map(|kind| kind.as_str());
        let states: BTreeSet<_> = states.map(str::to_ascii_lowercase).collect();
        let types: BTreeSet<_> = types.map(str::to_ascii_lowercase).collect();
        let passes = |filter: &BTreeSet<String>, value: &str| {
            filter.is_empty() || filter.contains(&value.to_ascii_lowercase())
        };

        let groups = self.groups.iter().map(|group| group.membership.listed());
        groups
            .filter(|group| {
                passes(&states, &group.group_state) && passes(&types, &group.group_type)
            })
            .collect()
    }

    /// When [`expire`](Self::expire) next has work. It may be in the past.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.groups.next_deadline()
    }

    /// Acts on every timeout that has run out.
    pub fn expire(&mut self, now: Instant, wall_clock_ms: i64, journal: &mut dyn Journal) {
        self.clock = Some(now);
        while let Some(id) = self.groups.pop_timed_out(now) {
            self.step(&id, now, wall_clock_ms, journal, ClassicGroup::expire_next);
        }
        self.groups.drop_vacant(now, journal);
    }

    pub fn take_responses(&mut self) -> Vec<(W, Response)> {
        mem::take(&mut self.responses)
    }

    /// Lets a group, if it exists, handle one event.
    fn step<T>(
        &mut self,
        id: &str,
        now: Instant,
        wall_clock_ms: i64,
        journal: &mut dyn Journal,
        handle: impl FnOnce(&mut ClassicGroup<W>, &mut Step<'_, W>) -> T,
    ) -> Option<T> {
        let mut step = Step {
            now,
            wall_clock_ms,
            settings: &self.settings,
            journal,
            responses: &mut self.responses,
        };
        self.groups
            .update(id, now, |group| handle(&mut group.membership, &mut step))
    }
}
