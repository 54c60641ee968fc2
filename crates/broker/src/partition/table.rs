//! The partitions that have a replica here, their directories, and the two locks over them all.
//!
//! The layout lock is held to add, remove or truncate a replica, or to change its role. The flush
//! lock is held to flush logs or write a manifest. Whoever needs both takes the flush lock first.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use highwater_host::Host;
use highwater_metadata::Topic;
use highwater_protocol::{ErrorCode, PartitionId};
use highwater_storage::{LogDirectory, ManifestEntry, Replacement, StorageError};
use parking_lot::RwLock;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Partition, TopicTraffic};
use crate::security::Authorized;
use crate::state::{Round, Signals};

pub(crate) struct PartitionTable {
    pub directories: Vec<Arc<LogDirectory>>,
    host: Host,
    partitions: RwLock<BTreeMap<PartitionId, Arc<Partition>>>,
    /// Where an operator wants replicas that are not here yet. A restart forgets it, as in Kafka.
    preferred: RwLock<BTreeMap<PartitionId, Arc<LogDirectory>>>,
    /// Where replicas were before they moved to other brokers. A rollback plan names these
    /// directories, but Kafka's tool says so only after the replicas are back.
    former: RwLock<BTreeMap<PartitionId, Weak<LogDirectory>>>,
    layout_lock: Arc<Mutex<()>>,
    flush_lock: Arc<Mutex<()>>,
    /// The two locks, once [`Self::close`] has them.
    closed: OnceLock<(OwnedMutexGuard<()>, OwnedMutexGuard<()>)>,
    /// Held by [`Self::read_for_monitoring`].
    monitoring_lock: Arc<Mutex<()>>,
}

impl PartitionTable {
    pub fn new(host: Host, directories: Vec<Arc<LogDirectory>>) -> Self {
        Self {
            directories,
            host,
            partitions: RwLock::default(),
            preferred: RwLock::default(),
            former: RwLock::default(),
            layout_lock: Arc::default(),
            flush_lock: Arc::default(),
            closed: OnceLock::new(),
            monitoring_lock: Arc::default(),
        }
    }

    pub fn get(&self, id: PartitionId) -> Option<Arc<Partition>> {
        self.partitions.read().get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Partition>> {
        self.partitions.read().values().cloned().collect()
    }

    pub fn matching(&self, is_wanted: impl Fn(&Partition) -> bool) -> Vec<Arc<Partition>> {
        let partitions = self.partitions.read();
        (partitions.values().filter(|it| is_wanted(it)).cloned()).collect()
    }

    /// The replicas that have been added, used or removed since the last round of this kind.
    pub fn take_used(&self, signals: &Signals, round: Round) -> Vec<PartitionId> {
        let used = signals.used.take(round);
        for partition in used.iter().filter_map(|&id| self.get(id)) {
            partition.replica.begin_round(round);
        }
        used
    }

    /// The local replica of a partition that a request names.
    pub fn find(
        &self,
        topic: Authorized<'_, Topic>,
        index: i32,
    ) -> Result<Arc<Partition>, ErrorCode> {
        topic
            .partition(index)
            .ok_or(ErrorCode::UnknownTopicOrPartition)?;
        let topic = topic.id;
        self.get(PartitionId { topic, index })
            .ok_or(ErrorCode::NotLeaderOrFollower)
    }

    pub fn ids<C: FromIterator<PartitionId>>(&self) -> C {
        self.partitions.read().keys().copied().collect()
    }

    pub fn count(&self) -> usize {
        self.partitions.read().len()
    }

    pub fn prefer_directory(&self, id: PartitionId, directory: Arc<LogDirectory>) {
        self.preferred.write().insert(id, directory);
    }

    pub fn remember_directory(&self, partition: &Partition) {
        let directory = Arc::downgrade(&partition.directory);
        self.former.write().insert(partition.id, directory);
    }

    pub fn forget_preferences(&self, is_gone: impl Fn(PartitionId) -> bool) {
        self.preferred.write().retain(|&id, _| !is_gone(id));
        self.former.write().retain(|&id, _| !is_gone(id));
    }

    /// The directories to try for a new replica: the preferred one, its former one, and then
    /// the emptiest.
    pub fn directories_for(&self, id: PartitionId) -> Vec<&Arc<LogDirectory>> {
        let former = self.former.read().get(&id).map(Weak::as_ptr);
        let preferred = self.preferred.read();
        let is_preferred = |it| preferred.get(&id).is_some_and(|own| Arc::ptr_eq(own, it));
        // Each replica holds a reference to its directory, and so does each that is awaited.
        let mut directories = Vec::from_iter(&self.directories);
        directories.sort_by_cached_key(|&it| {
            let is_former = former == Some(Arc::as_ptr(it));
            (!is_preferred(it), !is_former, Arc::strong_count(it))
        });
        directories
    }

    pub fn insert(&self, partition: Arc<Partition>) {
        self.preferred.write().remove(&partition.id);
        self.former.write().remove(&partition.id);
        (self.partitions.write()).insert(partition.id, partition.clone());
        partition.replica.note_use();
    }

    pub fn remove(&self, id: PartitionId) -> Option<Arc<Partition>> {
        let mut partitions = self.partitions.write();
        let removed = partitions.remove(&id)?;
        let first = partitions.range(PartitionId { index: 0, ..id }..).next();
        if let Some((_, sibling)) = first.filter(|(other, _)| other.topic == id.topic) {
            sibling.traffic.inherit(&removed.traffic);
        }
        Some(removed)
    }

    pub fn traffic(&self) -> Vec<TopicTraffic> {
        let (mut topics, mut current) = (Vec::new(), None);
        for (id, partition) in self.partitions.read().iter() {
            if current.replace(id.topic) != Some(id.topic) {
                topics.push(TopicTraffic {
                    topic: partition.topic.clone(),
                    ..TopicTraffic::default()
                });
            }
            if let Some(sums) = topics.last_mut() {
                partition.traffic.add_to(sums);
            }
        }
        topics
    }

    pub async fn lock_layout(&self) -> OwnedMutexGuard<()> {
        self.layout_lock.clone().lock_owned().await
    }

    pub async fn lock_flush(&self) -> OwnedMutexGuard<()> {
        self.flush_lock.clone().lock_owned().await
    }

    pub async fn lock_flush_and_layout(&self) -> (OwnedMutexGuard<()>, OwnedMutexGuard<()>) {
        (self.lock_flush().await, self.lock_layout().await)
    }

    /// Waits for whoever holds either lock, and keeps both for good. Call it once.
    pub async fn close(&self) {
        let locks = self.lock_flush_and_layout().await;
        self.closed.get_or_init(|| locks);
    }

    /// Reads state that is behind partitions' locks, for someone who is only watching. One
    /// thread at most waits for those locks, however long a disk hangs.
    pub async fn read_for_monitoring<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let (table, monitoring_lock) = (
            self.clone(),
            self.monitoring_lock.clone().lock_owned().await,
        );
        let reading = self.host.blocking(move || {
            let _monitoring_lock = monitoring_lock;
            read(&table)
        });
        reading.await
    }

    pub fn in_directory(&self, directory: &Arc<LogDirectory>) -> Vec<Arc<Partition>> {
        self.matching(|partition| Arc::ptr_eq(&partition.directory, directory))
    }

    /// Complete only under the layout lock.
    pub fn listing(&self, directory: &Arc<LogDirectory>) -> Vec<ManifestEntry> {
        self.in_directory(directory)
            .iter()
            .filter_map(|partition| partition.listing())
            .collect()
    }

    /// Puts a rewritten segment in place. Returns false if the log has changed under it.
    pub async fn replace_segment(
        &self,
        partition: &Arc<Partition>,
        mut replacement: Box<Replacement>,
    ) -> Result<bool, StorageError> {
        let (flush_lock, layout_lock) = self.lock_flush_and_layout().await;
        let partition = partition.clone();
        let replacing = self.host.blocking(move || {
            let _flush_lock = flush_lock;
            let replaced = partition.replace(&mut replacement)?;
            drop(layout_lock);
            replaced.map_or(Ok(false), |others| others.remove().map(|()| true))
        });
        replacing.await
    }
}
