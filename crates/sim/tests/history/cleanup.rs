//! Retention and compaction remove only what every later leader would have removed too.

use highwater_protocol::{CallKey, ErrorCode, NodeId, Offset, PartitionId};
use highwater_sim::cluster::{A, Acks, B, C, ClientError, Cluster, MinIsr, Plan};
use highwater_sim::world::Hold;
use tokio::time::sleep;

use crate::stage::{A_WHILE, Moves, tell_on};

fn eager(plan: Plan) -> Plan {
    plan.set("log.retention.check.interval.ms", 200)
        .set("log.cleaner.backoff.ms", 1100)
        .set("log.cleaner.min.cleanable.ratio", 0)
        .set("log.cleaner.delete.retention.ms", 500)
        .set("replica.high.watermark.checkpoint.interval.ms", 200)
}

async fn write(cluster: &Cluster, partition: PartitionId, records: &[&str]) {
    for record in records {
        cluster.produce(partition, record, Acks::All).await.unwrap();
    }
}

async fn compacted_partition(cluster: &Cluster) -> PartitionId {
    let configs = [("min.insync.replicas", "2"), ("cleanup.policy", "compact")];
    cluster
        .create_topic("prices", &[vec![A, B, C]], &configs)
        .await[0]
}

/// KAFKA-13194: the cleaner let a record above the watermark displace a committed one.
#[test]
fn an_uncommitted_record_displaces_no_committed_one() {
    tell_on(eager, async |cluster| {
        let prices = compacted_partition(&cluster).await;
        write(&cluster, prices, &["tea=1", "tea=2"]).await;
        cluster.wait_for_values(A, prices, &["2"]).await;
        cluster.partition(A, B);
        cluster.partition(A, C);
        cluster.append(prices, "tea=doomed").await;
        sleep(2 * A_WHILE).await;
        assert_eq!(cluster.values_on_disk(A, prices), ["2", "doomed"]);

        cluster.depose(A).await;
        cluster.heal();
        write(&cluster, prices, &["jam=3"]).await;
        cluster.wait_for_values(A, prices, &["2", "3"]).await;
    });
}

/// KAFKA-5634: retention moved a log's start past its watermark.
#[test]
fn retention_stops_at_a_watermark_that_stands_still() {
    tell_on(eager, async |cluster| {
        let orders = cluster.shared_partition(&[A, B, C], MinIsr(2)).await;
        cluster.stop_replication();
        cluster.append(orders, "uncommitted").await;
        cluster.set_topic_config(orders, "retention.ms", "1").await;
        sleep(A_WHILE).await;
        assert_eq!(
            cluster.client().earliest_offset(A, orders).await,
            Ok(Offset(0))
        );
        let beyond = cluster.client().delete_records(A, orders, Offset(2)).await;
        assert_eq!(
            beyond,
            Err(ClientError::Refused(ErrorCode::OffsetOutOfRange))
        );

        cluster.heal();
        for broker in [A, B, C] {
            cluster.wait_for_values(broker, orders, &[]).await;
        }
        assert_eq!(
            cluster.client().earliest_offset(A, orders).await,
            Ok(Offset(2))
        );
    });
}

#[test]
fn a_replica_that_is_away_for_longer_than_tombstones_are_kept_brings_no_key_back() {
    tell_on(eager, async |cluster| {
        let prices = compacted_partition(&cluster).await;
        write(&cluster, prices, &["tea=1", "jam=2"]).await;
        cluster.stop(C).await;
        write(&cluster, prices, &["tea=", "jam=2"]).await;
        sleep(3 * A_WHILE).await;
        assert_eq!(cluster.read_all(prices).await, ["tea=", "jam=2"]);

        cluster.start(C);
        for broker in [A, B, C] {
            cluster.wait_for_values(broker, prices, &["2"]).await;
        }
    });
}

#[test]
fn deleted_records_stay_deleted_after_a_failover_and_on_a_replica_that_was_away() {
    tell_on(eager, async |cluster| {
        let orders = cluster.shared_partition(&[A, B, C], MinIsr(2)).await;
        cluster.stop(C).await;
        write(&cluster, orders, &["read", "read too"]).await;
        let deleted = cluster.client().delete_records(A, orders, Offset(3)).await;
        assert_eq!(deleted, Ok(Offset(3)));
        cluster.wait_for_values(A, orders, &[]).await;
        write(&cluster, orders, &["unread"]).await;

        cluster.start(C);
        cluster.wait_for_isr(orders, [A, B, C]).await;
        for (dead, successor) in [(A, B), (B, C)] {
            cluster.kill(dead);
            cluster.wait_for_leader_to_be(orders, successor).await;
            assert_eq!(cluster.wait_for_serving_leader(orders).await, successor);
            let earliest = cluster.client().earliest_offset(successor, orders).await;
            assert_eq!(earliest, Ok(Offset(3)));
            assert_eq!(cluster.values_on_disk(successor, orders), ["unread"]);
        }
    });
}

#[test]
fn a_replica_that_was_removed_and_added_again_while_it_was_down_brings_no_key_back() {
    tell_on(eager, async |cluster| {
        let prices = compacted_partition(&cluster).await;
        write(&cluster, prices, &["tea=1", "jam=2"]).await;
        cluster.stop(C).await;
        cluster.reassign(prices, [A, B]).await;
        write(&cluster, prices, &["tea=", "jam=2"]).await;
        for broker in [A, B] {
            cluster.wait_for_values(broker, prices, &["2"]).await;
        }

        cluster.begin_reassignment(prices, [A, B, C]).await;
        cluster.start(C);
        cluster.wait_for_isr(prices, [A, B, C]).await;
        assert_eq!(cluster.values_on_disk(C, prices), ["2"]);
    });
}

#[test]
fn a_new_replica_is_on_disk_before_the_old_one_is_deleted() {
    tell_on(eager, async |cluster| {
        let orders = cluster.shared_partition(&[A], MinIsr(1)).await;
        cluster.reassign(orders, [B]).await;
        cluster.cut_power_losing_all(B);
        cluster.start(B);
        assert_eq!(cluster.read_all(orders).await, ["shared"]);
    });
}

/// Two partitions on A, B and C, whose first records are due for cleaning in some seconds.
async fn soon_cleaned(cluster: &Cluster) -> [PartitionId; 2] {
    let (replicas, stamped) = ([vec![A, B, C]], ("message.timestamp.type", "LogAppendTime"));
    let expiring = [stamped, ("retention.ms", "8000")];
    let compacted = [
        stamped,
        ("cleanup.policy", "compact"),
        ("min.compaction.lag.ms", "8000"),
        ("segment.ms", "1000"),
    ];
    let orders = cluster.create_topic("orders", &replicas, &expiring).await[0];
    let prices = cluster.create_topic("prices", &replicas, &compacted).await[0];
    for partition in [orders, prices] {
        write(cluster, partition, &["tea=1", "tea=2"]).await;
    }
    sleep(A_WHILE / 3).await;
    [orders, prices]
}

async fn stop_cleaning(cluster: &Cluster, [orders, prices]: [PartitionId; 2]) {
    cluster.set_topic_config(orders, "retention.ms", "-1").await;
    cluster
        .set_topic_config(prices, "cleanup.policy", "delete")
        .await;
}

fn hold_calls(cluster: &Cluster, broker: NodeId, key: CallKey) -> Hold {
    let name = cluster.machine(broker).name().to_owned();
    (cluster.network()).hold(move |it| it.from == name && it.key() == Some(key as i16))
}

#[test]
fn a_broker_that_is_cut_off_does_not_clean_by_its_old_settings() {
    tell_on(eager, async |cluster| {
        let partitions = soon_cleaned(&cluster).await;
        cluster.isolate(C);
        cluster.wait_until_fenced(C).await;
        stop_cleaning(&cluster, partitions).await;
        sleep(3 * A_WHILE).await;

        // Its heartbeats get through before the news does.
        let _news = hold_calls(&cluster, C, CallKey::FetchMetadata);
        cluster.heal();
        sleep(2 * A_WHILE).await;
        for partition in partitions {
            assert_eq!(cluster.values_on_disk(C, partition), ["1", "2"]);
        }
    });
}

#[test]
fn a_broker_whose_metadata_stalls_does_not_clean_by_its_old_settings() {
    tell_on(eager, async |cluster| {
        let partitions = soon_cleaned(&cluster).await;
        let _news = hold_calls(&cluster, C, CallKey::FetchMetadata);
        // This answers the fetch that is under way.
        cluster.create_topic("other", &[vec![A]], &[]).await;
        stop_cleaning(&cluster, partitions).await;

        sleep(5 * A_WHILE).await;
        for partition in partitions {
            assert_eq!(cluster.values_on_disk(C, partition), ["1", "2"]);
        }
    });
}

#[test]
fn a_compaction_under_way_ends_when_its_topic_ceases_to_be_compacted() {
    tell_on(eager, async |cluster| {
        let [_, prices] = soon_cleaned(&cluster).await;
        sleep(A_WHILE / 3).await;
        write(&cluster, prices, &["jam=3"]).await;
        sleep(A_WHILE / 3).await;

        cluster.machine(C).hang_disk();
        cluster.wait_for_values(A, prices, &["2", "3"]).await;
        sleep(A_WHILE).await;
        cluster
            .set_topic_config(prices, "cleanup.policy", "delete")
            .await;
        cluster.machine(C).restore_disk();
        sleep(2 * A_WHILE).await;
        assert_eq!(cluster.values_on_disk(C, prices), ["1", "2", "3"]);
    });
}

#[test]
fn a_compaction_under_way_outlasts_a_slow_controller() {
    // The cleaner's second round begins after the end.
    let seldom = |plan| eager(plan).set("log.cleaner.backoff.ms", 20_000);
    tell_on(seldom, async |cluster| {
        let [_, prices] = soon_cleaned(&cluster).await;
        sleep(A_WHILE / 3).await;
        write(&cluster, prices, &["jam=3"]).await;
        sleep(5 * A_WHILE).await;

        cluster.machine(C).hang_disk();
        cluster.wait_for_values(A, prices, &["2", "3"]).await;
        sleep(A_WHILE / 2).await;
        let delay = hold_calls(&cluster, C, CallKey::ConfirmVersion);
        cluster.machine(C).restore_disk();
        sleep(A_WHILE).await;
        assert_eq!(cluster.values_on_disk(C, prices), ["1", "2", "3"]);

        drop(delay);
        sleep(2 * A_WHILE).await;
        assert_eq!(cluster.values_on_disk(C, prices), ["2", "3"]);
    });
}
