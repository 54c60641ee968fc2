//! The requests that describe or change the cluster's metadata.

pub(super) mod acls;
pub(super) mod alter_configs;
pub(super) mod alter_replica_log_dirs;
pub(super) mod client_quotas;
pub(super) mod create_partitions;
pub(super) mod create_topics;
pub(super) mod delete_topics;
pub(super) mod describe_configs;
pub(super) mod describe_log_dirs;
pub(super) mod describe_quorum;
pub(super) mod elect_leaders;
pub(super) mod forward;
pub(super) mod list_config_resources;
mod live_configs;
pub(super) mod raft_voters;
pub(super) mod reassignments;
pub(super) mod scram_users;
pub(super) mod unregister_broker;
pub(super) mod update_features;
