//! The state of one connection.

use std::sync::Arc;

use parking_lot::Mutex;

use super::failed_batches::FailedBatches;
use super::scheduling::CpuShares;
use super::waiting::WaitingReplies;
use crate::fetch::Session;

/// What is known about one connection. A clone goes with a request to the compute threads.
#[derive(Clone)]
pub(crate) struct Client {
    /// As Kafka shows it: a slash and the address.
    pub(super) host: Arc<str>,
    /// Whether it has shown itself to be a node of this cluster that meant to reach us.
    pub(super) is_peer: bool,
    pub(super) cpu_shares: CpuShares,
    pub(super) waiting_replies: WaitingReplies,
    pub(super) failed_batches: Arc<Mutex<FailedBatches>>,
    pub(super) fetch_session: Arc<Mutex<Option<Session>>>,
}
