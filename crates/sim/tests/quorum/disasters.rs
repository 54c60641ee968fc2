//! `highwater recover` loses nothing that was acknowledged, however old its metadata is.

use highwater_controller::{Findings, Source};
use highwater_metadata::recovery::Backup;
use highwater_metadata::{Era, Image};
use highwater_protocol::sealed::unseal;
use highwater_protocol::{NodeId, PartitionId};
use highwater_sim::cluster::{
    A, Acks, B, C, Cluster, D, MinIsr, Recover, TransactionVersion, requests,
};
use tokio::time::sleep;

use crate::{FIRST, SECOND, THIRD, has_logged, seconds, write};

const ALL: [NodeId; 3] = [FIRST, SECOND, THIRD];

pub async fn recover(cluster: &Cluster, controller: NodeId, how: Recover) -> Findings {
    let before = cluster.image().ancestors().len();
    let findings = cluster.recover(controller, how).await.unwrap();
    cluster.start(controller);
    let is_recovered = |image: &Image| (image.ancestors().len() > before).then_some(());
    cluster.wait_for_image("the new quorum", is_recovered).await;
    findings
}

pub fn without(missing_max: usize) -> Recover {
    Recover {
        missing_max,
        ..Recover::default()
    }
}

/// Restarts the brokers without their copies of the metadata, while there is no quorum.
async fn lose_copies(cluster: &Cluster) {
    for broker in cluster.brokers() {
        cluster.kill(broker);
        let disk = cluster.machine(broker).disk();
        disk.remove_file("/data/highwater.metadata").unwrap();
        cluster.start(broker);
    }
    sleep(seconds(1)).await;
}

fn unclean_elections(cluster: &Cluster) -> u64 {
    let totals = cluster.image().history().totals();
    totals.elections_of_most_complete_log + totals.unclean_elections
}

async fn assert_stays_offline(cluster: &Cluster, partition: PartitionId) {
    sleep(seconds(15)).await;
    assert_eq!(cluster.state(partition).leader, None);
}

#[test]
fn the_brokers_alone_bring_everything_back_past_every_epoch() {
    let plan = Cluster::with_seed(1).controllers(3).secured("PLAIN");
    plan.run(async |cluster| {
        cluster.grant_all().await;
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        cluster
            .set_topic_config(orders, "retention.bytes", "123456")
            .await;
        write(&cluster, orders, &["paid"]).await;
        let before = cluster.image();
        ALL.into_iter().for_each(|id| cluster.wipe(id));
        write(&cluster, orders, &["paid without a quorum"]).await;

        let findings = recover(&cluster, SECOND, Recover::default()).await;
        assert!(matches!(findings.source, Source::Broker(_)));
        [FIRST, THIRD].into_iter().for_each(|id| cluster.start(id));
        cluster.wait_for_voters(&ALL).await;
        cluster.wait_for_isr(orders, [A, B, C]).await;
        assert_eq!(
            cluster.read_all(orders).await,
            ["paid", "paid without a quorum"]
        );
        assert_eq!(unclean_elections(&cluster), 0);

        let (after, state) = (cluster.image(), cluster.state(orders));
        assert_eq!(after.cluster().unwrap().id, before.cluster().unwrap().id);
        assert_eq!(after.acls(), before.acls());
        assert_eq!(
            after.topic(orders.topic).unwrap().configs["retention.bytes"],
            "123456"
        );
        assert!(Era::of(state.leader_epoch) > Era::default());
        assert!(state.partition_epoch.0 > 1_000_000);
        assert!(after.next_producer_id() > before.next_producer_id() + 1_000_000_000);
        assert!(after.broker(A).unwrap().epoch.0 > before.broker(A).unwrap().epoch.0 + 1_000_000);
    });
}

#[test]
fn a_survivor_on_a_combined_node_rebuilds_the_quorum() {
    let plan = Cluster::with_seed(2).controllers(3).combined();
    plan.run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        write(&cluster, orders, &["paid"]).await;
        [B, C]
            .into_iter()
            .for_each(|id| cluster.lose_quorum_log(id));
        [B, C].into_iter().for_each(|id| cluster.start(id));
        cluster.stop(A).await;

        let findings = recover(&cluster, A, Recover::default()).await;
        assert!(findings.copies.contains_key(&Source::Controller(A)));
        cluster.wait_for_voters(&[A, B, C]).await;
        cluster.wait_for_isr(orders, [A, B, C]).await;
        assert_eq!(cluster.read_all(orders).await, ["paid"]);
    });
}

#[test]
fn a_quorum_that_works_is_not_replaced() {
    Cluster::with_seed(3).controllers(3).run(async |cluster| {
        cluster.wipe(FIRST);
        cluster.wait_for_active_controller().await;
        let refusal = cluster
            .recover(FIRST, Recover::default())
            .await
            .unwrap_err();
        assert!(refusal.contains("has an active controller"), "{refusal}");
    });
}

#[test]
fn an_old_backup_elects_no_replica_from_its_stale_isr_and_takes_later_topics_back() {
    Cluster::with_seed(4).brokers(4).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        let moved = cluster.create_topic("moved", &[vec![C]], &[]).await[0];
        write(&cluster, orders, &["old"]).await;
        let backup = Some(cluster.back_up_metadata());

        let later = cluster
            .create_topic("later", &[vec![B, C], vec![D, B]], &[])
            .await[1];
        cluster.reassign(moved, [D]).await;
        cluster.kill(A);
        cluster.wait_for_isr(orders, [B, C]).await;
        for partition in [orders, later, moved] {
            write(&cluster, partition, &["new"]).await;
        }
        sleep(seconds(2)).await;
        cluster.wipe(FIRST);
        lose_copies(&cluster).await;

        let how = Recover {
            backup,
            ..Recover::default()
        };
        let findings = recover(&cluster, FIRST, how).await;
        assert_eq!(findings.source, Source::Backup);
        assert_eq!(findings.adopted_topics, ["later"]);
        assert_eq!(findings.adopted_partitions, [("moved".to_owned(), 0)]);
        assert_ne!(cluster.wait_for_leader(orders).await, A);
        assert_eq!(cluster.read_all(orders).await, ["old", "new"]);
        assert_eq!(cluster.read_all(later).await, ["new"]);
        assert_eq!(cluster.read_all(moved).await, ["new"]);
        assert_eq!(
            cluster.image().topic(later.topic).unwrap().configs["retention.ms"],
            "-1"
        );
    });
}

#[test]
fn a_missing_broker_holds_up_only_what_it_alone_may_have() {
    Cluster::with_seed(5).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        let lax = [
            ("min.insync.replicas", "1"),
            ("unclean.leader.election.enable", "true"),
        ];
        let clicks = cluster.create_topic("clicks", &[vec![A, B]], &lax).await[0];
        write(&cluster, orders, &["paid"]).await;
        sleep(seconds(2)).await;

        // Only A hears that B has left the ISR, and of the topic that is created then.
        [B, C].into_iter().for_each(|id| cluster.isolate(id));
        cluster.wait_for_isr(clicks, [A]).await;
        let unseen = cluster.create_topic("unseen", &[vec![A]], &[]).await[0];
        write(&cluster, clicks, &["only on A"]).await;
        write(&cluster, unseen, &["kept"]).await;
        cluster.stop(A).await;
        cluster.wipe(FIRST);
        cluster.heal();

        assert!(
            cluster
                .recover(FIRST, without(0))
                .await
                .unwrap_err()
                .contains("missing")
        );
        let findings = recover(&cluster, FIRST, without(1)).await;
        assert_eq!(findings.waiting, [("clicks".to_owned(), 0)]);
        cluster.wait_for_isr(orders, [B, C]).await;
        assert_eq!(cluster.read_all(orders).await, ["paid"]);
        assert_stays_offline(&cluster, clicks).await;

        cluster.start(A);
        cluster.wait_for_isr(clicks, [A, B]).await;
        assert_eq!(cluster.read_all(clicks).await, ["only on A"]);
        let kept = cluster.segments(A, "set-aside");
        assert!(
            kept.iter()
                .any(|it| it.parent().unwrap().ends_with("unseen-0")),
            "{kept:?}"
        );

        let founding = cluster.image().cluster().unwrap().founding;
        let path = format!("/data/highwater.metadata.before-{founding}");
        let bytes = cluster.machine(A).disk().read_from(path, 0).unwrap();
        let later: Backup = unseal(&bytes).unwrap();
        assert!(
            Image::restore(&later.metadata)
                .unwrap()
                .topic_named("unseen")
                .is_some()
        );
    });
}

#[test]
fn a_partition_that_has_moved_to_a_missing_broker_waits_for_it() {
    Cluster::with_seed(5).run(async |cluster| {
        let moved = cluster.create_topic("moved", &[vec![C]], &[]).await[0];
        write(&cluster, moved, &["old"]).await;
        let backup = Some(cluster.back_up_metadata());
        cluster.reassign(moved, [A]).await;
        write(&cluster, moved, &["new"]).await;
        sleep(seconds(2)).await;
        cluster.wipe(FIRST);
        lose_copies(&cluster).await;
        cluster.kill(A);

        let how = Recover {
            backup,
            ..without(1)
        };
        let findings = recover(&cluster, FIRST, how).await;
        assert_eq!(findings.waiting, [("moved".to_owned(), 0)]);
        assert_stays_offline(&cluster, moved).await;
        cluster.start(A);
        assert_eq!(cluster.read_all(moved).await, ["old", "new"]);
    });
}

#[test]
fn logs_that_have_diverged_since_the_backup_wait_for_an_operator() {
    Cluster::with_seed(6).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        write(&cluster, orders, &["paid"]).await;
        let backup = Some(cluster.back_up_metadata());
        cluster.isolate(A);
        cluster
            .produce(orders, "never committed", Acks::One)
            .await
            .unwrap();
        cluster.wait_for_isr(orders, [B, C]).await;
        write(&cluster, orders, &["paid later"]).await;
        cluster.wipe(FIRST);
        lose_copies(&cluster).await;
        cluster.heal();

        let how = Recover {
            backup,
            ..Recover::default()
        };
        recover(&cluster, FIRST, how).await;
        assert_stays_offline(&cluster, orders).await;
        assert!(has_logged(&cluster, "the logs have diverged"));
    });
}

#[test]
fn an_old_quorum_that_comes_back_with_a_broker_is_shut_out_and_then_joins() {
    Cluster::with_seed(7).controllers(3).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        write(&cluster, orders, &["paid"]).await;
        sleep(seconds(2)).await;
        for cut_off in [SECOND, THIRD, A] {
            [FIRST, B, C]
                .into_iter()
                .for_each(|id| cluster.partition(cut_off, id));
        }
        [SECOND, THIRD].into_iter().for_each(|id| cluster.kill(id));
        cluster.wipe(FIRST);
        recover(&cluster, FIRST, without(1)).await;
        cluster.wait_for_isr(orders, [B, C]).await;

        // The old quorum works again, and A leads under it.
        [SECOND, THIRD].into_iter().for_each(|id| cluster.start(id));
        sleep(seconds(8)).await;
        let batch = requests::batch(&["to the old leader"], None);
        let mut client = cluster.client().with_timeout(seconds(3));
        assert!(client.produce(A, orders, batch, Acks::All).await.is_err());
        write(&cluster, orders, &["paid later"]).await;

        cluster.heal();
        cluster.wait_for_voters(&ALL).await;
        cluster.wait_for_isr(orders, [A, B, C]).await;
        assert_eq!(cluster.read_all(orders).await, ["paid", "paid later"]);
        let files = cluster.machine(SECOND).disk().files("/data");
        assert!(
            files
                .iter()
                .any(|(path, _)| path.to_string_lossy().contains("log.before-"))
        );
    });
}

#[test]
fn a_recovery_that_was_never_started_does_not_replace_a_quorum_that_came_back() {
    Cluster::with_seed(10).controllers(3).run(async |cluster| {
        ALL.into_iter().for_each(|id| cluster.kill(id));
        cluster.recover(FIRST, Recover::default()).await.unwrap();
        [SECOND, THIRD].into_iter().for_each(|id| cluster.start(id));
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;

        cluster.allow_exit(FIRST);
        cluster.start(FIRST);
        let cause = cluster.wait_for_exit(FIRST).await.unwrap();
        assert!(cause.contains("the old quorum works again"), "{cause}");
        write(&cluster, orders, &["paid"]).await;
        assert!(cluster.image().recovery().is_none());

        // The operator follows the advice to stop the old quorum and recover again.
        cluster
            .set_topic_config(orders, "retention.bytes", "123456")
            .await;
        sleep(seconds(2)).await;
        [SECOND, THIRD].into_iter().for_each(|id| cluster.wipe(id));
        sleep(seconds(2)).await;
        let findings = recover(&cluster, FIRST, Recover::default()).await;
        assert!(matches!(findings.source, Source::Broker(_)));
        cluster.wait_for_isr(orders, [A, B, C]).await;
        assert_eq!(cluster.read_all(orders).await, ["paid"]);
        let image = cluster.image();
        assert_eq!(
            image.topic(orders.topic).unwrap().configs["retention.bytes"],
            "123456"
        );
    });
}

#[test]
fn a_power_cut_at_any_point_of_the_command_leaves_it_to_be_run_again() {
    Cluster::with_seed(8).controllers(3).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        write(&cluster, orders, &["paid"]).await;
        cluster.kill(FIRST);
        [SECOND, THIRD].into_iter().for_each(|id| cluster.wipe(id));

        let mut cuts = 0;
        loop {
            let how = Recover {
                power_cut_after: Some(cuts + 1),
                ..Recover::default()
            };
            match cluster.recover(FIRST, how).await {
                Ok(findings) => {
                    assert!(findings.copies.contains_key(&Source::Controller(FIRST)));
                    let unheard = findings
                        .notes
                        .iter()
                        .filter(|it| it.contains("No controller answered"));
                    break assert_eq!(unheard.count(), 2, "{findings:?}");
                }
                Err(_) => cuts += 1,
            }
            assert!(cuts < 40);
        }
        assert!(cuts > 5);
        cluster.machine(FIRST).disk().disarm();
        ALL.into_iter().for_each(|id| cluster.start(id));
        cluster.wait_for_voters(&ALL).await;
        cluster.wait_for_isr(orders, [A, B, C]).await;
        assert_eq!(cluster.read_all(orders).await, ["paid"]);
    });
}

#[test]
fn a_transaction_that_is_open_during_the_recovery_can_commit() {
    Cluster::with_seed(9).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        let log = cluster.create_transaction_log([A, B, C]).await;
        let mut producer = cluster
            .transactional("billing", TransactionVersion::V2)
            .await;
        producer.write(orders, &["aborted"]).await.unwrap();
        producer.abort().await.unwrap();
        producer.write(orders, &["before"]).await.unwrap();
        cluster.wipe(FIRST);

        recover(&cluster, FIRST, Recover::default()).await;
        for partition in [orders, log] {
            cluster.wait_for_isr(partition, [A, B, C]).await;
        }
        producer.write(orders, &["after"]).await.unwrap();
        producer.commit().await.unwrap();
        cluster.wait_until_stable(orders).await;
        assert_eq!(cluster.read_committed(orders).await, ["before", "after"]);
    });
}
