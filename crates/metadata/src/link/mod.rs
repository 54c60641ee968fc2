//! Links, by which topics follow those of another cluster until they are promoted.

mod status;

pub use status::{
    CopyState, DescribeLinks, LinkStatus, PartitionStatus, SkippedTopic, TopicStatus,
};
