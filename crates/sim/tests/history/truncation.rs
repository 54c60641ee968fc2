//! Followers cut what their leader lacks, and nothing else.

use highwater_protocol::ErrorCode;
use highwater_sim::cluster::{A, Acks, B, C, MinIsr};
use tokio::time::sleep;

use crate::stage::{A_WHILE, Moves, tell};
use crate::wiretap::{Answer, Fetch, Tap};

/// KAFKA-1211: a restarted follower cut its log to its own, lagging, watermark.
#[test]
fn a_restarted_follower_keeps_acknowledged_records_above_its_watermark() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B], MinIsr(2)).await;
        let news = Tap::hold(&cluster, |answer: &Answer| answer.watermark == 2);
        cluster.produce(orders, "paid", Acks::All).await.unwrap();
        assert_eq!(news.first().await.follower, B);

        cluster.stop_replication();
        cluster.stop(B).await;
        cluster.start(B);
        cluster.wait_until_serving(B).await;
        cluster.wipe(A);
        cluster.wait_for_leader_to_be(orders, B).await;
        assert!(cluster.watermark(orders).await.0 < 2);

        cluster.heal();
        news.release();
        cluster.start(A);
        cluster.assert_converges(orders, &["shared", "paid"]).await;
    });
}

/// KAFKA-6361: one round of truncation was not enough when each log had epochs that the
/// other had never seen.
#[test]
fn logs_written_by_alternating_leaders_become_identical() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B], MinIsr(2)).await;
        cluster.stop_replication();
        for (leader, value) in [(A, "a1"), (B, "b1"), (A, "a2")] {
            cluster.append(orders, value).await;
            cluster.depose(leader).await;
        }
        cluster.append(orders, "b2").await;
        assert_eq!(cluster.epochs_on_disk(A, orders), [0, 0, 2]);
        assert_eq!(cluster.epochs_on_disk(B, orders), [0, 1, 3]);

        cluster.heal();
        cluster
            .assert_converges(orders, &["shared", "b1", "b2"])
            .await;
    });
}

/// KAFKA-7415: a leader that had written nothing could not place an epoch it never saw.
#[test]
fn a_leader_that_has_written_nothing_gives_the_right_truncation_point() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B, C], MinIsr(2)).await;
        cluster.stop_replication();
        cluster.depose(A).await;
        cluster.append(orders, "doomed").await;
        cluster.depose(B).await;
        assert_eq!(cluster.wait_for_serving_leader(orders).await, C);
        assert_eq!(cluster.epochs_on_disk(B, orders), [0, 1]);
        assert_eq!(cluster.epochs_on_disk(C, orders), [0]);

        let cuts = Tap::watch(&cluster, |answer: &Answer| answer.diverging.is_some());
        cluster.heal();
        assert_eq!(cuts.first().await.diverging, Some((0, 1)));
        cluster.assert_converges(orders, &["shared"]).await;
    });
}

/// KAFKA-7164: a follower that saw the same leader before and after skipped truncation.
#[test]
fn a_follower_that_missed_a_change_of_leader_and_back_still_reconciles() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B, C], MinIsr(1)).await;
        let fetches = Tap::watch(&cluster, |fetch: &Fetch| fetch.follower == C);
        cluster.partition(A, B);
        cluster.append(orders, "doomed").await;
        cluster
            .wait_for_values(C, orders, &["shared", "doomed"])
            .await;
        cluster.isolate(C);
        cluster.wait_until_fenced(C).await;

        cluster.depose(A).await;
        cluster.append(orders, "paid").await;
        cluster.rejoin(A, B);
        cluster.wait_for_isr(orders, [A, B]).await;
        cluster.depose(B).await;
        assert_eq!(cluster.wait_for_serving_leader(orders).await, A);
        assert_eq!(cluster.values_on_disk(C, orders), ["shared", "doomed"]);

        cluster.heal();
        cluster.assert_converges(orders, &["shared", "paid"]).await;
        assert!(fetches.all().iter().all(|fetch| fetch.leader == A));
    });
}

/// KAFKA-10706: conflicting empty epochs at the end of two logs made reconciliation loop.
/// Here only batches make epochs, so there is nothing to reconcile.
#[test]
fn elections_without_writes_leave_nothing_to_truncate() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B], MinIsr(2)).await;
        cluster.stop_replication();
        for leader in [A, B, A, B] {
            assert_eq!(cluster.wait_for_serving_leader(orders).await, leader);
            cluster.depose(leader).await;
        }
        assert_eq!(cluster.state(orders).leader_epoch.0, 4);

        let cuts = Tap::watch(&cluster, |answer: &Answer| answer.diverging.is_some());
        cluster.heal();
        cluster.append(orders, "paid").await;
        cluster.assert_converges(orders, &["shared", "paid"]).await;
        assert!(cuts.all().is_empty());
    });
}

/// KAFKA-18991: an order to truncate was obeyed after the leader had changed.
#[test]
fn a_late_order_to_truncate_cuts_no_committed_record() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B, C], MinIsr(2)).await;
        cluster.partition(A, B);
        cluster.append(orders, "paid").await;
        cluster
            .wait_for_values(C, orders, &["shared", "paid"])
            .await;
        let cut = Tap::hold(&cluster, |answer: &Answer| answer.diverging.is_some());
        cluster.depose(A).await;
        let order = cut.first().await;
        assert_eq!((order.follower, order.diverging), (C, Some((0, 1))));

        cluster.depose(B).await;
        cluster.assert_converges(orders, &["shared", "paid"]).await;
        cut.release();
        sleep(A_WHILE).await;
        assert_eq!(cluster.values_on_disk(C, orders), ["shared", "paid"]);
        assert_eq!(cluster.state(orders).leader, Some(C));
    });
}

/// KAFKA-18723: a response streamed from a file that was cut and rewritten meanwhile, and
/// so gave a follower batches of a later epoch. Here a response owns its bytes.
#[test]
fn a_response_under_way_never_carries_what_a_later_leader_wrote() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B, C], MinIsr(1)).await;
        cluster.fence(C).await;
        cluster.partition(A, B);
        let is_for_c = |answer: &Answer| answer.follower == C;
        let under_way = Tap::hold(&cluster, move |answer| {
            is_for_c(answer) && answer.has_records
        });
        cluster.append(orders, "doomed").await;
        under_way.first().await;

        cluster.depose(A).await;
        cluster.append(orders, "newer!").await;
        cluster.rejoin(A, B);
        cluster
            .wait_for_values(A, orders, &["shared", "newer!"])
            .await;

        let next = Tap::watch(&cluster, is_for_c);
        under_way.release();
        assert_eq!(
            next.first().await.error_code,
            ErrorCode::FencedLeaderEpoch.code()
        );
        assert_eq!(cluster.values_on_disk(C, orders), ["shared", "doomed"]);
        assert_eq!(cluster.epochs_on_disk(C, orders), [0, 0]);

        cluster.heal();
        cluster
            .assert_converges(orders, &["shared", "newer!"])
            .await;
    });
}

/// KAFKA-15510: an empty response erased the epoch by which divergence is found.
#[test]
fn a_follower_still_states_its_last_epoch_after_empty_responses() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B, C], MinIsr(2)).await;
        cluster.partition(A, B);
        cluster.append(orders, "doomed").await;
        cluster
            .wait_for_values(C, orders, &["shared", "doomed"])
            .await;
        let empty = Tap::watch(&cluster, |answer: &Answer| {
            answer.follower == C && !answer.has_records
        });
        sleep(A_WHILE).await;
        assert!(empty.all().len() > 1);

        // A session's fetches leave out what has not changed, so start a new one.
        let fetches = Tap::watch(&cluster, |fetch: &Fetch| fetch.follower == C);
        cluster
            .network()
            .break_connections(cluster.machine(A), cluster.machine(C));
        let fetch = fetches.first().await;
        assert_eq!((fetch.offset, fetch.last_epoch), (2, 0));

        cluster.depose(A).await;
        cluster.append(orders, "paid").await;
        cluster.heal();
        cluster.assert_converges(orders, &["shared", "paid"]).await;
        assert!(fetches.all().iter().all(|fetch| fetch.last_epoch >= 0));
    });
}
