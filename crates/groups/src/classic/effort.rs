//! Which of a classic group's steps are brief.

use highwater_protocol::messages::{JoinGroupRequest, SyncGroupRequest};

use super::{ClassicGroup, State};
use crate::effort::{BYTES_PER_ITEM, ENTRY_ITEMS, are_few};

impl<W> ClassicGroup<W> {
    pub fn items(&self) -> impl Iterator<Item = usize> {
        self.roster.iter().map(|member| {
            let protocols = member.terms.protocols.iter();
            let bytes: usize = protocols.map(|protocol| protocol.metadata.len()).sum();
            ENTRY_ITEMS + (bytes + member.assignment.len()) / BYTES_PER_ITEM
        })
    }

    /// In a large group, only a join that leaves the others waiting is.
    pub fn is_join_brief(&self, request: &JoinGroupRequest) -> bool {
        let only_waits = match self.state {
            State::PreparingRebalance { gathering, .. } => {
                gathering.is_some() || self.joining.len() + 1 < self.roster.len()
            }
            _ => request.member_id.is_empty() && request.group_instance_id.is_none(),
        };
        only_waits || are_few(self.items())
    }

    /// The leader's stores the whole group.
    pub fn is_sync_brief(&self, request: &SyncGroupRequest) -> bool {
        request.member_id != self.leader || are_few(self.items())
    }
}
