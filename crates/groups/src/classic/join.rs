//! JoinGroup: who gets in, and whether that takes a rebalance.

use std::time::Duration;

use bytes::Bytes;
use highwater_metadata::groups::Cause;
use highwater_protocol::messages::join_group_response::JoinGroupResponseMember;
use highwater_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use highwater_protocol::{ErrorCode, StrBytes, text};

use super::roster::{Member, Terms};
use super::{ClassicGroup, State};
use crate::context::{Step, duration};
use crate::record::Protocol;
use crate::{Context, Response, refuse};

const REBALANCE_TIMEOUT_SINCE: i16 = 1;
const MEMBER_ID_REQUIRED_SINCE: i16 = 4;
const SKIP_ASSIGNMENT_SINCE: i16 = 9;

const GROUP_PENDING_MAX: usize = 1_000;
const MEMBER_ID_PREFIX_BYTES_MAX: usize = 1_024;
/// A newcomer cannot heartbeat while its join waits, so this stands in for its session.
const NEW_MEMBER_TIMEOUT: Duration = Duration::from_secs(300);

pub(crate) struct JoinWaiter<W> {
    pub handle: W,
    pub version: i16,
}

impl<W> JoinWaiter<W> {
    pub fn answer(self, response: JoinGroupResponse, step: &mut Step<'_, W>) {
        step.responses.push((self.handle, Response::Join(response)));
    }

    pub fn refuse(self, member_id: StrBytes, error: ErrorCode, step: &mut Step<'_, W>) {
        let response = refuse::join_as(member_id, self.version, error);
        self.answer(response, step);
    }

    /// Whether this join is only to be given a member id, with which it must come back.
    pub fn needs_member_id(&self, request: &JoinGroupRequest) -> bool {
        self.version >= MEMBER_ID_REQUIRED_SINCE
            && request.member_id.is_empty()
            && request.group_instance_id.is_none()
    }
}

impl<W> ClassicGroup<W> {
    pub fn join(
        &mut self,
        context: &Context<'_>,
        request: &JoinGroupRequest,
        waiter: JoinWaiter<W>,
        step: &mut Step<'_, W>,
    ) {
        let id = text(&request.member_id);
        let instance_id = request.group_instance_id.as_ref();

        if !self.has_room_for(&id, step.settings.group_size_max) {
            if self.roster.get(&id).is_some() {
                step.notes.push(self.note(Cause::GroupFull, &id));
            }
            self.remove(&id, step);
            waiter.refuse(StrBytes::new(), ErrorCode::GroupMaxSizeReached, step);
            self.complete_join_if_all_joined(step);
        } else if !self.is_compatible(request) {
            waiter.refuse(id, ErrorCode::InconsistentGroupProtocol, step);
        } else if id.is_empty() {
            self.join_without_id(context, request, waiter, step);
        } else if !self.pending.contains(&id) {
            match self.roster.identify(&id, instance_id).cloned() {
                Ok(member) => self.rejoin(member, request, waiter, step),
                Err(error) => waiter.refuse(id, error, step),
            }
        } else if instance_id.is_some() {
            // Only dynamic members are ever pending. Kafka has no better code for this.
            waiter.refuse(StrBytes::new(), ErrorCode::UnknownServerError, step);
        } else {
            self.pending.remove(&id);
            self.add(id, context, request, waiter, step);
        }
    }

    fn has_room_for(&self, id: &StrBytes, size_max: usize) -> bool {
        match self.state {
            State::Empty => true,
            // Counting only those who have joined lets an oversized group shrink to the limit.
            State::PreparingRebalance { .. } => {
                self.joining.contains_key(id) || self.joining.len() < size_max
            }
            State::CompletingRebalance | State::Stable => {
                self.roster.get(id).is_some() || self.roster.len() < size_max
            }
        }
    }

    fn is_compatible(&self, request: &JoinGroupRequest) -> bool {
        let type_fits = match self.state {
            State::Empty => !request.protocol_type.is_empty(),
            _ => request.protocol_type == self.protocol_type,
        };
        let mut protocols = request.protocols.iter();
        type_fits && protocols.any(|protocol| self.roster.all_support(&protocol.name))
    }

    fn join_without_id(
        &mut self,
        context: &Context<'_>,
        request: &JoinGroupRequest,
        waiter: JoinWaiter<W>,
        step: &mut Step<'_, W>,
    ) {
        let instance_id = request.group_instance_id.as_ref();
        let id = member_id(
            instance_id.map_or(context.client_id, |id| id),
            context.random,
        );

        if waiter.needs_member_id(request) {
            // The id that loses its place is told that it is unknown, and asks for another.
            if self.pending.len() >= GROUP_PENDING_MAX {
                self.pending.pop_next();
            }
            self.pending
                .set(&id, step.now + duration(request.session_timeout_ms));
            waiter.refuse(id, ErrorCode::MemberIdRequired, step);
        } else if let Some(old) = instance_id.and_then(|id| self.roster.instance(id)).cloned() {
            let new = Member {
                id,
                terms: terms(request, context.version),
                is_new: false,
                ..old.clone()
            };
            self.replace_instance(old, new, waiter, step);
        } else {
            self.add(id, context, request, waiter, step);
        }
    }

    fn add(
        &mut self,
        id: StrBytes,
        context: &Context<'_>,
        request: &JoinGroupRequest,
        waiter: JoinWaiter<W>,
        step: &mut Step<'_, W>,
    ) {
        if self.roster.is_empty() {
            self.protocol_type = text(&request.protocol_type);
            self.leader = id.clone();
        }
        if let State::PreparingRebalance {
            gathering: Some(gathering),
            ..
        } = &mut self.state
        {
            gathering.someone_arrived = true;
        }
        self.roster.insert(Member {
            id: id.clone(),
            instance_id: request.group_instance_id.as_deref().map(text),
            client_id: text(context.client_id),
            client_host: text(context.client_host),
            terms: terms(request, context.version),
            assignment: Bytes::new(),
            is_new: true,
        });
        self.sessions.set(&id, step.now + NEW_MEMBER_TIMEOUT);
        let note = self.note(Cause::Joined, &id);
        step.notes.push(note.saying(request.reason.as_deref()));
        self.await_generation(id, waiter, step);
    }

    fn rejoin(
        &mut self,
        member: Member,
        request: &JoinGroupRequest,
        waiter: JoinWaiter<W>,
        step: &mut Step<'_, W>,
    ) {
        let (id, terms) = (member.id.clone(), terms(request, waiter.version));
        let unchanged = member.terms.protocols == terms.protocols;
        let only_missed_the_answer = match self.state {
            State::CompletingRebalance => unchanged,
            // The leader rejoins to act on what only it watches, such as new partitions.
            State::Stable => unchanged && id != self.leader,
            State::Empty | State::PreparingRebalance { .. } => false,
        };

        if only_missed_the_answer {
            let response = self.joined(&id, waiter.version);
            waiter.answer(response, step);
        } else {
            if let Some(cause) = self.cause_of_rejoin(&member, &terms, step.image) {
                let note = self.note(cause, &id);
                step.notes.push(note.saying(request.reason.as_deref()));
            }
            self.roster.insert(Member { terms, ..member });
            self.await_generation(id, waiter, step);
        }
    }

    /// Gives a restarted static member its predecessor's place, without a rebalance if it can.
    fn replace_instance(
        &mut self,
        old: Member,
        new: Member,
        waiter: JoinWaiter<W>,
        step: &mut Step<'_, W>,
    ) {
        let (old_id, new_id, old_leader) = (old.id.clone(), new.id.clone(), self.leader.clone());
        self.swap(&old_id, new);

        let carries_on = self.state == State::Stable && self.roster.vote() == self.protocol;
        if carries_on && let Err(error) = self.store(|member| member.assignment.clone(), step) {
            self.swap(&new_id, old);
            let response = self.generation_without_members(&StrBytes::new(), waiter.version);
            return waiter.answer(response.with_error_code(error.code()), step);
        }

        self.dismiss(&old_id, &old_id, ErrorCode::FencedInstanceId, step);
        self.renew_session(&new_id, step.now);
        let note = self.note(Cause::Restarted, &new_id);
        step.notes.push(note.rebalancing(!carries_on));
        if !carries_on {
            return self.await_generation(new_id, waiter, step);
        }

        // A stable group would ignore a new assignment, so the leader must not compute one.
        // One too old to be told so is left to believe that its former self still leads.
        let response = if waiter.version >= SKIP_ASSIGNMENT_SINCE {
            let response = self.joined(&new_id, waiter.version);
            response.with_skip_assignment(new_id == self.leader)
        } else {
            let response = self.generation_without_members(&new_id, waiter.version);
            response.with_leader(old_leader)
        };
        waiter.answer(response, step);
    }

    fn swap(&mut self, outgoing: &StrBytes, incoming: Member) {
        if self.leader == *outgoing {
            self.leader = incoming.id.clone();
        }
        self.roster.remove(outgoing);
        self.roster.insert(incoming);
    }

    fn await_generation(&mut self, id: StrBytes, waiter: JoinWaiter<W>, step: &mut Step<'_, W>) {
        if let Some(superseded) = self.joining.insert(id.clone(), waiter) {
            superseded.refuse(id, ErrorCode::RebalanceInProgress, step);
        }
        self.rebalance(step);
    }

    /// Tells a member of the current generation. Only the leader learns who else is in it.
    pub(super) fn joined(&self, id: &StrBytes, version: i16) -> JoinGroupResponse {
        let response = self.generation_without_members(id, version);
        if *id != self.leader {
            return response;
        }
        let members = self.roster.iter().map(|member| {
            JoinGroupResponseMember::default()
                .with_member_id(member.id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_metadata(member.metadata(&self.protocol))
        });
        response.with_members(members.collect())
    }

    fn generation_without_members(&self, id: &StrBytes, version: i16) -> JoinGroupResponse {
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(refuse::protocol_name(&self.protocol, version))
            .with_leader(self.leader.clone())
            .with_member_id(id.clone())
    }
}

fn member_id(prefix: &str, random: u128) -> StrBytes {
    let prefix = &prefix[..prefix.floor_char_boundary(MEMBER_ID_PREFIX_BYTES_MAX)];
    let unique = uuid::Builder::from_random_bytes(random.to_be_bytes()).into_uuid();
    StrBytes::from_string(format!("{prefix}-{unique}"))
}

fn terms(request: &JoinGroupRequest, version: i16) -> Terms {
    Terms {
        session_timeout_ms: request.session_timeout_ms,
        rebalance_timeout_ms: rebalance_timeout_ms(request, version),
        protocols: Protocol::offered(request),
    }
}

pub(crate) fn rebalance_timeout_ms(request: &JoinGroupRequest, version: i16) -> i32 {
    match version {
        REBALANCE_TIMEOUT_SINCE.. => request.rebalance_timeout_ms,
        _ => request.session_timeout_ms,
    }
}
