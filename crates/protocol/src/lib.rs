//! The Kafka wire protocol and record batches, as Highwater reads and writes them.
//!
//! Nothing here performs I/O, and no input makes it panic or allocate without bound.

pub mod apis;
pub mod batch;
mod call;
mod call_key;
mod deprecated;
pub mod features;
pub mod fetch;
mod frame;
mod guard;
mod ids;
mod level;
pub mod newer;
pub mod primitives;
pub mod produce;
mod refusal;
mod request;
pub mod sealed;
mod throttle;
mod wire;

pub use call::{Call, Hello, Identity};
pub use call_key::CallKey;
pub use frame::Frame;
pub use ids::{
    BrokerEpoch, DirectoryId, Endpoint, EpochEnd, FoundingId, IncarnationId, LeaderEpoch, NodeId,
    Offset, PartitionEpoch, PartitionId, TopicId,
};
pub use kafka_protocol::ResponseError as ErrorCode;
pub use kafka_protocol::messages;
pub use kafka_protocol::protocol::{Request as KafkaRequest, StrBytes};
pub use level::{FeatureLevel, Levels, TooOld};
pub use refusal::Refusal;
pub use request::{Header, KafkaResponse, Request};
pub use wire::WireError;

/// Copies text into the string type of the generated messages.
pub fn text(value: &str) -> StrBytes {
    StrBytes::from_string(value.to_owned())
}
