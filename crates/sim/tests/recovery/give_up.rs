//! An operator gives up records that no replica can supply.

use highwater_broker::{FindLosses, GiveUp, Losses};
use highwater_protocol::{Call, NodeId, Offset, PartitionId};
use highwater_sim::cluster::{A, Acks, B, C, Cluster, Damage, Plan};
use tokio::time::sleep;

use crate::seconds;

const TOPIC: &str = "orders";
const LOST: i64 = 20;

/// The checker allows a gap only where compaction could have made it. So the topic is a
/// compacted one, with one key, that no cleaner runs on.
fn plan(seed: u64) -> Plan {
    Cluster::with_seed(seed)
        .set("log.segment.bytes", 1024)
        .set("log.scrub.interval.ms", 5000)
        .set("log.cleaner.enable", false)
}

fn records_but(lost: &[i64]) -> Vec<String> {
    let kept = (0..50).filter(|offset| !lost.contains(offset));
    kept.map(|offset| format!("key={offset}")).collect()
}

async fn synced_partition(cluster: &Cluster, replicas: &[NodeId]) -> PartitionId {
    let configs = [("cleanup.policy", "compact"), ("min.insync.replicas", "1")];
    let placement = [replicas.to_vec()];
    let orders = cluster.create_topic(TOPIC, &placement, &configs).await[0];
    cluster.wait_for_serving_leader(orders).await;
    for record in records_but(&[]) {
        cluster.produce(orders, &record, Acks::All).await.unwrap();
    }
    sleep(seconds(6.0)).await;
    orders
}

async fn damage(cluster: &Cluster, orders: PartitionId, brokers: &[NodeId]) {
    for &broker in brokers {
        assert!(cluster.damage(broker, orders, Offset(LOST), Damage::FlipBit));
    }
    sleep(seconds(20.0)).await;
}

async fn ask<T: Call>(cluster: &Cluster, orders: PartitionId, call: &T) -> Option<T::Reply> {
    let mut connection = cluster.connect(cluster.state(orders).leader?).await.ok()?;
    connection.call(call, seconds(60.0)).await.ok()
}

async fn losses(cluster: &Cluster, orders: PartitionId) -> Losses {
    let find = async || ask(cluster, orders, &FindLosses::new(TOPIC, 0)).await?.ok();
    cluster.eventually("the losses", find).await
}

fn consent(seen: &Losses) -> GiveUp {
    GiveUp::new(FindLosses::new(TOPIC, 0), seen)
}

fn lost_offsets(losses: &Losses) -> Vec<i64> {
    let offsets = losses.lost.iter().map(|loss| &loss.offsets);
    offsets.flat_map(|lost| lost.start.0..lost.end.0).collect()
}

async fn wait_until_sound(cluster: &Cluster, orders: PartitionId) {
    cluster
        .wait_for_state(orders, "sound replicas in sync", |state| {
            state.isr.len() == state.replicas.len() && state.damaged.is_empty()
        })
        .await;
}

#[test]
fn only_what_every_replica_lacks_is_given_up_and_a_new_replica_then_catches_up() {
    plan(1).run(async |cluster| {
        let orders = synced_partition(&cluster, &[A, B]).await;
        assert!(cluster.damage(A, orders, Offset(LOST - 2), Damage::CutSegment));
        damage(&cluster, orders, &[B]).await;
        cluster.begin_reassignment(orders, [A, B, C]).await;
        sleep(seconds(5.0)).await;

        let seen = losses(&cluster, orders).await;
        assert_eq!(
            (lost_offsets(&seen), &seen.silent[..]),
            (vec![LOST], &[][..])
        );
        assert_eq!(ask(&cluster, orders, &consent(&seen)).await, Some(Ok(())));
        wait_until_sound(&cluster, orders).await;
        assert_eq!(cluster.read_all(orders).await, records_but(&[LOST]));
        for broker in [A, B, C] {
            assert_eq!(cluster.values_on_disk(broker, orders).len(), 49);
        }
    });
}

#[test]
fn a_replica_that_is_down_is_waited_for_and_its_copy_saves_the_records() {
    plan(1).run(async |cluster| {
        let orders = synced_partition(&cluster, &[A, B]).await;
        cluster.stop(B).await;
        damage(&cluster, orders, &[A]).await;

        let seen = losses(&cluster, orders).await;
        assert_eq!(
            (lost_offsets(&seen), &seen.silent[..]),
            (vec![LOST], &[B][..])
        );
        let refusal = ask(&cluster, orders, &consent(&seen)).await.unwrap();
        assert!(refusal.unwrap_err().to_string().contains("a sound copy"));

        cluster.start(B);
        wait_until_sound(&cluster, orders).await;
        assert_eq!(cluster.read_all(orders).await, records_but(&[]));
    });
}

#[test]
fn nothing_is_given_up_if_more_is_lost_than_the_operator_saw() {
    plan(1).run(async |cluster| {
        let orders = synced_partition(&cluster, &[A]).await;
        damage(&cluster, orders, &[A]).await;
        let seen = losses(&cluster, orders).await;
        assert!(cluster.damage(A, orders, Offset(3), Damage::FlipBit));
        sleep(seconds(20.0)).await;

        assert!(
            ask(&cluster, orders, &consent(&seen))
                .await
                .unwrap()
                .is_err()
        );
        assert_eq!(lost_offsets(&losses(&cluster, orders).await), [3, LOST]);
    });
}

#[test]
fn a_power_cut_at_any_step_leaves_the_records_given_up_or_still_damaged() {
    let mut outcomes = Vec::new();
    for operations in [0, 21, 42, 63, 147] {
        outcomes.push(plan(operations).run(async |cluster| {
            let orders = synced_partition(&cluster, &[A, B]).await;
            damage(&cluster, orders, &[A, B]).await;
            let seen = losses(&cluster, orders).await;
            let leader = cluster.wait_for_leader(orders).await;

            cluster.machine(leader).cut_power_after(operations);
            let answer = ask(&cluster, orders, &consent(&seen)).await;
            cluster.machine(leader).disk().disarm();
            cluster.restart(leader);
            sleep(seconds(20.0)).await;

            let seen = losses(&cluster, orders).await;
            if !seen.lost.is_empty() {
                assert_ne!(answer, Some(Ok(())));
                assert_eq!(ask(&cluster, orders, &consent(&seen)).await, Some(Ok(())));
            }
            wait_until_sound(&cluster, orders).await;
            assert_eq!(cluster.read_all(orders).await, records_but(&[LOST]));
            answer.is_some()
        }));
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}
