//! The requests by which clients find brokers, leaders and coordinators.

pub(super) mod describe_cluster;
pub(super) mod describe_topic_partitions;
pub(super) mod find_coordinator;
pub(super) mod metadata;
