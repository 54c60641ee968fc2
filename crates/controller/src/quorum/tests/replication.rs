//! Committing changes while controllers and their disks come and go.

use std::sync::atomic::Ordering;
use std::time::Duration;

use highwater_host::{Disk, RealDisk};
use highwater_metadata::{Change, ImageVersion};
use highwater_protocol::NodeId;
use tokio::time::sleep;

use super::cluster::{Cluster, ELECTION_TIMEOUT, until};
use crate::quorum::NotLeader;
use crate::quorum::storage::journal::FILE_NAME;
use crate::quorum::transport::calls::Suspect;

#[tokio::test(start_paused = true)]
async fn only_the_leader_commits_and_a_stale_change_has_no_effect() {
    let cluster = Cluster::new(3).started().await;
    let leader = cluster.leader().await;
    let follower = cluster.others(leader)[0];
    assert_eq!(cluster.propose(follower).await, Err(NotLeader));
    assert_eq!(cluster.quorum(follower).confirm().await, Err(NotLeader));
    assert_eq!(cluster.quorum(follower).status(), None);

    let stale = Change {
        base: ImageVersion(0),
        records: Vec::new(),
    };
    assert_eq!(cluster.quorum(leader).propose(stale).await, Err(NotLeader));
    cluster.commit(2).await;
    cluster.converge(2).await;
    until("the status shows three full voters", async || {
        let status = cluster.quorum(cluster.leader().await).status()?;
        let full = status.members.iter().filter(|member| {
            member.is_voter && member.log_end == status.committed && member.silent_ms.is_some()
        });
        (full.count() == 3).then_some(())
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_restart_publishes_what_was_committed_before_any_peer_answers() {
    let mut cluster = Cluster::new(3);
    cluster.snapshot_entries = 8;
    let mut cluster = cluster.started().await;
    let founding = cluster.quorum(1).founding();
    cluster.commit(20).await;
    cluster.converge(20).await;
    for id in cluster.ids() {
        cluster.quorum(id).shutdown().await.unwrap();
        cluster.kill(id).await;
    }

    for id in cluster.ids() {
        cluster.start(id).await;
        assert_eq!(cluster.version(id), 20);
        assert_eq!(cluster.quorum(id).founding(), founding);
    }
    cluster.commit(21).await;
    cluster.converge(21).await;
}

#[tokio::test(start_paused = true)]
async fn a_lone_voter_leads_again_after_a_restart_and_keeps_its_lease() {
    let mut cluster = Cluster::new(1).started().await;
    cluster.kill(1).await;
    cluster.start(1).await;
    cluster.commit(2).await;
    sleep(ELECTION_TIMEOUT * 2).await;
    assert!(cluster.quorum(1).has_lease());
}

#[tokio::test(start_paused = true)]
async fn a_closed_connection_does_not_depose_a_leader_that_answers() {
    let mut cluster = Cluster::new(3);
    cluster.election_timeout = Duration::from_secs(2);
    let cluster = cluster.started().await;
    let leader = &cluster.quorum(cluster.leader().await).node;
    let before = *leader.leadership.borrow();
    let suspect = Suspect {
        vote: leader.joined.get().unwrap().metrics().vote.into(),
        incarnation: leader.config.incarnation,
    };
    for id in cluster.others(leader.config.node.0) {
        cluster.quorum(id).node.suspects.send_replace(Some(suspect));
    }
    sleep(leader.config.probe_timeout() * 2).await;
    assert_eq!(*leader.leadership.borrow(), before);
}

#[tokio::test(start_paused = true)]
async fn a_leader_hands_over_and_unlocks_before_its_shutdown_returns() {
    let mut cluster = Cluster::new(3);
    cluster.election_timeout = Duration::from_secs(2);
    let cluster = cluster.started().await;
    let leader = cluster.leader().await;
    cluster.quorum(leader).shutdown().await.unwrap();

    let leads = |&id: &i32| cluster.quorum(id).leadership().borrow().leader == Some(NodeId(id));
    assert!(cluster.others(leader).iter().any(leads));
    let lock = cluster.directory(leader).join(".lock");
    assert!(RealDisk.lock(&lock).is_ok());
    assert!(!cluster.quorum(leader).has_lease());
}

#[tokio::test(start_paused = true)]
async fn a_follower_behind_the_purged_log_installs_a_snapshot_and_keeps_it() {
    let mut cluster = Cluster::new(3);
    cluster.snapshot_entries = 4;
    let mut cluster = cluster.started().await;
    let follower = cluster.others(cluster.leader().await)[0];
    cluster.kill(follower).await;
    cluster.commit(30).await;
    let leader = cluster.quorum(cluster.leader().await).node.clone();
    let has_purged = async || leader.store.contents().purged.filter(|id| id.index > 20);
    until("the leader has purged its log", has_purged).await;

    cluster.start(follower).await;
    cluster.converge(30).await;
    cluster.quorum(follower).shutdown().await.unwrap();
    cluster.kill(follower).await;
    cluster.start(follower).await;
    assert_eq!(cluster.version(follower), 30);
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_is_put_back_from_a_copy_catches_up_under_the_same_leader() {
    // From the leader's log, and from its snapshot.
    for snapshot_entries in [1000, 4] {
        let mut cluster = Cluster::new(3);
        cluster.snapshot_entries = snapshot_entries;
        let mut cluster = cluster.started().await;
        let leader = cluster.leader().await;
        let before = *cluster.quorum(leader).leadership().borrow();
        let follower = cluster.others(leader)[0];
        let journal = cluster.directory(follower).join(FILE_NAME);
        let copy = std::fs::read(&journal).unwrap();
        cluster.commit(20).await;
        cluster.converge(20).await;
        sleep(ELECTION_TIMEOUT).await;

        cluster.kill(follower).await;
        std::fs::write(&journal, copy).unwrap();
        cluster.start(follower).await;
        assert!(cluster.version(follower) <= 1);
        cluster.converge(20).await;
        assert_eq!(*cluster.quorum(leader).leadership().borrow(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_minority_may_be_lost_and_a_majority_is_awaited() {
    let mut cluster = Cluster::new(3).started().await;
    let followers = cluster.others(cluster.leader().await);
    cluster.kill(followers[0]).await;
    cluster.commit(2).await;
    cluster.kill(followers[1]).await;
    cluster.assert_leaderless().await;

    cluster.start(followers[0]).await;
    cluster.commit(3).await;
    cluster.converge(3).await;
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_commits_nothing_and_recovers_when_space_returns() {
    let mut cluster = Cluster::new(1).started().await;
    cluster.faults(1).is_full.store(true, Ordering::SeqCst);
    assert_eq!(cluster.propose(1).await, Err(NotLeader));
    assert_eq!(cluster.version(1), 1);

    cluster.faults(1).is_full.store(false, Ordering::SeqCst);
    cluster.commit(3).await;
    cluster.kill(1).await;
    cluster.start(1).await;
    cluster.leader().await;
    cluster.converge(3).await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_sync_ends_the_quorum_and_acknowledges_nothing() {
    let cluster = Cluster::new(1).started().await;
    cluster.faults(1).fails_syncs.store(true, Ordering::SeqCst);
    assert_eq!(cluster.propose(1).await, Err(NotLeader));
    let failure = cluster.failure(1).await.to_string();
    assert!(failure.starts_with("cannot sync"), "{failure}");
    assert_eq!(cluster.version(1), 1);
}
