//! A controller that is restored from an old copy destroys no records.

use highwater_protocol::batch::Producer;
use highwater_protocol::{NodeId, Offset, PartitionId};
use highwater_sim::cluster::{A, Acks, B, C, Cluster, MinIsr, Plan, requests};
use tokio::time::sleep;

use crate::{SEEDS, fill, seconds};

const ALARM: &str = "metadata is older than";

/// More than the controller's history holds.
const AGES_OF_EVENTS: u64 = 2100;

fn plan(seed: u64) -> Plan {
    Cluster::with_seed(seed).set("log.retention.check.interval.ms", 500)
}

async fn written_topic(cluster: &Cluster, name: &str, replicas: &[NodeId]) -> PartitionId {
    let partition = cluster.create_topic(name, &[replicas.to_vec()], &[]).await[0];
    fill(cluster, partition, 3).await;
    partition
}

/// Changes the settings of many topics again and again, and at last deletes one of them.
async fn make_history(cluster: &Cluster, events: u64) {
    let names: Vec<_> = (0..events.clamp(1, 50))
        .map(|number| format!("busy{number}"))
        .collect();
    let mut last = None;
    for name in &names {
        last = cluster.create_topic(name, &[vec![C]], &[]).await.pop();
    }
    let goal = cluster.image().history().totals().events + events;
    while let count = cluster.image().history().totals().events
        && count < goal
    {
        let value = (1_000_000 + count).to_string();
        let change = |name: &String| requests::set_topic_config(name, "segment.ms", &value);
        let resources = names.iter().flat_map(|name| change(name).resources);
        let request = change(&names[0]).with_resources(resources.collect());
        cluster.request(C, &request).await.unwrap();
    }
    cluster.delete_topic_of(last.unwrap()).await;
}

async fn come_back(cluster: &Cluster, brokers: &[NodeId]) {
    brokers.iter().for_each(|&broker| cluster.restart(broker));
    for &broker in brokers {
        cluster.wait_until_serving(broker).await;
    }
    sleep(seconds(2.0)).await;
}

fn assert_set_aside(cluster: &Cluster, broker: NodeId, replica: &str) {
    let kept = cluster.segments(broker, "set-aside");
    let is_it = |path: &std::path::PathBuf| path.parent().unwrap().ends_with(replica);
    assert!(kept.iter().any(is_it), "{kept:?}");
    assert!(cluster.world().has_logged(ALARM, seconds(0.0)));
}

#[test]
fn a_topic_that_the_copy_lacks_is_set_aside_however_far_the_metadata_has_grown_since() {
    for (seed, events, is_killed) in [
        (0, 0, false),
        (1, 0, true),
        (2, 20, false),
        (3, 20, true),
        (4, AGES_OF_EVENTS, false),
    ] {
        plan(seed).run(async |cluster| {
            let backup = cluster.back_up_controller();
            written_topic(&cluster, "orders", &[A]).await;
            if is_killed {
                cluster.kill(A);
            } else {
                cluster.stop(A).await;
            }
            cluster.kill(B);
            cluster.kill(C);

            cluster.restore_controller(&backup);
            come_back(&cluster, &[B, C]).await;
            make_history(&cluster, events).await;
            come_back(&cluster, &[A]).await;
            assert_set_aside(&cluster, A, "orders-0");
        });
    }
}

#[test]
fn a_running_broker_stops_for_older_metadata_and_then_sets_aside_what_that_lacks() {
    for seed in 0..SEEDS {
        plan(seed).brokers(1).run(async |cluster| {
            let backup = cluster.back_up_controller();
            written_topic(&cluster, "orders", &[A]).await;
            cluster.allow_exit(A);
            cluster.restore_controller(&backup);
            assert!(cluster.wait_for_exit(A).await.unwrap().contains(ALARM));

            come_back(&cluster, &[A]).await;
            assert_set_aside(&cluster, A, "orders-0");
            let again = written_topic(&cluster, "orders", &[A]).await;
            cluster.delete_topic_of(again).await;
            sleep(seconds(1.0)).await;
            assert_eq!(cluster.segments(A, "").len(), 1);
        });
    }
}

#[test]
fn a_forgotten_move_keeps_the_moved_replica() {
    plan(0).run(async |cluster| {
        let orders = written_topic(&cluster, "orders", &[A]).await;
        let backup = cluster.back_up_controller();
        cluster.reassign(orders, [B]).await;
        sleep(seconds(6.0)).await;

        [A, B, C]
            .into_iter()
            .for_each(|broker| cluster.kill(broker));
        cluster.restore_controller(&backup);
        come_back(&cluster, &[A, B, C]).await;
        assert_set_aside(&cluster, B, "orders-0");
    });
}

#[test]
fn a_forgotten_election_cuts_no_records() {
    for seed in 0..SEEDS {
        plan(seed).run(async |cluster| {
            let orders = cluster.create_partition([A, B], MinIsr(1)).await;
            fill(&cluster, orders, 1).await;
            let backup = cluster.back_up_controller();
            cluster.stop(A).await;
            cluster.produce(orders, "later", Acks::All).await.unwrap();
            cluster.stop(B).await;
            cluster.kill(C);

            cluster.restore_controller(&backup);
            come_back(&cluster, &[A, B, C]).await;
            cluster.wait_for_isr(orders, [A, B]).await;
            let disk = cluster.machine(B).disk();
            let mut contents = cluster
                .segments(B, "")
                .into_iter()
                .flat_map(|path| disk.read_from(path, 0));
            assert!(contents.any(|bytes| bytes.windows(5).any(|word| word == b"later")));
        });
    }
}

#[test]
fn a_forgotten_longer_retention_holds_until_retention_is_set_again() {
    plan(0).brokers(1).run(async |cluster| {
        let short = [("retention.ms", "1")];
        let orders = cluster.create_topic("orders", &[vec![A]], &short).await[0];
        let backup = cluster.back_up_controller();
        cluster.set_topic_config(orders, "retention.ms", "-1").await;
        let values = fill(&cluster, orders, 3).await;
        cluster.stop(A).await;

        cluster.restore_controller(&backup);
        for _ in 0..2 {
            come_back(&cluster, &[A]).await;
            assert_eq!(cluster.values_on_disk(A, orders), values);
        }
        cluster.set_topic_config(orders, "retention.ms", "2").await;
        sleep(seconds(2.0)).await;
        assert_eq!(
            cluster.client().earliest_offset(A, orders).await,
            Ok(Offset(3))
        );
    });
}

#[test]
fn a_topic_that_was_deleted_ages_ago_frees_its_space_without_an_alarm() {
    plan(0).run(async |cluster| {
        let orders = written_topic(&cluster, "orders", &[A]).await;
        cluster.stop(A).await;
        cluster.delete_topic_of(orders).await;
        make_history(&cluster, AGES_OF_EVENTS).await;
        come_back(&cluster, &[A]).await;
        assert_eq!(cluster.segments(A, "").len(), 0);
        assert!(!cluster.world().has_logged(ALARM, seconds(0.0)));
    });
}

/// Passes the leadership between A and B, with a record in each epoch, and stops all.
async fn write_in_later_epochs(cluster: &Cluster, orders: PartitionId) {
    for broker in [A, B, A, B] {
        cluster.stop(broker).await;
        cluster.produce(orders, "later", Acks::All).await.unwrap();
        come_back(cluster, &[broker]).await;
        cluster.wait_for_isr(orders, [A, B]).await;
    }
    [A, B, C].into_iter().for_each(|id| cluster.kill(id));
}

#[test]
fn leader_epochs_pass_those_in_the_logs_each_time_a_copy_is_restored() {
    for seed in 0..SEEDS {
        plan(seed).run(async |cluster| {
            let orders = cluster.create_partition([A, B], MinIsr(1)).await;
            let backup = cluster.back_up_controller();
            for round in 1..=2 {
                write_in_later_epochs(&cluster, orders).await;
                let forgotten = cluster.state(orders).leader_epoch;
                cluster.restore_controller(&backup);
                come_back(&cluster, &[A, B, C]).await;
                cluster.wait_for_isr(orders, [A, B]).await;

                assert!(cluster.state(orders).leader_epoch > forgotten);
                let written = cluster.produce(orders, "new", Acks::All).await;
                assert_eq!(written, Ok(Offset(5 * round - 1)));
            }
        });
    }
}

#[test]
fn a_replica_that_returns_late_is_not_taken_for_a_copy_of_its_leader() {
    plan(0).run(async |cluster| {
        let orders = cluster.create_partition([A, B], MinIsr(1)).await;
        let backup = cluster.back_up_controller();
        // As many elections as it takes the restored controller to make A the leader.
        for broker in [A, B] {
            cluster.stop(broker).await;
            come_back(&cluster, &[broker]).await;
            cluster.wait_for_isr(orders, [A, B]).await;
        }
        cluster.stop(A).await;
        cluster.produce(orders, "old", Acks::All).await.unwrap();
        let forgotten = cluster.state(orders).leader_epoch;
        [B, C].into_iter().for_each(|id| cluster.kill(id));

        cluster.restore_controller(&backup);
        come_back(&cluster, &[A, C]).await;
        let unclean = "unclean.leader.election.enable";
        cluster.set_topic_config(orders, unclean, "true").await;
        cluster.wait_for_leader_to_be(orders, A).await;
        cluster.produce(orders, "new", Acks::All).await.unwrap();
        assert!(cluster.state(orders).leader_epoch > forgotten);

        come_back(&cluster, &[B]).await;
        cluster.wait_for_isr(orders, [A, B]).await;
        assert_eq!(cluster.values_on_disk(B, orders), ["new"]);
        assert_set_aside(&cluster, B, &format!("{}-0", cluster.topic_name(orders)));
    });
}

#[test]
fn a_new_producer_is_not_taken_for_a_forgotten_one() {
    async fn write_as_new_producer(cluster: &Cluster, orders: PartitionId, value: &str) {
        let init = async || {
            let given = cluster.request(A, &requests::init_producer_id()).await;
            given.ok().filter(|given| given.error_code == 0)
        };
        let producer = Producer {
            id: cluster
                .eventually("a producer id", init)
                .await
                .producer_id
                .0,
            epoch: 0,
            sequence: 0,
        };
        let batch = requests::batch(&[value], Some(producer));
        let written = cluster.produce_batch(orders, batch, Acks::All).await;
        written.unwrap();
    }

    plan(0).brokers(1).run(async |cluster| {
        let orders = cluster.create_partition([A], MinIsr(1)).await;
        let backup = cluster.back_up_controller();
        come_back(&cluster, &[A]).await;
        write_as_new_producer(&cluster, orders, "first").await;
        cluster.stop(A).await;

        cluster.restore_controller(&backup);
        come_back(&cluster, &[A]).await;
        write_as_new_producer(&cluster, orders, "second").await;
        assert_eq!(cluster.values_on_disk(A, orders), ["first", "second"]);
    });
}
