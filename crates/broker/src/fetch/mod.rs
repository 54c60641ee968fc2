//! The leader's end of Fetch: sessions, and the long poll that fills a response.
//!
//! A fetch reads only the partitions that the request changed or that woke it, so its
//! cost does not depend on how many idle ones the session holds.

mod client_reads;
mod poll;
mod session;
mod slot;

use std::sync::Arc;

use crate::partition::PartitionTable;
use crate::state::{BrokerContext, MetadataCache, ReplicationQuotas, SlowReads};
use client_reads::ClientReads;

pub(crate) use poll::FetchParams;
pub(crate) use session::Session;

/// Reads the local logs for consumers and followers.
pub(crate) struct LogReader {
    pub broker: Arc<BrokerContext>,
    pub metadata: Arc<MetadataCache>,
    pub partitions: Arc<PartitionTable>,
    pub quotas: Arc<ReplicationQuotas>,
    pub slow_reads: Arc<SlowReads>,
    pub client_reads: ClientReads,
    /// `fetch.max.bytes`, which every fetch needs.
    pub fetch_bytes_max: usize,
    /// Whether consumers may read from a follower in their rack.
    pub reads_by_rack: bool,
}
