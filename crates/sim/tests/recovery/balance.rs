//! The controller gives partitions back to their first replicas, once those are well.

use highwater_sim::cluster::{A, B, C, Cluster, MinIsr};
use tokio::time::sleep;

use crate::{fill, seconds};

const INTERVAL: &str = "leader.imbalance.check.interval.seconds";

#[test]
fn a_restarted_broker_leads_again_unless_balancing_is_off() {
    for (is_on, leader) in [(true, A), (false, B)] {
        let plan = Cluster::with_seed(1);
        plan.set("auto.leader.rebalance.enable", is_on)
            .run(async |cluster| {
                let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
                cluster.stop(A).await;
                cluster.start(A);
                cluster.wait_for_isr(orders, [A, B, C]).await;
                sleep(seconds(4.5)).await;
                assert_eq!(cluster.state(orders).leader, Some(B));
                sleep(seconds(2.0)).await;
                assert_eq!(cluster.state(orders).leader, Some(leader));
            });
    }
}

#[test]
fn a_broker_that_keeps_failing_waits_longer_than_it_stays_up() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        let mut has_led = Vec::new();
        for _ in 0..5 {
            sleep(seconds(12.0)).await;
            has_led.push(cluster.state(orders).leader == Some(A));
            cluster.kill(A);
            cluster.wait_until_fenced(A).await;
            cluster.start(A);
            cluster.wait_for_isr(orders, [A, B, C]).await;
        }
        assert_eq!(has_led, [true, true, false, false, false]);
        sleep(seconds(22.0)).await;
        assert_eq!(cluster.state(orders).leader, Some(A));
    });
}

/// The fault costs A its partition once, and A has it back only after the remedy.
fn assert_stays_away(strike: fn(&Cluster), remedy: fn(&Cluster)) {
    Cluster::with_seed(1).set(INTERVAL, 1).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        fill(&cluster, orders, 3).await;
        sleep(seconds(3.0)).await;
        strike(&cluster);
        let moved = cluster
            .wait_for_state(orders, "another leader", |state| state.leader != Some(A))
            .await;
        sleep(seconds(15.0)).await;
        assert_eq!(cluster.state(orders).leader_epoch, moved.leader_epoch);

        remedy(&cluster);
        cluster.wait_for_leader_to_be(orders, A).await;
    });
}

#[test]
fn a_broker_whose_disk_hangs_does_not_get_its_partitions_back() {
    assert_stays_away(
        |cluster| cluster.machine(A).hang_disk(),
        |cluster| cluster.machine(A).restore_disk(),
    );
}

#[test]
fn a_broker_that_is_cut_off_does_not_get_its_partitions_back() {
    let strike = |cluster: &Cluster| {
        [B, C]
            .into_iter()
            .for_each(|peer| cluster.partition(A, peer))
    };
    assert_stays_away(strike, Cluster::heal);
}

#[test]
fn a_broker_in_the_isr_does_not_lead_members_that_cannot_reach_it() {
    Cluster::with_seed(1)
        .set(INTERVAL, 10)
        .run(async |cluster| {
            let orders = cluster.create_partition([B, A, C], MinIsr(2)).await;
            cluster.partition(A, C);
            cluster.reassign(orders, [A, B, C]).await;
            sleep(seconds(25.0)).await;
            let state = cluster.state(orders);
            assert_eq!((state.leader, state.isr.len()), (Some(B), 3));

            cluster.heal();
            cluster.wait_for_leader_to_be(orders, A).await;
        });
}
