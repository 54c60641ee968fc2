//! The coordinator of the groups that one partition of `__consumer_offsets` holds.

mod consumers;
mod deletion;
mod effort;
mod groups;
mod inherited;
mod load;
mod offsets;
mod own_settings;
mod status;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_metadata::Image;
use highwater_protocol::messages::describe_groups_response::DescribedGroup;
use highwater_protocol::messages::list_groups_response::ListedGroup;
use highwater_protocol::messages::{
    GroupId, HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, LeaveGroupRequest,
    LeaveGroupResponse, ListGroupsRequest, SyncGroupRequest,
};
use highwater_protocol::{ErrorCode, NodeId, StrBytes, text};

use crate::classic::{JoinWaiter, leave_unknown_group};
use crate::context::Step;
use crate::membership::Membership;
use crate::record::STRING_BYTES_MAX;
use crate::{Context, GroupSettings, Journal, Moment, RebalanceCounts, Response, precheck, refuse};
use groups::Groups;
pub use inherited::SourceOffset;
use transactions::OpenTransactions;

const DESCRIBE_NOT_FOUND_SINCE: i16 = 6;
const SHARD_PENDING_MAX: usize = 10_000;
const TIMEOUTS_PER_STEP_MAX: usize = 100;

/// `W` is the broker's handle on a join or sync that waits for its answer.
///
/// Replay the partition, call [`loaded`](Self::loaded), and then serve requests. Any call that
/// takes `&mut self` may make responses due and may move [`next_deadline`](Self::next_deadline).
pub struct Shard<W> {
    settings: GroupSettings,
    assignment_interval: Duration,
    /// Whose live settings apply.
    broker: Option<NodeId>,
    /// Kept until the replay ends, when the sessions start.
    image_at_load: Option<Image>,
    groups: Groups<W>,
    transactions: OpenTransactions,
    responses: Vec<(W, Response)>,
    /// What the replay has found so far, apart from offsets.
    found: BTreeMap<StrBytes, load::LoadedGroup>,
    loaded_at: Option<Instant>,
}

impl<W> Shard<W> {
    pub fn new(settings: GroupSettings) -> Self {
        Self {
            groups: Groups::new(settings.retention_check_interval),
            transactions: OpenTransactions::default(),
            settings,
            assignment_interval: Duration::ZERO,
            broker: None,
            image_at_load: None,
            responses: Vec::new(),
            found: BTreeMap::new(),
            loaded_at: None,
        }
    }

    /// Sets the least time between two assignments of one consumer group (KIP-1263), so that
    /// members who come or go together share one. A group's first member never waits.
    pub fn with_assignment_interval(mut self, interval: Duration) -> Self {
        self.assignment_interval = interval;
        self
    }

    /// Has it count its groups' rebalances there.
    pub fn with_rebalance_counts(mut self, counts: Arc<RebalanceCounts>) -> Self {
        self.groups.rebalances.counts = counts;
        self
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
        self.step(
            &request.group_id,
            context.moment(),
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
        self.step(id, context.moment(), journal, |group, step| {
            group.sync(&request, waiter, step);
        });
    }

    pub fn heartbeat(
        &mut self,
        context: &Context<'_>,
        request: HeartbeatRequest,
    ) -> HeartbeatResponse {
        let outcome = precheck::group_id(&request.group_id).and_then(|()| {
            let outcome = self.groups.update(&request.group_id, context.now, |group| {
                group.membership.heartbeat(&request, context)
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
        let response = self.step(id, context.moment(), journal, |group, step| {
            group.leave(&request, context.version, step)
        });
        response.unwrap_or_else(|| leave_unknown_group(&request, context.version))
    }

    /// Leaves the authorized operations for the broker to fill in.
    pub fn describe(&self, context: &Context<'_>, group_id: &str) -> DescribedGroup {
        let group = self.groups.get(group_id);
        if let Some(Membership::Classic(group)) = group.map(|group| &group.membership) {
            return group.describe();
        }

        let dead = DescribedGroup::default()
            .with_group_id(GroupId(text(group_id)))
            .with_group_state(StrBytes::from_static_str("Dead"));
        if context.version < DESCRIBE_NOT_FOUND_SINCE {
            return dead;
        }
        let message = match group {
            Some(_) => format!("Group {group_id} is not a classic group."),
            None => format!("Group {group_id} not found."),
        };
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
    pub fn expire(&mut self, moment: Moment<'_>, journal: &mut dyn Journal) {
        while self.expire_next(moment, journal) {}
    }

    /// Acts on a bounded number of them, so that requests can be served in between.
    pub fn expire_some(&mut self, moment: Moment<'_>, journal: &mut dyn Journal) {
        for _ in 0..TIMEOUTS_PER_STEP_MAX {
            if !self.expire_next(moment, journal) {
                break;
            }
        }
    }

    /// Tells whether anything was due.
    fn expire_next(&mut self, moment: Moment<'_>, journal: &mut dyn Journal) -> bool {
        if let Some(id) = self.groups.pop_timed_out(moment.now) {
            self.step(&id, moment, journal, Membership::expire_next);
        } else if let Some(id) = self.groups.pop_due_for_check(moment.now) {
            self.expire_offsets(&id, moment, journal);
        } else if let Some(id) = self.groups.pop_due_to_drop(moment.now) {
            if self.drop_group(&id, journal).is_err() {
                self.groups.check_later(&id, moment.now);
            }
        } else {
            return false;
        }
        true
    }

    pub fn take_responses(&mut self) -> Vec<(W, Response)> {
        mem::take(&mut self.responses)
    }

    /// Lets a group, if it exists, handle one event.
    fn step<T>(
        &mut self,
        id: &str,
        moment: Moment<'_>,
        journal: &mut dyn Journal,
        handle: impl FnOnce(&mut Membership<W>, &mut Step<'_, W>) -> T,
    ) -> Option<T> {
        let settings = own_settings::of_group(&self.settings, moment.image, id);
        let assignment_interval = self.assignment_interval_of(id, moment.image);
        let mut step = Step {
            now: moment.now,
            wall_clock_ms: moment.wall_clock_ms,
            image: moment.image,
            settings: &settings,
            assignment_interval,
            journal,
            responses: &mut self.responses,
            notes: Vec::new(),
        };
        let (outcome, id, standings) = self.groups.update(id, moment.now, |group| {
            let before = group.membership.standing();
            let outcome = handle(&mut group.membership, &mut step);
            let after = group.membership.standing();
            (outcome, group.membership.id().clone(), [before, after])
        })?;
        let time = (moment.now, moment.wall_clock_ms);
        (self.groups.rebalances).record(&id, standings, step.notes, time);
        Some(outcome)
    }
}
