//! Runs the group state machine of each offsets partition that this broker leads.

mod journal;
mod loader;
mod shard;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_groups::{Assignor, Event, GroupSettings, Response, Shard, partition_for};
use highwater_host::Task;
use highwater_metadata::settings::keys;
use highwater_metadata::{Image, OFFSETS_TOPIC};
use highwater_protocol::messages::offset_fetch_response::OffsetFetchResponseGroup;
use highwater_protocol::{ErrorCode, PartitionId};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::partition::PartitionTable;
use crate::security::Authorized;
use crate::state::{BrokerContext, MetadataCache};

pub(crate) use shard::{CoordinatorShard, Step};

/// As good as never, and still far from overflowing a deadline.
const CHECK_INTERVAL_MAX: Duration = Duration::from_hours(100 * 365 * 24);

pub(crate) type Groups = Shard<oneshot::Sender<Response>>;

/// A shard, and the task that loads it and runs its timers.
type Running = (Arc<CoordinatorShard>, Task<()>);

pub(crate) struct Coordinator {
    broker: Arc<BrokerContext>,
    metadata: Arc<MetadataCache>,
    partitions: Arc<PartitionTable>,

    settings: GroupSettings,
    assignment_interval: Duration,
    commit_timeout: Duration,
    shards: Mutex<BTreeMap<PartitionId, Running>>,
}

impl Coordinator {
    pub fn new(
        broker: Arc<BrokerContext>,
        metadata: Arc<MetadataCache>,
        partitions: Arc<PartitionTable>,
    ) -> Self {
        let settings = &broker.settings;
        let migration = settings.get(&keys::CONSUMER_MIGRATION).to_ascii_lowercase();
        let assignors = settings.get(&keys::CONSUMER_ASSIGNORS);
        Self {
            settings: GroupSettings {
                session_timeout_min: settings.get(&keys::GROUP_SESSION_MIN),
                session_timeout_max: settings.get(&keys::GROUP_SESSION_MAX),
                initial_rebalance_delay: settings.get(&keys::GROUP_INITIAL_REBALANCE_DELAY),
                group_size_max: settings.get(&keys::GROUP_SIZE_MAX),
                offset_metadata_bytes_max: settings.get(&keys::OFFSET_METADATA_BYTES_MAX),
                offsets_retention: Duration::from_mins(
                    settings.get(&keys::OFFSETS_RETENTION_MINUTES),
                ),
                retention_check_interval: settings
                    .get(&keys::OFFSETS_RETENTION_INTERVAL)
                    .min(CHECK_INTERVAL_MAX),
                consumer_session_timeout: settings.get(&keys::CONSUMER_SESSION_TIMEOUT),
                consumer_heartbeat_interval: settings.get(&keys::CONSUMER_HEARTBEAT_INTERVAL),
                consumer_group_size_max: settings.get(&keys::CONSUMER_GROUP_SIZE_MAX),
                assignors: assignors
                    .iter()
                    .filter_map(|name| Assignor::named(name))
                    .collect(),
                upgrades: matches!(&*migration, "bidirectional" | "upgrade"),
                downgrades: matches!(&*migration, "bidirectional" | "downgrade"),
            },
            assignment_interval: settings
                .get(&keys::CONSUMER_ASSIGNMENT_INTERVAL)
                .min(CHECK_INTERVAL_MAX),
            commit_timeout: settings.get(&keys::OFFSETS_COMMIT_TIMEOUT),
            shards: Mutex::default(),
            broker,
            metadata,
            partitions,
        }
    }

    pub fn settings(&self) -> &GroupSettings {
        &self.settings
    }

    fn new_shard(&self) -> Groups {
        Groups::new(self.settings.clone()).with_assignment_interval(self.assignment_interval)
    }

    /// Starts and ends shards to match `image`, which the partitions have already applied.
    pub fn follow(&self, image: &Image) {
        let partitions = image
            .topic_named(OFFSETS_TOPIC)
            .into_iter()
            .flat_map(|topic| topic.partitions());
        let led_here = partitions.filter(|(_, state)| state.leader == Some(self.broker.id));
        let epochs: BTreeMap<_, _> = led_here
            .map(|(id, state)| (id, state.leader_epoch))
            .collect();

        let mut shards = self.shards.lock();
        shards.retain(|id, (shard, _)| {
            let is_current = epochs.get(id) == Some(&shard.epoch());
            if !is_current {
                shard.resign();
            }
            is_current
        });
        for (id, epoch) in epochs {
            if !shards.contains_key(&id)
                && let Some(partition) = self.partitions.get(id)
            {
                let shard = Arc::new(CoordinatorShard::new(self, partition, epoch));
                let running = shard.clone().run(self.new_shard());
                shards.insert(id, (shard, self.broker.host.spawn(running)));
            }
        }
    }

    pub fn resign(&self) {
        std::mem::take(&mut *self.shards.lock())
            .into_values()
            .for_each(|(shard, _)| shard.resign());
    }

    /// The shard that holds a group.
    pub fn shard_of(
        &self,
        image: &Image,
        group_id: Authorized<'_, str>,
    ) -> Result<Arc<CoordinatorShard>, ErrorCode> {
        let id = offsets_partition(image, group_id).ok_or(ErrorCode::NotCoordinator)?;
        self.shards
            .lock()
            .get(&id)
            .map(|(shard, _)| shard.clone())
            .ok_or(ErrorCode::NotCoordinator)
    }

    /// Every group of the loaded shards, with the offsets that it has committed.
    pub async fn all_offsets(&self) -> Vec<OffsetFetchResponseGroup> {
        let mut all = Vec::new();
        for shard in self.shards() {
            let listed = shard.long_step(Event::WholeShard, |groups, moment, _| {
                groups.all_offsets(moment.image)
            });
            all.extend(listed.await.into_iter().flat_map(|listed| listed.outcome));
        }
        all
    }

    pub fn shards(&self) -> Vec<Arc<CoordinatorShard>> {
        self.shards
            .lock()
            .values()
            .map(|(shard, _)| shard.clone())
            .collect()
    }
}

/// The partition that holds a group, if the offsets topic exists.
pub(crate) fn offsets_partition(
    image: &Image,
    group_id: Authorized<'_, str>,
) -> Option<PartitionId> {
    let topic = image.topic_named(OFFSETS_TOPIC)?;
    Some(PartitionId {
        topic: topic.id,
        index: partition_for(&group_id, topic.partitions.len()),
    })
}
