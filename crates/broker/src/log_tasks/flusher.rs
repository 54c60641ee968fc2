//! Runs the syncs that `flush.messages`, `flush.ms` and new replicas call for. Whatever is written during
//! one round is served by the next, however many writes that is.
//!
//! A sync that no write waits for may take long on a sound disk. It holds up no other kind,
//! and the disk's watchdog does not see it.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use highwater_protocol::PartitionId;
use tokio::time::{Instant, timeout_at};

use crate::health::Health;
use crate::partition::{Partition, PartitionTable};
use crate::state::{BrokerContext, MetadataCache, WorkSet};

/// File systems share one journal commit among syncs that overlap.
const PARALLEL_AWAITED_SYNCS_MAX: usize = 8;
const PARALLEL_BACKGROUND_SYNCS_MAX: usize = 2;

pub(crate) struct Flusher {
    pub broker: Arc<BrokerContext>,
    pub metadata: Arc<MetadataCache>,
    pub partitions: Arc<PartitionTable>,
    pub health: Arc<Health>,
}

impl Flusher {
    pub async fn run(self: Arc<Self>) {
        let background = WorkSet::default();
        let sync_awaited_logs = async {
            loop {
                let (due, image) = (
                    self.broker.signals.syncs.take().await,
                    self.metadata.image(),
                );
                let due = due.into_iter().filter_map(|id| self.partitions.get(id));
                let (awaited, others): (Vec<_>, Vec<_>) =
                    due.partition(|partition| partition.is_sync_awaited(&image));
                others.iter().for_each(|other| background.add(other.id));
                self.sync_awaited(awaited).await;
            }
        };
        let sync_other_logs = async {
            loop {
                let due = background.take().await.into_iter();
                // A job for each log, so that a stop waits for no more than those that have begun.
                let start = |partition: Arc<Partition>| {
                    let shared = self.clone();
                    self.broker.host.blocking(move || shared.sync(&partition))
                };
                stream::iter(due.filter_map(|id| self.partitions.get(id)))
                    .for_each_concurrent(PARALLEL_BACKGROUND_SYNCS_MAX, start)
                    .await;
            }
        };
        tokio::join!(biased; sync_awaited_logs, sync_other_logs, self.keep_deadlines());
    }

    /// One timer serves every partition that has a `flush.ms`, and none runs while all are synced.
    async fn keep_deadlines(&self) {
        let mut deadlines = BTreeSet::<(Instant, PartitionId)>::new();
        loop {
            let planned = self.broker.signals.timed_syncs.take();
            deadlines.extend(match deadlines.first() {
                Some(&(next, _)) => timeout_at(next, planned).await.unwrap_or_default(),
                None => planned.await,
            });
            while let Some(&(deadline, id)) = deadlines.first()
                && deadline <= Instant::now()
            {
                deadlines.pop_first();
                if let Some(partition) = self.partitions.get(id) {
                    partition.reach_sync_deadline(deadline);
                }
            }
        }
    }

    /// Syncs the followers' logs that writes wait for, and has the others synced in the background.
    pub async fn sync_copied(self: &Arc<Self>, mut partitions: Vec<Arc<Partition>>) {
        if partitions.is_empty() {
            return;
        }
        let image = self.metadata.image();
        for other in partitions.extract_if(.., |partition| !partition.is_sync_awaited(&image)) {
            self.broker.signals.syncs.add(other.id);
        }
        self.sync_awaited(partitions).await;
    }

    async fn sync_awaited(self: &Arc<Self>, partitions: Vec<Arc<Partition>>) {
        if partitions.is_empty() {
            return;
        }
        let shares = partitions.chunks(partitions.len().div_ceil(PARALLEL_AWAITED_SYNCS_MAX));
        let start = |share: &[Arc<Partition>]| {
            let (shared, share) = (self.clone(), share.to_vec());
            self.broker.host.blocking(move || {
                for partition in share {
                    let _watched = shared.health.watch_sync();
                    shared.sync(&partition);
                }
            })
        };
        for running in shares.map(start).collect::<Vec<_>>() {
            running.await;
        }
    }

    /// Blocks.
    fn sync(&self, partition: &Partition) {
        if let Err(error) = partition.sync(&self.metadata.image()) {
            self.broker.signals.write_failed(error);
        }
    }
}
