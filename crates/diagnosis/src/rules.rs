//! What a report needs to know of the controller's decisions.

use highwater_metadata::{Election, PartitionState, Topic};
use highwater_protocol::NodeId;

/// What the controller would decide in one cluster. Its `WhatIf` implements this.
pub trait ElectionRules: Send + Sync {
    /// The same cluster with these brokers fenced. Other ids are ignored.
    fn without(&self, brokers: &[NodeId]) -> Box<dyn ElectionRules>;

    /// What becomes of a partition, and by which election if it gets a new leader.
    fn settle(&self, topic: &Topic, state: &PartitionState) -> (PartitionState, Option<Election>);

    /// Whether a replica that may lack committed records can become a leader in this topic.
    fn allows_unclean_election(&self, topic: &Topic) -> bool;

    /// The brokers that must all return before a partition's logs can be compared.
    fn awaited_for_recovery(&self, state: &PartitionState) -> Vec<NodeId>;
}
