//! SyncGroup: the leader's assignment is stored, and each member gets its share.

use std::collections::BTreeMap;
use std::mem;

use bytes::Bytes;
use highwater_metadata::groups::Cause;
use highwater_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use highwater_protocol::{ErrorCode, StrBytes, text};

use super::{ClassicGroup, State};
use crate::context::Step;
use crate::rebalances::Note;
use crate::{Response, refuse};

impl<W> ClassicGroup<W> {
    pub fn sync(&mut self, request: &SyncGroupRequest, waiter: W, step: &mut Step<'_, W>) {
        if let Err(error) = self.check_sync(request) {
            return step
                .responses
                .push((waiter, Response::Sync(refuse::sync(error))));
        }

        let id = &request.member_id;
        self.unsynced.remove(id);
        if self.unsynced.is_empty() {
            self.sync_deadline = None;
        }
        if self.state == State::Stable {
            return step
                .responses
                .push((waiter, Response::Sync(self.synced(id))));
        }

        if let Some(superseded) = self.syncing.insert(text(id), waiter) {
            let response = refuse::sync(ErrorCode::RebalanceInProgress);
            step.responses.push((superseded, Response::Sync(response)));
        }
        if *id == self.leader {
            self.adopt_assignment(request, step);
        }
    }

    fn check_sync(&self, request: &SyncGroupRequest) -> Result<(), ErrorCode> {
        let instance_id = request.group_instance_id.as_ref();
        self.check_current(&request.member_id, instance_id, request.generation_id)?;

        let differs = |stated: &Option<StrBytes>, actual: &StrBytes| {
            !actual.is_empty() && stated.as_ref().is_some_and(|stated| stated != actual)
        };
        if differs(&request.protocol_type, &self.protocol_type)
            || differs(&request.protocol_name, &self.protocol)
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        match self.state {
            State::PreparingRebalance { .. } => Err(ErrorCode::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    fn adopt_assignment(&mut self, request: &SyncGroupRequest, step: &mut Step<'_, W>) {
        let shares = request.assignments.iter();
        let shares: BTreeMap<_, _> = shares
            .map(|share| (&share.member_id, Bytes::copy_from_slice(&share.assignment)))
            .collect();
        let share_of = |id: &StrBytes| shares.get(id).cloned().unwrap_or_default();

        if let Err(error) = self.store(|member| share_of(&member.id), step) {
            step.notes.push(Note::new(Cause::Unstored, None));
            self.abandon_assignment(error, step);
            return self.rebalance(step);
        }
        self.roster.assign(share_of);
        self.state = State::Stable;
        self.answer_syncs(Self::synced, step);
    }

    pub(super) fn abandon_assignment(&mut self, error: ErrorCode, step: &mut Step<'_, W>) {
        self.roster.assign(|_| Bytes::new());
        self.answer_syncs(|_, _| refuse::sync(error), step);
    }

    fn answer_syncs(
        &mut self,
        response_for: impl Fn(&Self, &StrBytes) -> SyncGroupResponse,
        step: &mut Step<'_, W>,
    ) {
        for (id, waiter) in mem::take(&mut self.syncing) {
            step.responses
                .push((waiter, Response::Sync(response_for(self, &id))));
            self.renew_session(&id, step.now);
        }
    }

    fn synced(&self, id: &StrBytes) -> SyncGroupResponse {
        let assignment = self.roster.get(id).map(|member| member.assignment.clone());
        SyncGroupResponse::default()
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(Some(self.protocol.clone()))
            .with_assignment(assignment.unwrap_or_default())
    }
}
