//! A sample of each record and call for balancing and decommissioning.

use highwater_metadata::control::Decided;
use highwater_metadata::moves::*;
use highwater_metadata::survey::ClusterStatus;
use highwater_metadata::{Extension, ImageVersion, Snapshot};
use highwater_protocol::{DirectoryId, NodeId, PartitionId, TopicId};

use crate::pins::Pins;

pub fn pin(pins: &mut Pins) {
    let (broker, version) = (NodeId(4), ImageVersion(300));
    let partition = PartitionId {
        topic: TopicId::from_random(0x22),
        index: 7,
    };
    let planned = Move {
        partition,
        from: vec![NodeId(1), broker],
        to: vec![NodeId(2), NodeId(1)],
        bytes: 5000,
        empties: Some(broker),
    };
    let directories = vec![DirectoryId::from_random(0x44)];
    pins.variants(&[
        Departure::Decommissioning,
        Departure::Gone,
        Departure::Decommissioned(directories),
    ]);
    pins.variants(&[Balance::Idle, Balance::Running(version), Balance::Cancelled]);
    pins.variants(&[MoveRate::Fixed(1000), MoveRate::Automatic(2000)]);
    pins.variants(&[
        MoveRecord::Departure(broker, Some(Departure::Gone)),
        MoveRecord::Balance(Balance::Cancelled),
        MoveRecord::Spared(partition),
        MoveRecord::Started(planned.clone()),
        MoveRecord::Ended(partition),
        MoveRecord::Rate(Some(MoveRate::Fixed(1000))),
    ]);
    pins.variants(&[Extension::Moves(MoveRecord::Rate(None))]);
    pins.variants(&[
        Order::Decommission(broker),
        Order::CancelDecommission(broker),
        Order::Balance,
        Order::CancelBalance,
    ]);

    let given = GiveOrder {
        order: Order::Decommission(broker),
        bytes_per_second: Some(1000),
    };
    pins.call("GiveOrder", given.clone(), Ok(()));
    let results = vec![Ok(())];
    pins.call(
        "OrderMoves",
        OrderMoves(vec![given]),
        Ok(Decided { version, results }),
    );

    let usage = Usage::new(vec![(partition, 5000)], Some((9000, 3000)));
    pins.call("InspectUsage", InspectUsage, usage.clone());
    let survey = BrokerSurvey {
        cluster: ClusterStatus {
            metadata: Snapshot::default(),
            controllers: [(NodeId(101), true)].into(),
            active: None,
            replicas: [].into(),
        },
        moves: vec![MoveRecord::Spared(partition)],
        usages: [(broker, usage.clone().into())].into(),
    };
    pins.call("SurveyBrokers", SurveyBrokers, survey);
    pins.call("ReportUsage", ReportUsage { broker, usage }, Ok(()));

    let mut status = MovesStatus::default();
    status.departures.insert(broker, Departure::Decommissioning);
    (status.balance, status.rate) = (Balance::Running(version), Some(MoveRate::Automatic(2000)));
    status.running.push(RunningMove {
        topic: "orders".into(),
        planned,
        bytes_left: 4000,
    });
    (status.moves_left, status.bytes_left) = (Some(3), 6000);
    status.obstacles.push("wait".into());
    pins.call("DescribeMoves", DescribeMoves, Ok(status));
}
