//! What `read_committed` shows, and when.

use std::time::Duration;

use highwater_metadata::settings::keys::RACK_AWARE_SELECTOR;
use highwater_protocol::messages::FetchRequest;
use highwater_protocol::messages::fetch_response::PartitionData;
use highwater_protocol::{Offset, PartitionId};
use highwater_sim::check::StoredBatch;
use highwater_sim::cluster::TransactionVersion::V2;
use highwater_sim::cluster::{
    A, Acks, B, Cluster, READ_COMMITTED, TransactionalProducer, requests, visible_entries,
};
use tokio::time::{sleep, timeout};

use super::{A_MOMENT, hold_answers, plan, tell};

const LONG_WAIT: Duration = Duration::from_secs(8);
const LARGEST_TIMESTAMP: i64 = -3;

fn committed(cluster: &Cluster, partition: PartitionId, offset: i64) -> FetchRequest {
    let epoch = cluster.state(partition).leader_epoch;
    requests::fetch(partition, epoch, Offset(offset)).with_isolation_level(READ_COMMITTED)
}

fn waiting(request: FetchRequest, bytes_min: i32) -> FetchRequest {
    let wait_ms = LONG_WAIT.as_millis() as i32;
    request.with_min_bytes(bytes_min).with_max_wait_ms(wait_ms)
}

async fn fetch(cluster: &Cluster, request: FetchRequest) -> PartitionData {
    let mut response = cluster.request(A, &request).await.unwrap();
    let answer = response.responses.remove(0).partitions.remove(0);
    assert_eq!(answer.error_code, 0);
    answer
}

/// The first offsets of the transactions that it lists.
fn aborts(answer: &PartitionData) -> Option<Vec<i64>> {
    let listed = answer.aborted_transactions.as_ref()?;
    Some(listed.iter().map(|it| it.first_offset).collect())
}

/// The base offsets of its batches.
fn offsets(answer: &PartitionData) -> Vec<i64> {
    let batches = answer.records.iter().flat_map(StoredBatch::parse_all);
    batches.map(|batch| batch.header.base_offset.0).collect()
}

fn visible(answer: &PartitionData) -> Vec<String> {
    let entries = visible_entries(answer, Offset(0));
    entries.iter().map(ToString::to_string).collect()
}

/// Aborts, and waits for the markers.
async fn abort(cluster: &Cluster, producer: &mut TransactionalProducer) {
    producer.abort().await.unwrap();
    let (id, state) = (&producer.session.id, "CompleteAbort");
    cluster.wait_for_transaction_state(id, state).await;
}

/// Redpanda #18852: `read_uncommitted` was sent the list too, and some clients heeded it.
#[test]
fn only_read_committed_stops_early_and_is_told_of_the_aborts_that_overlap_its_batches() {
    let in_one_segment = plan().set("log.roll.ms", i64::MAX);
    tell(in_one_segment, async |cluster, orders| {
        let mut till = cluster.transactional("till", V2).await;
        for _ in 0..2 {
            till.write(orders, &["void"]).await.unwrap();
            abort(&cluster, &mut till).await;
        }
        till.write(orders, &["open"]).await.unwrap();

        // The batches are served from memory at first, and from the disk after a restart.
        for _ in 0..2 {
            let from = |offset| committed(&cluster, orders, offset);
            let all = fetch(&cluster, from(0).with_isolation_level(0)).await;
            assert_eq!((offsets(&all), aborts(&all)), (vec![0, 1, 2, 3, 4], None));
            assert_eq!((all.last_stable_offset, all.high_watermark), (4, 5));

            for (request, batches, listed) in [
                (from(0), vec![0, 1, 2, 3], vec![0, 2]),
                (from(0).with_max_bytes(1), vec![0], vec![0]),
                (from(1), vec![1, 2, 3], vec![0, 2]),
                (from(2), vec![2, 3], vec![2]),
                (from(4), vec![], vec![]),
                (from(5), vec![], vec![]),
            ] {
                let answer = fetch(&cluster, request).await;
                assert_eq!((offsets(&answer), aborts(&answer)), (batches, Some(listed)));
                assert_eq!((answer.last_stable_offset, answer.high_watermark), (4, 5));
            }

            cluster.stop(B).await;
            cluster.stop(A).await;
            cluster.start(A);
            cluster.wait_until_serving(A).await;
            cluster.wait_for_leader_to_be(orders, A).await;
            cluster.wait_for_serving_leader(orders).await;
        }
    });
}

#[test]
fn a_waiting_fetch_counts_no_open_record_and_is_answered_when_the_transaction_ends() {
    tell(plan(), async |cluster, orders| {
        let mut till = cluster.transactional("till", V2).await;
        let request = waiting(committed(&cluster, orders, 0), 1);
        let mut answer = Box::pin(fetch(&cluster, request));
        assert!(timeout(A_MOMENT, &mut answer).await.is_err());
        till.write(orders, &["paid"]).await.unwrap();
        cluster.produce(orders, "behind", Acks::All).await.unwrap();
        assert!(timeout(A_MOMENT, &mut answer).await.is_err());

        till.commit().await.unwrap();
        let answer = timeout(A_MOMENT, answer).await.unwrap();
        assert_eq!(visible(&answer), ["paid", "behind"]);
    });
}

#[test]
fn a_response_of_several_reads_lists_each_abort_once() {
    tell(plan(), async |cluster, orders| {
        let mut early = cluster.transactional("early", V2).await;
        let mut late = cluster.transactional("late", V2).await;
        early.write(orders, &["void"]).await.unwrap();
        late.write(orders, &["void"]).await.unwrap();
        abort(&cluster, &mut early).await;

        // The first read ends between the early transaction's batch and its marker.
        let request = waiting(committed(&cluster, orders, 0), 1000);
        let mut answer = Box::pin(fetch(&cluster, request));
        // Briefly, or the next batch would leave the memory, and a read from disk ends a response.
        assert!(timeout(A_MOMENT / 10, &mut answer).await.is_err());
        abort(&cluster, &mut late).await;
        let large = "x".repeat(1000);
        early.write(orders, &[&large]).await.unwrap();
        early.commit().await.unwrap();

        let answer = answer.await;
        assert_eq!(aborts(&answer), Some(vec![0, 1]));
        assert_eq!(visible(&answer), [large]);
    });
}

#[test]
fn a_session_reports_a_watermark_and_a_last_stable_offset_that_moved_without_records() {
    tell(plan(), async |cluster, orders| {
        let mut till = cluster.transactional("till", V2).await;
        let mut client = cluster.client();
        let mut opening = committed(&cluster, orders, 0).with_session_epoch(0);
        opening.topics[0].partitions[0].partition_max_bytes = 0;
        till.write(orders, &["void"]).await.unwrap();
        let id = client.request(A, &opening).await.unwrap().session_id;
        let mut epochs = 1..;
        let mut news = async || {
            let request = FetchRequest::default()
                .with_isolation_level(READ_COMMITTED)
                .with_session_id(id)
                .with_session_epoch(epochs.next().unwrap());
            let response = client.request(A, &request).await.unwrap();
            assert_eq!(response.error_code, 0);
            let answer = &response.responses.first()?.partitions[0];
            Some((answer.last_stable_offset, answer.high_watermark))
        };

        assert_eq!(news().await, None);
        till.write(orders, &["void"]).await.unwrap();
        assert_eq!(news().await, Some((0, 2)));
        assert_eq!(news().await, None);
        abort(&cluster, &mut till).await;
        assert_eq!(news().await, Some((3, 3)));
    });
}

#[test]
fn no_lookup_names_an_offset_in_an_open_transaction() {
    tell(plan(), async |cluster, orders| {
        let mut till = cluster.transactional("till", V2).await;
        till.write(orders, &["open"]).await.unwrap();
        let topic = cluster.topic_name(orders);
        for (timestamp, uncommitted, committed) in [
            (requests::LATEST_TIMESTAMP, 1, 0),
            (requests::EARLIEST_TIMESTAMP, 0, 0),
            (LARGEST_TIMESTAMP, 0, -1),
            (0, 0, -1),
        ] {
            for (level, expected) in [(0, uncommitted), (READ_COMMITTED, committed)] {
                let request = requests::list_offset(&topic, 0, timestamp);
                let request = request.with_isolation_level(level);
                let response = cluster.request(A, &request).await.unwrap();
                let answer = &response.topics[0].partitions[0];
                assert_eq!((answer.error_code, answer.offset), (0, expected));
            }
        }
    });
}

/// KAFKA-9807: the watermark rose during a read, which then went past the last stable offset.
#[test]
fn a_read_from_disk_goes_no_further_than_what_was_stable_when_it_began() {
    tell(plan(), async |cluster, orders| {
        let mut till = cluster.transactional("till", V2).await;
        let mut open = cluster.transactional("open", V2).await;
        cluster.produce(orders, "paid", Acks::All).await.unwrap();
        till.write(orders, &["void"]).await.unwrap();
        open.write(orders, &["open"]).await.unwrap();
        // The batches leave the memory of an idle partition.
        sleep(LONG_WAIT).await;

        cluster.machine(A).hang_disk();
        let mut answer = Box::pin(fetch(&cluster, committed(&cluster, orders, 0)));
        assert!(timeout(A_MOMENT, &mut answer).await.is_err());
        abort(&cluster, &mut till).await;
        assert_eq!(cluster.last_stable_offset(orders).await, Offset(2));

        cluster.machine(A).restore_disk();
        let answer = answer.await;
        assert_eq!((offsets(&answer), answer.last_stable_offset), (vec![0], 1));
    });
}

/// Redpanda #3036 and #5090: a leader that was just elected served aborted records.
#[test]
fn a_replica_whose_watermark_lags_shows_no_aborted_record_as_follower_or_as_leader() {
    let by_rack = plan().set("replica.selector.class", RACK_AWARE_SELECTOR);
    tell(by_rack, async |cluster, orders| {
        let mut till = cluster.transactional("till", V2).await;
        cluster.produce(orders, "paid", Acks::All).await.unwrap();
        till.write(orders, &["void"]).await.unwrap();
        sleep(A_MOMENT).await;

        let marker = hold_answers(&cluster, A, B);
        till.abort().await.unwrap();
        sleep(A_MOMENT).await;
        let as_follower = cluster.fetch_committed(B, orders, Offset(0)).await.unwrap();
        assert_eq!(offsets(&as_follower), [0]);
        let bounds = (as_follower.last_stable_offset, as_follower.high_watermark);
        assert_eq!(bounds, (1, 2));

        // B is elected without the marker, and is read from until it has been sent again.
        cluster.kill(A);
        cluster.wait_for_leader_to_be(orders, B).await;
        let is_stable = async || {
            let answer = cluster.fetch_committed(B, orders, Offset(0)).await.ok()?;
            assert_eq!(visible(&answer), ["paid"]);
            (answer.last_stable_offset > 1).then_some(())
        };
        cluster.eventually("the marker", is_stable).await;
        drop(marker);
    });
}

#[test]
fn a_reader_gets_past_compacted_aborts_from_every_offset() {
    let eager = plan()
        .set("log.roll.ms", 1000)
        .set("log.cleaner.backoff.ms", 1100)
        .set("log.cleaner.min.cleanable.ratio", 0);
    tell(eager, async |cluster, _| {
        let configs = [("cleanup.policy", "compact"), ("min.insync.replicas", "1")];
        let prices = cluster
            .create_topic("prices", &[vec![A, B]], &configs)
            .await[0];
        let mut till = cluster.transactional("till", V2).await;
        till.write(prices, &["tea=void"]).await.unwrap();
        till.abort().await.unwrap();
        let paid = till.write(prices, &["tea=1"]).await.unwrap();
        till.commit().await.unwrap();
        for _ in 0..2 {
            till.write(prices, &["tea=void"]).await.unwrap();
        }
        abort(&cluster, &mut till).await;
        let is_void = |value: &String| value == "void";
        let is_compacted = async || {
            let values = cluster.values_on_disk(A, prices);
            (!values.iter().any(is_void)).then_some(())
        };
        cluster.eventually("compaction", is_compacted).await;
        let open = till.write(prices, &["tea=open"]).await.unwrap();

        for start in (0..open.0).map(Offset) {
            let (mut next, mut seen) = (start, Vec::new());
            while next < open {
                let request = committed(&cluster, prices, next.0).with_max_bytes(1);
                let answer = fetch(&cluster, request).await;
                seen.extend(visible_entries(&answer, next).iter().map(|it| it.offset));
                let batches = answer.records.iter().flat_map(StoredBatch::parse_all);
                let end = batches.last().unwrap().header.end_offset();
                assert!(next < end && end <= open);
                next = end;
            }
            assert_eq!(seen, Vec::from_iter((start <= paid).then_some(paid)));
        }
    });
}
