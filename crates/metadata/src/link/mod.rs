//! Links, by which topics follow those of another cluster until they are promoted.

mod commands;
mod control;
mod status;

pub use crate::link_state::{
    Checkpoint, Link, LinkRecord, LinkedTopic, Links, Progress, SourceAccess, Stop, check_link_name,
};
pub use commands::{
    ChangeLink, CheckSource, CreateLink, Finding, PromoteTopics, Promoted, Promotion, SourceCheck,
};
pub use control::{AlterLinks, FollowSource, LinkChange, LinkEdit, SourceTopic, SourceUpdate};
pub use status::{
    CopyState, DescribeLinks, LinkStatus, PartitionStatus, SkippedTopic, TopicStatus,
};
