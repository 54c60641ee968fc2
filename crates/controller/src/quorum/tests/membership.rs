//! Founding a cluster, and who may belong to it afterwards.

use std::fs;

use highwater_protocol::{FoundingId, NodeId};
use tokio::time::sleep;

use super::cluster::{Cluster, ELECTION_TIMEOUT, refusal, until};
use super::host::lone_host;
use crate::quorum::QuorumError;
use crate::quorum::error::Failure;
use crate::quorum::storage::journal::FILE_NAME;
use crate::quorum::storage::store::Store;
use crate::quorum::types::BootstrapRecord;

#[tokio::test(start_paused = true)]
async fn a_cluster_is_founded_once_its_last_voter_starts_in_any_order() {
    for order in [&[1, 2, 3][..], &[3, 2, 1], &[2, 1, 3], &[4, 1, 5, 3, 2]] {
        let mut cluster = Cluster::new(order.len() as i32);
        let (&last, earlier) = order.split_last().unwrap();
        for &id in earlier {
            cluster.start(id).await;
        }
        sleep(ELECTION_TIMEOUT * 10).await;
        assert!(
            earlier
                .iter()
                .all(|&id| cluster.quorum(id).founding().is_none())
        );

        cluster.start(last).await;
        cluster.commit(1).await;
        cluster.converge(1).await;
        let founding = cluster.quorum(1).founding().unwrap();
        assert!(
            order
                .iter()
                .all(|&id| cluster.quorum(id).founding() == Some(founding))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_founding_that_one_controller_stored_is_completed_though_the_founder_is_wiped() {
    let mut cluster = Cluster::new(3);
    let host = lone_host();
    let mut stores = Vec::new();
    for id in cluster.ids() {
        let opened = Store::open(&host, &cluster.config(id), Failure::default()).await;
        stores.push(opened.unwrap());
    }
    let founding = FoundingId::from_random(7);
    let initial_voters = stores
        .iter()
        .map(|(store, _)| store.contents().owner)
        .collect();
    stores[1]
        .0
        .save_bootstrap_record(BootstrapRecord {
            founding,
            initial_voters,
        })
        .await
        .unwrap();
    for (_, directory) in stores {
        directory.close().await;
    }
    fs::remove_dir_all(cluster.directory(1)).unwrap();

    cluster = cluster.started().await;
    cluster.await_voters().await;
    for id in cluster.ids() {
        assert_eq!(cluster.quorum(id).founding(), Some(founding));
    }
}

#[tokio::test(start_paused = true)]
async fn every_controller_may_be_wiped_in_turn() {
    let mut cluster = Cluster::new(3);
    cluster.snapshot_entries = 6;
    let mut cluster = cluster.started().await;
    let founding = cluster.quorum(1).founding();
    for id in cluster.ids() {
        cluster.wipe(id).await;
        cluster.start(id).await;
        cluster.commit(5 * id as u64).await;
        cluster.await_voters().await;
        cluster.converge(5 * id as u64).await;
        assert_eq!(cluster.quorum(id).founding(), founding);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejoin_survives_the_death_of_the_leader_that_began_it() {
    let mut cluster = Cluster::new(5).started().await;
    let leader = cluster.leader().await;
    let wiped = cluster.others(leader)[0];
    cluster.wipe(wiped).await;
    cluster.start(wiped).await;
    let newcomer = cluster.quorum(wiped).node.member;
    until("it is admitted", async || {
        let metrics = cluster.quorum(leader).node.joined.get()?.metrics();
        metrics.membership_config.get_node(&newcomer).map(drop)
    })
    .await;

    cluster.kill(leader).await;
    cluster.commit(2).await;
    cluster.start(leader).await;
    cluster.await_voters().await;
    cluster.converge(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_wiped_controller_cannot_help_elect_one_that_lacks_a_commit() {
    let mut cluster = Cluster::new(3).started().await;
    let leader = cluster.leader().await;
    let [lagging, wiped] = cluster.others(leader)[..] else {
        unreachable!()
    };
    cluster.kill(lagging).await;
    cluster.commit(2).await;
    cluster.kill(leader).await;
    cluster.wipe(wiped).await;
    cluster.start(lagging).await;
    cluster.start(wiped).await;
    cluster.assert_leaderless().await;
    assert_eq!(cluster.quorum(wiped).founding(), None);

    cluster.start(leader).await;
    cluster.await_voters().await;
    cluster.converge(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_directory_from_another_cluster_is_shut_out_and_told_so() {
    let mut foreign = Cluster::new(3).started().await;
    foreign.commit(5).await;
    foreign.converge(5).await;
    foreign.quorum(3).shutdown().await.unwrap();
    foreign.kill(3).await;
    let mut cluster = Cluster::new(3).started().await;
    cluster.wipe(3).await;
    fs::rename(foreign.directory(3), cluster.directory(3)).unwrap();

    cluster.start(3).await;
    let failure = cluster.failure(3).await;
    assert!(
        matches!(failure, QuorumError::OtherCluster { .. }),
        "{failure}"
    );
    cluster.kill(3).await;
    cluster.commit(2).await;
    cluster.converge(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_start_that_cannot_work_is_refused_with_its_cause() {
    let mut cluster = Cluster::new(3).started().await;
    let assert_refused = async |config, cause: &str| {
        let message = refusal(config).await;
        assert!(
            message.contains(cause) && !message.contains('\n'),
            "{message}"
        );
    };
    assert_refused(cluster.config(1), "locked by another process").await;
    cluster.kill(1).await;

    let mut config = cluster.config(2);
    config.directory = cluster.directory(1);
    assert_refused(config, "belongs to node 1, and this is node 2").await;
    let mut config = cluster.config(1);
    config.voters.remove(&NodeId(3));
    assert_refused(config, "[1, 2, 3], but [1, 2] are configured").await;
    assert_refused(cluster.config(4), "node 4 is not among its voters").await;
    let mut config = cluster.config(1);
    config.directory = cluster.directory(1).join(FILE_NAME).join("below");
    assert_refused(config, "cannot create the directory").await;

    fs::write(cluster.directory(1).join(FILE_NAME), b"").unwrap();
    assert_refused(cluster.config(1), "wipe that directory").await;
}
