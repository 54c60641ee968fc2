//! A broker's figures on its topics, disks, errors, connections and groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_groups::Event;
use highwater_metadata::groups::Cause;
use highwater_protocol::ErrorCode;
use highwater_protocol::messages::ApiKey;

use super::Monitor;
use crate::partition::{PartitionTable, TopicTraffic};

/// What a broker's disks hold.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct StorageMetrics {
    /// The bytes of its replicas of each topic.
    pub sizes: BTreeMap<Arc<str>, u64>,
    /// For each compacted topic, the bytes of closed segments that no pass has covered.
    pub uncompacted: BTreeMap<Arc<str>, u64>,
    /// Each log directory, with the total and the usable bytes of its file system.
    pub directories: Vec<(String, u64, u64)>,
}

impl Monitor {
    /// Takes no lock that a disk can hold.
    pub fn topic_traffic(&self) -> Vec<TopicTraffic> {
        self.local_status.partitions.traffic()
    }

    pub async fn storage_metrics(&self) -> StorageMetrics {
        let partitions = &self.local_status.partitions;
        partitions.read_for_monitoring(storage_metrics).await
    }

    /// How often it has answered with each error. Each partition or other item counts.
    pub fn errors(&self) -> Vec<(ApiKey, ErrorCode, u64)> {
        let totals = self.broker.errors.totals().into_iter();
        let named = totals.filter_map(|((key, code), count)| {
            let api = ApiKey::try_from(key).ok()?;
            Some((api, ErrorCode::try_from_code(code)?, count))
        });
        named.collect()
    }

    /// The open connections of each listener, with those of other nodes.
    pub fn connections(&self) -> Vec<(String, u64)> {
        let listeners = self.broker.settings.broker_listeners.iter();
        let open = listeners.map(|it| (it.name.clone(), self.broker.connections.on(&it.name)));
        open.collect()
    }

    /// How many rebalances each cause has started, in the groups that it has coordinated.
    pub fn rebalances(&self) -> Vec<(Cause, u64)> {
        self.coordinator.rebalance_counts.by_cause().collect()
    }

    /// For the groups that it coordinates, and that have rebalanced lately.
    pub async fn rebalances_by_group(&self) -> Vec<(String, u64)> {
        let mut all = Vec::new();
        for shard in self.coordinator.groups.shards() {
            let counted = shard.long_step(Event::WholeShard, |groups, _, _| {
                groups.rebalances_by_group()
            });
            all.extend(counted.await.into_iter().flat_map(|it| it.outcome));
        }
        all
    }
}

fn storage_metrics(table: &PartitionTable) -> StorageMetrics {
    let mut metrics = StorageMetrics::default();
    for partition in table.all() {
        let topic = || partition.topic.clone();
        *metrics.sizes.entry(topic()).or_default() += partition.size();
        if let Some(bytes) = partition.uncompacted_bytes() {
            *metrics.uncompacted.entry(topic()).or_default() += bytes;
        }
    }
    for directory in &table.directories {
        if let Some((total, usable)) = directory.space() {
            let path = directory.path().display().to_string();
            metrics.directories.push((path, total, usable));
        }
    }
    metrics
}
