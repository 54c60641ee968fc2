//! What is deleted goes and stays gone, whenever a broker is killed.

use highwater_protocol::Offset;
use highwater_sim::cluster::{A, B, C, Cluster, MinIsr, requests};
use tokio::time::sleep;

use crate::{SEEDS, fill, seconds};

#[test]
fn a_topic_is_deleted_from_a_broker_that_was_killed_just_after_its_creation() {
    Cluster::with_seed(0).run(async |cluster| {
        let orders = cluster.create_partition([A], MinIsr(1)).await;
        fill(&cluster, orders, 3).await;
        cluster.kill(A);
        cluster.wait_until_fenced(A).await;
        cluster.delete_topic_of(orders).await;
        cluster.start(A);
        cluster.wait_until_serving(A).await;
        sleep(seconds(1.0)).await;
        assert_eq!(cluster.segments(A, "").len(), 0);
    });
}

#[test]
fn a_broker_without_its_own_record_deletes_what_the_history_shows_to_be_deleted() {
    Cluster::with_seed(0).run(async |cluster| {
        let orders = cluster.create_partition([A], MinIsr(1)).await;
        fill(&cluster, orders, 3).await;
        cluster.stop(A).await;
        cluster.wait_until_fenced(A).await;
        // As the first release leaves a directory.
        for name in ["/data/highwater.seen", "/data/highwater.seen-lately"] {
            let _ = cluster.machine(A).disk().remove_file(name);
        }
        cluster.delete_topic_of(orders).await;
        cluster.start(A);
        cluster.wait_until_serving(A).await;
        sleep(seconds(1.0)).await;
        assert_eq!(cluster.segments(A, "").len(), 0);
    });
}

#[test]
fn a_kill_amid_deletions_is_not_taken_for_a_lost_disk() {
    for (seed, operations) in (0..).zip((1..120).step_by(8)) {
        Cluster::with_seed(seed).brokers(2).run(async |cluster| {
            let mut doomed = Vec::new();
            for _ in 0..6 {
                let partition = cluster.create_partition([A], MinIsr(1)).await;
                fill(&cluster, partition, 1).await;
                doomed.push(partition);
            }
            sleep(seconds(6.0)).await;
            let disks = || {
                cluster
                    .image()
                    .broker(A)
                    .unwrap()
                    .registration
                    .directories
                    .clone()
            };
            let before = disks();

            // Without a free byte, no manifest can say that the replicas are gone.
            if seed % 2 == 0 {
                cluster.machine(A).disk().set_free_bytes(Some(0));
            }
            cluster.machine(A).kill_after(operations);
            for partition in doomed {
                let deletion = requests::delete_topic(partition.topic);
                cluster.request(B, &deletion).await.unwrap();
            }
            cluster.machine(A).disk().disarm();
            cluster.machine(A).disk().set_free_bytes(None);
            cluster.restart(A);
            cluster.wait_until_serving(A).await;
            sleep(seconds(1.0)).await;
            assert_eq!(disks(), before);
            assert_eq!(cluster.segments(A, "").len(), 0);
        });
    }
}

#[test]
fn a_deletion_of_records_is_acknowledged_only_once_the_elr_has_it() {
    Cluster::with_seed(0).run(async |cluster| {
        let orders = cluster.create_partition([A, B], MinIsr(2)).await;
        fill(&cluster, orders, 3).await;
        cluster.stop(B).await;
        cluster.wait_for_elr(orders, [B]).await;
        let mut client = cluster.client();
        assert!(client.delete_records(A, orders, Offset(3)).await.is_err());

        cluster.start(B);
        cluster.wait_for_isr(orders, [A, B]).await;
        assert_eq!(
            client.delete_records(A, orders, Offset(3)).await,
            Ok(Offset(3))
        );
    });
}

#[test]
fn a_follower_that_stops_being_able_to_save_its_start_does_not_count() {
    Cluster::with_seed(0).run(async |cluster| {
        let orders = cluster.create_partition([A, B], MinIsr(2)).await;
        fill(&cluster, orders, 3).await;
        cluster.machine(B).hang_disk();
        assert!(
            cluster
                .client()
                .delete_records(A, orders, Offset(2))
                .await
                .is_err()
        );
    });
}

#[test]
fn a_replica_that_missed_a_deletion_saves_it_before_it_joins_the_isr() {
    for seed in 0..SEEDS {
        Cluster::with_seed(seed).run(async |cluster| {
            let orders = cluster.create_partition([A, B, C], MinIsr(1)).await;
            fill(&cluster, orders, 3).await;
            cluster.stop(B).await;
            cluster.stop(C).await;
            let deleted = cluster.client().delete_records(A, orders, Offset(2)).await;
            assert_eq!(deleted, Ok(Offset(2)));

            cluster.partition(A, B);
            cluster.start(B);
            cluster.wait_until_serving(B).await;
            cluster.machine(B).slow_disk(seconds(0.5));
            cluster.heal();
            cluster.wait_for_isr(orders, [A, B]).await;
            cluster.kill(A);
            cluster.kill(B);
            cluster.machine(B).restore_disk();
            cluster.wipe(A);
            [A, B, C]
                .into_iter()
                .for_each(|broker| cluster.start(broker));
            cluster.wait_until_serving(B).await;
            assert_eq!(cluster.wait_for_serving_leader(orders).await, B);
            assert_eq!(
                cluster.client().earliest_offset(B, orders).await,
                Ok(Offset(2))
            );
        });
    }
}
