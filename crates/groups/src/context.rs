//! What the broker hands to a shard, and what it gets back.

use std::time::{Duration, Instant};

use highwater_metadata::Image;
use highwater_protocol::ErrorCode;
use highwater_protocol::messages::{JoinGroupResponse, SyncGroupResponse};

use crate::GroupRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupSettings {
    pub session_timeout_min: Duration,
    pub session_timeout_max: Duration,
    /// How long an empty group waits for more members before its first assignment.
    pub initial_rebalance_delay: Duration,
    pub group_size_max: usize,
    /// Like Kafka, this counts UTF-16 code units, despite the setting's name.
    pub offset_metadata_bytes_max: usize,
}

/// The circumstances of one request.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Instant,
    pub wall_clock_ms: i64,
    /// Fresh bits, from which a member id may be made.
    pub random: u128,
    pub version: i16,
    pub client_id: &'a str,
    /// Shown as given. Kafka puts a slash before the address.
    pub client_host: &'a str,
    pub image: &'a Image,
}

/// The log of the shard's partition.
pub trait Journal {
    /// Appends all of the records or none. The error is passed on to clients as it is.
    fn append(&mut self, records: &[GroupRecord]) -> Result<(), ErrorCode>;
}

/// The answer to a request that may have had to wait for other members.
#[derive(Clone, Debug, PartialEq)]
pub enum Response {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
}

/// All that a group may read or affect outside itself while it handles one event.
pub(crate) struct Step<'a, W> {
    pub now: Instant,
    pub wall_clock_ms: i64,
    pub settings: &'a GroupSettings,
    pub journal: &'a mut dyn Journal,
    pub responses: &'a mut Vec<(W, Response)>,
}

/// Reads a timeout from the wire, where a negative one has already run out.
pub(crate) fn duration(milliseconds: i32) -> Duration {
    Duration::from_millis(u64::try_from(milliseconds).unwrap_or(0))
}
