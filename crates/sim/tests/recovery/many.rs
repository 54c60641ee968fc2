//! Many partitions: what they cost at rest, and that the savings lose nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use highwater_protocol::batch::BatchBuilder;
use highwater_protocol::{Offset, PartitionId};
use highwater_sim::cluster::{A, Acks, B, C, Cluster, MinIsr, Plan};
use tokio::time::sleep;

use crate::{fill, seconds};

/// Enough for a start to sync them all at once.
const MANY: usize = 70;

/// Each has a record.
async fn written_partitions(cluster: &Cluster, count: usize) -> Vec<PartitionId> {
    let assignment = vec![vec![A, B, C]; count];
    let partitions = cluster.create_topic("orders", &assignment, &[]).await;
    for &partition in &partitions {
        cluster.produce(partition, "paid", Acks::All).await.unwrap();
    }
    partitions
}

/// The leader's disk operations and the cluster's steps, in an idle time that holds a round of
/// every periodic task.
fn idle_cost(partitions: u64, scrub_rate: u64) -> (u64, u64) {
    let plan = Cluster::with_seed(1)
        .set("log.scrub.bytes.per.second", scrub_rate)
        .set("log.scrub.interval.ms", 10_000)
        .set("log.retention.check.interval.ms", 10_000);
    plan.run(async |cluster| {
        written_partitions(&cluster, partitions as usize).await;
        sleep(seconds(10.0)).await;

        let (disk, steps) = (cluster.machine(A).disk(), Arc::new(AtomicU64::new(0)));
        let (before, counter) = (disk.operations(), steps.clone());
        cluster.world().after_each_step(move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
        });
        sleep(seconds(15.0)).await;
        (disk.operations() - before, steps.load(Ordering::Relaxed))
    })
}

#[test]
fn idle_partitions_add_no_disk_operation_and_no_step_of_their_own() {
    let count = 30;
    let ((few_operations, few_steps), (operations, _)) = (idle_cost(1, 0), idle_cost(count, 0));
    // The disk's watchdog may get in one more write.
    assert!(
        operations <= few_operations + 2,
        "{operations} against {few_operations}"
    );

    // Each broker's scrub reads every log, but does not wake for each.
    let (scrubbing_operations, steps) = idle_cost(count, 8 << 20);
    assert!(scrubbing_operations >= operations + count);
    assert!(steps < few_steps + 3 * count, "{steps} against {few_steps}");
}

#[test]
fn a_leader_that_has_come_to_rest_takes_a_follower_back_without_a_write() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = written_partitions(&cluster, 1).await[0];
        cluster.kill(C);
        cluster.wait_for_isr(orders, [A, B]).await;
        sleep(seconds(2.0)).await;
        cluster.start(C);
        cluster.wait_for_isr(orders, [A, B, C]).await;
    });
}

#[test]
fn what_a_killed_broker_had_written_survives_a_power_cut_after_its_next_start() {
    Cluster::with_seed(1).run(async |cluster| {
        let partitions = written_partitions(&cluster, MANY).await;
        (cluster.set_topic_config(partitions[0], "flush.messages", "1")).await;
        cluster.kill(A);
        cluster.wait_until_fenced(A).await;
        cluster.start(A);
        // It promises a leader its records only once it has synced each file again.
        for &partition in &partitions {
            cluster.wait_for_isr(partition, [A, B, C]).await;
        }

        cluster.cut_power_losing_all(A);
        for &partition in &partitions {
            assert_eq!(cluster.values_on_disk(A, partition), ["paid"]);
        }
    });
}

/// Neither retention nor the scrub brings an idle replica to the checkpoint's notice.
fn undisturbed() -> Plan {
    Cluster::with_seed(1)
        .brokers(1)
        .set("log.retention.check.interval.ms", 3_600_000)
        .set("log.scrub.bytes.per.second", 0)
}

#[test]
fn checkpoints_finish_a_deletion_in_a_replica_that_nothing_else_uses() {
    undisturbed().run(async |cluster| {
        let orders = cluster.create_partition([A], MinIsr(1)).await;
        fill(&cluster, orders, 3).await;
        let deleted = cluster.client().delete_records(A, orders, Offset(3)).await;
        assert_eq!(deleted, Ok(Offset(3)));
        sleep(seconds(15.0)).await;
        assert_eq!(cluster.segments(A, "").len(), 0);
    });
}

#[test]
fn a_segment_that_the_cleaner_closes_is_synced_and_compacted_though_nothing_else_uses_it() {
    let plan = undisturbed().set("log.cleaner.backoff.ms", 11_000);
    plan.run(async |cluster| {
        let configs = [("cleanup.policy", "compact"), ("segment.ms", "1000")];
        let orders = cluster.create_topic("orders", &[vec![A]], &configs).await[0];
        let mut builder = BatchBuilder::new(cluster.host().wall_clock_ms());
        builder.push(Some(b"order"), Some(b"placed"));
        builder.push(Some(b"order"), Some(b"paid"));
        let batch = builder.finish(None).freeze();
        (cluster.produce_batch(orders, batch, Acks::All).await).unwrap();
        // The first round of retention comes after 30 s.
        sleep(seconds(24.0)).await;
        assert_eq!(cluster.values_on_disk(A, orders), ["paid"]);
    });
}
