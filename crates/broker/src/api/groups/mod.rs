//! The requests that a group's coordinator answers.

pub(super) mod bounds;
pub(super) mod requests;
mod shard_client;
pub(super) mod status;
mod topic_access;
mod topic_ids;
pub(super) mod txn_offset_commit;

pub(super) use shard_client::{ShardClient, serve};
