//! A link through the failures of its source, of its own leaders, and of its promotion.

use std::time::Duration;

use highwater_metadata::OFFSETS_TOPIC;
use highwater_metadata::link::{CopyState, LinkChange, Progress, Promotion, Stop};
use highwater_protocol::{CallKey, Offset, PartitionId};
use highwater_sim::cluster::{A, Acks, B, C, Cluster, MinIsr, TransactionVersion, requests};
use tokio::time::sleep;

/// A standby of three brokers, and its source of two.
fn linked(story: impl AsyncFnOnce(Cluster, Cluster)) {
    let plan = Cluster::with_seed(1).set("auto.leader.rebalance.enable", false);
    let standby = (plan.clone().set("default.replication.factor", 3))
        .set("min.insync.replicas", 2)
        .set("log.retention.check.interval.ms", 500);
    standby.run(async |standby| {
        let source = standby.beside("source", plan.brokers(2));
        for broker in source.brokers() {
            source.wait_until_serving(broker).await;
        }
        story(source, standby).await;
    });
}

async fn write(cluster: &Cluster, partition: PartitionId, values: &[&str]) {
    for value in values {
        cluster.produce(partition, value, Acks::All).await.unwrap();
    }
}

/// Makes the link, and waits until it has all of `original`.
async fn follow(standby: &Cluster, source: &Cluster, original: PartitionId) -> PartitionId {
    standby.link_from(source, None).await;
    let copy = standby.copy_of(source, original).await;
    let end = source.latest_offset(original).await;
    standby.wait_until_copied(copy, end).await;
    copy
}

async fn stop_of(standby: &Cluster, copy: PartitionId) -> Stop {
    standby
        .wait_for_image("the copy to stop", |image| {
            match image.links().progress(copy)? {
                Progress::Stopped(stop) => Some(*stop),
                Progress::Copying(_) => None,
            }
        })
        .await
}

async fn restart_every_broker(cluster: &Cluster) {
    for broker in cluster.brokers() {
        cluster.stop(broker).await;
        cluster.start(broker);
        cluster.wait_until_serving(broker).await;
    }
}

async fn unclean_partition(source: &Cluster) -> PartitionId {
    let configs = [("unclean.leader.election.enable", "true")];
    source.create_topic("orders", &[vec![A, B]], &configs).await[0]
}

#[test]
fn a_truncation_is_found_by_a_leader_that_never_saw_the_old_log() {
    linked(async |source, standby| {
        let orders = unclean_partition(&source).await;
        write(&source, orders, &["kept"]).await;
        source.stop(B).await;
        write(&source, orders, &["lost"]).await;
        let copy = follow(&standby, &source, orders).await;
        standby.change_link(LinkChange::Pause).await;

        source.kill(A);
        source.start(B);
        source.wait_for_leader_to_be(orders, B).await;
        write(&source, orders, &["other", "longer"]).await;
        restart_every_broker(&standby).await;
        standby.change_link(LinkChange::Resume).await;

        let copied = Offset(2);
        assert_eq!(stop_of(&standby, copy).await, Stop::Truncated { copied });
        assert_eq!(standby.read_all(copy).await, ["kept", "lost"]);
        assert!(standby.promote(&[], false).await.is_err());
    });
}

#[test]
fn an_earlier_leader_that_returns_with_a_longer_log_does_not_pass_for_the_same() {
    linked(async |source, standby| {
        let orders = unclean_partition(&source).await;
        write(&source, orders, &["kept"]).await;
        source.stop(B).await;
        write(&source, orders, &["a1", "a2", "a3"]).await;
        source.kill(A);
        source.start(B);
        source.wait_for_leader_to_be(orders, B).await;
        write(&source, orders, &["b1"]).await;
        let copy = follow(&standby, &source, orders).await;

        source.kill(B);
        source.start(A);
        assert!(matches!(
            stop_of(&standby, copy).await,
            Stop::Truncated { .. }
        ));
        assert_eq!(standby.read_all(copy).await, ["kept", "b1"]);
    });
}

#[test]
fn a_deposed_leader_that_still_reaches_the_source_does_no_harm() {
    linked(async |source, standby| {
        let orders = source.create_partition([A, B], MinIsr(1)).await;
        write(&source, orders, &["1"]).await;
        let copy = follow(&standby, &source, orders).await;
        let deposed = standby.wait_for_leader(copy).await;
        standby.isolate(deposed);
        write(&source, orders, &["2"]).await;
        standby.wait_until_fenced(deposed).await;
        source.stop(A).await;
        write(&source, orders, &["3"]).await;
        standby.wait_until_copied(copy, Offset(3)).await;

        assert!(matches!(
            standby.promote(&[], false).await,
            Ok(Promotion::Done(_))
        ));
        write(&standby, copy, &["ours"]).await;
        write(&source, orders, &["theirs", "theirs"]).await;
        sleep(Duration::from_secs(2)).await;
        standby.heal();
        standby.wait_for_isr(copy, [A, B, C]).await;
        assert_eq!(
            standby.values_on_disk(deposed, copy),
            ["1", "2", "3", "ours"]
        );
    });
}

#[test]
fn a_fetch_that_is_under_way_at_a_promotion_appends_nothing() {
    linked(async |source, standby| {
        let orders = source.create_partition([A], MinIsr(1)).await;
        write(&source, orders, &["1"]).await;
        let copy = follow(&standby, &source, orders).await;
        let leader = standby.machine(standby.wait_for_leader(copy).await);
        (standby.network()).delay(source.machine(A), leader, Duration::from_secs(8));
        write(&source, orders, &["late"]).await;

        assert!(matches!(
            standby.promote(&[], true).await,
            Ok(Promotion::Done(_))
        ));
        write(&standby, copy, &["ours"]).await;
        sleep(Duration::from_secs(10)).await;
        assert_eq!(standby.read_all(copy).await, ["1", "ours"]);
    });
}

#[test]
fn the_next_leader_aborts_what_was_open_at_a_promotion_by_force() {
    linked(async |source, standby| {
        source.create_transaction_log([A]).await;
        let orders = source.create_partition([A], MinIsr(1)).await;
        let mut producer = source.transactional("shop", TransactionVersion::V2).await;
        producer.write(orders, &["open"]).await.unwrap();
        write(&source, orders, &["plain"]).await;
        let copy = follow(&standby, &source, orders).await;
        assert_eq!(standby.last_stable_offset(copy).await, Offset(0));
        assert!(matches!(
            standby.promote(&[], false).await,
            Ok(Promotion::NotYet { .. })
        ));

        standby.kill(standby.wait_for_leader(copy).await);
        assert!(matches!(
            standby.promote(&[], true).await,
            Ok(Promotion::Done(_))
        ));
        producer.commit().await.unwrap();
        standby.wait_until_stable(copy).await;
        assert_eq!(standby.read_committed(copy).await, ["plain"]);
    });
}

#[test]
fn the_sources_settings_say_whether_a_marker_may_be_gone() {
    linked(async |source, standby| {
        source.create_transaction_log([A]).await;
        let configs = [
            ("cleanup.policy", "compact"),
            ("delete.retention.ms", "1000"),
            ("max.compaction.lag.ms", "1000"),
        ];
        let table = source.create_topic("table", &[vec![A]], &configs).await[0];
        let mut producer = source.transactional("shop", TransactionVersion::V2).await;
        producer.write(table, &["k=aborted"]).await.unwrap();
        let copy = follow(&standby, &source, table).await;
        standby
            .set_topic_config(copy, "cleanup.policy", "delete")
            .await;
        standby.change_link(LinkChange::Pause).await;

        producer.abort().await.unwrap();
        producer.write(table, &["k=committed"]).await.unwrap();
        producer.commit().await.unwrap();
        while source
            .batches(A, table)
            .iter()
            .any(|it| it.commits() == Some(false))
        {
            write(&source, table, &["other=1"]).await;
            sleep(Duration::from_secs(8)).await;
        }
        standby.change_link(LinkChange::Resume).await;
        assert_eq!(
            stop_of(&standby, copy).await,
            Stop::Compacted { at: Offset(1) }
        );
    });
}

#[test]
fn our_retention_waits_for_the_promotion() {
    linked(async |source, standby| {
        let orders = source.create_partition([A], MinIsr(1)).await;
        write(&source, orders, &["old"]).await;
        let copy = follow(&standby, &source, orders).await;
        standby.set_topic_config(copy, "retention.ms", "1").await;
        sleep(Duration::from_secs(5)).await;
        assert_eq!(standby.read_all(copy).await, ["old"]);

        assert!(matches!(
            standby.promote(&[], false).await,
            Ok(Promotion::Done(_))
        ));
        sleep(Duration::from_secs(5)).await;
        assert_eq!(standby.visible_log(copy).await, (Offset(1), Vec::new()));
    });
}

#[test]
fn a_copy_waits_out_full_disks_and_an_outage_of_the_source() {
    linked(async |source, standby| {
        let orders = source.create_partition([A], MinIsr(1)).await;
        write(&source, orders, &["1"]).await;
        let copy = follow(&standby, &source, orders).await;
        let set_free_bytes = |bytes| {
            for broker in standby.brokers() {
                standby.machine(broker).disk().set_free_bytes(bytes);
            }
        };
        set_free_bytes(Some(0));
        write(&source, orders, &["2"]).await;
        sleep(Duration::from_secs(3)).await;
        source.stop(A).await;
        set_free_bytes(None);
        sleep(Duration::from_secs(3)).await;
        assert_eq!(
            standby.copy_status(copy).await.unwrap().state,
            CopyState::Waiting
        );

        source.start(A);
        write(&source, orders, &["3"]).await;
        standby.wait_until_copied(copy, Offset(3)).await;
        assert_eq!(standby.read_all(copy).await, ["1", "2", "3"]);
    });
}

#[test]
fn a_broker_with_old_settings_cannot_pass_a_promotion() {
    linked(async |source, standby| {
        let short = [("retention.ms", "60000")];
        let orders = source.create_topic("orders", &[vec![A]], &short).await[0];
        let copy = follow(&standby, &source, orders).await;

        // B stays a broker of the source, but hears of no more changes.
        let stale = source.machine(B).name().to_owned();
        let is_fetch = Some(CallKey::FetchMetadata as i16);
        let mut fetches =
            (source.network()).hold(move |it| it.from == stale && it.key() == is_fetch);
        fetches.wait().await;
        let change = requests::set_topic_config("orders", "retention.ms", "-1");
        source.request(A, &change).await.unwrap();

        for _ in 0..6 {
            let attempt = standby.promote(&[], false).await;
            assert!(
                matches!(attempt, Ok(Promotion::NotYet { .. })),
                "{attempt:?}"
            );
        }
        fetches.release();
        sleep(Duration::from_secs(3)).await;
        let attempt = standby.promote(&[], false).await;
        assert!(matches!(attempt, Ok(Promotion::Done(_))), "{attempt:?}");
        let image = standby.image();
        assert_eq!(
            image.topic(copy.topic).unwrap().configs["retention.ms"],
            "-1"
        );
    });
}

#[test]
fn a_deposed_leader_of_the_source_cannot_pass_a_promotion() {
    linked(async |source, standby| {
        let orders = source.create_partition([A, B], MinIsr(1)).await;
        write(&source, orders, &["1"]).await;
        let copy = follow(&standby, &source, orders).await;

        // After this outage the link asks B last, and so hears only what A believes.
        let successor = source.machine(B).name().to_owned();
        let ours = [A, B, C].map(|broker| standby.machine(broker).name().to_owned());
        let outage = (source.network())
            .hold(move |it| it.to == successor && ours.iter().any(|name| it.from == name));
        sleep(Duration::from_secs(25)).await;
        source.isolate(A);
        source.wait_for_leader_to_be(orders, B).await;
        write(&source, orders, &["2"]).await;
        outage.release();

        while !matches!(standby.promote(&[], false).await, Ok(Promotion::Done(_))) {
            sleep(Duration::from_secs(1)).await;
        }
        assert_eq!(standby.read_all(copy).await, ["1", "2"]);
    });
}

#[test]
fn a_dead_bootstrap_address_does_not_cost_a_forced_promotion_its_offsets() {
    linked(async |source, standby| {
        let orders = source.create_partition([A], MinIsr(1)).await;
        for cluster in [&source, &standby] {
            cluster.create_topic(OFFSETS_TOPIC, &[vec![A]], &[]).await;
        }
        follow(&standby, &source, orders).await;
        source.cut_power(B);
        sleep(Duration::from_secs(30)).await;

        match standby.promote(&[], true).await {
            Ok(Promotion::Done(promoted)) => assert_eq!(promoted.groups, Some(0)),
            other => panic!("{other:?}"),
        }
    });
}
