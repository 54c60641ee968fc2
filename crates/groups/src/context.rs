//! What the broker hands to a shard, and what it gets back.

use std::time::{Duration, Instant};

use highwater_metadata::Image;
use highwater_protocol::ErrorCode;
use highwater_protocol::messages::{JoinGroupResponse, SyncGroupResponse};

use crate::rebalances::Note;
use crate::{Assignor, GroupRecord};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSettings {
    pub session_timeout_min: Duration,
    pub session_timeout_max: Duration,
    /// How long an empty group waits for more members before its first assignment.
    pub initial_rebalance_delay: Duration,
    pub group_size_max: usize,
    /// Like Kafka, this counts UTF-16 code units, despite the setting's name.
    pub offset_metadata_bytes_max: usize,
    pub offsets_retention: Duration,
    pub retention_check_interval: Duration,
    pub consumer_session_timeout: Duration,
    pub consumer_heartbeat_interval: Duration,
    pub consumer_group_size_max: usize,
    /// The first is the default.
    pub assignors: Vec<Assignor>,
    /// Whether a classic group that has members may become a consumer group.
    pub upgrades: bool,
    /// Whether a consumer group that has only classic members becomes a classic group.
    pub downgrades: bool,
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
    /// Never older than one that the shard has been given before.
    pub image: &'a Image,
}

/// What a [`Journal`] should take in one append. A classic group is a single record, which holds
/// every member's subscription: 1,000 members that name 1,000 topics come to about 40 MiB.
pub const CHANGE_BYTES_MAX: usize = 64 << 20;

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
    pub image: &'a Image,
    pub settings: &'a GroupSettings,
    pub assignment_interval: Duration,
    pub journal: &'a mut dyn Journal,
    pub responses: &'a mut Vec<(W, Response)>,
    /// What has happened to the members, and has taken effect.
    pub notes: Vec<Note>,
}

/// The circumstances of an event that may not be a request.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub now: Instant,
    pub wall_clock_ms: i64,
    pub image: &'a Image,
}

impl<'a> Context<'a> {
    pub(crate) fn moment(&self) -> Moment<'a> {
        Moment {
            now: self.now,
            wall_clock_ms: self.wall_clock_ms,
            image: self.image,
        }
    }
}

/// Reads a timeout from the wire, where a negative one has already run out.
pub(crate) fn duration(milliseconds: i32) -> Duration {
    Duration::from_millis(u64::try_from(milliseconds).unwrap_or(0))
}
