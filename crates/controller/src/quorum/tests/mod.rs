//! Tests of the quorum on real hosts, loopback and temporary directories.

mod cluster;
mod disk;
mod membership;
mod replication;
mod storage;

use highwater_protocol::{DirectoryId, NodeId};

use super::types::ReplicaKey;

pub(super) fn member(node: i32, disk: u128) -> ReplicaKey {
    ReplicaKey {
        node: NodeId(node),
        directory: DirectoryId::from_random(disk << 1),
    }
}
