//! What a caller gets that the authorizer refuses.

use std::collections::BTreeSet;

use highwater_metadata::survey::{ReadHistory, TakeSurvey};
use highwater_protocol::batch::{BatchBuilder, Producer};
use highwater_protocol::messages::*;
use highwater_protocol::{ErrorCode, FoundingId, Hello, KafkaRequest, StrBytes};

use super::fixture::{Fixture, ME, topic_id};
use crate::log_tasks::FindLosses;
use crate::peer::CleanedUntil;
use crate::security::Operation::*;
use crate::security::ResourceType::*;
use crate::security::Right;

const TOPIC_DENIED: i16 = 29;
const GROUP_DENIED: i16 = 30;
const CLUSTER_DENIED: i16 = 31;
const TRANSACTIONAL_ID_DENIED: i16 = 53;

const SECRET: &str = "secret";

fn name<N: From<StrBytes>>(name: &'static str) -> N {
    StrBytes::from(name).into()
}

/// A list of one item.
fn one<T: Default>(fill: impl FnOnce(&mut T)) -> Vec<T> {
    let mut item = T::default();
    fill(&mut item);
    vec![item]
}

fn produce(topics: &[&'static str]) -> ProduceRequest {
    let mut batch = BatchBuilder::new(0);
    batch.push(None, Some(b"value"));
    let partition = produce_request::PartitionProduceData::default()
        .with_records(Some(batch.finish(None).freeze()));
    let topics = topics.iter().map(|topic| {
        produce_request::TopicProduceData::default()
            .with_name(name(topic))
            .with_partition_data(vec![partition.clone()])
    });
    ProduceRequest::default()
        .with_acks(1)
        .with_topic_data(topics.collect())
}

fn fetch() -> FetchRequest {
    let partition = fetch_request::FetchPartition::default().with_partition_max_bytes(1000);
    let topic = fetch_request::FetchTopic::default()
        .with_topic_id(topic_id(SECRET).0)
        .with_partitions(vec![partition]);
    FetchRequest::default().with_topics(vec![topic])
}

fn commit(topics: &[&'static str]) -> OffsetCommitRequest {
    let topics = topics.iter().map(|topic| {
        offset_commit_request::OffsetCommitRequestTopic::default()
            .with_name(name(topic))
            .with_partitions(one(|_| ()))
    });
    OffsetCommitRequest::default()
        .with_group_id(name("group"))
        .with_topics(topics.collect())
}

fn metadata(topic: &'static str) -> MetadataRequest {
    let topic = metadata_request::MetadataRequestTopic::default().with_name(Some(name(topic)));
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

/// The names of the topics for which the group has an offset, as far as the caller may see.
async fn committed_topics(broker: &Fixture) -> Vec<String> {
    let request = OffsetFetchRequest::default()
        .with_group_id(name("group"))
        .with_topics(None);
    loop {
        let response = broker.send(7, &request).await;
        if response.error_code != ErrorCode::CoordinatorLoadInProgress.code() {
            assert_eq!(response.error_code, 0);
            return Vec::from_iter(response.topics.iter().map(|topic| topic.name.to_string()));
        }
        tokio::task::yield_now().await;
    }
}

/// Sends requests to a broker that allows nothing.
struct Refusals {
    broker: Fixture,
    keys: BTreeSet<i16>,
}

impl Refusals {
    /// The request must be refused for want of exactly `rights`, with the last one's error.
    async fn check<R: KafkaRequest + Default>(
        &mut self,
        version: i16,
        fill: impl FnOnce(&mut R),
        rights: &[Right],
        error_of: fn(R::Response) -> i16,
    ) {
        let expected = match rights[rights.len() - 1] {
            (_, Topic) if R::KEY != InitProducerIdRequest::KEY => TOPIC_DENIED,
            (_, Group) => GROUP_DENIED,
            (_, crate::security::ResourceType::TransactionalId) => TRANSACTIONAL_ID_DENIED,
            _ => CLUSTER_DENIED,
        };
        let error = error_of(self.broker.send(version, &one(fill)[0]).await);
        let api = ApiKey::try_from(R::KEY);
        assert_eq!(self.broker.take_refused(), rights, "{api:?}");
        assert_eq!(error, expected, "{api:?}");
        self.keys.insert(R::KEY);
    }

    #[rustfmt::skip]
    async fn check_data_apis(&mut self) {
        self.check::<ProduceRequest>(9, |it| *it = produce(&[SECRET]), &[(Write, Topic)],
            |it| it.responses[0].partition_responses[0].error_code).await;
        self.check::<FetchRequest>(13, |it| *it = fetch(), &[(Read, Topic)],
            |it| it.responses[0].partitions[0].error_code).await;
        self.check::<ListOffsetsRequest>(7,
            |it| { it.topics = one(|_| ()); it.topics[0].partitions = one(|_| ()) },
            &[(Describe, Topic)], |it| it.topics[0].partitions[0].error_code).await;
        self.check::<OffsetForLeaderEpochRequest>(4,
            |it| { it.topics = one(|_| ()); it.topics[0].partitions = one(|_| ()) },
            &[(ClusterAction, Cluster), (Describe, Topic)],
            |it| it.topics[0].partitions[0].error_code).await;
        self.check::<DeleteRecordsRequest>(2,
            |it| { it.topics = one(|_| ()); it.topics[0].partitions = one(|_| ()) },
            &[(Delete, Topic)], |it| it.topics[0].partitions[0].error_code).await;
        self.check::<InitProducerIdRequest>(4, |it| it.transactional_id = None,
            &[(IdempotentWrite, Cluster), (Write, Topic)], |it| it.error_code).await;
        self.check::<DescribeProducersRequest>(0,
            |it| { it.topics = one(|_| ()); it.topics[0].partition_indexes = vec![0] },
            &[(Read, Topic)], |it| it.topics[0].partitions[0].error_code).await;
        self.check::<WriteTxnMarkersRequest>(1, |it| {
            it.markers = one(|_| ());
            it.markers[0].topics = one(|_| ());
            it.markers[0].topics[0].name = name(SECRET);
            it.markers[0].topics[0].partition_indexes = vec![0];
        }, &[(Alter, Cluster), (ClusterAction, Cluster)],
            |it| it.markers[0].topics[0].partitions[0].error_code).await;
        self.check::<MetadataRequest>(12, |it| *it = metadata("absent"), &[(Describe, Topic)],
            |it| it.topics[0].error_code).await;
        self.check::<DescribeTopicPartitionsRequest>(0, |it| it.topics = one(|_| ()),
            &[(Describe, Topic)], |it| it.topics[0].error_code).await;
    }

    #[rustfmt::skip]
    async fn check_group_apis(&mut self) {
        let (read, describe) = (&[(Read, Group)], &[(Describe, Group)]);
        let id = || name::<GroupId>("group");
        self.check::<FindCoordinatorRequest>(3, |_| (), describe, |it| it.error_code).await;
        self.check::<JoinGroupRequest>(5, |it| {
            (it.group_id, it.session_timeout_ms) = (id(), 10_000);
            (it.protocol_type, it.protocols) = (name("consumer"), one(|_| ()));
        }, read, |it| it.error_code).await;
        self.check::<SyncGroupRequest>(3, |it| it.group_id = id(), read, |it| it.error_code).await;
        self.check::<HeartbeatRequest>(3, |it| it.group_id = id(), read, |it| it.error_code).await;
        self.check::<LeaveGroupRequest>(2, |it| it.group_id = id(), read, |it| it.error_code).await;
        self.check::<ConsumerGroupHeartbeatRequest>(1, |it| {
            (it.group_id, it.member_id, it.member_epoch) = (id(), name("member"), 1);
        }, read, |it| it.error_code).await;
        self.check::<OffsetFetchRequest>(7, |it| it.group_id = id(), describe,
            |it| it.error_code).await;
        self.check::<DescribeGroupsRequest>(5, |it| it.groups = vec![id()], describe,
            |it| it.groups[0].error_code).await;
        self.check::<ConsumerGroupDescribeRequest>(0, |it| it.group_ids = vec![id()], describe,
            |it| it.groups[0].error_code).await;
        self.check::<DeleteGroupsRequest>(2, |it| it.groups_names = vec![id()], &[(Delete, Group)],
            |it| it.results[0].error_code).await;
        self.check::<OffsetDeleteRequest>(0, |it| it.group_id = id(), &[(Delete, Group)],
            |it| it.error_code).await;

        self.broker.allow(|_, kind, _| kind == Topic);
        self.check::<OffsetCommitRequest>(8, |it| *it = commit(&[SECRET]), read,
            |it| it.topics[0].partitions[0].error_code).await;
        self.broker.allow(|_, kind, _| kind != Group);
        self.check::<TxnOffsetCommitRequest>(5, |it| {
            (it.group_id, it.topics) = (id(), one(|_| ()));
            it.topics[0].partitions = one(|_| ());
        }, read, |it| it.topics[0].partitions[0].error_code).await;
        self.broker.allow(|_, _, _| false);
    }

    #[rustfmt::skip]
    async fn check_transaction_apis(&mut self) {
        use crate::security::ResourceType::TransactionalId;
        let (write, describe) = (&[(Write, TransactionalId)], &[(Describe, TransactionalId)]);
        let add = |it: &mut AddPartitionsToTxnRequest| {
            it.v3_and_below_topics = one(|_| ());
            it.v3_and_below_topics[0].partitions = vec![0];
        };
        let add_error = |it: AddPartitionsToTxnResponse| {
            it.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        };
        self.check::<FindCoordinatorRequest>(3, |it| it.key_type = 1, describe,
            |it| it.error_code).await;
        self.check::<InitProducerIdRequest>(4, |it| it.transactional_id = Some(name("till")), write,
            |it| it.error_code).await;
        self.check(3, add, write, add_error).await;
        self.check::<AddPartitionsToTxnRequest>(4, |_| (), &[(ClusterAction, Cluster)],
            |it| it.error_code).await;
        self.check::<AddOffsetsToTxnRequest>(3, |_| (), write, |it| it.error_code).await;
        self.check::<EndTxnRequest>(5, |_| (), write, |it| it.error_code).await;
        self.check::<DescribeTransactionsRequest>(0, |it| it.transactional_ids = one(|_| ()),
            describe, |it| it.transaction_states[0].error_code).await;

        // A right on one type of resource gives none on another.
        self.broker.allow(|_, kind, _| kind == TransactionalId);
        self.check(3, add, &[(Write, Topic)], add_error).await;
        self.check::<AddOffsetsToTxnRequest>(3, |_| (), &[(Read, Group)], |it| it.error_code).await;
        self.broker.allow(|_, kind, _| kind == Cluster);
        self.check::<InitProducerIdRequest>(4, |it| it.transactional_id = Some(name("till")), write,
            |it| it.error_code).await;
        self.broker.allow(|_, _, _| false);
    }

    #[rustfmt::skip]
    async fn check_admin_apis(&mut self) {
        let (alter, describe) = (&[(Alter, Cluster)], &[(Describe, Cluster)]);
        self.check::<CreateTopicsRequest>(7, |it| it.topics = one(|_| ()),
            &[(Create, Cluster), (Create, Topic)], |it| it.topics[0].error_code).await;
        self.check::<DeleteTopicsRequest>(5, |it| it.topic_names = vec![name(SECRET)],
            &[(Delete, Cluster), (Delete, Topic)], |it| it.responses[0].error_code).await;
        self.check::<DeleteTopicsRequest>(6,
            |it| { it.topics = one(|_| ()); it.topics[0].topic_id = topic_id(SECRET).0 },
            &[(Delete, Cluster), (Delete, Topic)], |it| it.responses[0].error_code).await;
        self.check::<CreatePartitionsRequest>(3, |it| it.topics = one(|_| ()),
            &[(Alter, Topic)], |it| it.results[0].error_code).await;
        for (code, kind) in [(2, Topic), (4, Cluster)] {
            self.check::<DescribeConfigsRequest>(4,
                |it| { it.resources = one(|_| ()); it.resources[0].resource_type = code },
                &[(DescribeConfigs, kind)], |it| it.results[0].error_code).await;
            self.check::<AlterConfigsRequest>(2,
                |it| { it.resources = one(|_| ()); it.resources[0].resource_type = code },
                &[(AlterConfigs, kind)], |it| it.responses[0].error_code).await;
            self.check::<IncrementalAlterConfigsRequest>(1,
                |it| { it.resources = one(|_| ()); it.resources[0].resource_type = code },
                &[(AlterConfigs, kind)], |it| it.responses[0].error_code).await;
        }
        self.check::<ListConfigResourcesRequest>(1, |_| (), &[(DescribeConfigs, Cluster)],
            |it| it.error_code).await;
        self.check::<DescribeClientQuotasRequest>(1, |_| (), &[(DescribeConfigs, Cluster)],
            |it| it.error_code).await;
        self.check::<AlterClientQuotasRequest>(1, |it| it.entries = one(|_| ()),
            &[(AlterConfigs, Cluster)], |it| it.entries[0].error_code).await;
        self.check::<ElectLeadersRequest>(2, |_| (), alter, |it| it.error_code).await;
        self.check::<AlterPartitionReassignmentsRequest>(0, |_| (), alter, |it| it.error_code).await;
        self.check::<UpdateFeaturesRequest>(1, |_| (), alter, |it| it.error_code).await;
        self.check::<UnregisterBrokerRequest>(0, |_| (), alter, |it| it.error_code).await;
        self.check::<AddRaftVoterRequest>(0, |_| (), alter, |it| it.error_code).await;
        self.check::<RemoveRaftVoterRequest>(0, |_| (), alter, |it| it.error_code).await;
        self.check::<AlterReplicaLogDirsRequest>(2,
            |it| it.dirs = one(|dir: &mut alter_replica_log_dirs_request::AlterReplicaLogDir| {
                dir.topics = one(|_| ());
                dir.topics[0].partitions = vec![0];
            }),
            alter, |it| it.results[0].partitions[0].error_code).await;
        self.check::<ListPartitionReassignmentsRequest>(0, |_| (), describe, |it| it.error_code).await;
        self.check::<DescribeLogDirsRequest>(4, |_| (), describe, |it| it.error_code).await;
        self.check::<DescribeAclsRequest>(3, |_| (), describe, |it| it.error_code).await;
        self.check::<CreateAclsRequest>(3, |it| it.creations = one(|_| ()), alter,
            |it| it.results[0].error_code).await;
        self.check::<DeleteAclsRequest>(3, |it| it.filters = one(|_| ()), alter,
            |it| it.filter_results[0].error_code).await;
        self.check::<DescribeUserScramCredentialsRequest>(0, |_| (), describe, |it| it.error_code).await;
        self.check::<AlterUserScramCredentialsRequest>(0, |it| it.deletions = one(|_| ()), alter,
            |it| it.results[0].error_code).await;
        self.check::<DescribeQuorumRequest>(1, |_| (), describe, |it| it.error_code).await;
    }
}

/// A change that was passed on to the silent controller would get a timeout as its error.
#[tokio::test(start_paused = true)]
async fn every_api_that_is_denied_gets_kafkas_error_and_has_no_effect() {
    let broker = Fixture::start().await;
    assert!(committed_topics(&broker).await.is_empty());
    broker.allow(|_, _, _| false);
    let mut refusals = Refusals {
        broker,
        // Four need no right, and a listing refuses nothing.
        keys: [
            ApiVersionsRequest::KEY,
            SaslHandshakeRequest::KEY,
            SaslAuthenticateRequest::KEY,
            DescribeClusterRequest::KEY,
            ListGroupsRequest::KEY,
            ListTransactionsRequest::KEY,
        ]
        .into(),
    };
    refusals.check_data_apis().await;
    refusals.check_group_apis().await;
    refusals.check_transaction_apis().await;
    refusals.check_admin_apis().await;

    assert_eq!(
        refusals.keys,
        crate::served_apis().iter().map(|api| api.key).collect()
    );
    assert_eq!(refusals.broker.log_bytes(), 0);
}

#[tokio::test]
async fn a_write_to_two_topics_stores_only_the_allowed_one() {
    let broker = Fixture::start().await;
    broker.allow(|_, _, name| name != SECRET);
    let response = broker.send(9, &produce(&[SECRET, "open"])).await;
    let errors = (response.responses.iter()).map(|topic| topic.partition_responses[0].error_code);
    assert_eq!(Vec::from_iter(errors), [TOPIC_DENIED, 0]);
    for partition in broker.parts.partitions.all() {
        assert_eq!(partition.size() > 0, &*partition.topic == "open");
    }
}

#[tokio::test]
async fn a_transactional_write_needs_the_right_to_its_transactional_id() {
    let broker = Fixture::start().await;
    broker.allow(|_, kind, _| kind == Topic);
    let mut batch = BatchBuilder::new(0);
    batch.push(None, Some(b"value"));
    let batch = batch.finish_transactional(Producer {
        id: 1,
        epoch: 0,
        sequence: 0,
    });
    let mut request = produce(&["open"]).with_transactional_id(Some(name(SECRET)));
    request.topic_data[0].partition_data[0].records = Some(batch.freeze());

    let response = broker.send(12, &request.with_acks(-1)).await;
    let error = response.responses[0].partition_responses[0].error_code;
    assert_eq!(error, ErrorCode::TransactionalIdAuthorizationFailed.code());
    let right = (Write, crate::security::ResourceType::TransactionalId);
    assert_eq!(broker.take_refused(), [right]);
    assert_eq!(broker.log_bytes(), 0);
}

#[tokio::test]
async fn a_fetch_session_loses_a_topic_as_soon_as_the_right_is_gone() {
    let broker = Fixture::start().await;
    broker.send(9, &produce(&[SECRET])).await;
    let has_records = |response: &FetchResponse| {
        let records = response.responses[0].partitions[0].records.as_ref();
        records.is_some_and(|records| !records.is_empty())
    };
    let opened = broker.send(13, &fetch().with_session_epoch(0)).await;
    assert!(has_records(&opened));

    broker.allow(|_, _, _| false);
    let next = FetchRequest::default()
        .with_session_id(opened.session_id)
        .with_session_epoch(1);
    let refused = broker.send(13, &next).await;
    assert_eq!(refused.responses[0].partitions[0].error_code, TOPIC_DENIED);
    assert!(!has_records(&refused));
}

#[tokio::test]
async fn a_commit_stores_no_offset_of_a_refused_topic() {
    let broker = Fixture::start().await;
    assert!(committed_topics(&broker).await.is_empty());
    broker.allow(|_, _, name| name != SECRET);
    let response = broker.send(8, &commit(&[SECRET, "open"])).await;
    let errors = (response.topics.iter()).map(|it| (it.name.as_str(), it.partitions[0].error_code));
    assert_eq!(
        Vec::from_iter(errors),
        [("open", 0), (SECRET, TOPIC_DENIED)]
    );
    broker.allow(|_, _, _| true);
    assert_eq!(committed_topics(&broker).await, ["open"]);
}

#[tokio::test]
async fn listings_leave_out_what_is_refused() {
    let broker = Fixture::start().await;
    assert!(committed_topics(&broker).await.is_empty());
    broker.send(8, &commit(&[SECRET, "open"])).await;
    let list = ListGroupsRequest::default();

    broker.allow(|_, _, name| ["open", "group"].contains(&name));
    let all = broker
        .send(12, &MetadataRequest::default().with_topics(None))
        .await;
    assert_eq!(
        Vec::from_iter(all.topics.into_iter().map(|it| it.name)),
        [Some(name("open"))]
    );
    assert_eq!(committed_topics(&broker).await, ["open"]);
    assert_eq!(broker.send(4, &list).await.groups.len(), 1);

    broker.allow(|_, _, _| false);
    assert_eq!(broker.send(4, &list).await.groups.len(), 0);
    broker.allow(|_, kind, _| kind == Cluster);
    assert_eq!(broker.send(4, &list).await.groups.len(), 1);
}

#[tokio::test]
async fn asking_for_a_topic_creates_it_only_with_the_right_to_create() {
    let broker = Fixture::start().await;
    broker.allow(|operation, _, _| operation == Describe);
    let response = broker.send(12, &metadata("absent")).await;
    assert_eq!(response.topics[0].error_code, TOPIC_DENIED);
    assert_eq!(broker.take_refused(), [(Create, Cluster), (Create, Topic)]);
}

#[tokio::test]
async fn commands_need_rights_too() {
    let broker = Fixture::start().await;
    let history = ReadHistory {
        after: 0,
        wait_ms: 0,
    };
    assert!(broker.call(&history).await.is_ok());

    broker.allow(|_, _, _| false);
    assert!(broker.call(&history).await.is_err());
    assert!(broker.call(&TakeSurvey { topic: None }).await.is_err());
    let losses = broker.call(&FindLosses::new(SECRET, 0)).await.unwrap();
    assert_eq!(losses.unwrap_err().code(), TOPIC_DENIED);
    assert_eq!(
        broker.take_refused(),
        [(Describe, Cluster), (Describe, Topic)]
    );
}

#[tokio::test]
async fn only_a_caller_with_cluster_action_becomes_a_peer_and_is_served_as_one() {
    let broker = Fixture::start().await;
    let founding = FoundingId::from_random(1);
    broker.parts.broker.join(founding);
    let hello = Hello {
        node: Some(ME),
        founding: Some(founding),
    };
    let call = CleanedUntil(Vec::new());

    broker.allow(|operation, _, _| operation != ClusterAction);
    assert_eq!(broker.call(&Hello::default()).await.unwrap().node, ME);
    assert!(broker.call(&hello).await.is_err());
    assert!(!broker.client.is_peer());

    broker.allow(|operation, _, _| operation == ClusterAction);
    broker.call(&hello).await.unwrap();
    assert!(broker.call(&call).await.is_ok());
    assert_eq!(
        broker.send(13, &fetch()).await.responses[0].partitions[0].error_code,
        0
    );

    broker.allow(|operation, _, _| operation != ClusterAction);
    assert!(broker.call(&call).await.is_err());
}
