//! LeaveGroup: members depart, or an operator removes them.

use std::collections::BTreeSet;

use highwater_metadata::groups::Cause;
use highwater_protocol::messages::leave_group_request::MemberIdentity;
use highwater_protocol::messages::leave_group_response::MemberResponse;
use highwater_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};
use highwater_protocol::{ErrorCode, StrBytes};

use super::{ClassicGroup, State};
use crate::context::Step;
use crate::refuse;

const MANY_MEMBERS_SINCE: i16 = 3;

impl<W> ClassicGroup<W> {
    pub fn leave(
        &mut self,
        request: &LeaveGroupRequest,
        version: i16,
        step: &mut Step<'_, W>,
    ) -> LeaveGroupResponse {
        let (mut leavers, mut notes) = (BTreeSet::new(), Vec::new());
        let response = judge_each(request, version, |identity| {
            let id = self.find_leaver(identity, &leavers)?;
            let note = self.note(cause_of_leaving(identity), &id);
            notes.push(note.saying(identity.reason.as_deref()));
            leavers.insert(id);
            Ok(())
        });
        if leavers.is_empty() {
            return response;
        }

        // The record comes first, so that a refusal leaves the group as it was.
        let empties = leavers.len() == self.roster.len() + self.pending.len()
            && !matches!(
                self.state,
                State::Empty
                    | State::PreparingRebalance {
                        gathering: Some(_),
                        ..
                    }
            );
        if empties && let Err(error) = self.store_empty(step) {
            return refuse::leave(error);
        }

        if self.state != State::Empty {
            step.notes.extend(notes);
        }
        for id in &leavers {
            self.remove(id, step);
        }
        if empties {
            self.become_empty(step.wall_clock_ms);
        } else if self.state != State::Empty {
            self.rebalance(step);
        }
        response
    }

    fn find_leaver(
        &self,
        identity: &MemberIdentity,
        gone: &BTreeSet<StrBytes>,
    ) -> Result<StrBytes, ErrorCode> {
        let (id, instance_id) = (&identity.member_id, identity.group_instance_id.as_ref());
        if self.pending.contains(id) && !gone.contains(id) {
            return Ok(id.clone());
        }

        let member = match instance_id {
            Some(instance_id) => self.roster.instance(instance_id),
            None => self.roster.get(id),
        };
        match member.filter(|member| !gone.contains(&member.id)) {
            // An operator names a static member by its instance id alone.
            Some(member) if id.is_empty() || member.id == *id => Ok(member.id.clone()),
            Some(_) => Err(ErrorCode::FencedInstanceId),
            None => Err(ErrorCode::UnknownMemberId),
        }
    }
}

pub(crate) fn cause_of_leaving(identity: &MemberIdentity) -> Cause {
    match identity.member_id.is_empty() {
        true => Cause::Removed,
        false => Cause::Left,
    }
}

pub(crate) fn leave_unknown_group(request: &LeaveGroupRequest, version: i16) -> LeaveGroupResponse {
    judge_each(request, version, |_| Err(ErrorCode::UnknownMemberId))
}

/// Builds the response from a verdict on each member that the request names, in its order.
pub(crate) fn judge_each(
    request: &LeaveGroupRequest,
    version: i16,
    mut judge: impl FnMut(&MemberIdentity) -> Result<(), ErrorCode>,
) -> LeaveGroupResponse {
    let mut code =
        |identity: &MemberIdentity| judge(identity).err().map_or(0, |error| error.code());
    if version < MANY_MEMBERS_SINCE {
        let identity = MemberIdentity::default().with_member_id(request.member_id.clone());
        return LeaveGroupResponse::default().with_error_code(code(&identity));
    }

    let members = request.members.iter().map(|identity| {
        MemberResponse::default()
            .with_error_code(code(identity))
            .with_member_id(identity.member_id.clone())
            .with_group_instance_id(identity.group_instance_id.clone())
    });
    LeaveGroupResponse::default().with_members(members.collect())
}
