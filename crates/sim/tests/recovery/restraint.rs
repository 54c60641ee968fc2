//! What must not set a recovery off.

use highwater_sim::cluster::{A, Acks, B, C, Cluster, MinIsr};
use tokio::time::sleep;

use crate::{SEEDS, fill, seconds, time_to_write};

#[test]
fn a_long_session_is_honoured_and_a_paused_leader_blames_nobody() {
    for seed in 0..SEEDS {
        Cluster::with_seed(seed)
            .set("broker.session.timeout.ms", 20_000)
            .run(async |cluster| {
                let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
                fill(&cluster, orders, 3).await;
                cluster
                    .produce(orders, "in flight", Acks::One)
                    .await
                    .unwrap();
                let before = cluster.state(orders);

                cluster.pause(A);
                sleep(seconds(15.0)).await;
                cluster.resume(A);
                time_to_write(&cluster, orders).await;
                sleep(seconds(10.0)).await;
                assert_eq!(cluster.state(orders), before);
            });
    }
}

#[test]
fn kafkas_heartbeat_interval_gets_kafkas_session() {
    Cluster::with_seed(1)
        .set("broker.heartbeat.interval.ms", 2000)
        .run(async |cluster| {
            let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
            let before = cluster.state(orders);
            sleep(seconds(30.0)).await;
            cluster.pause(A);
            sleep(seconds(6.5)).await;
            assert_eq!(cluster.state(orders), before);
            sleep(seconds(3.0)).await;
            assert_eq!(cluster.state(orders).leader, Some(B));
        });
}

#[test]
fn a_controller_that_was_paused_fences_nobody_for_that() {
    for (seed, controllers, pause_s) in [(1, 1, 30.0), (2, 1, 2.0), (3, 3, 30.0), (4, 3, 0.9)] {
        Cluster::with_seed(seed)
            .controllers(controllers)
            .run(async |cluster| {
                let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
                let before = cluster.state(orders);
                let active = cluster.wait_for_active_controller().await;

                cluster.pause(active);
                sleep(seconds(pause_s)).await;
                cluster.resume(active);
                sleep(seconds(10.0)).await;
                assert_eq!(cluster.state(orders), before);
            });
    }
}

#[test]
fn leaders_keep_serving_without_a_quorum() {
    Cluster::with_seed(1).controllers(3).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        cluster
            .controllers()
            .into_iter()
            .for_each(|controller| cluster.kill(controller));
        sleep(seconds(30.0)).await;
        let values = fill(&cluster, orders, 3).await;
        assert_eq!(cluster.read_all(orders).await, values);
    });
}

#[test]
fn a_follower_that_the_minimum_needs_gets_the_whole_lag_time() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(3)).await;
        fill(&cluster, orders, 1).await;
        // No other replica could lead all three either.
        cluster.partition(A, C);
        cluster.partition(B, C);
        cluster.produce(orders, "held", Acks::One).await.unwrap();
        sleep(seconds(29.0)).await;
        assert_eq!(cluster.state(orders).isr, [A, B, C]);
        sleep(seconds(2.0)).await;
        assert_eq!(cluster.state(orders).elr, [C]);
    });
}

#[test]
fn a_follower_that_stalls_again_and_again_seldom_holds_up_writes() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        let mut held_up = 0;
        for _ in 0..20 {
            cluster.partition(A, C);
            held_up += usize::from(time_to_write(&cluster, orders).await > seconds(0.5));
            sleep(seconds(1.5)).await;
            cluster.heal();
            sleep(seconds(1.5)).await;
        }
        assert!(
            (1..=6).contains(&held_up),
            "{held_up} of 20 stalls held up a write"
        );
        cluster.wait_for_isr(orders, [A, B, C]).await;
    });
}

#[test]
fn disks_that_all_hang_together_leave_a_broker_in_service() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        let values = fill(&cluster, orders, 3).await;
        [A, B, C]
            .iter()
            .for_each(|&broker| cluster.machine(broker).hang_disk());
        sleep(seconds(20.0)).await;
        assert!(cluster.state(orders).leader.is_some());

        [A, B, C]
            .iter()
            .for_each(|&broker| cluster.machine(broker).restore_disk());
        cluster.wait_for_isr(orders, [A, B, C]).await;
        assert_eq!(cluster.read_all(orders).await, values);
    });
}

#[test]
fn a_leader_whose_own_disk_is_overloaded_gives_its_followers_longer() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        let stall = async || {
            cluster.partition(A, C);
            let held_up = time_to_write(&cluster, orders).await;
            cluster.heal();
            cluster.wait_for_isr(orders, [A, B, C]).await;
            held_up
        };
        cluster.machine(A).slow_disk(seconds(0.4));
        sleep(seconds(5.0)).await;
        cluster.machine(A).restore_disk();
        assert!((seconds(1.8)..seconds(3.5)).contains(&stall().await));

        sleep(seconds(60.0)).await;
        assert!(stall().await < seconds(1.5));
    });
}
