//! Compacts this broker's replicas, one at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::settings::keys;
use highwater_protocol::{Call, NodeId, Offset, PartitionId};
use highwater_storage::{Compacted, Compaction, Replacement, StorageError};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tracing::{error, info};

use crate::node::Node;
use crate::partition::Partition;

const BACKOFF_MIN: Duration = Duration::from_millis(10);

/// Asks another broker how far it has compacted each of these partitions.
#[derive(Serialize, Deserialize)]
pub(crate) struct CleanedUntil(Vec<PartitionId>);

impl Call for CleanedUntil {
    const KEY: i16 = 10_003;
    type Reply = Vec<Offset>;
}

impl CleanedUntil {
    pub fn answer(self, node: &Node) -> Vec<Offset> {
        let cleaned = |id| {
            node.partition(id)
                .map_or(Offset(0), |partition| partition.cleaned_until())
        };
        self.0.into_iter().map(cleaned).collect()
    }
}

pub(crate) async fn compact_logs(node: Arc<Node>) {
    let backoff = node.settings.get(&keys::CLEANER_BACKOFF).max(BACKOFF_MIN);
    while node.settings.get(&keys::CLEANER_ENABLE) {
        sleep(backoff).await;
        let mut partitions = node.all_partitions();
        partitions.retain(|partition| partition.settings().compacts);
        let cleaned_elsewhere = ask_other_replicas(&node, &partitions).await;
        for partition in partitions {
            let elsewhere = cleaned_elsewhere
                .get(&partition.id)
                .copied()
                .unwrap_or_default();
            let Some(pass) = partition.plan_compaction(node.host.wall_clock_ms(), elsewhere) else {
                continue;
            };
            match compact(&node, &partition, pass).await {
                Ok(()) => {}
                Err(error) if error.is_failed_sync() => node.signals.write_failed(error),
                // The log tells of damage itself, once.
                Err(_) if !partition.report_damage().is_empty() => {}
                Err(error) => {
                    error!("{partition}: compaction failed, and will be tried again: {error}")
                }
            }
        }
    }
}

/// How far all other replicas are compacted, for the logs with tombstones that could go.
async fn ask_other_replicas(
    node: &Node,
    partitions: &[Arc<Partition>],
) -> BTreeMap<PartitionId, Offset> {
    let (image, now_ms) = (node.image(), node.host.wall_clock_ms());
    let mut lowest = BTreeMap::new();
    let mut questions = BTreeMap::<NodeId, Vec<PartitionId>>::new();
    for partition in partitions {
        if let Some(state) = image.partition(partition.id)
            && partition.has_expired_tombstones(now_ms)
        {
            lowest.insert(partition.id, Offset(i64::MAX));
            for &peer in state.replicas.iter().filter(|&&id| id != node.id) {
                questions.entry(peer).or_default().push(partition.id);
            }
        }
    }
    for (peer, ids) in questions {
        let call = CleanedUntil(ids);
        let mut answers = node.call(peer, &call).await.unwrap_or_default().into_iter();
        for id in call.0 {
            let cleaned = answers.next().unwrap_or_default();
            lowest
                .entry(id)
                .and_modify(|lowest| *lowest = cleaned.min(*lowest));
        }
    }
    lowest
}

async fn compact(
    node: &Node,
    partition: &Arc<Partition>,
    mut pass: Compaction,
) -> Result<(), StorageError> {
    let size = partition.size();
    loop {
        let step;
        (pass, step) = node.run_blocking(pass, Compaction::step).await;
        match step? {
            Some(Compacted::Working) => {}
            Some(Compacted::Segment(replacement)) => {
                if !replace(node, partition, replacement).await? {
                    return Ok(());
                }
            }
            Some(Compacted::Finished) => {
                partition.record_compaction(&pass, node.host.wall_clock_ms());
                let (until, after) = (partition.cleaned_until(), partition.size());
                info!("{partition}: compacted up to offset {until}, from {size} bytes to {after}");
                return Ok(());
            }
            None => return Ok(()),
        }
    }
}

/// Puts a rewritten segment in place. Returns false if the log has changed under it.
pub(crate) async fn replace(
    node: &Node,
    partition: &Arc<Partition>,
    mut replacement: Box<Replacement>,
) -> Result<bool, StorageError> {
    let flush_lock = node.flush_lock.clone().lock_owned().await;
    let layout_lock = node.layout_lock.clone().lock_owned().await;
    let partition = partition.clone();
    let replacing = node.host.blocking(move || {
        let _flush_lock = flush_lock;
        let replaced = partition.replace(&mut replacement)?;
        drop(layout_lock);
        replaced.map_or(Ok(false), |others| others.remove().map(|()| true))
    });
    replacing.await
}
