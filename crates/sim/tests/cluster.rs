//! Whole clusters, with the checker looking on.

#[path = "cluster/groups.rs"]
mod groups;

use highwater_metadata::control::Heartbeat;
use highwater_protocol::batch::Producer;
use highwater_protocol::messages::{DescribeClusterRequest, MetadataRequest};
use highwater_protocol::{Call, ErrorCode, Offset};
use highwater_sim::cluster::{A, Acks, B, C, ClientError, Cluster, MinIsr, requests};
use highwater_sim::world::Failure;

#[test]
fn acknowledged_write_survives_last_isr_member_losing_power() {
    Cluster::with_seed(7).brokers(3).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        cluster.isolate(C);
        cluster.wait_for_isr(orders, [A, B]).await;
        let offset = cluster.produce(orders, "paid", Acks::All).await.unwrap();
        cluster.isolate(B);
        cluster.wait_for_elr(orders, [B]).await;

        cluster.cut_power_losing_all(A);
        cluster.restart(A);
        cluster.heal();

        cluster.wait_for_leader_to_be(orders, B).await;
        assert_eq!(cluster.read(orders, offset).await, "paid");
        assert!(cluster.is_intact(orders));
    });
}

#[test]
fn a_cluster_under_faults_replays_from_its_seed() {
    let run = |seed| {
        let plan = Cluster::with_seed(seed).controllers(3).combined();
        let outcome = plan.try_run(async |cluster| {
            let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
            for node in [A, B, C] {
                cluster.produce(orders, "paid", Acks::All).await.unwrap();
                cluster.cut_power(node);
                cluster.wait_until_fenced(node).await;
                cluster.start(node);
                cluster.wait_for_isr(orders, [A, B, C]).await;
            }
            cluster.read_all(orders).await.len()
        });
        assert_eq!(outcome.result, Ok(3), "{}", outcome.trace);
        (outcome.digest, outcome.trace)
    };
    assert!(run(1) == run(1));
    assert_ne!(run(1).0, run(2).0);
}

#[test]
fn the_checker_notices_records_that_vanish_from_an_isr_member() {
    let outcome = Cluster::with_seed(3).try_run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        cluster.produce(orders, "paid", Acks::All).await.unwrap();
        let segment = format!("/data/{}-0/{:020}.log", cluster.topic_name(orders), 0);
        let disk = cluster.machine(B).disk().mount();
        disk.open(segment.as_ref()).unwrap().truncate(0).unwrap();
    });
    assert!(matches!(
        outcome.result,
        Err(Failure::Violated {
            check: "isr-holds-committed",
            ..
        })
    ));
}

#[test]
fn a_client_is_told_of_a_broker_even_while_all_are_fenced() {
    Cluster::with_seed(1).run(async |cluster| {
        let _held = cluster
            .network()
            .hold(|message| message.key() == Some(Heartbeat::KEY));
        for broker in cluster.brokers() {
            cluster.wait_until_fenced(broker).await;
        }
        let knows_it = async || {
            let described = cluster
                .request(B, &DescribeClusterRequest::default())
                .await
                .ok()?;
            described.brokers.is_empty().then_some(())
        };
        cluster.eventually("broker 2 to know", knows_it).await;

        let metadata = cluster
            .request(B, &MetadataRequest::default())
            .await
            .unwrap();
        assert!(
            metadata
                .brokers
                .iter()
                .map(|broker| broker.node_id.0)
                .eq([B.0])
        );
    });
}

#[test]
fn the_batches_in_flight_behind_a_refused_one_are_not_told_of_a_gap() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = cluster.create_partition([A, B], MinIsr(2)).await;
        let mut client = cluster.client();
        let mut send = async |sequence| {
            let producer = Producer {
                id: 0,
                epoch: 0,
                sequence,
            };
            let batch = requests::batch(&["paid"], Some(producer));
            client.produce(A, orders, batch, Acks::All).await
        };
        let refused = |code| Err(ClientError::Refused(code));

        cluster.stop(B).await;
        cluster.wait_for_isr(orders, [A]).await;
        assert_eq!(send(0).await, refused(ErrorCode::NotEnoughReplicas));
        cluster.start(B);
        let is_writable = async || cluster.produce(orders, "other", Acks::All).await.ok();
        cluster.eventually("a write", is_writable).await;

        for sequence in 1..5 {
            assert_eq!(send(sequence).await, refused(ErrorCode::NotEnoughReplicas));
        }
        assert_eq!(send(5).await, refused(ErrorCode::OutOfOrderSequenceNumber));
        assert_eq!(send(0).await, Ok(Offset(1)));
        assert_eq!(send(2).await, refused(ErrorCode::OutOfOrderSequenceNumber));
    });
}
