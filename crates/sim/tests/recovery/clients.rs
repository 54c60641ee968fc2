//! A client's first attempt after a failover succeeds, since a second one comes only after a back-off.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use highwater_metadata::OFFSETS_TOPIC;
use highwater_protocol::messages::metadata_request::MetadataRequestTopic;
use highwater_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use highwater_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use highwater_protocol::messages::*;
use highwater_protocol::{ErrorCode, KafkaRequest, LeaderEpoch, NodeId, Offset, PartitionId, text};
use highwater_sim::cluster::security::STRANGER;
use highwater_sim::cluster::{
    A, Acks, B, C, ClientError, Cluster, MinIsr, TransactionVersion, requests,
};
use highwater_sim::world::{Hold, Message};
use tokio::time::{Instant, sleep};

use crate::{fill, on_combined_nodes, seconds};

/// Each story fixes its own order of events, so few seeds are enough.
const SEEDS: u64 = 2;

/// Longer than a packet takes, and shorter than any hold.
const MOMENT: Duration = Duration::from_millis(25);

/// A connection and one request take no longer, if the request is not held.
const AT_ONCE: Duration = Duration::from_millis(30);

/// Tells the story of a partition that A leads, and that B will.
fn tell(story: impl AsyncFn(&Cluster, PartitionId)) {
    for seed in 0..SEEDS {
        Cluster::with_seed(seed).run(async |cluster| {
            let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
            fill(&cluster, orders, 1).await;
            story(&cluster, orders).await;
        });
    }
}

/// Keeps the controller's news from the broker.
fn withhold_metadata(cluster: &Cluster, broker: NodeId) -> Hold {
    let controller = cluster.machine(cluster.controllers()[0]).name().to_owned();
    let broker = cluster.machine(broker).name().to_owned();
    (cluster.network()).hold(move |it| it.from == controller && it.to == broker && !it.is_request)
}

/// The news arrives a moment after the request.
async fn ahead_of<T>(news: Hold, request: impl Future<Output = T>) -> T {
    let release = async {
        sleep(MOMENT).await;
        news.release();
    };
    tokio::join!(biased; request, release).0
}

/// Returns once the other brokers have seen its connections break.
async fn kill(cluster: &Cluster, broker: NodeId) {
    cluster.kill(broker);
    sleep(Duration::from_millis(10)).await;
}

/// Makes B the leader, without its knowledge and without a broken connection.
async fn elect_unknowing(cluster: &Cluster, partition: PartitionId) -> Hold {
    let news = withhold_metadata(cluster, B);
    cluster.begin_stop(A);
    cluster.wait_for_leader_to_be(partition, B).await;
    news
}

fn metadata_of(cluster: &Cluster, partition: PartitionId) -> MetadataRequest {
    let name = text(&cluster.topic_name(partition));
    let topic = MetadataRequestTopic::default().with_name(Some(name.into()));
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

fn leader_in(response: &MetadataResponse) -> NodeId {
    NodeId(response.topics[0].partitions[0].leader_id.0)
}

async fn timed<R: KafkaRequest>(
    cluster: &Cluster,
    broker: NodeId,
    request: &R,
) -> (R::Response, Duration) {
    let began = Instant::now();
    let response = cluster.request(broker, request).await.unwrap();
    (response, began.elapsed())
}

/// Asks C on a hundred connections at once, and returns the leader that each is told.
async fn ask_as_a_crowd(cluster: &Cluster, partition: PartitionId) -> Vec<NodeId> {
    let ask = |_| {
        let (asker, request) = (cluster.clone(), metadata_of(cluster, partition));
        (cluster.host()).spawn(async move { leader_in(&asker.request(C, &request).await.unwrap()) })
    };
    let mut leaders = Vec::new();
    for asking in Vec::from_iter((0..100).map(ask)) {
        leaders.push(asking.await);
    }
    leaders
}

#[test]
fn clients_that_ask_right_after_a_kill_are_told_the_new_leader() {
    tell(async |cluster, orders| {
        let news = withhold_metadata(cluster, C);
        kill(cluster, A).await;
        let began = Instant::now();
        assert_eq!(
            ahead_of(news, ask_as_a_crowd(cluster, orders)).await,
            [B; 100]
        );
        assert!(began.elapsed() < MOMENT + AT_ONCE, "{:?}", began.elapsed());
    });
}

#[test]
fn a_broker_that_follows_none_of_the_dead_ones_partitions_holds_its_answer_too() {
    Cluster::with_seed(0).run(async |cluster| {
        let orders = cluster.create_partition([A, B], MinIsr(1)).await;
        sleep(seconds(1.0)).await;
        let (news, request) = (
            withhold_metadata(&cluster, C),
            metadata_of(&cluster, orders),
        );
        kill(&cluster, A).await;
        let response = ahead_of(news, cluster.request(C, &request)).await;
        assert_eq!(leader_in(&response.unwrap()), B);
    });
}

#[test]
fn without_a_quorum_only_connections_that_ask_for_the_dead_leader_wait_and_only_at_first() {
    tell(async |cluster, orders| {
        let healthy = cluster.create_partition([B, C], MinIsr(1)).await;
        cluster.kill(cluster.controllers()[0]);
        let began = Instant::now();
        kill(cluster, A).await;

        let (_, took) = timed(cluster, C, &metadata_of(cluster, healthy)).await;
        assert!(took < AT_ONCE, "{took:?}");
        assert_eq!(ask_as_a_crowd(cluster, orders).await, [A; 100]);
        assert!((seconds(0.5)..seconds(0.55)).contains(&began.elapsed()));

        for _ in 0..10 {
            let (_, took) = timed(cluster, C, &metadata_of(cluster, orders)).await;
            assert!(took < AT_ONCE, "{took:?}");
            sleep(seconds(0.2)).await;
        }
    });
}

#[test]
fn a_broken_connection_to_a_live_leader_holds_clients_only_until_a_new_one_works() {
    tell(async |cluster, orders| {
        (cluster.network()).break_connections(cluster.machine(A), cluster.machine(C));
        let (response, took) = timed(cluster, C, &metadata_of(cluster, orders)).await;
        assert_eq!(leader_in(&response), A);
        assert!(took < 2 * AT_ONCE, "{took:?}");
    });
}

#[test]
fn a_broker_that_has_just_gone_is_listed_to_producers_and_consumers_for_a_moment() {
    for leave in [Cluster::kill, Cluster::begin_stop] {
        tell(async |cluster, orders| {
            let lists_it = async |request: MetadataRequest| {
                let response = cluster.request(C, &request).await.unwrap();
                response
                    .brokers
                    .iter()
                    .any(|broker| broker.node_id.0 == A.0)
            };
            leave(cluster, A);
            cluster.wait_until_fenced(A).await;
            sleep(MOMENT).await;
            assert!(lists_it(metadata_of(cluster, orders)).await);
            for all_or_none in [None, Some(Vec::new())] {
                assert!(!lists_it(MetadataRequest::default().with_topics(all_or_none)).await);
            }
            sleep(seconds(1.5)).await;
            assert!(!lists_it(metadata_of(cluster, orders)).await);
        });
    }
}

#[test]
fn a_new_leader_takes_a_write_that_comes_before_its_metadata() {
    let write = async |cluster: &Cluster, orders: PartitionId, news: Hold| {
        let (mut client, batch) = (cluster.client(), requests::batch(&["paid"], None));
        let written = ahead_of(news, client.produce(B, orders, batch, Acks::All)).await;
        assert_eq!(written, Ok(Offset(1)));
    };
    tell(async |cluster, orders| {
        write(cluster, orders, elect_unknowing(cluster, orders).await).await;
    });
    tell(async |cluster, orders| {
        let news = withhold_metadata(cluster, B);
        kill(cluster, A).await;
        write(cluster, orders, news).await;
    });
}

#[test]
fn a_new_leader_answers_a_consumer_that_knows_its_epoch_before_it_does() {
    tell(async |cluster, orders| {
        let news = elect_unknowing(cluster, orders).await;
        let (topic, epoch) = (
            cluster.topic_name(orders),
            cluster.state(orders).leader_epoch,
        );
        let fetch = requests::fetch(orders, epoch, Offset(0));
        let mut list = requests::list_offset(&topic, 0, requests::EARLIEST_TIMESTAMP);
        list.topics[0].partitions[0].current_leader_epoch = epoch.0;
        let asked = OffsetForLeaderPartition::default().with_current_leader_epoch(epoch.0);
        let asked = OffsetForLeaderTopic::default()
            .with_topic(text(&topic).into())
            .with_partitions(vec![asked]);
        let validate = OffsetForLeaderEpochRequest::default().with_topics(vec![asked]);

        let all = async {
            let (fetched, listed) = (cluster.request(B, &fetch), cluster.request(B, &list));
            tokio::join!(biased; fetched, listed, cluster.request(B, &validate))
        };
        let (fetched, listed, validated) = ahead_of(news, all).await;
        assert_eq!(fetched.unwrap().responses[0].partitions[0].error_code, 0);
        assert_eq!(listed.unwrap().topics[0].partitions[0].error_code, 0);
        assert_eq!(validated.unwrap().topics[0].partitions[0].error_code, 0);
    });
}

#[test]
fn a_deposed_leader_does_not_make_its_successors_consumers_reset() {
    tell(async |cluster, orders| {
        let validate = async |epoch| {
            let asked = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
            let asked = OffsetForLeaderTopic::default()
                .with_topic(text(&cluster.topic_name(orders)).into())
                .with_partitions(vec![asked]);
            let request = OffsetForLeaderEpochRequest::default().with_topics(vec![asked]);
            let answer = &cluster.request(A, &request).await.unwrap().topics[0].partitions[0];
            (
                ErrorCode::try_from_code(answer.error_code),
                answer.end_offset,
            )
        };
        let fetch_ahead = async |wait_ms| {
            let request =
                requests::fetch(orders, LeaderEpoch(0), Offset(2)).with_max_wait_ms(wait_ms);
            let answer = &cluster.request(A, &request).await.unwrap().responses[0].partitions[0];
            ErrorCode::try_from_code(answer.error_code)
        };
        assert_eq!(validate(1).await, (None, -1));
        let began = Instant::now();
        for _ in 0..11 {
            assert_eq!(fetch_ahead(0).await, Some(ErrorCode::OffsetOutOfRange));
        }
        let took = began.elapsed().as_millis();
        assert!(took >= 500, "a loop can flood the controller: {took} ms");

        cluster.isolate(A);
        cluster.wait_for_leader_to_be(orders, B).await;
        assert_eq!(validate(0).await, (None, 1));
        assert_eq!(validate(1).await, (Some(ErrorCode::UnknownLeaderEpoch), -1));
        let began = Instant::now();
        assert_eq!(fetch_ahead(0).await, Some(ErrorCode::NotLeaderOrFollower));
        assert!(began.elapsed() < AT_ONCE, "the waits add up");
        assert_eq!(fetch_ahead(500).await, Some(ErrorCode::NotLeaderOrFollower));
        assert!(began.elapsed().as_millis() >= 100, "a consumer can spin");
    });
}

#[test]
fn a_follower_that_comes_before_the_new_leaders_metadata_does_not_back_off() {
    tell(async |cluster, orders| {
        let fetches = Arc::new(AtomicUsize::new(0));
        let (counted, leader) = (fetches.clone(), cluster.machine(B).name().to_owned());
        let is_fetch =
            move |it: &Message<'_>| it.to == leader && it.key() == Some(FetchRequest::KEY);
        let follower = cluster.machine(C).name().to_owned();
        let _tap = cluster.network().hold(move |it| {
            let count = usize::from(it.from == follower && is_fetch(it));
            counted.fetch_add(count, Ordering::Relaxed);
            false
        });
        let news = withhold_metadata(cluster, B);
        cluster.kill(A);
        let first = async {
            while fetches.load(Ordering::Relaxed) == 0 {
                sleep(Duration::from_millis(1)).await;
            }
        };
        cluster.patiently("C to fetch from B", first).await;
        sleep(seconds(0.04)).await;
        assert_eq!(fetches.load(Ordering::Relaxed), 1);
        news.release();
        assert_eq!(
            cluster.produce(orders, "paid", Acks::All).await,
            Ok(Offset(1))
        );
    });
}

#[test]
fn a_leader_that_has_just_handed_over_names_its_successor_at_once() {
    tell(async |cluster, orders| {
        cluster.stop(A).await;
        cluster.start(A);
        cluster.wait_for_isr(orders, [A, B, C]).await;
        let elect = ElectLeadersRequest::default().with_topic_partitions(None);
        cluster.request(C, &elect).await.unwrap();
        cluster.wait_for_leader_to_be(orders, A).await;
        sleep(MOMENT).await;

        let batch = requests::batch(&["paid"], None);
        let write = requests::produce(orders, batch, Acks::All, seconds(1.0));
        let (response, took) = timed(cluster, B, &write).await;
        let refusal = &response.responses[0].partition_responses[0];
        assert_eq!(refusal.current_leader.leader_id.0, A.0);
        assert!(took < AT_ONCE, "{took:?}");
    });
}

#[test]
fn a_burst_of_writes_to_a_follower_that_is_not_elected_waits_only_once() {
    tell(async |cluster, orders| {
        let (mut connection, batch) = (
            cluster.connect(C).await.unwrap(),
            requests::batch(&["paid"], None),
        );
        let write = requests::produce(orders, batch, Acks::All, seconds(1.0));
        let (began, version) = (Instant::now(), requests::version_of::<ProduceRequest>());
        (0..100).for_each(|_| connection.send(&write, version).unwrap());
        for _ in 0..100 {
            let response = connection
                .receive::<ProduceRequest>(seconds(1.0))
                .await
                .unwrap();
            let error = response.responses[0].partition_responses[0].error_code;
            assert_eq!(error, ErrorCode::NotLeaderOrFollower.code());
        }
        assert!(
            began.elapsed() < seconds(0.05) + AT_ONCE,
            "{:?}",
            began.elapsed()
        );
    });
}

#[test]
fn a_doubt_about_another_broker_holds_up_nobody() {
    Cluster::with_seed(0).brokers(4).run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        sleep(seconds(1.0)).await;
        let (bystander, asked) = (cluster.machine(NodeId(4)), cluster.machine(C));
        cluster.network().partition(bystander, asked);
        cluster.network().break_connections(bystander, asked);

        let (news, request) = (
            withhold_metadata(&cluster, C),
            metadata_of(&cluster, orders),
        );
        kill(&cluster, A).await;
        let (response, took) = ahead_of(news, timed(&cluster, C, &request)).await;
        assert_eq!(leader_in(&response), B);
        assert!(took < MOMENT + AT_ONCE, "{took:?}");
    });
}

#[test]
fn no_delay_shows_a_stranger_that_a_topic_exists() {
    Cluster::with_seed(0).secured("PLAIN").run(async |cluster| {
        cluster.grant_all().await;
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        fill(&cluster, orders, 1).await;
        let (stranger, endpoint) = (
            cluster.connector_as(STRANGER, None),
            cluster.broker_endpoint(C),
        );
        let mut connection = stranger.connect(&endpoint, seconds(1.0)).await.unwrap();
        cluster.kill(cluster.controllers()[0]);
        kill(&cluster, A).await;

        let write = requests::produce(orders, requests::batch(&["paid"], None), Acks::All, AT_ONCE);
        let fetch = requests::fetch(orders, LeaderEpoch(9), Offset(0));
        let describe = metadata_of(&cluster, orders);
        connection.request(&describe, 12, AT_ONCE).await.unwrap();
        connection.request(&write, 13, AT_ONCE).await.unwrap();
        connection.request(&fetch, 17, AT_ONCE).await.unwrap();
        assert!(timed(&cluster, C, &describe).await.1 > seconds(0.3));
    });
}

#[test]
fn a_leader_whose_disk_hangs_sends_its_clients_away_once_it_is_replaced() {
    tell(async |cluster, orders| {
        let mut client = cluster.client().with_timeout(seconds(30.0));
        client.latest_offset(A, orders).await.unwrap();
        cluster.machine(A).hang_disk();
        cluster.machine(A).pause_data_lane();
        let write = async {
            let written = client
                .produce(A, orders, requests::batch(&["paid"], None), Acks::All)
                .await;
            assert!(
                matches!(written, Err(ClientError::NoAnswer(_))),
                "{written:?}"
            );
            Instant::now()
        };
        let replace = async {
            cluster.wait_for_leader_to_be(orders, B).await;
            Instant::now()
        };
        let (closed, replaced) = tokio::join!(biased; write, replace);
        assert!((replaced..replaced + AT_ONCE).contains(&closed));

        // So is a client that comes back.
        assert!(client.latest_offset(A, orders).await.is_err());
        assert!(closed.elapsed() < seconds(0.3), "{:?}", closed.elapsed());
    });
}

#[test]
fn a_client_is_told_the_new_leader_even_if_the_active_controller_died_with_the_old() {
    on_combined_nodes(async |cluster, replicas, _| {
        let victim = replicas[0];
        let orders = cluster.create_partition(replicas, MinIsr(2)).await;
        fill(&cluster, orders, 1).await;
        kill(&cluster, victim).await;

        let (request, began) = (metadata_of(&cluster, orders), Instant::now());
        let (response, _) = timed(&cluster, replicas[2], &request).await;
        assert_eq!(leader_in(&response), replicas[1]);
        assert!(began.elapsed() < seconds(0.2), "{:?}", began.elapsed());
    });
}

#[test]
fn clients_that_look_for_a_killed_coordinator_are_told_its_successor() {
    tell(async |cluster, _| {
        cluster
            .create_topic(OFFSETS_TOPIC, &[vec![A, B, C]], &[])
            .await;
        cluster.create_transaction_log([A, B, C]).await;
        let till = cluster.transactional("till", TransactionVersion::V2).await;
        let of_group = FindCoordinatorRequest::default().with_coordinator_keys(vec![text("audit")]);
        let of_id = till.session.find_request();

        let news = withhold_metadata(cluster, C);
        kill(cluster, A).await;
        let both = async {
            tokio::join!(biased; cluster.request(C, &of_group), cluster.request(C, &of_id))
        };
        for found in <[_; 2]>::from(ahead_of(news, both).await) {
            assert_eq!(found.unwrap().coordinators[0].node_id.0, B.0);
        }
    });
}

#[test]
fn a_new_coordinator_answers_requests_that_come_before_its_metadata_and_its_state() {
    tell(async |cluster, orders| {
        let logs = [
            cluster
                .create_topic(OFFSETS_TOPIC, &[vec![A, B, C]], &[])
                .await[0],
            cluster.create_transaction_log([A, B, C]).await,
        ];
        let mut till = cluster.transactional("till", TransactionVersion::V2).await;
        till.send_offset("audit", orders, Offset(1)).await.unwrap();
        till.commit().await.unwrap();
        // B will have to read both logs from a slow disk.
        cluster.stop(B).await;
        cluster.start(B);
        for log in logs {
            cluster.wait_for_isr(log, [A, B, C]).await;
        }
        sleep(seconds(1.0)).await;
        cluster.machine(B).slow_disk(seconds(0.02));

        let news = withhold_metadata(cluster, B);
        kill(cluster, A).await;
        let heartbeat = HeartbeatRequest::default()
            .with_group_id(text("audit").into())
            .with_member_id(text("stranger"));
        let init = till.session.init_request();
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(text("audit").into())
            .with_topics(None);
        let lookup = OffsetFetchRequest::default().with_groups(vec![group]);
        let all = async {
            let (beat, init) = (cluster.request(B, &heartbeat), cluster.request(B, &init));
            tokio::join!(biased; beat, init, cluster.request(B, &lookup))
        };
        let (beaten, initialised, looked_up) = ahead_of(news, all).await;
        assert_eq!(
            beaten.unwrap().error_code,
            ErrorCode::UnknownMemberId.code()
        );
        assert_eq!(initialised.unwrap().error_code, 0);
        let told = &looked_up.unwrap().groups[0];
        assert_eq!(told.error_code, 0);
        assert_eq!(told.topics[0].partitions[0].committed_offset, 1);
    });
}

#[test]
fn lookups_at_a_coordinator_that_could_not_create_its_log_wait_only_once() {
    tell(async |cluster, _| {
        cluster.machine(A).disk().set_free_inodes(Some(0));
        cluster.create_topic(OFFSETS_TOPIC, &[vec![A]], &[]).await;
        sleep(seconds(1.0)).await;
        let group = OffsetFetchRequestGroup::default().with_group_id(text("audit").into());
        let lookup = OffsetFetchRequest::default().with_groups(vec![group]);
        let (_, first) = timed(cluster, A, &lookup).await;
        let (response, second) = timed(cluster, A, &lookup).await;
        assert_eq!(
            response.groups[0].error_code,
            ErrorCode::NotCoordinator.code()
        );
        assert!(first > AT_ONCE && second < AT_ONCE, "{first:?}, {second:?}");
    });
}

#[test]
fn a_transactions_first_write_outlasts_the_death_of_its_coordinator() {
    tell(async |cluster, _| {
        let payments = cluster.create_partition([C, B], MinIsr(1)).await;
        cluster.create_transaction_log([A, B, C]).await;
        let mut till = cluster
            .transactional("till", TransactionVersion::V2)
            .await
            .once();

        let news = withhold_metadata(cluster, C);
        kill(cluster, A).await;
        assert_eq!(
            ahead_of(news, till.write(payments, &["paid"])).await,
            Ok(Offset(0))
        );
        till.commit().await.unwrap();
        cluster.wait_until_stable(payments).await;
        assert_eq!(cluster.read_committed(payments).await, ["paid"]);
    });
}
