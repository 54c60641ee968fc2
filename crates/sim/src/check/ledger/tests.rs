use std::path::Path;

use highwater_protocol::TopicId;

use super::*;
use crate::world::SimDisk;

const FOLLOWER: NodeId = NodeId(2);

/// Nothing is committed, and the follower's only segment is an empty one at offset 69.
fn with_late_start() -> Ledger {
    let (topic, directory) = (TopicId::from_random(2), Path::new("/orders-0"));
    let disks = [NodeId(1), FOLLOWER].map(|id| (id, SimDisk::new(0)));
    let mount = disks[1].1.mount();
    mount.ensure_directory(directory).unwrap();
    let owner = directory.join("partition.metadata");
    mount.replace(&owner, topic.to_string().as_bytes()).unwrap();
    let segment = directory.join(format!("{:020}.log", 69));
    mount.create(&segment).unwrap();

    let state = Arc::new(PartitionState {
        replicas: vec![FOLLOWER, NodeId(1)],
        isr: vec![FOLLOWER, NodeId(1)],
        leader: Some(NodeId(1)),
        ..PartitionState::default()
    });
    let replicas = disks.map(|(id, disk)| (id, Replica::new(disk, directory.into(), topic)));
    let mut ledger = Ledger::new("orders-0".into(), state, 2, replicas.into());
    ledger.cleanup.allow_deletion(Offset(i64::MAX));
    ledger
}

#[test]
fn a_late_start_after_a_power_cut_claims_nothing_until_its_broker_has_recovered() {
    let mut ledger = with_late_start();
    ledger.record_loss(FOLLOWER, 1);
    ledger.verify(Depth::Everything).unwrap();

    ledger.record_registration(FOLLOWER, 2);
    let failure = ledger.verify(Depth::Everything).unwrap_err().to_string();
    assert!(failure.contains("is committed up to 69"), "{failure}");
}
