//! How long writes stop with the default settings, before any delays have been seen.

use highwater_protocol::{NodeId, PartitionId};
use highwater_sim::cluster::{A, B, C, Cluster, MinIsr};
use tokio::time::sleep;

use crate::{SEEDS, fill, on_combined_nodes, seconds, time_to_write};

/// Strikes a partition that A leads, and checks the gap and who is left in the ISR.
fn assert_recovers(within_s: f64, isr: [NodeId; 2], strike: fn(&Cluster)) {
    for seed in 0..SEEDS {
        Cluster::with_seed(seed)
            .controllers(3)
            .run(async |cluster| {
                let orders = settled_partition(&cluster, [A, B, C], seed).await;
                strike(&cluster);
                let gap = time_to_write(&cluster, orders).await;
                assert!(gap <= seconds(within_s), "writes stopped for {gap:?}");
                cluster.wait_for_isr(orders, isr).await;
                assert!(cluster.is_intact(orders));
            });
    }
}

/// Each seed strikes at another point between two heartbeats.
async fn settled_partition(cluster: &Cluster, replicas: [NodeId; 3], seed: u64) -> PartitionId {
    let orders = cluster.create_partition(replicas, MinIsr(2)).await;
    fill(cluster, orders, 3).await;
    sleep(seconds(3.0 + seed as f64 * 0.11)).await;
    orders
}

#[test]
fn a_stopping_leader_hands_over_at_once() {
    assert_recovers(0.3, [B, C], |cluster| cluster.begin_stop(A));
}

#[test]
fn a_killed_leader_or_follower_is_fenced_at_once() {
    assert_recovers(0.5, [B, C], |cluster| cluster.kill(A));
    assert_recovers(0.5, [A, C], |cluster| cluster.kill(B));
}

#[test]
fn a_frozen_or_silenced_leader_is_fenced_after_a_short_session() {
    assert_recovers(3.0, [B, C], |cluster| cluster.pause(A));
    assert_recovers(3.0, [B, C], |cluster| cluster.isolate(A));
}

#[test]
fn a_follower_that_stalls_but_heartbeats_leaves_the_isr_early() {
    assert_recovers(1.5, [A, B], |cluster| cluster.partition(A, C));
}

#[test]
fn a_leader_that_no_follower_reaches_is_replaced() {
    assert_recovers(5.0, [B, C], |cluster| {
        cluster.partition(A, B);
        cluster.partition(A, C);
    });
}

#[test]
fn a_leader_whose_disk_hangs_gives_up_its_partitions() {
    assert_recovers(5.0, [B, C], |cluster| {
        cluster.machine(A).hang_disk();
        cluster.machine(A).pause_data_lane();
    });
}

#[test]
fn a_killed_leader_that_was_also_the_active_controller_is_replaced_in_both_roles() {
    on_combined_nodes(async |cluster, replicas, seed| {
        let victim = replicas[0];
        let orders = settled_partition(&cluster, replicas, seed).await;

        cluster.kill(victim);
        let gap = time_to_write(&cluster, orders).await;
        assert!(gap <= seconds(1.0), "writes stopped for {gap:?}");
        assert_ne!(cluster.wait_for_active_controller().await, victim);
    });
}

#[test]
fn a_killed_controller_is_replaced_well_before_the_election_timeout() {
    for (seed, size) in (0..SEEDS).zip([3, 5].into_iter().cycle()) {
        let plan = Cluster::with_seed(seed).controllers(size);
        plan.set("controller.quorum.election.timeout.ms", 10_000)
            .run(async |cluster| {
                let victim = cluster.wait_for_active_controller().await;
                let began = tokio::time::Instant::now();
                cluster.kill(victim);
                cluster.create_partition([A, B, C], MinIsr(2)).await;
                assert!(began.elapsed() < seconds(1.0), "{:?}", began.elapsed());
            });
    }
}

#[test]
fn a_killed_broker_registers_again_without_waiting_out_its_session() {
    Cluster::with_seed(1)
        .set("broker.session.timeout.ms", 60_000)
        .run(async |cluster| {
            let epoch = || cluster.image().active_epoch(A);
            let (before, began) = (epoch(), tokio::time::Instant::now());
            cluster.cut_power(A);
            cluster.start(A);
            cluster
                .wait_for_image("a new epoch", |image| {
                    (image.active_epoch(A) > before).then_some(())
                })
                .await;
            assert!(began.elapsed() < seconds(1.0));
        });
}
