//! Runs a shard of one state machine for each partition of its topic that this broker leads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FutureExt, join};
use highwater_host::{BoxFuture, Task};
use highwater_metadata::Image;
use highwater_protocol::{ErrorCode, PartitionId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::machine::StateMachine;
use super::shard::CoordinatorShard;
use crate::partition::PartitionTable;
use crate::security::Authorized;
use crate::state::{BrokerContext, Hold, MetadataCache};

/// A shard, and the task that loads it and runs its timers.
type Running<M> = (Arc<CoordinatorShard<M>>, Task<()>);

/// Makes the work that goes on beside a shard until it resigns. It is shown the empty state.
type Companion<M> =
    Box<dyn Fn(Arc<CoordinatorShard<M>>, &mut M) -> BoxFuture<'static, ()> + Send + Sync>;

pub(crate) struct CoordinatorRuntime<M> {
    broker: Arc<BrokerContext>,
    metadata: Arc<MetadataCache>,
    partitions: Arc<PartitionTable>,
    commit_timeout: Duration,
    /// Makes the state into which a log is replayed.
    empty: Box<dyn Fn() -> M + Send + Sync>,
    companion: Companion<M>,
    shards: Mutex<BTreeMap<PartitionId, Running<M>>>,
    /// Notified when the shards match the metadata again, which clients see a moment earlier.
    followed: Notify,
}

impl<M: StateMachine> CoordinatorRuntime<M> {
    pub(super) fn new(
        broker: Arc<BrokerContext>,
        metadata: Arc<MetadataCache>,
        partitions: Arc<PartitionTable>,
        commit_timeout: Duration,
        empty: impl Fn() -> M + Send + Sync + 'static,
    ) -> Self {
        Self {
            broker,
            metadata,
            partitions,
            commit_timeout,
            empty: Box::new(empty),
            companion: Box::new(|_, _| Box::pin(async {})),
            shards: Mutex::default(),
            followed: Notify::new(),
        }
    }

    pub(super) fn with_companion<C>(mut self, companion: C) -> Self
    where
        C: Fn(Arc<CoordinatorShard<M>>, &mut M) -> BoxFuture<'static, ()> + Send + Sync + 'static,
    {
        self.companion = Box::new(companion);
        self
    }

    /// Starts and ends shards to match `image`, which the partitions have already applied.
    pub(super) fn follow(&self, image: &Image) {
        let partitions = image
            .topic_named(M::TOPIC.name)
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
                let (host, metadata) = (self.broker.host.clone(), self.metadata.clone());
                let shard =
                    CoordinatorShard::new(host, metadata, self.commit_timeout, partition, epoch);
                let shard = Arc::new(shard);
                let mut empty = (self.empty)();
                let companion = (self.companion)(shard.clone(), &mut empty);
                let running = join(shard.clone().run(empty), companion).map(drop);
                shards.insert(id, (shard, self.broker.host.spawn(running)));
            }
        }
        self.followed.notify_waiters();
    }

    pub(super) fn resign(&self) {
        std::mem::take(&mut *self.shards.lock())
            .into_values()
            .for_each(|(shard, _)| shard.resign());
    }

    /// The shard that holds a key.
    pub fn shard_of(
        &self,
        image: &Image,
        key: Authorized<'_, str>,
    ) -> Result<Arc<CoordinatorShard<M>>, ErrorCode> {
        let shard = partition_of::<M>(image, key).and_then(|id| self.shard_at(id));
        shard.ok_or(ErrorCode::NotCoordinator)
    }

    /// As [`Self::shard_of`], but waits a moment for a shard that may be about to come here. It is
    /// for requests with one key, which so wait only once.
    pub async fn await_shard_of(
        &self,
        image: &Image,
        key: Authorized<'_, str>,
    ) -> Result<Arc<CoordinatorShard<M>>, ErrorCode> {
        let id = partition_of::<M>(image, key).ok_or(ErrorCode::NotCoordinator)?;
        self.await_shard_at(id).await
    }

    pub(super) async fn await_shard_at(
        &self,
        id: PartitionId,
    ) -> Result<Arc<CoordinatorShard<M>>, ErrorCode> {
        if let Some(shard) = self.shard_at(id) {
            return Ok(shard);
        }
        let (broker, metadata) = (&self.broker, &self.metadata);
        if let Some(hold) = Hold::for_leader(broker, metadata, &metadata.image(), id) {
            hold.wait(broker, metadata).await;
        }
        let followed = self.followed.notified();
        let leader = metadata.image().partition(id).and_then(|it| it.leader);
        if leader == Some(broker.id) && self.shard_at(id).is_none() {
            broker.stragglers.for_shard.wait(followed).await;
        }
        self.shard_at(id).ok_or(ErrorCode::NotCoordinator)
    }

    pub(super) fn shard_at(&self, id: PartitionId) -> Option<Arc<CoordinatorShard<M>>> {
        self.shards.lock().get(&id).map(|(shard, _)| shard.clone())
    }

    pub(super) fn shard_with_index(&self, index: i32) -> Option<Arc<CoordinatorShard<M>>> {
        let topic = self.metadata.image().topic_named(M::TOPIC.name)?.id;
        self.shard_at(PartitionId { topic, index })
    }

    pub fn shards(&self) -> Vec<Arc<CoordinatorShard<M>>> {
        self.shards
            .lock()
            .values()
            .map(|(shard, _)| shard.clone())
            .collect()
    }
}

/// The partition that holds a key, if the machine's topic exists.
pub(crate) fn partition_of<M: StateMachine>(
    image: &Image,
    key: Authorized<'_, str>,
) -> Option<PartitionId> {
    let topic = image.topic_named(M::TOPIC.name)?;
    Some(PartitionId {
        topic: topic.id,
        index: M::partition_for(&key, topic.partitions.len()),
    })
}
