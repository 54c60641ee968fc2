//! Members that speak the classic protocol to a consumer group.
//!
//! A join is such a member's step of reconciliation, its generation is its epoch, and a sync
//! fetches its assignment. It is never told that it leads, and never waits for the others.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use highwater_metadata::Image;
use highwater_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};
use highwater_protocol::{ErrorCode, StrBytes, text};

use super::reconcile::Report;
use super::state::Member;
use super::{ConsumerGroup, member_id};
use crate::classic::{JoinWaiter, cause_of_leaving, judge_each, rebalance_timeout_ms};
use crate::context::{Step, duration};
use crate::rebalances::Note;
use crate::record::embedded::{Assignment, CONSUMER, Subscription};
use crate::record::{ClassicTerms, Profile, Progress, Protocol};
use crate::{Context, refuse};

impl ConsumerGroup {
    pub fn classic_join<W>(
        &mut self,
        context: &Context<'_>,
        request: &JoinGroupRequest,
        waiter: &JoinWaiter<W>,
        step: &mut Step<'_, W>,
    ) -> Result<JoinGroupResponse, ErrorCode> {
        let id = member_id(&request.member_id, context.random);
        let instance_id = request.group_instance_id.as_ref();
        if instance_id.is_some() && !request.member_id.is_empty() {
            self.identify(&id, instance_id)?;
        }
        let admitted = self.admit(&id, instance_id, step.settings);
        let (next, member) = admitted.map_err(|refusal| refusal.error_code())?;

        let is_welcome =
            step.settings.upgrades || step.settings.downgrades || member.profile.classic.is_some();
        let favourite = request
            .protocols
            .first()
            .filter(|_| is_welcome && self.is_compatible(request));
        let favourite = favourite.ok_or(ErrorCode::InconsistentGroupProtocol)?;
        if waiter.needs_member_id(request) {
            return Ok(refuse::join_as(
                id,
                waiter.version,
                ErrorCode::MemberIdRequired,
            ));
        }

        let subscription = Subscription::decode(&favourite.metadata, step.image);
        let subscription = subscription.map_err(|_| ErrorCode::InconsistentGroupProtocol)?;
        let profile = Arc::new(Profile {
            instance_id: instance_id
                .map(|id| text(id))
                .or(member.profile.instance_id.clone()),
            rack_id: subscription.rack_id,
            client_id: text(context.client_id),
            client_host: text(context.client_host),
            topics: subscription.topics,
            rebalance_timeout_ms: rebalance_timeout_ms(request, context.version),
            classic: Some(ClassicTerms {
                session_timeout_ms: request.session_timeout_ms,
                protocols: Protocol::offered(request),
            }),
            ..Profile::default()
        });
        let report = Report {
            profile,
            owned: Some(&subscription.owned),
            reason: request.reason.as_deref(),
        };
        let member = self.hear(next, &id, member, report, step);
        let member = member.map_err(|refusal| refusal.error_code())?;

        self.renew_session(&id, step.now, step.settings);
        self.set_duty(&id, step.now);
        Ok(JoinGroupResponse::default()
            .with_member_id(id)
            .with_generation_id(member.current.epoch)
            .with_protocol_type(Some(StrBytes::from_static_str(CONSUMER)))
            .with_protocol_name(Some(text(&favourite.name))))
    }

    /// The classic members must share an assignor, in case the group becomes theirs again.
    fn is_compatible(&self, request: &JoinGroupRequest) -> bool {
        let mut offered = request.protocols.iter();
        request.protocol_type.as_str() == CONSUMER
            && offered.any(|protocol| self.state.do_all_classic_members_support(&protocol.name))
    }

    fn check_classic(
        &self,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
        generation: i32,
    ) -> Result<(Member, ClassicTerms), ErrorCode> {
        let (_, member) = self.identify(id, instance_id)?;
        let terms = member
            .profile
            .classic
            .clone()
            .ok_or(ErrorCode::UnknownMemberId)?;
        super::check_epoch(member, generation).map(|()| (member.clone(), terms))
    }

    pub fn classic_sync<W>(
        &mut self,
        request: &SyncGroupRequest,
        step: &mut Step<'_, W>,
    ) -> Result<SyncGroupResponse, ErrorCode> {
        let (id, instance_id) = (&request.member_id, request.group_instance_id.as_ref());
        let (member, terms) = self.check_classic(id, instance_id, request.generation_id)?;

        let favourite = terms.protocols.first().map(|protocol| &protocol.name);
        if request
            .protocol_type
            .as_deref()
            .is_some_and(|kind| kind != CONSUMER)
            || request
                .protocol_name
                .as_ref()
                .is_some_and(|name| Some(name) != favourite)
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        // A member that has partitions to revoke learns which from this very answer.
        if member.current.epoch != self.state.assignment_epoch
            && member.current.progress != Progress::Unrevoked
        {
            return Err(ErrorCode::RebalanceInProgress);
        }

        let assignment = embedded_assignment(&member, &terms, step.image)?;
        self.duties.remove(id);
        self.renew_session(id, step.now, step.settings);
        Ok(SyncGroupResponse::default()
            .with_protocol_type(request.protocol_type.clone())
            .with_protocol_name(request.protocol_name.clone())
            .with_assignment(assignment))
    }

    pub fn classic_heartbeat(
        &mut self,
        request: &HeartbeatRequest,
        context: &Context<'_>,
    ) -> Result<(), ErrorCode> {
        let (id, instance_id) = (text(&request.member_id), request.group_instance_id.as_ref());
        let (member, terms) = self.check_classic(&id, instance_id, request.generation_id)?;
        self.sessions
            .set(&id, context.now + duration(terms.session_timeout_ms));

        let can_move = match member.current.progress {
            Progress::Stable => false,
            Progress::Unrevoked => true,
            Progress::Unreleased => !self.state.is_kept_waiting(&member),
        };
        // Its join is what brings an assignment about, if no other member's heartbeat does.
        let is_assignment_due = self.may_assign(context.now)
            && (self.state.is_assigning() || self.state.have_topics_changed(context.image));
        if !can_move && !is_assignment_due && member.current.epoch == self.state.assignment_epoch {
            return Ok(());
        }
        if !self.duties.contains(&id) {
            self.set_duty(&id, context.now);
        }
        Err(ErrorCode::RebalanceInProgress)
    }

    /// An operator may remove members of either protocol this way.
    pub fn classic_leave<W>(
        &mut self,
        request: &LeaveGroupRequest,
        version: i16,
        step: &mut Step<'_, W>,
    ) -> LeaveGroupResponse {
        let (mut leavers, mut notes) = (BTreeSet::new(), Vec::new());
        let response = judge_each(request, version, |identity| {
            let (id, member) = match identity.group_instance_id.as_ref() {
                Some(instance_id) if identity.member_id.is_empty() => self
                    .state
                    .instance(instance_id)
                    .ok_or(ErrorCode::UnknownMemberId)?,
                instance_id => self.identify(&identity.member_id, instance_id)?,
            };
            if leavers.insert(id.clone()) {
                let note = Note::new(cause_of_leaving(identity), Some(member.name(id)));
                notes.push(note.saying(identity.reason.as_deref()));
            }
            Ok(())
        });
        if leavers.is_empty() {
            return response;
        }
        self.remove(&leavers, notes, step)
            .map_or_else(refuse::leave, |()| response)
    }
}

/// The member's partitions, in the version of the format that it subscribed in.
pub(super) fn embedded_assignment(
    member: &Member,
    terms: &ClassicTerms,
    image: &Image,
) -> Result<Bytes, ErrorCode> {
    let favourite = terms.protocols.first();
    let subscription =
        favourite.and_then(|protocol| Subscription::decode(&protocol.metadata, image).ok());
    let version = subscription.map_or(0, |subscription| subscription.version);
    Ok(Assignment::encode(
        member.current.assigned.keys(),
        version,
        image,
    )?)
}
