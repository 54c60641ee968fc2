//! The records and the calls that change the controllers, and that recover from their loss.

use highwater_metadata::control::QuorumStatus;
use highwater_metadata::controllers::*;
use highwater_metadata::recovery::*;
use highwater_metadata::{Extension, FeatureLevel, Image, ImageVersion, Record, Snapshot};
use highwater_protocol::sealed::{seal, unseal};
use highwater_protocol::{
    DirectoryId, Endpoint, FoundingId, LeaderEpoch, NodeId, PartitionId, TopicId,
};

use crate::pins::Pins;

const NODE: NodeId = NodeId(101);

fn endpoint() -> Endpoint {
    "c1:9093".parse().unwrap()
}

fn records() -> [QuorumRecord; 2] {
    [
        QuorumRecord::Roster(Roster {
            revision: 3,
            controllers: [(NODE, endpoint())].into(),
            departing: Some((NodeId(102), endpoint())),
        }),
        QuorumRecord::Recovery(Recovery {
            ancestors: vec![FoundingId::from_random(4)],
            skipped: vec![ImageVersion(7)..ImageVersion(300)],
            leader_epoch: LeaderEpoch(1_000_000),
            unsure: [NodeId(2)].into(),
        }),
    ]
}

fn backup() -> Backup {
    let (level, since) = (FeatureLevel::TRANSACTIONS, ImageVersion(1));
    let extensions = [Extension::FeatureLevel { level, since }].into_iter();
    let extensions = extensions.chain(records().map(Extension::Quorum));
    Backup {
        time_ms: 77,
        metadata: Snapshot {
            version: ImageVersion(301),
            records: extensions.map(Record::Extension).collect(),
        },
    }
}

pub fn pin(pins: &mut Pins) {
    pins.variants(&records());
    let [roster, _] = records();
    pins.variants(&[Extension::Quorum(roster)]);

    let whereabouts = Whereabouts {
        ancestors: vec![FoundingId::from_random(4)],
        is_leading: true,
        controllers: [(NODE, endpoint())].into(),
        lacks_metadata: false,
    };
    pins.call("FindControllers", FindControllers, whereabouts);
    let controllers = Controllers {
        revision: 3,
        quorum: QuorumStatus {
            leader: NODE,
            term: 5,
            committed: 9,
            members: Vec::new(),
            observers: Vec::new(),
        },
        directories: [(NODE, DirectoryId::from_random(2))].into(),
        leaving: Some(NodeId(102)),
        is_settled: true,
    };
    pins.call(
        "DescribeControllers",
        DescribeControllers,
        Ok(controllers.clone()),
    );
    pins.call("ListControllers", ListControllers, Ok(controllers));

    let (id, directory) = (NODE, Some(DirectoryId::from_random(2)));
    let endpoint = endpoint();
    let change = ControllerChange::Remove { id, directory };
    pins.variants(&[
        ControllerChange::Add {
            id,
            directory,
            endpoint,
        },
        change.clone(),
    ]);
    let call = ChangeControllers {
        revision: 3,
        change,
    };
    pins.call("ChangeControllers", call, Ok(ImageVersion(300)));

    let replica = HeldReplica {
        id: PartitionId {
            topic: TopicId::from_random(6),
            index: 2,
        },
        topic: "orders".into(),
        last_epoch: Some(LeaderEpoch(4)),
    };
    let inventory = Inventory {
        broker: NodeId(1),
        founding: Some(FoundingId::from_random(4)),
        metadata: Some(Snapshot::default()),
        is_current: true,
        replicas: vec![replica],
    };
    pins.call("TakeInventory", TakeInventory, Ok(inventory));
    pins.call("ReadCommitted", ReadCommitted, Snapshot::default());
}

#[test]
fn a_stored_backup_stays_readable() {
    let stored = include_bytes!("highwater.metadata");
    assert_eq!(seal(&backup()), stored);
    let image = Image::restore(&unseal::<Backup>(stored).unwrap().metadata).unwrap();
    assert_eq!(image.roster().unwrap().controllers[&NODE], endpoint());
    assert!(image.recovery().unwrap().has_skipped(ImageVersion(7)));
    assert_eq!(Image::restore(&image.snapshot()), Ok(image));
}
