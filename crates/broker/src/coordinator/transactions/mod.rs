//! The transaction coordinator: runs the state machine, and does what it decides.
//!
//! The machine changes as soon as a record is in the leader's log. So an answer, a verification
//! and a marker all wait until the log is committed.

mod endings;
mod machine;
mod relay_client;
mod relay_server;
mod relayed;
mod verification;

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::settings::keys;
use highwater_metadata::{Image, TRANSACTIONS_TOPIC};
use highwater_protocol::{ErrorCode, PartitionId};
use highwater_transactions::{Limits, Outcome, Request};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::journal::may_warn;
use super::machine::StateMachine;
use super::markers::MarkerWriter;
use super::runtime::CoordinatorRuntime;
use crate::controller_client::ControllerClient;
use crate::partition::PartitionTable;
use crate::peer::PeerClient;
use crate::security::Authorized;
use crate::state::{BrokerContext, MetadataCache};
use endings::{EndingCounts, MarkerSender};
use relay_client::RelayClient;
use relay_server::LatestConnections;

pub(crate) use machine::{TransactionEvent, Transactions};
pub(crate) use relay_server::RelaySession;
pub(crate) use relayed::Relay;

/// How long a request waits for the markers of the transaction before it.
const HOLD_MAX: Duration = Duration::from_millis(500);

const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

/// The memory for the ids of all shards together, and its share of a memory limit.
const MEMORY_BYTES_MAX: usize = 1 << 30;
const MEMORY_DIVISOR: u64 = 8;

/// That memory is split among at most this many shards, so that each has a useful amount.
const SHARES_MAX: usize = 64;

pub(crate) struct TransactionCoordinator {
    pub runtime: CoordinatorRuntime<Transactions>,
    pub counts: Arc<EndingCounts>,
    broker: Arc<BrokerContext>,
    metadata: Arc<MetadataCache>,
    partitions: Arc<PartitionTable>,
    limits: Limits,
    writer: MarkerWriter,
    relay: Arc<RelayClient>,
    latest_connections: LatestConnections,
    quiet_until: Mutex<Option<Instant>>,
}

impl TransactionCoordinator {
    pub(super) fn new(
        peers: Arc<PeerClient>,
        partitions: Arc<PartitionTable>,
        controller: Arc<ControllerClient>,
        writer: MarkerWriter,
    ) -> Self {
        let (broker, metadata) = (peers.broker.clone(), peers.metadata.clone());
        let limits = Limits::new(
            broker.settings.get(&keys::TRANSACTION_TIMEOUT_MAX),
            broker.settings.get(&keys::TRANSACTIONAL_ID_EXPIRATION),
            broker.host.memory_share(MEMORY_BYTES_MAX, MEMORY_DIVISOR),
        );
        let (host, images) = (broker.host.clone(), metadata.clone());
        let empty = move || {
            let limits = share_of(limits, &images.image());
            Transactions::new(limits, host.clone(), controller.clone())
        };
        let relay = Arc::new(RelayClient::new(peers));
        let counts = Arc::<EndingCounts>::default();
        let sender = Arc::new(MarkerSender {
            me: broker.id,
            metadata: metadata.clone(),
            writer: writer.clone(),
            relay: relay.clone(),
            counts: counts.clone(),
        });
        let runtime = CoordinatorRuntime::new(
            broker.clone(),
            metadata.clone(),
            partitions.clone(),
            COMMIT_TIMEOUT,
            empty,
        );
        Self {
            runtime: runtime.with_companion(move |shard, state| {
                Box::pin(sender.clone().run(shard, state.subscribe()))
            }),
            latest_connections: LatestConnections::default(),
            quiet_until: Mutex::default(),
            counts,
            broker,
            metadata,
            partitions,
            limits,
            writer,
            relay,
        }
    }

    /// Keeps a refusal that clients repeat from flooding the broker's log.
    pub fn may_warn(&self) -> bool {
        may_warn(&self.quiet_until)
    }

    /// Carries out a request, if this broker coordinates the id.
    pub async fn handle(&self, id: Authorized<'_, str>, request: Request) -> Outcome {
        self.carry_out(&id, request).await
    }

    async fn carry_out(&self, id: &str, request: Request) -> Outcome {
        self.limits.check(id, &request)?;
        let partition = state_partition(&self.metadata.image(), id);
        let partition = partition.ok_or(ErrorCode::NotCoordinator)?;
        let shard = self.runtime.await_shard_at(partition).await?;

        let (waiter, outcome) = oneshot::channel();
        let step = Transactions::handling(id, request.clone(), waiter);
        let event = TransactionEvent::OneId(id, Some(&request));
        shard.step(event, step).await?;
        let outcome = match timeout(HOLD_MAX, outcome).await {
            Ok(outcome) => outcome.map_err(|_| ErrorCode::NotCoordinator)?,
            Err(_) => return Err(ErrorCode::ConcurrentTransactions),
        };
        shard.committed().await.and(outcome)
    }
}

/// The partition whose leader coordinates the id, if the topic exists.
fn state_partition(image: &Image, id: &str) -> Option<PartitionId> {
    let topic = image.topic_named(TRANSACTIONS_TOPIC)?;
    Some(PartitionId {
        topic: topic.id,
        index: Transactions::partition_for(id, topic.partitions.len()),
    })
}

/// The limits of one shard. One broker may come to lead them all.
fn share_of(mut limits: Limits, image: &Image) -> Limits {
    let topic = image.topic_named(TRANSACTIONS_TOPIC);
    let shards = topic.map_or(1, |topic| topic.partitions.len().max(1));
    limits.memory_bytes_max /= shards.min(SHARES_MAX);
    limits
}
