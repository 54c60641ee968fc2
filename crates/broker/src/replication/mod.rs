//! The follower's side of replication, and the leader's checks of the ISR.

mod assignments;
mod fetcher;
mod fetcher_manager;
mod isr_check;
mod truncation;

use std::sync::Arc;

use crate::health::Health;
use crate::log_tasks::Flusher;
use crate::partition::PartitionTable;
use crate::peer::PeerClient;
use crate::rollback_guard::RollbackGuard;
use crate::state::{BrokerContext, MetadataCache, ReplicationQuotas};

pub(crate) use fetcher_manager::FetcherManager;
pub(crate) use isr_check::check_isrs;

/// What a broker's fetchers have in common.
pub(crate) struct FetcherContext {
    pub broker: Arc<BrokerContext>,
    pub metadata: Arc<MetadataCache>,
    pub partitions: Arc<PartitionTable>,
    pub rollback_guard: Arc<RollbackGuard>,
    pub quotas: Arc<ReplicationQuotas>,
    pub peers: Arc<PeerClient>,
    pub flusher: Arc<Flusher>,
    pub health: Arc<Health>,
}
