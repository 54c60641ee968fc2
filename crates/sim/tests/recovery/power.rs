//! Power cuts of the whole cluster.

use std::time::Duration;

use highwater_metadata::Election;
use highwater_sim::cluster::{A, Acks, B, C, Cluster, MinIsr};
use tokio::time::sleep;

use crate::{SEEDS, fill, seconds};

#[test]
fn the_most_complete_log_wins_when_the_old_leader_lost_its_tail() {
    for seed in 0..SEEDS {
        Cluster::with_seed(seed).run(async |cluster| {
            let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
            let values = fill(&cluster, orders, 10).await;
            cluster.kill(C);
            cluster.wait_for_isr(orders, [A, B]).await;
            cluster.kill(B);
            cluster.wait_for_elr(orders, [B]).await;
            cluster.cut_power_losing_all(A);

            cluster.start(A);
            cluster.start(C);
            sleep(seconds(60.0)).await;
            assert_eq!(cluster.state(orders).leader, None);

            cluster.start(B);
            cluster.wait_for_isr(orders, [A, B, C]).await;
            assert_eq!(cluster.read_all(orders).await, values);
            assert_eq!(
                cluster.elections().last().unwrap().kind,
                Election::MostCompleteLog
            );
        });
    }
}

#[test]
fn a_wiped_disk_never_wins_over_an_intact_one() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = cluster.create_partition([A, B], MinIsr(1)).await;
        let values = fill(&cluster, orders, 10).await;
        cluster.stop(B).await;
        cluster.wipe(A);

        cluster.start(A);
        sleep(seconds(60.0)).await;
        assert_eq!(cluster.state(orders).leader, None);
        cluster.start(B);
        cluster.wait_for_leader_to_be(orders, B).await;
        assert_eq!(cluster.read_all(orders).await, values);
    });
}

/// Cuts every node's power the moment that the last of `count` writes is acknowledged.
/// Returns how many records are there afterwards.
fn survivors(
    seed: u64,
    flush_messages: &str,
    replicas: &[highwater_protocol::NodeId],
    acks: Acks,
    count: usize,
) -> usize {
    let setting = ("flush.messages", flush_messages);
    survivors_after(Duration::ZERO, seed, setting, replicas, acks, count)
}

/// The same for any setting, with a pause between the last write and the power cut.
fn survivors_after(
    pause: Duration,
    seed: u64,
    setting: (&str, &str),
    replicas: &[highwater_protocol::NodeId],
    acks: Acks,
    count: usize,
) -> usize {
    let plan = Cluster::with_seed(seed)
        .controllers(3)
        .set("log.segment.bytes", 1024);
    plan.run(async |cluster| {
        let configs = [("min.insync.replicas", "2"), setting];
        let orders = cluster
            .create_topic("orders", &[replicas.to_vec()], &configs)
            .await[0];
        for _ in 0..count {
            cluster.produce(orders, "paid", acks).await.unwrap();
        }
        if !pause.is_zero() {
            sleep(pause).await;
        }
        for node in cluster.nodes() {
            cluster.cut_power_losing_all(node);
        }

        let cut_in = cluster.state(orders).leader_epoch;
        cluster
            .nodes()
            .into_iter()
            .for_each(|node| cluster.start(node));
        cluster
            .wait_for_state(orders, "a new leader", |state| {
                state.leader_epoch > cut_in && state.isr == replicas
            })
            .await;
        cluster.read_all(orders).await.len()
    })
}

#[test]
fn with_flush_messages_a_power_cut_of_all_nodes_loses_no_acknowledged_write() {
    for (seed, count) in (0..).zip([1, 2, 14, 15, 16, 40]) {
        assert_eq!(survivors(seed, "1", &[A, B, C], Acks::All, count), count);
        assert_eq!(survivors(seed, "1", &[A], Acks::One, count), count);
    }
}

#[test]
fn without_it_the_same_power_cut_does() {
    assert_eq!(survivors(1, "1000000", &[A, B, C], Acks::All, 10), 0);
}

#[test]
fn with_flush_ms_a_power_cut_loses_only_what_is_younger() {
    let survivors = |flush_ms, pause_ms| {
        let (pause, setting) = (Duration::from_millis(pause_ms), ("flush.ms", flush_ms));
        survivors_after(pause, 1, setting, &[A, B, C], Acks::All, 10)
    };
    assert_eq!(survivors("1000", 1500), 10);
    assert_eq!(survivors("0", 500), 10);
    assert_eq!(survivors("60000", 1500), 0);
}

#[test]
fn a_higher_flush_count_bounds_the_loss() {
    assert!((30..36).contains(&survivors(1, "10", &[A, B, C], Acks::All, 36)));
}
