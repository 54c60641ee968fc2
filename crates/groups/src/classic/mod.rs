//! The membership of a classic group, in which one member computes everyone's assignment.
//!
//! A rebalance has two phases. While it is being prepared, members join and wait. Then a new
//! generation begins, and they sync and wait until the leader brings the assignment.
//! Subscriptions and assignments are opaque here, so a cooperative assignor needs only that a
//! member may still commit during the first phase, and that a changed subscription starts another.
//!
//! Invariants:
//! - Every waiter is answered exactly once.
//! - Joins wait only in the first phase, and syncs only in the second.
//! - Every string and byte string kept here is a copy, never a slice of a request.

mod causes;
mod describe;
mod effort;
mod join;
mod leave;
mod migrate;
mod rebalance;
mod retention;
mod roster;
mod stored;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use highwater_protocol::messages::{HeartbeatRequest, OffsetCommitRequest};
use highwater_protocol::{ErrorCode, StrBytes};

use crate::context::{Step, duration};
use crate::deadlines::Deadlines;
use crate::{Response, refuse};
pub(crate) use join::{JoinWaiter, rebalance_timeout_ms};
pub(crate) use leave::{cause_of_leaving, judge_each, leave_unknown_group};
pub(crate) use migrate::Migrant;
use roster::Roster;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Empty,
    PreparingRebalance {
        deadline: Instant,
        gathering: Option<Gathering>,
    },
    CompletingRebalance,
    Stable,
}

/// The wait that lets members who start together share one first rebalance.
#[derive(Clone, Copy, PartialEq)]
struct Gathering {
    /// How much longer new arrivals may prolong it.
    allowance: Duration,
    someone_arrived: bool,
}

pub(crate) struct ClassicGroup<W> {
    id: StrBytes,
    state: State,
    generation: i32,
    /// Empty for a group that has only ever held offsets.
    protocol_type: StrBytes,
    protocol: StrBytes,
    leader: StrBytes,
    roster: Roster,
    sessions: Deadlines,
    /// Member ids that were handed out and have not yet been used to join.
    pending: Deadlines,
    joining: BTreeMap<StrBytes, JoinWaiter<W>>,
    syncing: BTreeMap<StrBytes, W>,
    /// The members of this generation that have yet to sync, and how long they have.
    unsynced: BTreeSet<StrBytes>,
    sync_deadline: Option<Instant>,
    /// The log holds a record of this group.
    is_stored: bool,
    /// When it last became empty.
    emptied_at_ms: Option<i64>,
}

impl<W> ClassicGroup<W> {
    pub fn new(id: StrBytes) -> Self {
        Self {
            id,
            state: State::Empty,
            generation: 0,
            protocol_type: StrBytes::new(),
            protocol: StrBytes::new(),
            leader: StrBytes::new(),
            roster: Roster::default(),
            sessions: Deadlines::default(),
            pending: Deadlines::default(),
            joining: BTreeMap::new(),
            syncing: BTreeMap::new(),
            unsynced: BTreeSet::new(),
            sync_deadline: None,
            is_stored: false,
            emptied_at_ms: None,
        }
    }

    pub fn id(&self) -> &StrBytes {
        &self.id
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    pub fn is_empty(&self) -> bool {
        self.state == State::Empty
    }

    pub fn is_vacant(&self) -> bool {
        self.state == State::Empty && self.pending_count() == 0
    }

    pub fn is_stored(&self) -> bool {
        self.is_stored
    }

    pub fn heartbeat(&mut self, request: &HeartbeatRequest, now: Instant) -> Result<(), ErrorCode> {
        let instance_id = request.group_instance_id.as_ref();
        self.check_current(&request.member_id, instance_id, request.generation_id)?;
        self.renew_session(&request.member_id, now);
        match self.state {
            State::PreparingRebalance { .. } => Err(ErrorCode::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Decides whether the sender may commit. A commit also counts as a heartbeat.
    pub fn admit_commit(
        &mut self,
        request: &OffsetCommitRequest,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        self.check_committer(request)?;
        if self.state == State::CompletingRebalance {
            return Err(ErrorCode::RebalanceInProgress);
        }
        self.renew_session(&request.member_id, now);
        Ok(())
    }

    /// Anyone may commit to an empty group, and only its present generation to any other.
    pub fn check_committer(&self, request: &OffsetCommitRequest) -> Result<(), ErrorCode> {
        let generation = request.generation_id_or_member_epoch;
        if generation < 0 && self.state == State::Empty {
            return Ok(());
        }
        let instance_id = request.group_instance_id.as_ref();
        self.check_current(&request.member_id, instance_id, generation)
    }

    fn check_current(
        &self,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
        generation: i32,
    ) -> Result<(), ErrorCode> {
        self.roster.identify(id, instance_id)?;
        if generation != self.generation {
            return Err(ErrorCode::IllegalGeneration);
        }
        Ok(())
    }

    fn renew_session(&mut self, id: &StrBytes, now: Instant) {
        if let Some(member) = self.roster.get(id) {
            let deadline = now + duration(member.terms.session_timeout_ms);
            self.sessions.set(&member.id, deadline);
        }
    }

    /// Removes a member or a pending id. The caller decides what that means for the others.
    fn remove(&mut self, id: &StrBytes, step: &mut Step<'_, W>) {
        self.dismiss(id, &StrBytes::new(), ErrorCode::UnknownMemberId, step);
        self.roster.remove(id);
        self.pending.remove(id);
        if self.leader == *id {
            let successor = self.roster.iter().next().map(|member| member.id.clone());
            self.leader = successor.unwrap_or_default();
        }
    }

    /// Stops a member's timers and fails its waiting requests, naming it `named` in the answer.
    fn dismiss(
        &mut self,
        id: &StrBytes,
        named: &StrBytes,
        error: ErrorCode,
        step: &mut Step<'_, W>,
    ) {
        self.sessions.remove(id);
        self.unsynced.remove(id);
        if let Some(waiter) = self.joining.remove(id) {
            waiter.refuse(named.clone(), error, step);
        }
        if let Some(waiter) = self.syncing.remove(id) {
            step.responses
                .push((waiter, Response::Sync(refuse::sync(error))));
        }
    }
}
