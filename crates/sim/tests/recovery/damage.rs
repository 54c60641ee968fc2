//! Flipped bits, and cut or missing segments.

use std::path::PathBuf;

use highwater_protocol::{ErrorCode, NodeId, Offset, PartitionId};
use highwater_sim::cluster::{A, Acks, B, C, ClientError, Cluster, Damage, MinIsr, Plan};
use tokio::time::sleep;

use crate::{SEEDS, fill, seconds};

fn plan(seed: u64) -> Plan {
    Cluster::with_seed(seed)
        .set("log.segment.bytes", 1024)
        .set("log.scrub.interval.ms", 5000)
}

/// Writes several segments, and waits until all but the last are synced.
async fn synced_partition(cluster: &Cluster, replicas: &[NodeId]) -> (PartitionId, Vec<String>) {
    let orders = cluster.create_partition(replicas, MinIsr(2)).await;
    let values = fill(cluster, orders, 50).await;
    sleep(seconds(6.0)).await;
    (orders, values)
}

fn segments(cluster: &Cluster, broker: NodeId, partition: PartitionId) -> Vec<Vec<u8>> {
    let disk = cluster.machine(broker).disk();
    let directory = PathBuf::from(format!("/data/{}-0", cluster.topic_name(partition)));
    let mut files = disk.files(directory);
    files.retain(|(path, _)| path.extension().is_some_and(|extension| extension == "log"));
    files
        .iter()
        .filter_map(|(path, _)| disk.read_from(path, 0))
        .collect()
}

async fn wait_until_healed(cluster: &Cluster, partition: PartitionId, sound: &[Vec<u8>]) {
    let replicas = cluster.state(partition).replicas.clone();
    let is_healed = async || {
        replicas
            .iter()
            .all(|&id| segments(cluster, id, partition) == sound)
            .then_some(())
    };
    cluster
        .eventually("identical, sound replicas", is_healed)
        .await;
    cluster
        .wait_for_state(partition, "a full ISR", |state| {
            state.isr == replicas && state.damaged.is_empty()
        })
        .await;
}

#[test]
fn the_scrub_finds_damage_and_the_replica_steps_back_until_it_is_repaired() {
    for (seed, damage) in (0..).zip([Damage::FlipBit, Damage::CutSegment, Damage::RemoveSegment]) {
        plan(seed).run(async |cluster| {
            let (orders, values) = synced_partition(&cluster, &[A, B, C]).await;
            let sound = segments(&cluster, A, orders);

            assert!(cluster.damage(A, orders, Offset(20), damage));
            cluster
                .wait_for_state(orders, "A to step back", |state| {
                    state.damaged == [A] && state.isr == [B, C]
                })
                .await;
            wait_until_healed(&cluster, orders, &sound).await;
            assert_eq!(cluster.read_all(orders).await, values);
        });
    }
}

#[test]
fn a_replica_that_was_damaged_while_stopped_is_not_elected_before_a_sound_one() {
    plan(1).run(async |cluster| {
        let (orders, values) = synced_partition(&cluster, &[A, B]).await;
        let sound = segments(&cluster, A, orders);
        cluster.stop(B).await;
        cluster.stop(A).await;
        assert!(cluster.damage(A, orders, Offset(20), Damage::CutSegment));

        cluster.start(A);
        sleep(seconds(30.0)).await;
        assert_eq!(cluster.state(orders).leader, None);
        cluster.start(B);
        wait_until_healed(&cluster, orders, &sound).await;
        assert_eq!(cluster.read_all(orders).await, values);
    });
}

#[test]
fn damage_that_replication_meets_does_not_spread() {
    plan(1)
        .set("log.scrub.bytes.per.second", 0)
        .run(async |cluster| {
            let (orders, _) = synced_partition(&cluster, &[A, B, C]).await;
            let sound = segments(&cluster, A, orders);
            assert!(cluster.damage(A, orders, Offset(20), Damage::FlipBit));

            cluster.wipe(C);
            cluster.start(C);
            wait_until_healed(&cluster, orders, &sound).await;
        });
}

#[test]
fn damage_in_different_places_on_every_replica_heals() {
    for seed in 0..SEEDS {
        plan(seed).run(async |cluster| {
            let (orders, values) = synced_partition(&cluster, &[A, B, C]).await;
            let sound = segments(&cluster, A, orders);

            assert!(cluster.damage(A, orders, Offset(3), Damage::CutSegment));
            assert!(cluster.damage(B, orders, Offset(5), Damage::FlipBit));
            assert!(cluster.damage(C, orders, Offset(4), Damage::FlipBit));
            assert!(cluster.damage(C, orders, Offset(20), Damage::RemoveSegment));
            wait_until_healed(&cluster, orders, &sound).await;
            assert_eq!(cluster.read_all(orders).await, values);
        });
    }
}

#[test]
fn a_sole_survivor_keeps_its_files_and_serves_what_is_intact() {
    plan(1).run(async |cluster| {
        let (orders, _) = synced_partition(&cluster, &[A]).await;
        assert!(cluster.damage(A, orders, Offset(20), Damage::FlipBit));
        let damaged = segments(&cluster, A, orders);
        cluster
            .wait_for_state(orders, "the damage to be known", |state| {
                state.damaged == [A]
            })
            .await;
        cluster.restart(A);
        sleep(seconds(30.0)).await;

        assert_eq!(segments(&cluster, A, orders), damaged);
        assert_eq!(cluster.read(orders, Offset(19)).await, "19");
        assert_eq!(cluster.read(orders, Offset(40)).await, "40");
        let refused = cluster
            .client()
            .fetch(A, orders, cluster.state(orders).leader_epoch, Offset(20))
            .await;
        assert_eq!(
            refused,
            Err(ClientError::Refused(ErrorCode::KafkaStorageError))
        );
        assert_eq!(
            cluster.produce(orders, "50", Acks::All).await,
            Ok(Offset(50))
        );
    });
}
