//! While the nodes find their way to a recovered quorum, none gives up, and none goes to a second.

use highwater_protocol::{CallKey, NodeId, PartitionId};
use highwater_sim::cluster::{A, B, C, Cluster, MinIsr, Recover};
use tokio::time::sleep;

use crate::disasters::{recover, without};
use crate::{FIRST, SECOND, THIRD, has_logged, seconds, write};

const ALL: [NodeId; 3] = [FIRST, SECOND, THIRD];

async fn paid_orders(cluster: &Cluster) -> PartitionId {
    let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
    write(cluster, orders, &["paid"]).await;
    sleep(seconds(2)).await;
    orders
}

async fn assert_whole(cluster: &Cluster, orders: PartitionId) {
    cluster.wait_for_voters(&cluster.controllers()).await;
    cluster.wait_for_isr(orders, [A, B, C]).await;
    assert_eq!(cluster.read_all(orders).await, ["paid"]);
}

async fn recover_twice(cluster: &Cluster) {
    ALL.into_iter().for_each(|id| cluster.wipe(id));
    for id in [FIRST, SECOND] {
        cluster.recover(id, Recover::default()).await.unwrap();
    }
}

#[test]
fn controllers_that_have_no_metadata_yet_are_not_taken_for_another_cluster() {
    Cluster::with_seed(1).controllers(5).run(async |cluster| {
        let orders = paid_orders(&cluster).await;
        let controllers = cluster.controllers();
        let (&old, lost) = controllers.split_last().unwrap();
        cluster.stop(A).await;
        cluster.kill(old);
        lost.iter().for_each(|&id| cluster.wipe(id));
        recover(&cluster, FIRST, without(1)).await;

        let is_snapshot = Some(CallKey::InstallSnapshot as i16);
        let snapshots = cluster.network().hold(move |it| it.key() == is_snapshot);
        lost[1..].iter().for_each(|&id| cluster.start(id));
        sleep(seconds(2)).await;
        assert!(snapshots.caught() >= 3);

        // These two still have the old founding id, and meet only the three.
        for id in [A, old] {
            cluster.partition(id, FIRST);
            cluster.start(id);
        }
        sleep(seconds(4)).await;
        snapshots.release();
        cluster.heal();
        assert_whole(&cluster, orders).await;
    });
}

#[test]
fn a_broker_that_has_moved_outlasts_controllers_that_founded_a_cluster_by_mistake() {
    Cluster::with_seed(2).controllers(3).run(async |cluster| {
        let orders = paid_orders(&cluster).await;
        for id in ALL {
            cluster.wipe(id);
            cluster.set_astray(id, true);
        }
        ALL.into_iter().for_each(|id| cluster.start(id));
        cluster.wait_for_voters(&ALL).await;
        ALL.into_iter().for_each(|id| cluster.kill(id));
        cluster.set_astray(FIRST, false);
        recover(&cluster, FIRST, Recover::default()).await;
        cluster.wait_for_isr(orders, [A, B, C]).await;
        cluster.stop(A).await;

        cluster.kill(FIRST);
        [SECOND, THIRD, A]
            .into_iter()
            .for_each(|id| cluster.start(id));
        sleep(seconds(4)).await;
        assert!(has_logged(&cluster, "it waits for its own"));
        cluster.start(FIRST);
        cluster.wait_for_voters(&ALL).await;
        ALL.into_iter().for_each(|id| cluster.set_astray(id, false));
        assert_whole(&cluster, orders).await;
    });
}

#[test]
fn a_second_recovery_does_not_start_beside_the_first() {
    Cluster::with_seed(3).controllers(3).run(async |cluster| {
        let orders = paid_orders(&cluster).await;
        recover_twice(&cluster).await;
        cluster.start(FIRST);
        cluster.wait_for_active_controller().await;

        cluster.allow_exit(SECOND);
        cluster.start(SECOND);
        let cause = cluster.wait_for_exit(SECOND).await.unwrap();
        assert!(cause.contains("run on another controller too"), "{cause}");

        cluster.wipe(SECOND);
        [SECOND, THIRD].into_iter().for_each(|id| cluster.start(id));
        assert_whole(&cluster, orders).await;
    });
}

#[test]
fn brokers_that_meet_two_recoveries_join_neither_until_one_is_gone() {
    Cluster::with_seed(4).controllers(3).run(async |cluster| {
        let orders = paid_orders(&cluster).await;
        recover_twice(&cluster).await;
        cluster.set_astray(SECOND, true);
        for id in [FIRST, SECOND] {
            cluster.isolate(id);
            cluster.start(id);
        }
        sleep(seconds(4)).await;
        // No broker is to be in the middle of a search when both come into reach.
        [A, B, C].into_iter().for_each(|id| cluster.kill(id));
        cluster.heal();
        [A, B, C].into_iter().for_each(|id| cluster.start(id));

        sleep(seconds(2)).await;
        cluster.partition(A, FIRST);
        sleep(seconds(4)).await;
        cluster.heal();
        assert!(has_logged(&cluster, "has made two quorums"));
        assert!(has_logged(&cluster, "this broker joins none"));
        assert!(!has_logged(&cluster, "starts again to join it"));

        cluster.wipe(SECOND);
        cluster.set_astray(SECOND, false);
        [SECOND, THIRD].into_iter().for_each(|id| cluster.start(id));
        assert_whole(&cluster, orders).await;
    });
}
