//! Lists of served APIs, and the ApiVersions answer that is made from one.

use kafka_protocol::protocol::VersionRange;

use crate::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use crate::messages::*;
use crate::{ErrorCode, Frame, Header, KafkaRequest, Request, WireError};

/// One API and the versions of it that are served.
#[derive(Clone, Copy, Debug)]
pub struct Api {
    pub key: i16,
    pub versions: VersionRange,
}

const fn api<R: KafkaRequest>() -> Api {
    Api {
        key: R::KEY,
        versions: R::VERSIONS,
    }
}

/// What a broker's listeners serve. The broker answers from its own table, which a test holds
/// equal to this list.
pub const BROKER: &[Api] = &[
    api::<ProduceRequest>(),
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
    api::<DeleteRecordsRequest>(),
    api::<InitProducerIdRequest>(),
    api::<OffsetForLeaderEpochRequest>(),
    api::<DescribeConfigsRequest>(),
    api::<AlterConfigsRequest>(),
    api::<DescribeLogDirsRequest>(),
    api::<CreatePartitionsRequest>(),
    api::<DeleteGroupsRequest>(),
    api::<ElectLeadersRequest>(),
    api::<IncrementalAlterConfigsRequest>(),
    api::<AlterPartitionReassignmentsRequest>(),
    api::<ListPartitionReassignmentsRequest>(),
    api::<OffsetDeleteRequest>(),
    api::<DescribeQuorumRequest>(),
    api::<DescribeClusterRequest>(),
    api::<UnregisterBrokerRequest>(),
    api::<ConsumerGroupHeartbeatRequest>(),
    api::<ConsumerGroupDescribeRequest>(),
    api::<ListConfigResourcesRequest>(),
    api::<DescribeTopicPartitionsRequest>(),
];

/// What a controller's listener serves, beside the calls between nodes.
pub const CONTROLLER: &[Api] = &[api::<ApiVersionsRequest>()];

/// Kafka's features, each at the one level that every Highwater cluster has. Clients act
/// on these, so a feature that is missing, such as `transaction.version`, is not listed.
const FEATURES: &[(&str, i16)] = &[
    ("eligible.leader.replicas.version", 1),
    ("group.version", 1),
    // 4.1-IV1, the release whose messages are served.
    ("metadata.version", 27),
];

/// Whether `table` lists the request's API and version.
pub fn serves(table: &[Api], header: &Header) -> bool {
    table.iter().any(|api| {
        api.key == header.key && (api.versions.min..=api.versions.max).contains(&header.version)
    })
}

/// Answers an ApiVersions request of any version.
pub fn answer_api_versions(table: &[Api], request: Request) -> Result<Frame, WireError> {
    let mut header = request.header;
    let mut response = ApiVersionsResponse::default();
    if !serves(table, &header) {
        // A client from the future can read version 0, and asks again within our range.
        header.version = 0;
        response.error_code = ErrorCode::UnsupportedVersion.code();
        response.api_keys = vec![advertised(&api::<ApiVersionsRequest>())];
    } else if names_its_software(&request.decode()?, header.version) {
        response.api_keys = table.iter().map(advertised).collect();
        add_features(&mut response);
    } else {
        response.error_code = ErrorCode::InvalidRequest.code();
    }
    header.encode_response(&response)
}

fn add_features(response: &mut ApiVersionsResponse) {
    response.finalized_features_epoch = 0;
    for &(name, level) in FEATURES {
        let supported = SupportedFeatureKey::default()
            .with_name(name.into())
            .with_min_version(level)
            .with_max_version(level);
        let finalized = FinalizedFeatureKey::default()
            .with_name(name.into())
            .with_min_version_level(level)
            .with_max_version_level(level);
        response.supported_features.push(supported);
        response.finalized_features.push(finalized);
    }
}

fn names_its_software(request: &ApiVersionsRequest, version: i16) -> bool {
    let is_name = |name: &str| {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric();
        name.starts_with(is_plain)
            && name.ends_with(is_plain)
            && name
                .chars()
                .all(|letter| is_plain(letter) || ".-".contains(letter))
    };
    version < 3
        || (is_name(&request.client_software_name) && is_name(&request.client_software_version))
}

fn advertised(api: &Api) -> ApiVersion {
    // Older librdkafka compresses only if it sees Produce 0, which it never sends.
    let is_produce = api.key == ProduceRequest::KEY;
    ApiVersion::default()
        .with_api_key(api.key)
        .with_min_version(if is_produce { 0 } else { api.versions.min })
        .with_max_version(api.versions.max)
}

/// Why the connection that sent this request is closed.
pub fn not_served(header: &Header) -> WireError {
    let version = header.version;
    match header.api() {
        Some(api) => WireError(format!(
            "{api:?} version {version} is not served on this listener"
        )),
        None => WireError(format!(
            "API key {} is unknown; is the client using plain Kafka protocol?",
            header.key
        )),
    }
}
