//! Groups outlive their coordinator, and what has ended stays ended.

use std::time::Duration;

use highwater_groups::partition_for;
use highwater_metadata::OFFSETS_TOPIC;
use highwater_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use highwater_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use highwater_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use highwater_protocol::messages::*;
use highwater_protocol::{ErrorCode, KafkaRequest, NodeId, Offset, PartitionId, text};
use highwater_sim::cluster::{A, B, C, Cluster, Damage, Plan};
use tokio::time::sleep;

/// The group "shop", which reads the two partitions of "orders".
struct Shop {
    cluster: Cluster,
    home: PartitionId,
    orders: PartitionId,
}

fn plan() -> Plan {
    Cluster::with_seed(5)
        .set("min.insync.replicas", 2)
        .set("log.segment.bytes", 1024)
        .set("offsets.retention.minutes", 1)
        .set("offsets.retention.check.interval.ms", 2000)
        .set("group.consumer.session.timeout.ms", 600_000)
}

fn offset_fetch() -> OffsetFetchRequest {
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(text("shop").into())
        .with_topics(None);
    OffsetFetchRequest::default().with_groups(vec![group])
}

impl Shop {
    async fn open(cluster: Cluster) -> Self {
        let home = cluster
            .create_topic(OFFSETS_TOPIC, &[vec![A, B, C]], &[])
            .await[0];
        Self::open_in(cluster, home).await
    }

    async fn open_in(cluster: Cluster, home: PartitionId) -> Self {
        let orders = cluster
            .create_topic("orders", &[vec![A], vec![B]], &[])
            .await[0];
        for broker in cluster.brokers() {
            let request = MetadataRequest::default().with_topics(None);
            let knows_both = async || {
                (cluster.request(broker, &request).await.ok()?.topics.len() == 2).then_some(())
            };
            cluster
                .eventually("the topics to be known", knows_both)
                .await;
        }
        Self {
            cluster,
            home,
            orders,
        }
    }

    /// Asks until a coordinator gives a verdict of its own.
    async fn ask<R: KafkaRequest>(&self, request: R, code: fn(&R::Response) -> i16) -> R::Response {
        let attempt = async || {
            let coordinator = self.cluster.state(self.home).leader?;
            let response = self.cluster.request(coordinator, &request).await.ok()?;
            let error = ErrorCode::try_from_code(code(&response));
            (!error.is_some_and(|error| error.is_retriable())).then_some(response)
        };
        self.cluster
            .eventually("the coordinator to answer", attempt)
            .await
    }

    async fn replace_coordinator(&self) {
        let old = self.cluster.wait_for_leader(self.home).await;
        self.cluster.kill(old);
        self.cluster.wait_until_fenced(old).await;
        self.cluster.start(old);
        self.cluster.wait_for_isr(self.home, [A, B, C]).await;
        assert_ne!(self.cluster.state(self.home).leader, Some(old));
    }

    /// Returns the member's epoch and partitions.
    async fn beat(&self, member: &str, epoch: i32, owned: &[i32]) -> (i32, Vec<i32>) {
        let owned = owned.iter().map(|&index| {
            TopicPartitions::default()
                .with_topic_id(self.orders.topic.0)
                .with_partitions(vec![index])
        });
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text("shop").into())
            .with_member_id(text(member))
            .with_member_epoch(epoch)
            .with_rebalance_timeout_ms(300_000)
            .with_subscribed_topic_names(Some(vec![text("orders").into()]))
            .with_topic_partitions(Some(owned.collect()));
        let response = self.ask(request, |response| response.error_code).await;
        assert_eq!(response.error_code, 0);
        let topics = response
            .assignment
            .unwrap_or_default()
            .topic_partitions
            .into_iter();
        (
            response.member_epoch,
            topics.flat_map(|topic| topic.partitions).collect(),
        )
    }

    async fn listed(&self) -> Vec<String> {
        let listed = self.ask(ListGroupsRequest::default(), |response| response.error_code);
        let groups = listed.await.groups.into_iter();
        groups.map(|group| group.group_id.to_string()).collect()
    }

    async fn commit(&self, member: &str, epoch: i32, offset: i64) {
        self.commit_as("shop", member, epoch, offset).await;
    }

    async fn commit_as(&self, group: &str, member: &str, epoch: i32, offset: i64) {
        let partition = OffsetCommitRequestPartition::default()
            .with_partition_index(1)
            .with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(text("orders").into())
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default()
            .with_group_id(text(group).into())
            .with_member_id(text(member))
            .with_generation_id_or_member_epoch(epoch)
            .with_topics(vec![topic]);
        let code = |response: &OffsetCommitResponse| response.topics[0].partitions[0].error_code;
        assert_eq!(code(&self.ask(request, code).await), 0);
    }

    async fn offset(&self) -> Option<i64> {
        let response = self
            .ask(offset_fetch(), |response| response.groups[0].error_code)
            .await;
        Some(response.groups[0].topics.first()?.partitions[0].committed_offset)
    }

    async fn delete(&self) -> Option<ErrorCode> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![text("shop").into()]);
        let code = |response: &DeleteGroupsResponse| response.results[0].error_code;
        ErrorCode::try_from_code(code(&self.ask(request, code).await))
    }
}

#[test]
fn a_handover_survives_the_coordinators_death_at_every_step() {
    plan().run(async |cluster| {
        let shop = Shop::open(cluster).await;
        assert_eq!(shop.beat("ann", 0, &[]).await, (2, vec![0, 1]));
        sleep(Duration::from_secs(1)).await;
        assert_eq!(shop.beat("bob", 0, &[]).await, (3, vec![]));
        shop.replace_coordinator().await;
        assert_eq!(shop.beat("ann", 2, &[0, 1]).await, (2, vec![0]));
        shop.replace_coordinator().await;
        assert_eq!(shop.beat("bob", 3, &[]).await, (3, vec![]));
        shop.commit("ann", 2, 42).await;
        assert_eq!(shop.beat("ann", 2, &[0]).await, (3, vec![0]));
        shop.replace_coordinator().await;
        assert_eq!(shop.beat("bob", 3, &[]).await, (3, vec![1]));
        assert_eq!(shop.offset().await, Some(42));
    });
}

#[test]
fn a_coordinator_that_was_deposed_unawares_tells_no_old_offset() {
    plan().run(async |cluster| {
        let shop = Shop::open(cluster.clone()).await;
        shop.commit("", -1, 1).await;
        for controller in cluster.controllers() {
            cluster.partition(A, controller);
        }
        cluster.wait_until_fenced(A).await;
        shop.commit("", -1, 2).await;

        let refusal =
            async || cluster.request(A, &offset_fetch()).await.unwrap().groups[0].error_code;
        assert_eq!(refusal().await, ErrorCode::NotCoordinator.code());
        cluster.partition(A, B);
        assert_eq!(refusal().await, ErrorCode::NotCoordinator.code());
        cluster.partition(A, C);
        assert_eq!(refusal().await, ErrorCode::CoordinatorLoadInProgress.code());
    });
}

#[test]
fn offsets_are_told_without_a_quorum_and_without_the_other_replicas() {
    let losses: [fn(&Cluster) -> Vec<NodeId>; 2] = [Cluster::controllers, |_| vec![B, C]];
    for lost in losses {
        plan().run(async |cluster| {
            let shop = Shop::open(cluster.clone()).await;
            shop.commit("", -1, 1).await;
            lost(&cluster).into_iter().for_each(|id| cluster.kill(id));
            sleep(Duration::from_secs(10)).await;
            assert_eq!(shop.offset().await, Some(1));
        });
    }
}

#[test]
fn offsets_are_told_at_once_without_a_quorum_though_a_replica_has_restarted() {
    plan().run(async |cluster| {
        let shop = Shop::open(cluster.clone()).await;
        shop.commit("", -1, 1).await;
        assert_eq!(shop.offset().await, Some(1));
        cluster.stop(B).await;
        cluster.start(B);
        cluster.wait_for_isr(shop.home, [A, B, C]).await;
        sleep(Duration::from_secs(1)).await;

        (cluster.controllers().into_iter()).for_each(|id| cluster.kill(id));
        let response = cluster.request(A, &offset_fetch()).await.unwrap();
        assert_eq!(response.groups[0].error_code, 0);
    });
}

#[test]
fn a_coordinator_that_is_cut_off_hands_out_nothing() {
    plan().run(async |cluster| {
        let shop = Shop::open(cluster.clone()).await;
        assert_eq!(shop.offset().await, None);
        for node in cluster.nodes().into_iter().filter(|node| *node != A) {
            cluster.partition(A, node);
        }
        // Ann asks the old coordinator first, and gets her answer only from the new one.
        let ann = shop.beat("ann", 0, &[]);
        let bob = async {
            cluster.wait_until_fenced(A).await;
            shop.beat("bob", 0, &[]).await
        };
        let ((_, anns), (_, bobs)) = tokio::join!(biased; ann, bob);
        assert_eq!([anns, bobs].concat(), [0, 1]);
    });
}

#[test]
fn offsets_expire_a_retention_time_after_the_group_emptied_whoever_coordinates() {
    plan().run(async |cluster| {
        let shop = Shop::open(cluster).await;
        shop.beat("ann", 0, &[]).await;
        shop.commit("ann", 2, 42).await;
        sleep(Duration::from_secs(70)).await;
        shop.beat("ann", -1, &[]).await;

        sleep(Duration::from_secs(30)).await;
        shop.replace_coordinator().await;
        sleep(Duration::from_secs(10)).await;
        assert_eq!(shop.offset().await, Some(42));
        sleep(Duration::from_secs(25)).await;
        assert_eq!(shop.offset().await, None);
        shop.replace_coordinator().await;
        assert_eq!(shop.delete().await, Some(ErrorCode::GroupIdNotFound));
    });
}

#[test]
fn a_deleted_group_does_not_return_with_a_new_coordinator() {
    plan().run(async |cluster| {
        let shop = Shop::open(cluster).await;
        shop.beat("ann", 0, &[]).await;
        shop.commit("ann", 2, 42).await;
        assert_eq!(shop.delete().await, Some(ErrorCode::NonEmptyGroup));
        shop.beat("ann", -1, &[]).await;
        assert_eq!(shop.delete().await, None);

        shop.replace_coordinator().await;
        assert_eq!(shop.offset().await, None);
        assert_eq!(shop.beat("ann", 0, &[]).await, (2, vec![0, 1]));
    });
}

/// Has "shop" commit 49 last, and "store" live in the other partition, both on A. Then damages an
/// earlier commit of "shop" on A, and makes A load its groups again while B is stopped.
async fn shop_that_cannot_load(cluster: &Cluster) -> Shop {
    let settings = [("min.insync.replicas", "1")];
    let homes = cluster
        .create_topic(OFFSETS_TOPIC, &[vec![A, B], vec![A, B]], &settings)
        .await;
    let [home, other_home] = ["shop", "store"].map(|id| homes[partition_for(id, 2) as usize]);
    assert_ne!(home, other_home);
    let shop = Shop::open_in(cluster.clone(), home).await;
    for offset in 0..50 {
        shop.commit("", -1, offset).await;
    }
    shop.commit_as("store", "", -1, 7).await;
    sleep(Duration::from_secs(6)).await;
    // Only what the checker has seen to be committed can be damaged.
    let (mut client, epoch) = (cluster.client(), cluster.state(home).leader_epoch);
    client.fetch(A, home, epoch, Offset(49)).await.unwrap();

    cluster.stop(B).await;
    cluster.stop(A).await;
    assert!(cluster.damage(A, home, Offset(20), Damage::FlipBit));
    cluster.start(A);
    shop
}

#[test]
fn a_damaged_batch_holds_up_only_its_own_partitions_groups_and_only_until_it_is_repaired() {
    plan().run(async |cluster| {
        let shop = shop_that_cannot_load(&cluster).await;
        assert_eq!(shop.listed().await, ["store"]);
        let advice = format!("give-up {OFFSETS_TOPIC} --partition {}", shop.home.index);
        assert!(cluster.world().has_logged(&advice, Duration::ZERO));

        let since = cluster.world().elapsed() + Duration::from_secs(1);
        sleep(Duration::from_secs(30)).await;
        assert!(!cluster.world().has_logged(&advice, since));
        let describe = DescribeGroupsRequest::default().with_groups(vec![text("shop").into()]);
        let described = cluster.request(A, &describe).await.unwrap();
        let unavailable = ErrorCode::CoordinatorNotAvailable.code();
        assert_eq!(described.groups[0].error_code, unavailable);

        cluster.start(B);
        assert_eq!(shop.offset().await, Some(49));
    });
}

#[test]
fn a_change_of_several_mebibytes_reaches_the_next_coordinator() {
    plan().run(async |cluster| {
        let shop = Shop::open(cluster).await;
        let topics = (0..100).map(|number| text(&format!("{number:030000}")).into());
        let join = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text("shop").into())
            .with_member_id(text("ann"))
            .with_rebalance_timeout_ms(300_000)
            .with_subscribed_topic_names(Some(topics.collect()))
            .with_topic_partitions(Some(Vec::new()));
        let joined = shop.ask(join, |response| response.error_code).await;
        assert_eq!(joined.error_code, 0);

        shop.replace_coordinator().await;
        let describe =
            ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("shop").into()]);
        let described = shop.ask(describe, |response| response.groups[0].error_code);
        let members = &described.await.groups[0].members;
        assert_eq!(members[0].subscribed_topic_names.len(), 100);
    });
}
