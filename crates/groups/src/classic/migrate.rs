//! Hands a classic group's members to a consumer group, and takes them back.

use std::mem;

use bytes::Bytes;
use highwater_protocol::{ErrorCode, StrBytes};

use super::roster::{Member, Terms};
use super::{ClassicGroup, State};
use crate::GroupRecord;
use crate::context::Step;
use crate::record::Protocol;
use crate::record::embedded::CONSUMER;

/// A classic member on its way from one kind of group to the other.
pub(crate) struct Migrant {
    pub id: StrBytes,
    pub instance_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub client_host: StrBytes,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
}

impl<W> ClassicGroup<W> {
    pub fn is_stable(&self) -> bool {
        self.state == State::Stable
    }

    /// The generation and the members, if they are consumers.
    pub fn emigrants(&self) -> Option<(i32, Vec<Migrant>)> {
        let migrants = self.roster.iter().cloned().map(|member| Migrant {
            id: member.id,
            instance_id: member.instance_id,
            client_id: member.client_id,
            client_host: member.client_host,
            session_timeout_ms: member.terms.session_timeout_ms,
            rebalance_timeout_ms: member.terms.rebalance_timeout_ms,
            protocols: member.terms.protocols,
            assignment: member.assignment,
        });
        self.has_consumers()
            .then(|| (self.generation, migrants.collect()))
    }

    /// Tells those who wait to join again, which they will do in the group's successor.
    pub fn dissolve(&mut self, step: &mut Step<'_, W>) {
        for (id, waiter) in mem::take(&mut self.joining) {
            waiter.refuse(id, ErrorCode::RebalanceInProgress, step);
        }
        self.abandon_assignment(ErrorCode::RebalanceInProgress, step);
    }

    /// Stores a group of these members, in one batch with the tombstones of its predecessor.
    ///
    /// It starts by rebalancing, since none of them knows yet that it has to lead.
    pub fn immigrate(
        id: StrBytes,
        (generation, migrants): (i32, Vec<Migrant>),
        mut records: Vec<GroupRecord>,
        step: &mut Step<'_, W>,
    ) -> Result<Self, ErrorCode> {
        let mut group = Self {
            state: State::Stable,
            generation,
            protocol_type: StrBytes::from_static_str(CONSUMER),
            is_stored: true,
            ..Self::new(id)
        };
        for migrant in migrants {
            group.roster.insert(Member {
                id: migrant.id,
                instance_id: migrant.instance_id,
                client_id: migrant.client_id,
                client_host: migrant.client_host,
                terms: Terms {
                    session_timeout_ms: migrant.session_timeout_ms,
                    rebalance_timeout_ms: migrant.rebalance_timeout_ms,
                    protocols: migrant.protocols,
                },
                assignment: migrant.assignment,
                is_new: false,
            });
        }
        group.protocol = group.roster.vote();

        let stored = group.to_stored(|member| member.assignment.clone(), step.wall_clock_ms);
        records.push(GroupRecord::group(&group.id, Some(&stored))?);
        step.journal.append(&records)?;
        group.resume(step.now, step.settings.group_size_max);
        Ok(group)
    }
}
