//! Every decoder that a client's or a peer's bytes reach.
//!
//! An input is a request without its length. What follows the key and the version is
//! also tried as the response to such a request.

use bytes::{Bytes, BytesMut};
use highwater_broker::served_apis;
use highwater_metadata::{Image, control, scram, survey};
use highwater_protocol::messages::*;
use highwater_protocol::produce::Produce;
use highwater_protocol::{Call, Header, Hello, KafkaRequest, Request, apis};

struct Codec {
    key: i16,
    check: fn(&[u8]) -> bool,
    samples: fn() -> Vec<Vec<u8>>,
}

const fn api<R: KafkaRequest + Default>() -> Codec {
    Codec {
        key: R::KEY,
        check: check_api::<R>,
        samples: samples_of::<R>,
    }
}

const fn call<C: Call>() -> Codec {
    Codec {
        key: C::KEY,
        check: check_call::<C>,
        samples: || vec![[&C::KEY.to_be_bytes()[..], &[0; 8], &[0; 64]].concat()],
    }
}

const CODECS: &[Codec] = &[
    Codec {
        check: check_produce,
        ..api::<ProduceRequest>()
    },
    api::<FetchRequest>(),
    api::<ListOffsetsRequest>(),
    api::<MetadataRequest>(),
    api::<OffsetCommitRequest>(),
    api::<OffsetFetchRequest>(),
    api::<FindCoordinatorRequest>(),
    api::<JoinGroupRequest>(),
    api::<HeartbeatRequest>(),
    api::<LeaveGroupRequest>(),
    api::<SyncGroupRequest>(),
    api::<DescribeGroupsRequest>(),
    api::<ListGroupsRequest>(),
    api::<ApiVersionsRequest>(),
    api::<CreateTopicsRequest>(),
    api::<DeleteTopicsRequest>(),
    api::<InitProducerIdRequest>(),
    api::<OffsetForLeaderEpochRequest>(),
    api::<DescribeConfigsRequest>(),
    api::<IncrementalAlterConfigsRequest>(),
    api::<DescribeQuorumRequest>(),
    api::<DescribeAclsRequest>(),
    api::<CreateAclsRequest>(),
    api::<DeleteAclsRequest>(),
    api::<SaslHandshakeRequest>(),
    api::<SaslAuthenticateRequest>(),
    api::<DescribeUserScramCredentialsRequest>(),
    api::<AlterUserScramCredentialsRequest>(),
    api::<ElectLeadersRequest>(),
    api::<DescribeClusterRequest>(),
    api::<DescribeTopicPartitionsRequest>(),
    api::<DeleteRecordsRequest>(),
    api::<AlterConfigsRequest>(),
    api::<DescribeLogDirsRequest>(),
    api::<CreatePartitionsRequest>(),
    api::<DeleteGroupsRequest>(),
    api::<AlterPartitionReassignmentsRequest>(),
    api::<ListPartitionReassignmentsRequest>(),
    api::<OffsetDeleteRequest>(),
    api::<UnregisterBrokerRequest>(),
    api::<UpdateFeaturesRequest>(),
    api::<ConsumerGroupHeartbeatRequest>(),
    api::<ConsumerGroupDescribeRequest>(),
    api::<ListConfigResourcesRequest>(),
    api::<DescribeClientQuotasRequest>(),
    api::<AlterClientQuotasRequest>(),
    api::<AddPartitionsToTxnRequest>(),
    api::<AddOffsetsToTxnRequest>(),
    api::<EndTxnRequest>(),
    api::<WriteTxnMarkersRequest>(),
    api::<TxnOffsetCommitRequest>(),
    api::<DescribeProducersRequest>(),
    api::<DescribeTransactionsRequest>(),
    api::<ListTransactionsRequest>(),
    api::<AlterReplicaLogDirsRequest>(),
    api::<AddRaftVoterRequest>(),
    api::<RemoveRaftVoterRequest>(),
    call::<Hello>(),
    call::<highwater_metadata::moves::GiveOrder>(),
    call::<highwater_metadata::link::DescribeLinks>(),
    call::<highwater_metadata::link::PromoteTopics>(),
    call::<control::Heartbeat>(),
    Codec {
        check: check_metadata,
        ..call::<control::FetchMetadata>()
    },
    Codec {
        samples: Vec::new,
        ..call::<control::Register>()
    },
    call::<control::AlterPartitions>(),
    call::<control::AllocateProducerIds>(),
    call::<control::CreateTopics>(),
    call::<control::DeleteTopics>(),
    call::<control::AlterConfigs>(),
    call::<control::DescribeQuorum>(),
    call::<control::ElectLeaders>(),
    call::<control::CreatePartitions>(),
    call::<control::Reassign>(),
    call::<control::UnregisterBrokers>(),
    call::<control::ConfirmVersion>(),
    call::<control::SurveyQuorum>(),
    call::<control::ClaimChange>(),
    call::<control::ActFor>(),
    call::<highwater_metadata::deletions::RecordEvent>(),
    call::<highwater_metadata::groups::DescribeGroup>(),
    call::<highwater_metadata::groups::InspectGroups>(),
    call::<control::AlterAcls>(),
    call::<scram::AlterScramUsers>(),
    call::<highwater_metadata::access::CheckAccess>(),
    call::<control::RaiseLevel>(),
    call::<highwater_metadata::quotas::AlterQuotas>(),
    call::<highwater_metadata::settings::AlterSettings>(),
    call::<survey::Inspect>(),
    call::<survey::TakeSurvey>(),
    call::<survey::ReadHistory>(),
    call::<highwater_metadata::transactions::InspectTransactions>(),
    call::<highwater_metadata::transactions::SurveyTransactions>(),
    call::<highwater_metadata::transactions::FindOwners>(),
    call::<highwater_metadata::transactions::AbortHanging>(),
];

pub fn samples() -> Vec<Vec<u8>> {
    for served in served_apis() {
        let is_listed = CODECS.iter().any(|codec| codec.key == served.key);
        assert!(is_listed, "add API {} to CODECS", served.key);
    }
    CODECS.iter().flat_map(|codec| (codec.samples)()).collect()
}

pub fn check(input: &[u8]) -> bool {
    let Ok(Request { header, .. }) = Request::parse(input.into()) else {
        return false;
    };
    if header.api() == Some(ApiKey::ApiVersions) {
        let _ = apis::answer_api_versions_at(&served_apis(), Default::default(), request(input));
    }
    let is_served = Header::is_call_key(header.key) || apis::serves(&served_apis(), &header);
    let codec = CODECS.iter().find(|codec| codec.key == header.key);
    is_served && codec.is_some_and(|codec| (codec.check)(input))
}

fn samples_of<R: KafkaRequest + Default>() -> Vec<Vec<u8>> {
    let sample = |version| {
        let header = Header {
            key: R::KEY,
            version,
            correlation_id: 1,
        };
        let frame = header.encode_request(&R::default()).ok()?;
        // Zeros decode as anything, so a count that is raised finds its elements.
        Some([&frame.into_message()[..], &[0; 64]].concat())
    };
    let versions = R::VERSIONS.min..=R::VERSIONS.max;
    let mut samples: Vec<_> = versions.filter_map(sample).collect();

    // A version that the generated messages lack is rewritten by hand before it is decoded.
    let newer = R::VERSIONS.max + 1;
    let is_served = |api: &apis::Api| api.key == R::KEY && api.versions.max >= newer;
    if let Some(mut sample) = samples.last().cloned()
        && served_apis().iter().any(is_served)
    {
        sample[2..4].copy_from_slice(&newer.to_be_bytes());
        samples.push(sample);
    }
    samples
}

fn request(input: &[u8]) -> Request {
    Request::parse(BytesMut::from(input)).unwrap()
}

fn response(input: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&input[2 * size_of::<i16>()..])
}

fn check_api<R: KafkaRequest>(input: &[u8]) -> bool {
    let _ = request(input).header.decode_response::<R>(response(input));
    request(input).decode::<R>().is_ok()
}

fn check_call<C: Call>(input: &[u8]) -> bool {
    let _ = request(input).header.decode_reply::<C>(response(input));
    request(input).decode_call::<C>().is_ok()
}

/// The decoder that is written by hand must agree with the generated one.
fn check_produce(input: &[u8]) -> bool {
    check_api::<ProduceRequest>(input);
    let Ok(ours) = Produce::decode(request(input)) else {
        return false;
    };
    if let Ok(theirs) = request(input).decode::<ProduceRequest>() {
        assert_eq!(
            (ours.acks, ours.timeout_ms),
            (theirs.acks, theirs.timeout_ms)
        );
        let ours = ours.topics.iter().flat_map(|topic| &topic.partitions);
        let ours = ours.map(|(index, records)| (*index, &records[..]));
        let theirs = theirs.topic_data.iter();
        let theirs = theirs.flat_map(|topic| &topic.partition_data);
        let theirs = theirs.map(|data| (data.index, data.records.as_deref().unwrap_or(&[])));
        assert!(ours.eq(theirs));
    }
    true
}

/// A broker replays whatever metadata decodes.
fn check_metadata(input: &[u8]) -> bool {
    let header = request(input).header;
    match header.decode_reply::<control::FetchMetadata>(response(input)) {
        Ok(Ok(control::MetadataUpdate::Snapshot(snapshot))) => drop(Image::restore(&snapshot)),
        Ok(Ok(control::MetadataUpdate::Changes(changes))) => {
            let mut changes = changes.iter();
            let _ = changes.try_fold(Image::default(), |image, change| image.apply(change));
        }
        Ok(Err(_)) | Err(_) => {}
    }
    check_call::<control::FetchMetadata>(input)
}
