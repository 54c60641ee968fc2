//! Runs a state machine on each partition of an internal topic that this broker leads.
//!
//! A new coordinator implements `StateMachine`, adds its topic to `InternalTopic`, and gets a
//! field in [`Coordinator`]. Only `groups` knows of consumer groups, and only `transactions` of
//! transactional ids.

mod groups;
mod journal;
mod loader;
mod machine;
mod markers;
mod runtime;
mod shard;
mod transactional_offsets;
mod transactions;

use std::sync::Arc;

use highwater_groups::{Event, GroupSettings, RebalanceCounts};
use highwater_metadata::Image;
use highwater_metadata::settings::keys;
use highwater_protocol::ErrorCode;
use highwater_protocol::messages::offset_fetch_response::OffsetFetchResponseGroup;
use highwater_transactions::Producer;

use crate::controller_client::ControllerClient;
use crate::partition::PartitionTable;
use crate::peer::PeerClient;
use markers::MarkerWriter;
use runtime::CoordinatorRuntime;
use transactions::TransactionCoordinator;

pub(crate) use groups::{Content, Groups};
pub(crate) use journal::{Appender, Moment};
pub(crate) use runtime::partition_of;
pub(crate) use shard::{CoordinatorShard, Step};
pub(crate) use transactional_offsets::{TransactionalJournal, VerifiedTransaction};
pub(crate) use transactions::{Relay, RelaySession, TransactionEvent, Transactions};

/// All of a broker's coordinators.
pub(crate) struct Coordinator {
    pub groups: Arc<CoordinatorRuntime<Groups>>,
    pub group_settings: GroupSettings,
    pub rebalance_counts: Arc<RebalanceCounts>,
    pub markers: MarkerWriter,
    pub transactions: Arc<TransactionCoordinator>,
}

impl Coordinator {
    pub fn new(
        peers: Arc<PeerClient>,
        partitions: Arc<PartitionTable>,
        controller: Arc<ControllerClient>,
    ) -> Self {
        let (broker, metadata) = (peers.broker.clone(), peers.metadata.clone());
        let group_settings = groups::group_settings(&broker.settings);
        let (settings, interval) = (
            group_settings.clone(),
            groups::assignment_interval(&broker.settings),
        );
        let rebalance_counts = Arc::<RebalanceCounts>::default();
        let counts = rebalance_counts.clone();
        let (me, images) = (broker.id, metadata.clone());
        let empty = move || {
            Groups::new(settings.clone())
                .with_assignment_interval(interval)
                .on_broker(me, &images.image())
                .with_rebalance_counts(counts.clone())
        };
        let commit_timeout = broker.settings.get(&keys::OFFSETS_COMMIT_TIMEOUT);
        let groups = Arc::new(CoordinatorRuntime::new(
            broker,
            metadata.clone(),
            partitions.clone(),
            commit_timeout,
            empty,
        ));
        let markers = MarkerWriter::new(metadata, partitions.clone(), groups.clone());
        let transactions =
            TransactionCoordinator::new(peers, partitions, controller, markers.clone());
        Self {
            transactions: Arc::new(transactions),
            markers,
            groups,
            group_settings,
            rebalance_counts,
        }
    }

    pub fn follow(&self, image: &Image) {
        self.groups.follow(image);
        if image.feature_level().has_transactions() {
            self.transactions.runtime.follow(image);
        }
    }

    pub fn resign(&self) {
        self.groups.resign();
        self.transactions.runtime.resign();
    }

    /// Asks a transaction's coordinator whether it has these partitions, or `adds` them to it.
    /// Gives the coordinator's answer for each, in order.
    pub fn verify(
        &self,
        transactional_id: &str,
        producer_id: i64,
        epoch: i16,
        partitions: Vec<(Arc<str>, i32)>,
        adds: bool,
    ) -> impl Future<Output = Vec<Result<(), ErrorCode>>> + Send + use<> {
        let (transactions, id) = (self.transactions.clone(), producer_id);
        transactions.verify(
            transactional_id.into(),
            Producer { id, epoch },
            partitions,
            adds,
        )
    }

    /// Every group of the loaded shards, with the offsets that it has committed.
    pub async fn all_offsets(&self) -> Vec<OffsetFetchResponseGroup> {
        let mut all = Vec::new();
        for shard in self.groups.shards() {
            let listed = shard.long_step(Event::WholeShard, |groups, moment, _| {
                groups.all_offsets(moment.image)
            });
            all.extend(listed.await.into_iter().flat_map(|listed| listed.outcome));
        }
        all
    }
}
