//! Tells what the controller would decide, by the functions with which it decides.

use std::sync::Arc;

use highwater_diagnosis::ElectionRules;
use highwater_metadata::{BrokerState, Configs, Election, Image, PartitionState, Record, Topic};
use highwater_protocol::NodeId;

use super::rules::partition;
use super::{Draft, recovery};

/// The cluster as it is, or as it would be without some brokers.
pub struct WhatIf(Draft);

impl WhatIf {
    /// `settings` are those in the active controller's file.
    pub fn new(image: &Image, settings: Configs) -> Self {
        Self(Draft::new(image, Arc::new(settings)))
    }

    /// The same cluster with these brokers fenced. Other ids are ignored.
    pub fn without(&self, brokers: &[NodeId]) -> Self {
        let mut next = Self::new(self.0.image(), self.0.file().clone());
        for &id in brokers
            .iter()
            .filter(|&&id| self.0.image().broker(id).is_some())
        {
            next.0.push(Record::BrokerState(id, BrokerState::Fenced));
        }
        next
    }

    /// What becomes of a partition, and by which election if it gets a new leader.
    pub fn settle(
        &self,
        topic: &Topic,
        state: &PartitionState,
    ) -> (PartitionState, Option<Election>) {
        let revision = partition::settle(state, &self.0.rules(topic, state));
        (revision.state, revision.election)
    }

    pub fn allows_unclean_election(&self, topic: &Topic) -> bool {
        self.0.allows_unclean(topic)
    }

    /// The brokers that must all return before a partition's logs can be compared.
    pub fn awaited_for_recovery(&self, state: &PartitionState) -> Vec<NodeId> {
        let running = state
            .replicas
            .iter()
            .filter(|&&id| self.0.image().is_active(id));
        recovery::awaited(state, &running.map(|&id| (id, &[][..])).collect())
    }
}

impl ElectionRules for WhatIf {
    fn without(&self, brokers: &[NodeId]) -> Box<dyn ElectionRules> {
        Box::new(WhatIf::without(self, brokers))
    }

    fn settle(&self, topic: &Topic, state: &PartitionState) -> (PartitionState, Option<Election>) {
        WhatIf::settle(self, topic, state)
    }

    fn allows_unclean_election(&self, topic: &Topic) -> bool {
        WhatIf::allows_unclean_election(self, topic)
    }

    fn awaited_for_recovery(&self, state: &PartitionState) -> Vec<NodeId> {
        WhatIf::awaited_for_recovery(self, state)
    }
}
