//! The watermark covers only what is committed, and clients never see it fall.

use highwater_protocol::{ErrorCode, Offset};
use highwater_sim::cluster::{A, Acks, B, C, ClientError, MinIsr};
use tokio::time::sleep;

use crate::stage::{A_WHILE, Moves, tell};
use crate::wiretap::{Answer, Fetch, Tap};

/// KAFKA-13141: a divergent follower's fetch offset counted as progress.
#[test]
fn a_divergent_fetch_moves_neither_the_watermark_nor_the_isr() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B, C], MinIsr(2)).await;
        sleep(A_WHILE).await;
        cluster.partition(A, B);
        cluster.partition(B, C);
        cluster.append(orders, "doomed").await;
        cluster
            .wait_for_values(C, orders, &["shared", "doomed"])
            .await;
        cluster.depose(A).await;
        cluster.append(orders, "paid").await;

        // Both fetch at the end of the leader's log: C from inside the ISR, A from outside.
        let cuts = Tap::hold(&cluster, |answer: &Answer| answer.diverging.is_some());
        let fetches = Tap::watch(&cluster, |fetch: &Fetch| fetch.leader == B);
        cluster.heal();
        sleep(A_WHILE).await;
        for follower in [A, C] {
            let is_at_the_end = |fetch: &Fetch| (fetch.follower, fetch.offset) == (follower, 2);
            assert!(fetches.all().iter().any(is_at_the_end));
        }
        assert_eq!(cluster.watermark(orders).await, Offset(1));
        assert_eq!(cluster.state(orders).isr, [B, C]);

        cuts.release();
        cluster.assert_converges(orders, &["shared", "paid"]).await;
    });
}

/// KAFKA-14704: a follower took the watermark that came with an order to truncate.
#[test]
fn a_watermark_that_comes_with_an_order_to_truncate_is_not_adopted() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B, C], MinIsr(2)).await;
        cluster
            .set_topic_config(orders, "unclean.leader.election.enable", "true")
            .await;
        cluster.partition(A, B);
        cluster.partition(A, C);
        cluster.append(orders, "doomed").await;
        cluster.depose(A).await;
        cluster.produce(orders, "paid", Acks::All).await.unwrap();

        let cuts = Tap::watch(&cluster, |answer: &Answer| answer.diverging.is_some());
        let _records = Tap::hold(&cluster, |answer: &Answer| answer.has_records);
        cluster.heal();
        let order = cuts.first().await;
        assert_eq!((order.diverging, order.watermark), (Some((0, 1)), 2));
        cluster.wait_for_values(A, orders, &["shared"]).await;

        // Only a leader shows its watermark. Alone in the ISR, it cannot move it.
        cluster.kill(B);
        cluster.kill(C);
        cluster.wait_for_leader_to_be(orders, A).await;
        cluster.append(orders, "uncommitted").await;
        assert_eq!(cluster.watermark(orders).await, Offset(1));
    });
}

/// KAFKA-2334: a new leader answered with its own, lower, watermark.
#[test]
fn the_latest_offset_never_falls_through_a_failover() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B, C], MinIsr(2)).await;
        let news = Tap::hold(&cluster, |answer: &Answer| answer.watermark == 2);
        cluster.produce(orders, "paid", Acks::All).await.unwrap();
        assert_eq!(cluster.latest_offset(orders).await, Offset(2));

        cluster.partition(B, C);
        cluster.kill(A);
        cluster.wait_for_leader_to_be(orders, B).await;
        assert_eq!(cluster.watermark(orders).await, Offset(1));
        let refusal = ClientError::Refused(ErrorCode::OffsetNotAvailable);
        assert_eq!(
            cluster.client().latest_offset(B, orders).await,
            Err(refusal)
        );

        news.release();
        cluster.heal();
        assert_eq!(cluster.latest_offset(orders).await, Offset(2));
    });
}
