//! Replicas move between brokers, and every committed record moves with them.

use highwater_protocol::{ErrorCode, NodeId, PartitionId};
use highwater_sim::cluster::{A, Acks, B, C, ClientError, Cluster, D, E, MinIsr};
use tokio::time::sleep;

use crate::{SEEDS, fill, seconds, time_to_write};

type Act = fn(&Cluster, NodeId);

async fn wait_for_deletion(cluster: &Cluster, broker: NodeId, partition: PartitionId) {
    let is_deleted = async || (!cluster.has_replica(broker, partition)).then_some(());
    cluster
        .eventually("a replica to be deleted", is_deleted)
        .await;
}

/// The checker holds every acknowledgement against the disks.
async fn under_load(cluster: &Cluster, partition: PartitionId, story: impl Future<Output = ()>) {
    let load = async {
        loop {
            let gap = time_to_write(cluster, partition).await;
            assert!(gap <= seconds(2.0), "writes stopped for {gap:?}");
            sleep(seconds(0.02)).await;
        }
    };
    tokio::select! {
        biased;
        never = load => never,
        () = story => assert!(cluster.is_intact(partition)),
    }
}

#[test]
fn a_cluster_grows_by_a_broker_sheds_another_and_replaces_disks_under_load() {
    for seed in 0..SEEDS {
        let plan = Cluster::with_seed(seed).brokers(4).controllers(3);
        let outcome = plan.try_run_unstarted(async |cluster| {
            let founders = cluster.nodes().into_iter().filter(|&node| node != D);
            founders.for_each(|node| cluster.start(node));
            for broker in [A, B, C] {
                cluster.wait_until_serving(broker).await;
            }
            let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
            let values = fill(&cluster, orders, 20).await;
            under_load(&cluster, orders, async {
                cluster.start(D);
                cluster.wait_until_serving(D).await;
                let controller = cluster.wait_for_active_controller().await;
                cluster.begin_reassignment(orders, [D, B, C]).await;
                cluster.wipe(controller);
                cluster.start(controller);
                cluster.wait_for_isr(orders, [B, C, D]).await;
                wait_for_deletion(&cluster, A, orders).await;
                cluster.stop(A).await;
                cluster.unregister(A).await;

                cluster.wipe(D);
                cluster.wait_for_isr(orders, [B, C]).await;
                cluster.start(D);
                cluster.wait_for_isr(orders, [B, C, D]).await;
            })
            .await;
            assert!(cluster.values_on_disk(D, orders).starts_with(&values));
        });
        if let Err(failure) = outcome.result {
            panic!("{}seed {seed} failed: {failure}", outcome.trace);
        }
    }
}

#[test]
fn a_single_replica_takes_writes_while_it_waits_to_become_three() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = cluster.create_partition([A], MinIsr(2)).await;
        cluster.stop(B).await;
        cluster.stop(C).await;
        cluster.begin_reassignment(orders, [A, B, C]).await;
        let values = fill(&cluster, orders, 3).await;

        [B, C].into_iter().for_each(|broker| cluster.start(broker));
        cluster.reassign(orders, [A, B, C]).await;
        assert_eq!(cluster.values_on_disk(C, orders), values);
    });
}

#[test]
fn a_leader_that_sleeps_through_its_removal_and_return_gives_up_its_own_tail() {
    let absences: [[Act; 2]; 2] = [
        [Cluster::pause, Cluster::resume],
        [Cluster::kill, Cluster::start],
    ];
    for [leave, come_back] in absences {
        Cluster::with_seed(1).brokers(4).run(async |cluster| {
            let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
            let mut values = fill(&cluster, orders, 3).await;
            cluster.isolate(A);
            cluster.produce(orders, "doomed", Acks::One).await.unwrap();
            leave(&cluster, A);
            cluster.wait_until_fenced(A).await;
            cluster.reassign(orders, [B, C, D]).await;
            cluster.wait_for_serving_leader(orders).await;
            cluster
                .produce(orders, "meanwhile", Acks::All)
                .await
                .unwrap();
            values.push("meanwhile".into());
            cluster.begin_reassignment(orders, [A]).await;

            cluster.heal();
            come_back(&cluster, A);
            cluster.wait_for_isr(orders, [A]).await;
            assert_eq!(cluster.values_on_disk(A, orders), values);
        });
    }
}

#[test]
fn a_cancellation_waits_while_a_new_replica_holds_one_of_the_two_copies() {
    Cluster::with_seed(1).brokers(5).run(async |cluster| {
        let orders = cluster.create_partition([A, B], MinIsr(2)).await;
        cluster.stop(E).await;
        cluster.begin_reassignment(orders, [D, E]).await;
        cluster.wait_for_isr(orders, [A, B, D]).await;
        cluster.stop(B).await;
        let values = fill(&cluster, orders, 3).await;
        assert_eq!(
            cluster.cancel_reassignment(C, orders).await,
            Err(ClientError::Refused(ErrorCode::InvalidReplicaAssignment))
        );

        cluster.wipe(A);
        [A, B].into_iter().for_each(|broker| cluster.start(broker));
        cluster.wait_for_leader_to_be(orders, D).await;
        cluster.wait_for_isr(orders, [A, B, D]).await;
        assert_eq!(cluster.cancel_reassignment(C, orders).await, Ok(()));
        wait_for_deletion(&cluster, D, orders).await;
        assert_eq!(cluster.state(orders).replicas, [A, B]);
        assert_eq!(cluster.values_on_disk(A, orders), values);
    });
}

#[test]
fn a_broker_that_was_unregistered_while_frozen_joins_again_as_a_new_one() {
    Cluster::with_seed(1).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        let epoch = cluster.image().active_epoch(A);
        cluster.pause(A);
        cluster.wait_until_fenced(A).await;
        cluster.unregister(A).await;
        cluster.wait_for_serving_leader(orders).await;
        let values = fill(&cluster, orders, 3).await;

        cluster.resume(A);
        cluster.wait_for_isr(orders, [A, B, C]).await;
        assert!(cluster.image().active_epoch(A) > epoch);
        assert_eq!(cluster.values_on_disk(A, orders), values);
    });
}

#[test]
fn a_move_does_not_wait_for_a_stopped_replica_that_stays() {
    Cluster::with_seed(1).brokers(4).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        cluster.stop(C).await;
        let values = fill(&cluster, orders, 20).await;
        cluster.reassign(orders, [D, B, C]).await;
        assert_eq!(cluster.state(orders).isr, [D, B]);
        assert_eq!(cluster.values_on_disk(D, orders), values);
    });
}

#[test]
fn a_receiver_whose_disk_hangs_replaces_no_sound_replica() {
    for seed in 0..SEEDS {
        Cluster::with_seed(seed).brokers(4).run(async |cluster| {
            // This one keeps D from being fenced.
            cluster.create_topic("pinned", &[vec![D]], &[]).await;
            let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
            fill(&cluster, orders, 3).await;
            cluster.partition(A, D);
            cluster.begin_reassignment(orders, [A, B, D]).await;
            sleep(seconds(1.0)).await;
            cluster.machine(D).hang_disk();
            sleep(seconds(5.0)).await;

            // Fast enough to catch up, and too slow to count as well again.
            cluster.machine(D).restore_disk();
            cluster.machine(D).slow_disk(seconds(1.5));
            cluster.heal();
            sleep(seconds(20.0)).await;
            assert!(cluster.image().is_active(D));
            assert_eq!(cluster.state(orders).isr, [A, B, C]);

            cluster.machine(D).restore_disk();
            cluster.wait_for_isr(orders, [A, B, D]).await;
        });
    }
}
