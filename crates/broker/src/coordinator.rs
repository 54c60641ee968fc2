//! Runs the group state machine of each offsets partition that this broker leads.
//!
//! A shard's state changes as soon as its records are in the leader's log. What keeps
//! that safe is that no answer leaves until the log, as it then stood, is committed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_groups::{GroupRecord, GroupSettings, Journal, Response, Shard, partition_for};
use highwater_host::Task;
use highwater_metadata::settings::{Settings, keys};
use highwater_metadata::{Image, OFFSETS_TOPIC};
use highwater_protocol::batch::{BatchBuilder, INFLATED_BYTES_MAX, Rules, ValidBatch, batches};
use highwater_protocol::{ErrorCode, LeaderEpoch, Offset, PartitionId};
use highwater_storage::Read;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::warn;

use crate::node::Node;
use crate::partition::{Partition, Write};

const LOAD_BYTES_PER_READ: usize = 1 << 20;
const LOAD_RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) type Groups = Shard<oneshot::Sender<Response>>;

/// A shard, and the task that loads it and runs its timers.
type Running = (Arc<Led>, Task<()>);

pub(crate) struct Coordinator {
    settings: GroupSettings,
    commit_timeout: Duration,
    led: Mutex<BTreeMap<PartitionId, Running>>,
}

/// One offsets partition, for one leader epoch.
pub(crate) struct Led {
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    commit_timeout: Duration,
    /// Before loading ends, and after leadership does, the error to answer with.
    groups: Mutex<Result<Groups, ErrorCode>>,
    /// Rung when the next deadline moves closer.
    rescheduled: Notify,
}

impl Coordinator {
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: GroupSettings {
                session_timeout_min: settings.get(&keys::GROUP_SESSION_MIN),
                session_timeout_max: settings.get(&keys::GROUP_SESSION_MAX),
                initial_rebalance_delay: settings.get(&keys::GROUP_INITIAL_REBALANCE_DELAY),
                group_size_max: settings.get(&keys::GROUP_SIZE_MAX),
                offset_metadata_bytes_max: settings.get(&keys::OFFSET_METADATA_BYTES_MAX),
            },
            commit_timeout: settings.get(&keys::OFFSETS_COMMIT_TIMEOUT),
            led: Mutex::default(),
        }
    }

    pub fn settings(&self) -> &GroupSettings {
        &self.settings
    }

    /// Starts and ends shards to match `image`, which the partitions have already applied.
    pub fn follow(&self, node: &Arc<Node>, image: &Image) {
        let partitions = image
            .topic_named(OFFSETS_TOPIC)
            .into_iter()
            .flat_map(|topic| topic.partitions());
        let led_here = partitions.filter(|(_, state)| state.leader == Some(node.id));
        let epochs: BTreeMap<_, _> = led_here
            .map(|(id, state)| (id, state.leader_epoch))
            .collect();

        let mut shards = self.led.lock();
        shards.retain(|id, (led, _)| {
            let is_current = epochs.get(id) == Some(&led.epoch);
            if !is_current {
                led.resign();
            }
            is_current
        });
        for (id, epoch) in epochs {
            if !shards.contains_key(&id)
                && let Some(partition) = node.partition(id)
            {
                let led = Arc::new(Led {
                    partition,
                    epoch,
                    commit_timeout: self.commit_timeout,
                    groups: Mutex::new(Err(ErrorCode::CoordinatorLoadInProgress)),
                    rescheduled: Notify::new(),
                });
                shards.insert(id, (led.clone(), node.host.spawn(led.run(node.clone()))));
            }
        }
    }

    pub fn resign(&self) {
        std::mem::take(&mut *self.led.lock())
            .into_values()
            .for_each(|(led, _)| led.resign());
    }

    /// The shard that holds a group.
    pub fn shard_of(&self, image: &Image, group_id: &str) -> Result<Arc<Led>, ErrorCode> {
        let id = offsets_partition(image, group_id).ok_or(ErrorCode::NotCoordinator)?;
        self.led
            .lock()
            .get(&id)
            .map(|(led, _)| led.clone())
            .ok_or(ErrorCode::NotCoordinator)
    }

    pub fn shards(&self) -> Vec<Arc<Led>> {
        self.led
            .lock()
            .values()
            .map(|(led, _)| led.clone())
            .collect()
    }
}

/// The partition that holds a group, if the offsets topic exists.
pub(crate) fn offsets_partition(image: &Image, group_id: &str) -> Option<PartitionId> {
    let topic = image.topic_named(OFFSETS_TOPIC)?;
    Some(PartitionId {
        topic: topic.id,
        index: partition_for(group_id, topic.partitions.len()),
    })
}

impl Led {
    /// Dropping the state answers the members that wait with NOT_COORDINATOR.
    fn resign(&self) {
        *self.groups.lock() = Err(ErrorCode::NotCoordinator);
    }

    /// Runs one step of the state machine, and passes on the answers that it makes due.
    pub fn step<T>(
        &self,
        node: &Node,
        image: &Image,
        step: impl FnOnce(&mut Groups, &mut dyn Journal) -> T,
    ) -> Result<T, ErrorCode> {
        let mut groups = self.groups.lock();
        let groups = groups.as_mut().map_err(|error| *error)?;
        let deadline = groups.next_deadline();
        let result = step(
            groups,
            &mut Appender {
                led: self,
                node,
                image,
            },
        );
        for (waiter, response) in groups.take_responses() {
            let _ = waiter.send(response);
        }
        if groups
            .next_deadline()
            .is_some_and(|next| deadline.is_none_or(|deadline| next < deadline))
        {
            self.rescheduled.notify_one();
        }
        Ok(result)
    }

    /// Waits until all that the shard has written so far is committed.
    pub fn committed(&self) -> impl Future<Output = Result<(), ErrorCode>> + use<> {
        let commit = self.partition.commit_of_log(self.epoch);
        let deadline = Instant::now() + self.commit_timeout;
        async move {
            commit
                .map_err(coordinator_error)?
                .wait(deadline)
                .await
                .map_err(coordinator_error)
        }
    }

    async fn run(self: Arc<Self>, node: Arc<Node>) {
        let mut groups = loop {
            match self.load(&node).await {
                Ok(groups) => break groups,
                Err(ErrorCode::KafkaStorageError) => sleep(LOAD_RETRY_INTERVAL).await,
                Err(_) => return,
            }
        };
        groups.loaded(highwater_host::now());
        {
            let mut slot = self.groups.lock();
            if matches!(*slot, Err(ErrorCode::CoordinatorLoadInProgress)) {
                *slot = Ok(groups);
            }
        }
        tokio::join!(biased; self.expire(&node), self.forget_deleted_topics(&node));
    }

    async fn expire(&self, node: &Node) {
        let expire = |groups: &mut Groups, journal: &mut dyn Journal| {
            groups.expire(highwater_host::now(), node.host.wall_clock_ms(), journal);
            groups.next_deadline()
        };
        while let Ok(deadline) = self.step(node, &node.image(), expire) {
            match deadline {
                Some(deadline) => {
                    drop(timeout_at(deadline.into(), self.rescheduled.notified()).await)
                }
                None => self.rescheduled.notified().await,
            }
        }
    }

    async fn forget_deleted_topics(&self, node: &Node) {
        let mut deletions = node.topic_deletions.subscribe();
        loop {
            let image = node.image();
            let _ = self.step(node, &image, |groups, journal| {
                groups.forget_deleted_topics(&image, journal)
            });
            let _ = deletions.changed().await;
        }
    }

    async fn load(&self, node: &Node) -> Result<Groups, ErrorCode> {
        let mut groups = Groups::new(node.coordinator.settings);
        let mut next = Offset(0);
        while let Some(read) = self
            .partition
            .read_own(self.epoch, next, LOAD_BYTES_PER_READ)?
        {
            let read = match read {
                Read::Ready(read) => read,
                Read::Cold(read) => {
                    self.partition
                        .read_disk(&node.host, move || read.run())
                        .await?
                }
            };
            next = read.next;
            let read_batches = read
                .buffers
                .iter()
                .flat_map(|buffer| batches(buffer))
                .flatten();
            for records in read_batches.filter_map(|batch| batch.records(INFLATED_BYTES_MAX).ok()) {
                for record in records.iter().flatten() {
                    if let Err(error) = groups.replay(record.key.unwrap_or_default(), record.value)
                    {
                        warn!(
                            "{}: skipping the record at offset {}: {error}",
                            self.partition, record.offset
                        );
                    }
                }
            }
        }
        Ok(groups)
    }
}

struct Appender<'a> {
    led: &'a Led,
    node: &'a Node,
    image: &'a Image,
}

impl Journal for Appender<'_> {
    fn append(&mut self, records: &[GroupRecord]) -> Result<(), ErrorCode> {
        let mut builder = BatchBuilder::new(self.node.host.wall_clock_ms());
        records
            .iter()
            .for_each(|record| builder.push(Some(&record.key), record.value.as_deref()));
        let partition = &self.led.partition;
        let rules = Rules {
            batch_bytes_max: partition.settings().batch_bytes_max,
            ..Rules::default()
        };
        let batch = ValidBatch::new(builder.finish(None), &rules, &mut 0);
        let batch = batch.map_err(|_| ErrorCode::InvalidCommitOffsetSize)?;

        let write = Write {
            batch,
            pinned_bytes: 0,
            awaits_isr: true,
            epoch: Some(self.led.epoch),
        };
        let appended = partition.append(self.image, write);
        appended
            .map(drop)
            .map_err(|refusal| coordinator_error(refusal.error_code()))
    }
}

/// Clients understand only the coordinator's own errors.
fn coordinator_error(error: ErrorCode) -> ErrorCode {
    match error {
        ErrorCode::NotEnoughReplicas | ErrorCode::RequestTimedOut => {
            ErrorCode::CoordinatorNotAvailable
        }
        _ => ErrorCode::NotCoordinator,
    }
}
