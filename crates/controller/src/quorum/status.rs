//! Who the controllers are, and how each of them stands.

use std::collections::BTreeMap;

use highwater_metadata::control::{QuorumMember, QuorumStatus};
use highwater_metadata::controllers::{Addresses, Controllers};
use highwater_protocol::NodeId;

use super::node::{QuorumNode, leads, log_end, silence};
use super::types::ReplicaKey;

impl QuorumNode {
    /// The controllers that the cluster is to have, as far as this one knows.
    pub(crate) fn controller_ids(&self) -> Vec<NodeId> {
        if let Some(roster) = self.published.borrow().image.roster() {
            return roster.controllers.keys().copied().collect();
        }
        match self.joined.get() {
            Some(joined) => joined.bootstrap_record.voter_ids(),
            None => self.network.addresses.configured().into_keys().collect(),
        }
    }

    /// The addresses of those, and of one that may still be leaving.
    pub(crate) fn controller_addresses(&self) -> Addresses {
        let mut ids = self.controller_ids();
        if let Some(joined) = self.joined.get() {
            let membership = joined.metrics().membership_config;
            ids.extend(membership.voter_ids().map(|voter| voter.node));
        }
        let mut addresses = self.network.addresses.all();
        addresses.retain(|id, _| ids.contains(id));
        addresses
    }

    /// Absent unless this node leads.
    pub(crate) fn describe(&self) -> Option<Controllers> {
        let metrics = Some(self.joined.get()?.metrics()).filter(leads)?;
        let membership = metrics.membership_config.membership();

        // While a node has two members, the learner or incoming voter is the live one.
        let voters = membership.get_joint_config().iter().flatten();
        let voters = voters.map(|&member| (member.node, (member, true)));
        let learners = membership.non_write_voter_ids();
        let learners = learners.map(|member| (member.node, (member, false)));
        let joined: BTreeMap<NodeId, (ReplicaKey, bool)> = voters.chain(learners).collect();

        let wanted = self.controller_ids();
        let mut addresses = self.network.addresses.all();
        addresses.retain(|id, _| wanted.contains(id) || joined.contains_key(id));
        let members = addresses.into_iter().map(|(id, endpoint)| {
            let member = joined.get(&id).map(|&(member, _)| member);
            QuorumMember {
                id,
                endpoint,
                is_voter: joined.get(&id).is_some_and(|&(_, is_voter)| is_voter),
                log_end: member.map_or(0, |member| log_end(&metrics, member)),
                silent_ms: (member.and_then(|member| silence(&metrics, member)))
                    .map(|age| age.as_millis() as u64),
            }
        });
        let quorum = QuorumStatus {
            leader: self.config.node,
            term: metrics.current_term,
            committed: metrics.local_committed.map_or(0, |id| id.index() + 1),
            members: members.collect(),
            observers: Vec::new(),
        };

        let image = self.published.borrow().image.clone();
        let directories = joined.values().map(|(it, _)| (it.node, it.directory));
        Some(Controllers {
            revision: image.roster().map_or(0, |roster| roster.revision),
            quorum,
            directories: directories.collect(),
            leaving: joined.keys().copied().find(|id| !wanted.contains(id)),
            is_settled: membership.get_joint_config().len() == 1
                && metrics.committed_membership_config.log_id()
                    == metrics.membership_config.log_id(),
        })
    }
}
