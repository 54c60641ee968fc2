//! Overload must not pass for a fault, and no remedy may do more harm than the fault.
//!
//! A broker whose data lane is paused is one whose clients keep every thread busy.

use highwater_protocol::{NodeId, PartitionId};
use highwater_sim::cluster::{A, Acks, B, C, Cluster, MinIsr};
use tokio::time::{Instant, sleep};

use crate::{SEEDS, fill, seconds, time_to_write};

async fn settled(cluster: &Cluster, replicas: impl AsRef<[NodeId]>, min: usize) -> PartitionId {
    let orders = cluster.create_partition(replicas, MinIsr(min)).await;
    fill(cluster, orders, 3).await;
    sleep(seconds(3.0)).await;
    orders
}

fn cut_off(cluster: &Cluster, broker: NodeId) {
    for other in [A, B, C].into_iter().filter(|&other| other != broker) {
        cluster.partition(broker, other);
    }
}

#[test]
fn a_leader_that_is_too_busy_to_answer_keeps_its_partitions() {
    for seed in 0..SEEDS {
        Cluster::with_seed(seed).run(async |cluster| {
            let orders = settled(&cluster, [A, B, C], 2).await;
            let before = cluster.state(orders);

            cluster.machine(A).pause_data_lane();
            sleep(seconds(20.0)).await;
            cluster.resume(A);
            time_to_write(&cluster, orders).await;
            assert_eq!(cluster.state(orders), before);
        });
    }
}

#[test]
fn a_leader_that_accepts_connections_and_never_answers_is_replaced_in_the_end() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = settled(&cluster, [A, B, C], 2).await;
        cluster.machine(A).pause_data_lane();
        sleep(seconds(35.0)).await;
        assert_eq!(cluster.state(orders).isr, [B, C]);
    });
}

#[test]
fn a_fault_that_follows_a_partition_moves_it_less_and_less_often() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = settled(&cluster, [A, B, C], 2).await;
        let (mut moves, end) = (0, Instant::now() + seconds(60.0));
        while Instant::now() < end {
            let leader = cluster.wait_for_leader(orders).await;
            cut_off(&cluster, leader);
            while Instant::now() < end && cluster.state(orders).leader == Some(leader) {
                sleep(seconds(0.1)).await;
            }
            moves += usize::from(cluster.state(orders).leader != Some(leader));
            cluster.heal();
            cluster.wait_for_isr(orders, [A, B, C]).await;
        }
        assert!((2..=5).contains(&moves), "{moves} moves in a minute");
    });
}

#[test]
fn two_slow_disks_take_no_partition_below_its_minimum() {
    for seed in 0..SEEDS {
        Cluster::with_seed(seed).run(async |cluster| {
            let orders = settled(&cluster, [A, B, C], 2).await;
            cluster.machine(A).slow_disk(seconds(8.0));
            cluster.machine(B).slow_disk(seconds(8.0));
            for _ in 0..250 {
                sleep(seconds(0.1)).await;
                assert!(cluster.state(orders).isr.len() >= 2);
            }
            assert_eq!(cluster.state(orders).leader, Some(C));

            cluster.machine(A).restore_disk();
            cluster.machine(B).restore_disk();
            cluster.wait_for_isr(orders, [A, B, C]).await;
        });
    }
}

#[test]
fn a_partition_that_needs_a_hung_broker_holds_up_no_other() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = settled(&cluster, [A, B, C], 2).await;
        let only_there = settled(&cluster, [A], 1).await;

        cluster.machine(A).hang_disk();
        cluster.machine(A).pause_data_lane();
        assert!(time_to_write(&cluster, orders).await < seconds(5.0));
        assert_eq!(cluster.state(orders).isr, [B, C]);
        assert_eq!(cluster.state(only_there).leader, Some(A));

        // No load keeps one write waiting for as long as a follower may lag.
        cluster.wait_until_fenced(A).await;
    });
}

#[test]
fn a_disk_that_hangs_again_and_again_stays_out_for_longer_each_time() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = settled(&cluster, [A, B, C], 2).await;
        let mut absences = Vec::new();
        for _ in 0..3 {
            cluster.machine(C).hang_disk();
            cluster.wait_until_fenced(C).await;
            cluster.machine(C).restore_disk();
            let restored = Instant::now();
            cluster.wait_for_isr(orders, [A, B, C]).await;
            absences.push(restored.elapsed());
        }
        assert!(absences[2] > 2 * absences[0], "{absences:?}");
    });
}

#[test]
fn replication_goes_on_while_clients_hold_every_connection() {
    let plan = Cluster::with_seed(1).set("max.connections", 30);
    plan.run(async |cluster| {
        let orders = settled(&cluster, [A, B, C], 2).await;
        let before = cluster.state(orders);
        let mut producer = cluster.client();
        let mut write = async || {
            let batch = highwater_sim::cluster::requests::batch(&["paid"], None);
            producer.produce(A, orders, batch, Acks::All).await
        };
        write().await.unwrap();

        // They take each seat that comes free, and hold the others' places without a word.
        let (host, endpoint) = (cluster.host().clone(), cluster.broker_endpoint(A));
        let _crowd = cluster.host().spawn(async move {
            let mut streams = Vec::new();
            for _ in 0..5000 {
                streams.push(host.network().connect(&endpoint.host, endpoint.port).await);
            }
            std::future::pending::<()>().await
        });
        sleep(seconds(1.0)).await;
        for follower in [B, C] {
            let machines = (cluster.machine(A), cluster.machine(follower));
            cluster.network().break_connections(machines.0, machines.1);
        }

        write().await.unwrap();
        sleep(seconds(10.0)).await;
        assert_eq!(cluster.state(orders), before);
    });
}
