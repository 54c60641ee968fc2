//! No crash, at any step, leaves files that a later start trusts too much.

use std::path::PathBuf;
use std::time::Duration;

use highwater_protocol::messages::OffsetForLeaderEpochRequest;
use highwater_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use highwater_protocol::{PartitionId, text};
use highwater_sim::check::DATA_DIRECTORY;
use highwater_sim::cluster::{A, B, Cluster, MinIsr};
use tokio::time::sleep;

use crate::stage::{Moves, plan, tell};

const FIRST_SEGMENT: &str = "00000000000000000000.log";

/// Long enough for a start or a truncation.
const EPISODE: Duration = Duration::from_millis(500);

fn replica_file(cluster: &Cluster, partition: PartitionId, name: &str) -> PathBuf {
    format!(
        "{DATA_DIRECTORY}/{}-0/{name}",
        cluster.topic_name(partition)
    )
    .into()
}

fn clean_stop_marker() -> PathBuf {
    format!("{DATA_DIRECTORY}/highwater.clean-stop").into()
}

/// Tells the story with a power cut at the first disk operation, then at the second, and
/// so on until it returns `None` because the cut came too late. Returns what the others saw.
fn at_every_step<T>(story: impl AsyncFn(Cluster, u64) -> Option<T>) -> Vec<T> {
    let tell_with_cut_at = |step| {
        let outcome = plan(step)
            .brokers(2)
            .try_run(async |cluster| story(cluster, step).await);
        let trace = outcome.trace.to_string();
        let reports_damage = |line: &str| line.contains("ERROR") && line.contains("is damaged");
        assert!(
            !trace.lines().any(reports_damage),
            "{trace}a crash passed for damage"
        );
        outcome
            .result
            .unwrap_or_else(|failure| panic!("{trace}step {step}: {failure}"))
    };
    (1..).map_while(tell_with_cut_at).collect()
}

/// KAFKA-10471: a crash while loading left the marker of the clean stop before it, so the
/// next start skipped recovery.
#[test]
fn a_crash_while_loading_does_not_let_the_next_start_skip_recovery() {
    let kept_the_marker = at_every_step(async |cluster, step| {
        let orders = cluster.shared_partition(&[A, B], MinIsr(2)).await;
        cluster.stop(A).await;
        let (disk, segment) = (
            cluster.machine(A).disk(),
            replica_file(&cluster, orders, FIRST_SEGMENT),
        );
        let whole = disk.read_from(&segment, 0).unwrap();
        let torn = [&whole, &whole[..whole.len() - 1]].concat();
        disk.mount().replace(&segment, &torn).unwrap();

        cluster.allow_exit(A);
        let cut = disk.cut_power_after(step);
        cluster.start(A);
        sleep(EPISODE).await;
        if !cut.has_struck() {
            disk.disarm();
            return None;
        }
        let kept_the_marker = disk.status(clean_stop_marker()).is_some();

        cluster.start(A);
        cluster.assert_converges(orders, &["shared"]).await;
        assert_eq!(disk.read_from(&segment, 0), Some(whole));
        Some(kept_the_marker)
    });
    assert!(kept_the_marker.contains(&true) && kept_the_marker.contains(&false));
}

/// KAFKA-10471, at its worst. The marker names the process that wrote it, so even one
/// that outlives a whole later run vouches for nothing.
#[test]
fn a_leftover_marker_does_not_pass_a_crash_off_as_a_clean_stop() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B], MinIsr(2)).await;
        let disk = cluster.machine(B).disk();
        cluster.stop(B).await;
        let marker = disk.read_from(clean_stop_marker(), 0).unwrap();
        cluster.start(B);
        cluster.wait_for_isr(orders, [A, B]).await;
        cluster.append(orders, "paid").await;
        cluster.assert_converges(orders, &["shared", "paid"]).await;

        cluster.stop_replication();
        cluster.cut_power_losing_all(B);
        cluster.wait_for_elr(orders, [B]).await;
        disk.mount().replace(&clean_stop_marker(), &marker).unwrap();
        cluster.start(B);
        cluster.wait_until_serving(B).await;
        assert_eq!(cluster.values_on_disk(B, orders), ["shared"]);
        assert_eq!(cluster.state(orders).elr, []);
    });
}

/// KAFKA-16541: a power cut could leave the epoch checkpoint torn or stale. Here the
/// epochs are in `log.state`, which a truncation rewrites.
#[test]
fn a_power_cut_while_truncating_leaves_whole_state_and_no_stale_epoch() {
    let had_new_state = at_every_step(async |cluster, step| {
        let orders = cluster.shared_partition(&[A, B], MinIsr(2)).await;
        cluster.stop_replication();
        cluster.depose(A).await;
        cluster.depose(B).await;
        cluster.append(orders, "doomed").await;
        cluster.stop(A).await;
        cluster.append(orders, "paid").await;
        cluster.start(A);
        cluster.wait_until_serving(A).await;
        assert_eq!(cluster.epochs_on_disk(A, orders), [0, 2]);

        let (disk, state) = (
            cluster.machine(A).disk(),
            replica_file(&cluster, orders, "log.state"),
        );
        let old_state = disk.read_from(&state, 0).unwrap();
        cluster.allow_exit(A);
        let cut = disk.cut_power_after(step);
        cluster.heal();
        sleep(EPISODE).await;
        if !cut.has_struck() {
            disk.disarm();
            return None;
        }
        let has_new_state = disk.read_from(&state, 0).unwrap() != old_state;

        cluster.start(A);
        cluster.assert_converges(orders, &["shared", "paid"]).await;
        cluster.stop(B).await;
        assert_eq!(end_of_epoch(&cluster, orders, 2).await, (0, 1));
        Some(has_new_state)
    });
    assert!(had_new_state.contains(&true) && had_new_state.contains(&false));
}

/// KAFKA-16541, for the other writer of `log.state`: the flush of a clean stop.
#[test]
fn a_power_cut_while_flushing_leaves_the_old_state_or_the_new() {
    let had_new_state = at_every_step(async |cluster, step| {
        let orders = cluster.shared_partition(&[A, B], MinIsr(2)).await;
        cluster.stop(A).await;
        cluster.start(A);
        cluster.append(orders, "paid").await;
        cluster.assert_converges(orders, &["shared", "paid"]).await;

        let (disk, state) = (
            cluster.machine(A).disk(),
            replica_file(&cluster, orders, "log.state"),
        );
        let old_state = disk.read_from(&state, 0).unwrap();
        cluster.allow_exit(A);
        let cut = disk.cut_power_after(step);
        cluster.stop(A).await;
        cut.loss()?;
        let has_new_state = disk.read_from(&state, 0).unwrap() != old_state;

        cluster.start(A);
        cluster.assert_converges(orders, &["shared", "paid"]).await;
        Some(has_new_state)
    });
    assert!(had_new_state.contains(&true) && had_new_state.contains(&false));
}

/// After a failed fsync the page cache may differ from the disk, and a second try would
/// report success. So the broker must neither go on nor be trusted when it returns.
#[test]
fn a_failed_fsync_of_a_segment_ends_the_broker_and_loses_no_acknowledged_record() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B], MinIsr(2)).await;
        cluster.stop_replication();
        cluster.append(orders, "doomed").await;
        cluster.depose(A).await;
        cluster.append(orders, "paid").await;

        // The truncation is the first thing to sync the segment.
        let failure = cluster.machine(A).disk().fail_next_sync();
        cluster.heal();
        let cause = cluster.wait_for_exit(A).await.unwrap();
        assert!(
            cause.contains("cannot sync") && failure.has_struck(),
            "{cause}"
        );

        cluster.stop_replication();
        cluster.start(A);
        cluster.wait_until_serving(A).await;
        assert_eq!(cluster.state(orders).elr, []);
        cluster.heal();
        cluster.assert_converges(orders, &["shared", "paid"]).await;
    });
}

#[test]
fn a_stop_whose_fsync_fails_does_not_count_as_clean() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B], MinIsr(2)).await;
        cluster.stop_replication();
        cluster.machine(A).disk().fail_next_sync();
        cluster.begin_stop(A);
        let cause = cluster.wait_for_exit(A).await.unwrap();
        assert!(cause.contains(FIRST_SEGMENT), "{cause}");
        assert_eq!(cluster.state(orders).elr, [A]);

        cluster.start(A);
        cluster.wait_until_serving(A).await;
        assert_eq!(cluster.state(orders).elr, []);
        cluster.heal();
        cluster.assert_converges(orders, &["shared"]).await;
    });
}

/// The manifest is written afresh each time, so a failure leaves nothing in doubt.
#[test]
fn a_failed_fsync_of_the_manifest_moves_leadership_until_the_disk_works() {
    tell(async |cluster| {
        let orders = cluster.shared_partition(&[A, B], MinIsr(2)).await;
        // Once the copy of the metadata is stored, the next sync is the new watermark's.
        sleep(Duration::from_secs(2)).await;
        cluster.append(orders, "placed").await;
        let failure = cluster.machine(A).disk().fail_next_sync();
        cluster.wait_for_leader_to_be(orders, B).await;
        assert!(failure.has_struck());
        cluster.append(orders, "paid").await;
        let values = ["shared", "placed", "paid"];
        cluster.assert_converges(orders, &values).await;
    });
}

/// The leader's answer: the latest epoch up to `epoch` that wrote anything, and its end.
async fn end_of_epoch(cluster: &Cluster, partition: PartitionId, epoch: i32) -> (i32, i64) {
    let leader = cluster.wait_for_serving_leader(partition).await;
    let asked = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default()
        .with_topic(text(&cluster.topic_name(partition)).into())
        .with_partitions(vec![asked]);
    let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
    let response = cluster.request(leader, &request).await.unwrap();
    let answer = &response.topics[0].partitions[0];
    (answer.leader_epoch, answer.end_offset)
}
