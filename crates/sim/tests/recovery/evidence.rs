//! Faults that are declared before their timeouts have passed, and what must prevent that.

use std::time::Duration;

use highwater_protocol::{NodeId, PartitionId};
use highwater_sim::cluster::{A, Acks, B, C, Cluster, MinIsr, Plan};
use highwater_sim::world::Hold;
use tokio::time::{Instant, sleep};

use crate::{seconds, time_to_write};

/// Enough for the limits to be drawn from the delays seen.
const WARM_UP_S: f64 = 11.5;

async fn write_for(cluster: &Cluster, partition: PartitionId, duration_s: f64) {
    let end = Instant::now() + seconds(duration_s);
    while Instant::now() < end {
        sleep(seconds(0.45)).await;
        cluster.produce(partition, "paid", Acks::All).await.unwrap();
    }
}

/// Tells a story of a partition that A leads, and that has taken writes in a calm cluster.
fn when_calm(plan: Plan, story: impl AsyncFnOnce(&Cluster, PartitionId)) {
    plan.run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        write_for(&cluster, orders, WARM_UP_S).await;
        story(&cluster, orders).await;
    });
}

fn assert_recovers(within_s: f64, isr: [NodeId; 2], strike: fn(&Cluster)) {
    when_calm(Cluster::with_seed(1), async |cluster, orders| {
        strike(cluster);
        let gap = time_to_write(cluster, orders).await;
        assert!(gap <= seconds(within_s), "writes stopped for {gap:?}");
        cluster.wait_for_isr(orders, isr).await;
        assert!(cluster.is_intact(orders));
    });
}

/// Checks that a fault which ends after `duration_s` changes nothing, with a write waiting on it.
async fn assert_rides_out(
    cluster: &Cluster,
    orders: PartitionId,
    duration_s: f64,
    strike: impl FnOnce(&Cluster),
) {
    let before = cluster.state(orders);
    strike(cluster);
    let repair = async {
        sleep(seconds(duration_s)).await;
        cluster.heal();
        for node in cluster.nodes() {
            cluster.resume(node);
            cluster.machine(node).restore_disk();
        }
    };
    tokio::join!(biased; repair, time_to_write(cluster, orders));
    write_for(cluster, orders, 0.9).await;
    assert_eq!(cluster.state(orders), before);
}

fn freeze_leader(cluster: &Cluster) {
    cluster.pause(A);
}

fn cut_follower(cluster: &Cluster) {
    cluster.partition(A, C);
}

fn cut_both_followers(cluster: &Cluster) {
    cluster.partition(A, B);
    cluster.partition(A, C);
}

fn hang_leaders_disk(cluster: &Cluster) {
    cluster.machine(A).hang_disk();
    cluster.machine(A).pause_data_lane();
}

type Fault = fn(&Cluster);

/// Each with a duration that its timeout rides out, and that a calm cluster does not.
const FAULTS: [(Fault, f64); 4] = [
    (freeze_leader, 1.2),
    (cut_follower, 0.6),
    (cut_both_followers, 1.0),
    (hang_leaders_disk, 1.4),
];

#[test]
fn a_leader_that_the_controller_and_its_followers_miss_is_fenced_early() {
    assert_recovers(0.8, [B, C], freeze_leader);
    assert_recovers(0.8, [B, C], |cluster| cluster.isolate(A));
}

#[test]
fn a_follower_that_accepts_no_connection_leaves_the_isr_early() {
    assert_recovers(0.4, [A, B], cut_follower);
}

#[test]
fn a_leader_that_accepts_no_connection_from_its_followers_is_replaced_early() {
    assert_recovers(1.0, [B, C], cut_both_followers);
}

#[test]
fn a_disk_that_alone_stops_all_records_is_given_up_early() {
    assert_recovers(1.3, [B, C], hang_leaders_disk);
}

#[test]
fn the_timeouts_hold_until_delays_have_been_seen() {
    for (strike, duration_s) in FAULTS {
        Cluster::with_seed(1).run(async |cluster| {
            let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
            write_for(&cluster, orders, 1.0).await;
            assert_rides_out(&cluster, orders, duration_s, strike).await;
        });
    }
}

#[test]
#[ignore = "slow"]
fn timeouts_above_their_defaults_hold_in_a_calm_cluster() {
    let settings = [
        "broker.session.timeout.ms",
        "replica.stall.time.max.ms",
        "leader.isolation.time.max.ms",
        "log.dir.stall.time.max.ms",
    ];
    for (setting, (strike, _)) in settings.into_iter().zip(FAULTS) {
        let plan = Cluster::with_seed(1).set(setting, 5000);
        when_calm(plan, async |cluster, orders| {
            assert_rides_out(cluster, orders, 1.5, strike).await;
        });
    }
}

#[test]
#[ignore = "slow"]
fn a_long_session_rides_out_a_short_cut_that_the_followers_report() {
    let plan = Cluster::with_seed(1).set("broker.session.timeout.ms", 20_000);
    when_calm(plan, async |cluster, orders| {
        assert_rides_out(cluster, orders, 0.8, |cluster| cluster.isolate(A)).await;
    });
}

#[test]
fn one_kind_of_witness_is_not_enough() {
    let busy_leader: fn(&Cluster) = |cluster| cluster.machine(A).pause_data_lane();
    let busy_follower: fn(&Cluster) = |cluster| cluster.machine(C).pause_data_lane();
    let cut_from_controller: fn(&Cluster) =
        |cluster| cluster.partition(A, cluster.controllers()[0]);
    for (strike, duration_s) in [
        (busy_leader, 2.5),
        (busy_follower, 0.8),
        (cut_from_controller, 1.2),
    ] {
        when_calm(Cluster::with_seed(1), async |cluster, orders| {
            assert_rides_out(cluster, orders, duration_s, strike).await;
        });
    }
}

#[test]
#[ignore = "slow"]
fn a_controller_that_was_paused_does_not_count_that_time() {
    when_calm(Cluster::with_seed(1), async |cluster, orders| {
        let controller = cluster.controllers()[0];
        cluster.pause(controller);
        cluster.pause(A);
        sleep(seconds(1.0)).await;
        cluster.resume(controller);
        assert_rides_out(cluster, orders, 0.3, freeze_leader).await;
    });
}

#[test]
#[ignore = "slow"]
fn a_leader_that_was_paused_does_not_count_that_time() {
    let plan = Cluster::with_seed(1).set("broker.session.timeout.ms", 20_000);
    when_calm(plan, async |cluster, orders| {
        cut_follower(cluster);
        cluster.produce(orders, "held", Acks::One).await.unwrap();
        sleep(seconds(0.11)).await;
        cluster.pause(A);
        sleep(seconds(0.4)).await;
        cluster.resume(A);
        assert_rides_out(cluster, orders, 0.01, cut_follower).await;
    });
}

#[test]
#[ignore = "slow"]
fn an_active_controller_that_is_cut_off_for_a_moment_fences_no_other_broker() {
    let plan = Cluster::with_seed(1).controllers(3).combined();
    plan.run(async |cluster| {
        let active = cluster.wait_for_active_controller().await;
        let mut replicas = [A, B, C];
        replicas.sort_by_key(|&id| id == active);
        let orders = cluster.create_partition(replicas, MinIsr(2)).await;
        write_for(&cluster, orders, WARM_UP_S).await;

        cluster.isolate(active);
        sleep(seconds(0.7)).await;
        cluster.heal();
        for _ in 0..100 {
            sleep(seconds(0.005)).await;
            assert_eq!(cluster.state(orders).leader, Some(replicas[0]));
        }
    });
}

#[test]
fn a_witness_that_was_itself_cut_off_a_moment_ago_does_not_count() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = cluster.create_partition([A, C], MinIsr(1)).await;
        write_for(&cluster, orders, WARM_UP_S).await;

        cluster.isolate(A);
        cluster.isolate(C);
        sleep(seconds(0.8)).await;
        cluster.heal();
        cluster.isolate(A);
        sleep(seconds(0.4)).await;
        assert!(cluster.image().is_active(A));
    });
}

#[test]
fn a_leader_that_is_cut_off_for_a_moment_keeps_the_follower_that_was_behind() {
    when_calm(Cluster::with_seed(1), async |cluster, orders| {
        cut_follower(cluster);
        cluster.produce(orders, "held", Acks::One).await.unwrap();
        sleep(seconds(0.02)).await;
        assert_rides_out(cluster, orders, 0.4, cut_both_followers).await;
    });
}

#[test]
#[ignore = "slow"]
fn a_slow_disk_that_holds_up_no_write_gets_its_whole_timeout() {
    when_calm(Cluster::with_seed(1), async |cluster, orders| {
        assert_rides_out(cluster, orders, 1.5, |it| it.machine(A).hang_disk()).await;
    });
}

#[test]
#[ignore = "slow"]
fn storage_that_holds_up_every_broker_gets_its_whole_timeout() {
    when_calm(Cluster::with_seed(1), async |cluster, orders| {
        let hang_all = |cluster: &Cluster| {
            for broker in [A, B, C] {
                cluster.machine(broker).hang_disk();
                cluster.machine(broker).pause_data_lane();
            }
        };
        assert_rides_out(cluster, orders, 1.5, hang_all).await;
    });
}

#[test]
#[ignore = "slow"]
fn a_broker_that_a_partition_needs_gets_its_whole_session() {
    when_calm(Cluster::with_seed(1), async |cluster, orders| {
        cluster.create_partition([A, B], MinIsr(2)).await;
        assert_rides_out(cluster, orders, 1.2, freeze_leader).await;
    });
}

#[test]
#[ignore = "slow"]
fn a_broker_that_was_fenced_for_a_short_pause_rides_out_the_next() {
    when_calm(Cluster::with_seed(1), async |cluster, orders| {
        for is_fenced in [true, false] {
            cluster.pause(A);
            sleep(seconds(0.9)).await;
            assert_eq!(!cluster.image().is_active(A), is_fenced);
            cluster.resume(A);
            cluster.wait_for_isr(orders, [A, B, C]).await;
            if is_fenced {
                write_for(cluster, orders, WARM_UP_S).await;
            }
        }
    });
}

#[test]
#[ignore = "slow"]
fn jitter_moves_nothing_and_lengthens_the_limits() {
    when_calm(Cluster::with_seed(1), async |cluster, orders| {
        let (before, host, nodes) = (cluster.state(orders), cluster.host(), cluster.nodes());
        let jitter = async {
            for _ in 0..60 {
                for (&from, &to) in nodes.iter().flat_map(|a| nodes.iter().map(move |b| (a, b))) {
                    let extra = Duration::from_millis(host.random() as u64 % 51);
                    (cluster.network()).delay(cluster.machine(from), cluster.machine(to), extra);
                }
                sleep(seconds(0.1)).await;
            }
        };
        tokio::join!(biased; jitter, write_for(cluster, orders, 6.0));
        assert_eq!(cluster.state(orders), before);
        assert_rides_out(cluster, orders, 0.5, cut_follower).await;
    });
}

/// Keeps one record from C, which goes on answering probes.
async fn stall_fetch(cluster: &Cluster, partition: PartitionId) -> Hold {
    let hold = cluster.network().hold(|message| {
        let mut windows = message.bytes.windows(7);
        message.to == "broker-3" && windows.any(|bytes| bytes == b"crawled")
    });
    cluster
        .produce(partition, "crawled", Acks::One)
        .await
        .unwrap();
    hold
}

#[test]
fn a_link_that_was_slow_for_a_moment_earns_its_follower_no_time() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        write_for(&cluster, orders, 1.0).await;
        (cluster.network()).delay(cluster.machine(A), cluster.machine(C), seconds(0.2));
        write_for(&cluster, orders, 1.0).await;
        cluster.heal();
        write_for(&cluster, orders, 4.0).await;

        let _hold = stall_fetch(&cluster, orders).await;
        assert!(time_to_write(&cluster, orders).await < seconds(1.6));
    });
}

#[test]
fn a_follower_on_a_slow_link_gets_longer_only_while_it_answers() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        let (leader, follower) = (cluster.machine(A), cluster.machine(C));
        cluster.network().delay(leader, follower, seconds(0.08));
        write_for(&cluster, orders, 2.0).await;

        let hold = stall_fetch(&cluster, orders).await;
        sleep(seconds(4.5)).await;
        assert_eq!(cluster.state(orders).isr, [A, B, C]);

        cut_follower(&cluster);
        assert!(time_to_write(&cluster, orders).await < seconds(1.6));
        drop(hold);
    });
}
