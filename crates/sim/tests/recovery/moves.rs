//! The controller empties brokers and balances the cluster, whatever fails meanwhile.

use highwater_metadata::Image;
use highwater_metadata::moves::{Departure, MoveRate, Order};
use highwater_protocol::{ErrorCode, NodeId, PartitionId};
use highwater_sim::cluster::{A, Acks, B, C, Cluster, D, E, MinIsr, requests};
use tokio::time::{Instant, sleep};

use crate::{fill, seconds};

const BROKER_RESOURCE: i8 = 4;

async fn write_kilobytes(cluster: &Cluster, partition: PartitionId, count: usize) {
    let value = "x".repeat(1000);
    for _ in 0..count {
        cluster.produce(partition, &value, Acks::All).await.unwrap();
    }
}

async fn create_on_three(cluster: &Cluster, count: usize) -> Vec<PartitionId> {
    let assignment = vec![vec![A, B, C]; count];
    let configs = [("min.insync.replicas", "2")];
    let partitions = cluster.create_topic("orders", &assignment, &configs).await;
    for &partition in &partitions {
        cluster.wait_for_serving_leader(partition).await;
    }
    partitions
}

async fn wait_for_copying(cluster: &Cluster, partition: PartitionId) -> NodeId {
    let state = cluster.wait_for_state(partition, "a move", |it| it.is_reassigning());
    state.await.adding[0]
}

async fn wait_until_idle(cluster: &Cluster) {
    let is_idle = |image: &Image| !image.moves().is_busy() && image.moves().rate().is_none();
    let idle = cluster.wait_for_image("the moves to end", |it| is_idle(it).then_some(()));
    idle.await;
}

/// The replicas and the leaders of each broker.
fn counts(cluster: &Cluster) -> Vec<(usize, usize)> {
    let image = cluster.image();
    let states = || image.topics().flat_map(|topic| &topic.partitions);
    let of = |id| {
        let replicas = states().filter(|it| it.replicas.contains(&id)).count();
        (
            replicas,
            states().filter(|it| it.leader == Some(id)).count(),
        )
    };
    cluster.brokers().into_iter().map(of).collect()
}

#[test]
fn a_balance_outlasts_its_controller_and_a_receiver() {
    let plan = Cluster::with_seed(1).brokers(4).controllers(3);
    plan.set("balance.moves.per.broker.max", 2)
        .run(async |cluster| {
            let partitions = create_on_three(&cluster, 8).await;
            for &partition in &partitions {
                write_kilobytes(&cluster, partition, 10).await;
            }
            cluster.order(Order::Balance, Some(5000)).await.unwrap();
            sleep(seconds(2.0)).await;
            assert_eq!(cluster.image().moves().running().count(), 2);
            cluster.kill(cluster.wait_for_active_controller().await);
            sleep(seconds(4.0)).await;
            cluster.kill(D);
            cluster.wait_until_fenced(D).await;
            sleep(seconds(1.0)).await;
            let obstacles = cluster.moves_status(A).await.obstacles;
            assert!(obstacles[0].contains("waits for broker 4"), "{obstacles:?}");

            cluster.start(D);
            wait_until_idle(&cluster).await;
            assert_eq!(counts(&cluster), [(6, 2); 4]);
            assert!(partitions.iter().all(|&it| cluster.is_intact(it)));
        });
}

#[test]
fn a_decommissioned_broker_stays_out_until_it_is_let_in_and_its_controller_runs_on() {
    let plan = Cluster::with_seed(1).brokers(4).controllers(1).combined();
    plan.run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        let values = fill(&cluster, orders, 5).await;
        cluster.order(Order::Decommission(A), None).await.unwrap();
        let refused = cluster.order(Order::Decommission(B), None).await;
        assert!(refused.unwrap_err().is(ErrorCode::InvalidReplicationFactor));
        wait_until_idle(&cluster).await;
        assert_eq!(cluster.values_on_disk(D, orders), values);

        cluster.restart(A);
        sleep(seconds(10.0)).await;
        assert!(cluster.image().broker(A).is_none() && !cluster.has_replica(A, orders));
        cluster
            .order(Order::CancelDecommission(A), None)
            .await
            .unwrap();
        cluster.wait_until_serving(A).await;
    });
}

#[test]
fn two_dead_brokers_are_decommissioned_in_turn_although_neither_move_meets_the_minimum_alone() {
    Cluster::with_seed(1).brokers(5).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(3)).await;
        let values = fill(&cluster, orders, 5).await;
        for broker in [B, C] {
            cluster.kill(broker);
            cluster.wait_until_fenced(broker).await;
        }
        cluster.order(Order::Decommission(B), None).await.unwrap();
        sleep(seconds(5.0)).await;
        assert_eq!(cluster.state(orders).removing, [B]);
        assert_eq!(cluster.moves_status(A).await.obstacles.len(), 1);

        cluster.order(Order::Decommission(C), None).await.unwrap();
        wait_until_idle(&cluster).await;
        cluster.wait_for_isr(orders, [A, D, E]).await;
        assert_eq!(cluster.values_on_disk(E, orders), values);

        // With new disks it is a new broker.
        cluster.start(B);
        cluster.wipe(C);
        cluster.start(C);
        cluster.wait_until_serving(C).await;
        assert!(cluster.image().broker(B).is_none());
    });
}

#[test]
fn a_cancelled_decommission_is_undone_and_leaves_no_throttle() {
    Cluster::with_seed(1).brokers(4).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        write_kilobytes(&cluster, orders, 30).await;
        cluster
            .order(Order::Decommission(A), Some(100))
            .await
            .unwrap();
        wait_for_copying(&cluster, orders).await;
        cluster
            .order(Order::CancelDecommission(A), None)
            .await
            .unwrap();
        wait_until_idle(&cluster).await;
        assert_eq!(cluster.state(orders).replicas, [A, B, C]);

        let began = Instant::now();
        cluster.reassign(orders, [D, B, C]).await;
        assert!(began.elapsed() < seconds(2.0));
    });
}

#[test]
fn a_move_keeps_to_its_rate_unless_an_operator_has_throttled_the_replica() {
    for (by_operator, expected) in [(false, 8.0..13.0), (true, 18.0..24.0)] {
        let plan = Cluster::with_seed(1).brokers(4);
        plan.set("balance.throttled.rate", 5000)
            .run(async |cluster| {
                let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
                write_kilobytes(&cluster, orders, 50).await;
                if by_operator {
                    let name = "follower.replication.throttled";
                    let mut rate = requests::set_topic_config("4", &format!("{name}.rate"), "2500");
                    rate.resources[0].resource_type = BROKER_RESOURCE;
                    cluster.request(D, &rate).await.unwrap();
                    (cluster.set_topic_config(orders, &format!("{name}.replicas"), "*")).await;
                }
                let settings = |image: &Image| {
                    let topic = image.topic(orders.topic).unwrap();
                    [&topic.configs, image.configs(), image.broker_configs(D)].map(Clone::clone)
                };
                let (before, began) = (settings(&cluster.image()), Instant::now());
                cluster.order(Order::Decommission(A), None).await.unwrap();
                wait_until_idle(&cluster).await;
                let took = began.elapsed().as_secs_f64();
                assert!(expected.contains(&took), "{took}");
                assert_eq!(settings(&cluster.image()), before);
            });
    }
}

#[test]
fn the_automatic_rate_rises_until_the_move_overtakes_the_writes() {
    let plan = Cluster::with_seed(1).brokers(4);
    plan.set("balance.throttled.rate", 400)
        .run(async |cluster| {
            let orders = cluster.create_partition([B, A, C], MinIsr(2)).await;
            write_kilobytes(&cluster, orders, 5).await;
            cluster.order(Order::Decommission(A), None).await.unwrap();
            let (mut rates, began) = (Vec::new(), Instant::now());
            while cluster.state(orders).replicas.contains(&A) {
                assert!(began.elapsed() < seconds(120.0), "{rates:?}");
                write_kilobytes(&cluster, orders, 1).await;
                sleep(seconds(2.0)).await;
                rates.extend(cluster.image().moves().rate());
            }
            rates.dedup();
            assert_eq!(rates[..2], [400, 800].map(MoveRate::Automatic));
        });
}

#[test]
fn an_operator_takes_a_partition_over_from_the_balance() {
    Cluster::with_seed(1).brokers(4).run(async |cluster| {
        let partitions = create_on_three(&cluster, 4).await;
        for &partition in &partitions {
            write_kilobytes(&cluster, partition, 10).await;
        }
        cluster.order(Order::Balance, Some(2000)).await.unwrap();
        let running = |image: &Image| Some(image.moves().running().next()?.partition);
        let taken = cluster.wait_for_image("a move", running).await;
        cluster.reassign(taken, [C, B, A]).await;
        wait_until_idle(&cluster).await;
        assert_eq!(cluster.state(taken).replicas, [C, B, A]);
        assert!(counts(&cluster).iter().all(|&(replicas, _)| replicas == 3));
    });
}

#[test]
fn a_move_whose_receiver_stays_down_goes_to_another_broker() {
    Cluster::with_seed(1).brokers(5).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        write_kilobytes(&cluster, orders, 10).await;
        cluster
            .order(Order::Decommission(A), Some(2000))
            .await
            .unwrap();
        let receiver = wait_for_copying(&cluster, orders).await;
        cluster.kill(receiver);
        sleep(seconds(55.0)).await;
        assert_eq!(cluster.state(orders).adding, [receiver]);
        wait_until_idle(&cluster).await;
        let state = cluster.state(orders);
        assert!(state.isr.len() == 3 && !state.replicas.contains(&receiver));
    });
}

#[test]
fn a_move_waits_rather_than_leave_the_in_sync_replicas_in_one_rack() {
    // A and C are in one rack, and B and D in the other. B's move can only go to C or stay.
    let plan = Cluster::with_seed(1).brokers(4).racks(2);
    plan.run(async |cluster| {
        let orders = cluster.create_partition([B, A, D], MinIsr(2)).await;
        cluster.kill(D);
        cluster.wait_until_fenced(D).await;
        cluster.order(Order::Decommission(B), None).await.unwrap();
        cluster.wait_for_isr(orders, [A, B, C]).await;
        sleep(seconds(5.0)).await;
        assert_eq!(cluster.state(orders).removing, [B]);

        cluster.start(D);
        wait_until_idle(&cluster).await;
        cluster.wait_for_isr(orders, [A, C, D]).await;
    });
}

#[test]
fn only_if_the_settings_ask_is_a_gone_broker_replaced_and_a_new_one_given_its_share() {
    for is_on in [false, true] {
        let plan = Cluster::with_seed(1).brokers(4);
        let plan = match is_on {
            true => (plan.set("auto.replace.gone.brokers.after.ms", 10_000))
                .set("auto.balance.new.brokers.enable", true),
            false => plan,
        };
        plan.run(async |cluster| {
            let held_by = |index: usize| counts(&cluster)[index].0;
            cluster.stop(D).await;
            cluster.unregister(D).await;
            create_on_three(&cluster, 4).await;
            cluster.start(D);
            sleep(seconds(10.0)).await;
            assert_eq!(held_by(3), if is_on { 3 } else { 0 });

            cluster.kill(A);
            sleep(seconds(9.0)).await;
            assert!(held_by(0) > 0);
            sleep(seconds(6.0)).await;
            assert_eq!(held_by(0), if is_on { 0 } else { 4 });
            let departure = cluster.image().moves().departure(A).cloned();
            assert_eq!(departure, is_on.then_some(Departure::Gone));

            cluster.start(A);
            sleep(seconds(10.0)).await;
            assert_eq!(held_by(0), if is_on { 3 } else { 4 });
            wait_until_idle(&cluster).await;
        });
    }
}

#[test]
fn orders_are_refused_below_feature_level_1() {
    let plan = Cluster::with_seed(1).set("initial.feature.level", 0);
    plan.run(async |cluster| {
        let refused = cluster.order(Order::Balance, None).await.unwrap_err();
        assert!(refused.to_string().contains("highwater upgrade"));
    });
}
