//! Writes a group to the log, and brings it back at a new coordinator.

use std::time::Instant;

use bytes::Bytes;
use highwater_protocol::{ErrorCode, StrBytes};

use super::roster::{Member, Terms};
use super::{ClassicGroup, State};
use crate::GroupRecord;
use crate::context::Step;
use crate::record::{Protocol, StoredGroup, StoredMember};

impl<W> ClassicGroup<W> {
    /// Stores the current generation with these assignments.
    pub(super) fn store(
        &mut self,
        assignment_of: impl Fn(&Member) -> Bytes,
        step: &mut Step<'_, W>,
    ) -> Result<(), ErrorCode> {
        let stored = self.to_stored(assignment_of, step.wall_clock_ms);
        self.append(&stored, step)
    }

    pub(super) fn to_stored(
        &self,
        assignment_of: impl Fn(&Member) -> Bytes,
        written_at_ms: i64,
    ) -> StoredGroup {
        let members = self.roster.iter().map(|member| StoredMember {
            id: member.id.clone(),
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            rebalance_timeout_ms: member.terms.rebalance_timeout_ms,
            session_timeout_ms: member.terms.session_timeout_ms,
            subscription: member.metadata(&self.protocol),
            assignment: assignment_of(member),
        });
        StoredGroup {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: Some(self.protocol.clone()),
            leader: (!self.leader.is_empty()).then(|| self.leader.clone()),
            written_at_ms,
            members: members.collect(),
        }
    }

    /// Stores the next generation as one without members.
    pub(super) fn store_empty(&mut self, step: &mut Step<'_, W>) -> Result<(), ErrorCode> {
        let stored = StoredGroup {
            protocol_type: self.protocol_type.clone(),
            generation: self.next_generation(),
            written_at_ms: step.wall_clock_ms,
            ..StoredGroup::default()
        };
        self.append(&stored, step)
    }

    fn append(&mut self, stored: &StoredGroup, step: &mut Step<'_, W>) -> Result<(), ErrorCode> {
        step.journal
            .append(&[GroupRecord::group(&self.id, Some(stored))?])?;
        self.is_stored = true;
        Ok(())
    }

    pub fn restore(id: StrBytes, stored: StoredGroup) -> Self {
        let mut group = Self {
            generation: stored.generation,
            protocol_type: stored.protocol_type,
            protocol: stored.protocol.unwrap_or_default(),
            leader: stored.leader.unwrap_or_default(),
            is_stored: true,
            emptied_at_ms: stored.members.is_empty().then_some(stored.written_at_ms),
            ..Self::new(id)
        };
        for member in stored.members {
            let protocol = Protocol {
                name: group.protocol.clone(),
                metadata: member.subscription,
            };
            group.state = State::Stable;
            group.roster.insert(Member {
                id: member.id,
                instance_id: member.instance_id,
                client_id: member.client_id,
                client_host: member.client_host,
                terms: Terms {
                    session_timeout_ms: member.session_timeout_ms,
                    rebalance_timeout_ms: member.rebalance_timeout_ms,
                    protocols: vec![protocol],
                },
                assignment: member.assignment,
                is_new: false,
            });
        }
        group
    }

    /// Gives every restored member a full session in which to find its new coordinator.
    pub fn resume(&mut self, now: Instant, size_max: usize) {
        for id in self.roster.ids(|_| true) {
            self.renew_session(&id, now);
        }
        // Only a group that has just been downgraded has members and no leader.
        let is_downgraded = !self.roster.is_empty() && self.leader.is_empty();
        if is_downgraded {
            // Its members were each told their own favourite, and may yet sync with that.
            self.protocol = StrBytes::new();
        }
        if is_downgraded || self.roster.len() > size_max {
            self.await_joins(self.roster.rebalance_timeout(), now);
        }
    }
}
