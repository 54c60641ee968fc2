//! Deleting data heals a disk that has no bytes or no inodes left, and one replica's
//! trouble costs the others nothing.

use std::time::Duration;

use highwater_protocol::{NodeId, Offset, PartitionId};
use highwater_sim::cluster::{A, Acks, B, C, Cluster, MinIsr, Plan, requests};
use highwater_sim::world::SimDisk;
use tokio::time::sleep;

use crate::{fill, seconds};

const SHORTAGES: [fn(&SimDisk); 2] = [
    |disk| disk.set_free_bytes(Some(0)),
    |disk| disk.set_free_inodes(Some(0)),
];

/// Together they take more bytes and inodes than a disk needs to count as writable.
const LARGE_RECORDS: i64 = 12;

fn plan() -> Plan {
    Cluster::with_seed(0)
        .set("log.segment.bytes", 400_000)
        .set("log.retention.check.interval.ms", 500)
}

async fn write_large(cluster: &Cluster, partition: PartitionId, count: i64) {
    for _ in 0..count {
        let value = "x".repeat(300_000);
        cluster.produce(partition, &value, Acks::All).await.unwrap();
    }
}

/// A partition whose follower, B, has run short and has left the ISR for that.
async fn fill_follower(cluster: &Cluster, shortage: fn(&SimDisk)) -> PartitionId {
    let orders = cluster.create_partition([A, B], MinIsr(1)).await;
    write_large(cluster, orders, LARGE_RECORDS).await;
    sleep(seconds(6.0)).await;
    shortage(cluster.machine(B).disk());
    write_large(cluster, orders, 2).await;
    wait_for_activity(cluster, B, false).await;
    orders
}

async fn wait_for_activity(cluster: &Cluster, broker: NodeId, is_active: bool) {
    let what = format!("broker {broker} to be active: {is_active}");
    let holds =
        |image: &highwater_metadata::Image| (image.is_active(broker) == is_active).then_some(());
    cluster.wait_for_image(&what, holds).await;
}

async fn assert_healed(cluster: &Cluster) {
    wait_for_activity(cluster, B, true).await;
    let fresh = cluster.create_partition([A, B], MinIsr(2)).await;
    fill(cluster, fresh, 3).await;
    sleep(seconds(10.0)).await;
    assert!(cluster.image().is_active(B));
    assert!(cluster.segments(B, "").len() <= 3);
}

#[test]
fn deleting_records_heals_a_follower() {
    for shortage in SHORTAGES {
        for until in [LARGE_RECORDS, LARGE_RECORDS + 2] {
            plan().run(async |cluster| {
                let orders = fill_follower(&cluster, shortage).await;
                let deleted = cluster
                    .client()
                    .delete_records(A, orders, Offset(until))
                    .await;
                assert_eq!(deleted, Ok(Offset(until)));
                assert_healed(&cluster).await;
                cluster.wait_for_isr(orders, [A, B]).await;
            });
        }
    }
}

#[test]
fn a_shorter_retention_heals_a_follower() {
    for shortage in SHORTAGES {
        plan().run(async |cluster| {
            let orders = fill_follower(&cluster, shortage).await;
            cluster.set_topic_config(orders, "retention.ms", "1").await;
            assert_healed(&cluster).await;
        });
    }
}

#[test]
fn deleting_the_topic_heals_a_follower() {
    for shortage in SHORTAGES {
        plan().run(async |cluster| {
            let orders = fill_follower(&cluster, shortage).await;
            cluster.delete_topic_of(orders).await;
            assert_healed(&cluster).await;
        });
    }
}

#[test]
fn a_follower_with_a_full_disk_cuts_its_log_and_stays_up() {
    for shortage in SHORTAGES {
        plan().run(async |cluster| {
            let orders = cluster.create_partition([B, A], MinIsr(1)).await;
            let mut committed = fill(&cluster, orders, 2).await;
            // The first checkpoint sets the reserve aside.
            sleep(seconds(6.0)).await;
            cluster.isolate(B);
            let lost = requests::batch(&["lost"], None);
            cluster
                .client()
                .produce(B, orders, lost, Acks::One)
                .await
                .unwrap();
            cluster.wait_for_leader_to_be(orders, A).await;
            cluster.stop(B).await;
            cluster.produce(orders, "kept", Acks::All).await.unwrap();
            committed.push("kept".to_owned());

            // It starts with room, and cannot fetch until that is gone.
            cluster.heal();
            cluster
                .network()
                .block(cluster.machine(B), cluster.machine(A));
            cluster.start(B);
            cluster.wait_until_serving(B).await;
            shortage(cluster.machine(B).disk());
            cluster.heal();
            wait_for_activity(&cluster, B, false).await;
            sleep(seconds(5.0)).await;
            assert!(cluster.machine(B).is_running());
            assert!(cluster.world().has_logged("truncating", Duration::ZERO));

            cluster.machine(B).disk().set_free_bytes(None);
            cluster.machine(B).disk().set_free_inodes(None);
            cluster.wait_for_isr(orders, [B, A]).await;
            assert_eq!(cluster.read_all(orders).await, committed);
        });
    }
}

#[test]
fn a_broker_without_inodes_for_a_replica_does_not_come_and_go() {
    for free_inodes in 0..3 {
        plan().run(async |cluster| {
            let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
            sleep(seconds(6.0)).await;
            cluster.machine(B).disk().set_free_inodes(Some(free_inodes));
            let late = cluster.create_topic("late", &[vec![B, A]], &[]).await[0];
            sleep(seconds(30.0)).await;
            assert!(cluster.state(orders).partition_epoch.0 <= 1);
            fill(&cluster, late, 1).await;

            cluster.machine(B).disk().set_free_inodes(None);
            cluster.wait_for_isr(late, [A, B]).await;
            cluster.wait_for_isr(orders, [A, B, C]).await;
        });
    }
}

#[test]
fn a_replica_that_cannot_be_created_costs_the_others_nothing() {
    plan().run(async |cluster| {
        let orders = cluster.create_partition([B, A, C], MinIsr(2)).await;
        let disk = cluster.machine(B).disk().mount();
        // A file has its name, and another keeps that from being set aside.
        for name in ["/data/late-0", "/data/set-aside"] {
            disk.replace(name.as_ref(), b"in the way").unwrap();
        }
        let creation = requests::create_topic("late", &[vec![B, A]], &[]);
        cluster.request(A, &creation).await.unwrap();
        sleep(seconds(30.0)).await;
        assert_eq!(cluster.state(orders).partition_epoch.0, 0);
        let (late, _) = cluster
            .image()
            .topic_named("late")
            .unwrap()
            .partitions()
            .next()
            .unwrap();
        fill(&cluster, late, 1).await;

        disk.remove_file("/data/late-0".as_ref()).unwrap();
        cluster.wait_for_isr(late, [A, B]).await;
    });
}

/// Writes until the disks of all its replicas have refused a write.
async fn fill_all(cluster: &Cluster, partition: PartitionId, shortage: fn(&SimDisk)) {
    write_large(cluster, partition, LARGE_RECORDS).await;
    sleep(seconds(6.0)).await;
    for &broker in &cluster.state(partition).replicas {
        shortage(cluster.machine(broker).disk());
    }
    keep_writing(cluster, partition, "x".repeat(300_000)).await;
}

async fn keep_writing(cluster: &Cluster, partition: PartitionId, value: String) {
    for _ in 0..20 {
        if let Some(leader) = cluster.state(partition).leader {
            let batch = requests::batch(&[&value], None);
            let mut client = cluster.client();
            let _ = client.produce(leader, partition, batch, Acks::One).await;
        }
        sleep(seconds(0.5)).await;
    }
}

async fn delete_until(cluster: &Cluster, partition: PartitionId, until: i64) {
    let leader = cluster.wait_for_serving_leader(partition).await;
    let mut client = cluster.client();
    let deleted = client.delete_records(leader, partition, Offset(until));
    assert_eq!(deleted.await, Ok(Offset(until)));
}

#[test]
fn deleting_records_heals_a_partition_whose_disks_are_all_full() {
    let [bytes, inodes] = SHORTAGES;
    for (shortage, replicas, min_isr) in [(inodes, &[B][..], 1), (bytes, &[A, B], 2)] {
        plan().run(async |cluster| {
            let orders = cluster.create_partition(replicas, MinIsr(min_isr)).await;
            let other = cluster.create_partition([B, C], MinIsr(1)).await;
            fill_all(&cluster, orders, shortage).await;
            assert_eq!(cluster.state(other).leader, Some(C));
            let settled = cluster.image().version();
            sleep(seconds(10.0)).await;
            assert_eq!(cluster.image().version(), settled);

            delete_until(&cluster, orders, LARGE_RECORDS).await;
            sleep(seconds(10.0)).await;
            cluster.wait_for_isr(orders, replicas).await;
            write_large(&cluster, orders, 2).await;
        });
    }
}

#[test]
fn a_full_broker_that_stays_for_one_partition_holds_up_no_other() {
    plan().run(async |cluster| {
        let orders = cluster.create_partition([B], MinIsr(1)).await;
        let other = cluster.create_partition([A, B, C], MinIsr(1)).await;
        fill_all(&cluster, orders, SHORTAGES[0]).await;
        cluster.wait_for_leader_to_be(orders, B).await;
        cluster.stop(A).await;
        cluster.wait_for_leader_to_be(other, C).await;
        fill(&cluster, other, 3).await;
    });
}

#[test]
fn producers_do_not_get_the_room_that_is_kept_for_deleting() {
    plan().brokers(1).run(async |cluster| {
        let small = cluster.create_partition([A], MinIsr(1)).await;
        let orders = cluster.create_partition([A], MinIsr(1)).await;
        fill(&cluster, small, 1).await;
        fill_all(&cluster, orders, SHORTAGES[0]).await;
        delete_until(&cluster, small, 1).await;

        let before = cluster.values_on_disk(A, orders).len();
        keep_writing(&cluster, orders, "x".repeat(100_000)).await;
        assert_eq!(cluster.values_on_disk(A, orders).len(), before);
        delete_until(&cluster, orders, LARGE_RECORDS).await;
        sleep(seconds(5.0)).await;
        write_large(&cluster, orders, 2).await;
    });
}
