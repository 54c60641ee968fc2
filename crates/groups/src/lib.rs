//! Highwater's consumer group and committed offset state machines.
//!
//! A [`Shard`] coordinates the groups of one partition of `__consumer_offsets`. Nothing here
//! performs I/O or reads a clock: time comes in a [`Context`], and records leave by a [`Journal`].
//!
//! What the log holds (offsets, assignments, a group's emptying) takes effect only once the
//! journal has accepted it. A classic group's rebalance in progress lives in memory alone, as in
//! Kafka: after a coordinator move, its members are told to join again. A group of the consumer
//! protocol stores every step, and carries on where it was.

mod assignor;
mod classic;
mod consumer;
mod context;
mod deadlines;
mod effort;
mod hash;
mod membership;
mod naming;
mod offset_fetch;
mod offsets;
mod pending;
pub mod precheck;
mod rebalances;
mod record;
pub mod refuse;
mod shard;
mod tally;

pub use assignor::Assignor;
pub use consumer::pattern::name_matcher;
pub use context::{CHANGE_BYTES_MAX, Context, GroupSettings, Journal, Moment, Response};
pub use effort::Event;
pub use hash::partition_for;
pub use offset_fetch::{offset_fetch_groups, offset_fetch_response};
pub use rebalances::RebalanceCounts;
pub use record::{GroupRecord, RecordError};
pub use shard::Shard;
pub use shard::SourceOffset;
