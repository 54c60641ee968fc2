//! The members of a classic group, with the indexes that keep a join cheap in a large one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use highwater_metadata::groups::MemberName;
use highwater_protocol::{ErrorCode, StrBytes};

use crate::context::duration;
use crate::hash::java_bucket;
use crate::naming::member_name;
use crate::record::Protocol;

/// What a member states anew with each join.
#[derive(Clone)]
pub(super) struct Terms {
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// The favourite comes first.
    pub protocols: Vec<Protocol>,
}

#[derive(Clone)]
pub(super) struct Member {
    pub id: StrBytes,
    pub instance_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub client_host: StrBytes,
    pub terms: Terms,
    pub assignment: Bytes,
    /// It has not yet been part of a generation.
    pub is_new: bool,
}

impl Member {
    pub fn name(&self) -> MemberName {
        let instance_id = self.instance_id.as_ref();
        member_name(&self.id, instance_id, &self.client_id, &self.client_host)
    }

    pub fn metadata(&self, protocol: &StrBytes) -> Bytes {
        let mut protocols = self.terms.protocols.iter();
        let found = protocols.find(|offered| offered.name == *protocol);
        found
            .map(|found| found.metadata.clone())
            .unwrap_or_default()
    }

    fn protocol_names(&self) -> BTreeSet<&StrBytes> {
        self.terms
            .protocols
            .iter()
            .map(|protocol| &protocol.name)
            .collect()
    }
}

#[derive(Default)]
pub(super) struct Roster {
    members: BTreeMap<StrBytes, Member>,
    /// The member id that each static instance now holds.
    instances: BTreeMap<StrBytes, StrBytes>,
    /// How many members offer each protocol.
    supporters: BTreeMap<StrBytes, usize>,
}

impl Roster {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn get(&self, id: &StrBytes) -> Option<&Member> {
        self.members.get(id)
    }

    pub fn instance(&self, instance_id: &StrBytes) -> Option<&Member> {
        self.get(self.instances.get(instance_id)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub fn ids(&self, wanted: impl Fn(&Member) -> bool) -> Vec<StrBytes> {
        let members = self.iter().filter(|member| wanted(member));
        members.map(|member| member.id.clone()).collect()
    }

    /// Replaces any member of the same id.
    pub fn insert(&mut self, member: Member) {
        self.remove(&member.id);
        for name in member.protocol_names() {
            *self.supporters.entry(name.clone()).or_default() += 1;
        }
        if let Some(instance_id) = &member.instance_id {
            self.instances
                .insert(instance_id.clone(), member.id.clone());
        }
        self.members.insert(member.id.clone(), member);
    }

    pub fn remove(&mut self, id: &StrBytes) {
        let Some(member) = self.members.remove(id) else {
            return;
        };
        for name in member.protocol_names() {
            match self.supporters.get_mut(name) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.supporters.remove(name)),
            }
        }
        if let Some(instance_id) = &member.instance_id {
            self.instances.remove(instance_id);
        }
    }

    pub fn assign(&mut self, assignment_of: impl Fn(&StrBytes) -> Bytes) {
        for member in self.members.values_mut() {
            member.assignment = assignment_of(&member.id);
        }
    }

    pub fn mark_all_established(&mut self) {
        for member in self.members.values_mut() {
            member.is_new = false;
        }
    }

    /// The member that a request speaks for, unless a newer process has taken its instance id.
    pub fn identify(
        &self,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
    ) -> Result<&Member, ErrorCode> {
        let found = instance_id.map_or_else(|| self.get(id), |instance| self.instance(instance));
        match found {
            Some(member) if member.id == *id => Ok(member),
            Some(_) => Err(ErrorCode::FencedInstanceId),
            None => Err(ErrorCode::UnknownMemberId),
        }
    }

    pub fn all_support(&self, protocol: &StrBytes) -> bool {
        self.supporters.get(protocol).copied().unwrap_or(0) == self.len()
    }

    /// Each member votes for its favourite among the protocols that all support.
    pub fn vote(&self) -> StrBytes {
        let mut votes = BTreeMap::<&StrBytes, usize>::new();
        for member in self.iter() {
            let mut names = member.terms.protocols.iter().map(|protocol| &protocol.name);
            if let Some(name) = names.find(|name| self.all_support(name)) {
                *votes.entry(name).or_default() += 1;
            }
        }
        let votes = votes.into_iter();
        let winner = votes.min_by_key(|(name, count)| (Reverse(*count), java_bucket(name)));
        winner.map(|(name, _)| name.clone()).unwrap_or_default()
    }

    /// The group waits as long as its slowest member asks.
    pub fn rebalance_timeout(&self) -> Duration {
        let timeouts = self.iter().map(|member| member.terms.rebalance_timeout_ms);
        duration(timeouts.max().unwrap_or(0))
    }
}
