//! Lists of served APIs, and the ApiVersions answer that is made from one.

use bytes::Buf;
use kafka_protocol::protocol::VersionRange;

use crate::features::{FEATURES, Finalized};
use crate::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use crate::messages::*;
use crate::newer::Newer;
use crate::{ErrorCode, Frame, Header, KafkaRequest, NodeId, Request, WireError};

#[allow(deprecated)]
pub use crate::deprecated::{BROKER, answer_api_versions};

/// One API and the versions of it that are served.
#[derive(Clone, Copy, Debug)]
pub struct Api {
    pub key: i16,
    pub versions: VersionRange,
}

impl Api {
    /// Every version that can be decoded and answered, with those of [`crate::newer`].
    pub fn newest<R: KafkaRequest>() -> Self {
        let mut api = api::<R>();
        if let Some(newer) = Newer::of_api(R::KEY) {
            api.versions.max = newer.version;
        }
        api
    }
}

/// From this version on, ApiVersions may name the node that the client means to reach.
const FIRST_VERSION_WITH_NODE: i16 = 5;

pub(crate) const fn api<R: KafkaRequest>() -> Api {
    Api {
        key: R::KEY,
        versions: R::VERSIONS,
    }
}

/// What a controller's listener serves, beside the calls between nodes.
pub const CONTROLLER: &[Api] = &[
    api::<SaslHandshakeRequest>(),
    api::<ApiVersionsRequest>(),
    api::<SaslAuthenticateRequest>(),
];

/// Whether `table` lists the request's API and version.
pub fn serves(table: &[Api], header: &Header) -> bool {
    table.iter().any(|api| {
        api.key == header.key && (api.versions.min..=api.versions.max).contains(&header.version)
    })
}

/// Answers an ApiVersions request of any version.
pub fn answer_api_versions_at(
    table: &[Api],
    finalized: Finalized,
    request: Request,
) -> Result<Frame, WireError> {
    answer_api_versions_as(None, table, finalized, request)
}

/// The same on a node that knows its cluster's id. A client that meant to reach another node is
/// told to start again from its bootstrap servers (KIP-1242).
pub fn answer_api_versions_as(
    me: Option<(&str, NodeId)>,
    table: &[Api],
    finalized: Finalized,
    request: Request,
) -> Result<Frame, WireError> {
    let mut header = request.header;
    let mut response = ApiVersionsResponse::default();
    if !serves(table, &header) {
        // A client from the future can read version 0, and asks again within our range.
        header.version = 0;
        response.error_code = ErrorCode::UnsupportedVersion.code();
        let own = table
            .iter()
            .filter(|api| api.key == ApiVersionsRequest::KEY);
        response.api_keys = own.map(advertised).collect();
        return header.encode_response(&response);
    }

    let (cluster, node) = intended_node(&request)?;
    let intended = cluster.as_deref().zip(node);
    if !names_its_software(&request.decode()?, header.version)
        || cluster.is_some() != node.is_some()
    {
        response.error_code = ErrorCode::InvalidRequest.code();
    } else if intended.zip(me).is_some_and(|(meant, me)| meant != me) {
        response.error_code = ErrorCode::RebootstrapRequired.code();
    } else {
        response.api_keys = table.iter().map(advertised).collect();
        add_features(&mut response, finalized, header.version);
    }
    header.encode_response(&response)
}

/// The ids of a cluster and a node, which follow the client's name and version.
fn intended_node(request: &Request) -> Result<(Option<String>, Option<NodeId>), WireError> {
    if request.header.version < FIRST_VERSION_WITH_NODE {
        return Ok((None, None));
    }
    let (style, mut body) = (request.header.style(), request.body.clone());
    style.get_string(&mut body)?;
    style.get_string(&mut body)?;
    let cluster = style.get_string(&mut body)?;
    let node = Some(body.try_get_i32()?).filter(|&id| id != -1);
    Ok((cluster, node.map(NodeId)))
}

fn add_features(response: &mut ApiVersionsResponse, finalized: Finalized, version: i16) {
    response.finalized_features_epoch = finalized.epoch;
    for feature in FEATURES {
        let (min, max) = feature.supported().into_inner();
        // Clients that ask in an earlier version fail on a range that starts at 0.
        if min > 0 || version >= 4 {
            let supported = SupportedFeatureKey::default()
                .with_name(feature.name.into())
                .with_min_version(min)
                .with_max_version(max);
            response.supported_features.push(supported);
        }
        // Kafka takes a feature at 0 for disabled, and leaves it out.
        if let level @ 1.. = feature.version_at(finalized.level) {
            let finalized = FinalizedFeatureKey::default()
                .with_name(feature.name.into())
                .with_min_version_level(level)
                .with_max_version_level(level);
            response.finalized_features.push(finalized);
        }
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
