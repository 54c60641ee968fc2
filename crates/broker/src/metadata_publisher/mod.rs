//! Makes the local replicas match the metadata: creates and removes them, gives them
//! their roles, and keeps a fetcher running for each leader that they follow.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use highwater_host::Task;
use highwater_metadata::control::LogReport;
use highwater_metadata::settings::{Throttles, TopicSettings};
use highwater_metadata::{Image, PartitionState, Topic};
use highwater_protocol::{BrokerEpoch, NodeId, Offset, PartitionId};
use highwater_storage::{Log, LogDirectory, OpenedReplica, ReplicaName};
use tokio::time::{Instant, sleep_until};
use tracing::{error, info, warn};

use crate::node::Node;
use crate::partition::{Partition, PartitionContext};
use crate::replication::fetcher::{self, Assignment};
use crate::{FatalError, rollback_guard};

/// How soon the replicas that could not be created are tried again, at first and at last.
const RETRY_PAUSE_MIN: Duration = Duration::from_millis(500);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(16);

/// How many of a log's epochs the controller gets for comparing it with others.
const REPORTED_EPOCHS: usize = 32;

pub(crate) async fn follow_metadata(node: Arc<Node>, context: Arc<PartitionContext>) {
    let mut received = node.received.subscribe();
    let mut replicas = Replicas {
        node: node.clone(),
        context,
        settled: None,
        missing: BTreeSet::new(),
        retry_at: Instant::now(),
        retry_pause: RETRY_PAUSE_MIN,
        displaced: BTreeSet::new(),
        following: BTreeMap::new(),
        fetchers: BTreeMap::new(),
        reports: BTreeMap::new(),
    };
    loop {
        // Older metadata is about the broker's previous process, and may name it leader.
        let image = received.borrow_and_update().clone();
        let me = image
            .broker(node.id)
            .filter(|me| me.registration.incarnation == node.incarnation);
        let Some(epoch) = me.map(|me| me.epoch) else {
            replicas.stop_replicas();
            let _ = received.changed().await;
            continue;
        };

        if !node.membership.seen.lock().is_continued_by(&image, node.id) {
            return node.signals.fail(FatalError::MetadataWentBack);
        }

        let layout_lock = node.layout_lock.clone().lock_owned().await;
        let applied = node.host.blocking(move || {
            let _layout_lock = layout_lock;
            replicas.apply(&image, epoch);
            replicas
        });
        replicas = applied.await;

        tokio::select! {
            biased;
            _ = received.changed() => {}
            displaced = node.signals.displaced.take() => replicas.displaced = displaced,
            () = sleep_until(replicas.retry_at), if !replicas.missing.is_empty() => {}
        }
    }
}

struct Replicas {
    node: Arc<Node>,
    context: Arc<PartitionContext>,
    /// The last image. Only what differs from it needs a look.
    settled: Option<Arc<Image>>,
    /// The replicas that could not be created. They count as damaged, so the controller
    /// does without them and the broker's other replicas are left in peace.
    missing: BTreeSet<PartitionId>,
    retry_at: Instant,
    retry_pause: Duration,
    /// The replicas in doubt that their leaders' logs would cut.
    displaced: BTreeSet<PartitionId>,
    following: BTreeMap<NodeId, Assignment>,
    fetchers: BTreeMap<NodeId, (BrokerEpoch, Assignment, Task<()>)>,
    reports: BTreeMap<PartitionId, LogReport>,
}

impl Replicas {
    fn apply(&mut self, image: &Arc<Image>, epoch: BrokerEpoch) {
        let previous = self.settled.take();
        let is_first = previous.is_none();
        let mut changed = changed_partitions(&self.node, previous.as_deref(), image);
        let is_retry = self.missing.is_empty() || Instant::now() >= self.retry_at;
        if is_retry || is_first {
            changed.extend(&self.missing);
        }
        changed.extend(self.set_aside_displaced(image));
        self.node
            .membership
            .seen
            .lock()
            .advance(image, self.node.id);

        // Removal comes first, since a new topic may need an old one's name.
        let is_assigned = |id: &PartitionId| {
            image
                .partition(*id)
                .is_some_and(|state| state.replicas.contains(&self.node.id))
        };
        let (assigned, unassigned): (Vec<_>, Vec<_>) = changed.into_iter().partition(is_assigned);
        unassigned.into_iter().for_each(|id| self.remove(image, id));

        let count_before = self.node.partitions.read().len();
        for ids in assigned.chunk_by(|a, b| a.topic == b.topic) {
            let Some(topic) = image.topic(ids[0].topic) else {
                continue;
            };
            let mut settings = TopicSettings::resolve(
                &topic.configs,
                image.configs(),
                &self.node.settings.explicit,
            );
            let seen = &self.node.membership.seen;
            if seen.lock().ease_retention(topic.id, &mut settings) && is_first {
                warn!(
                    "{}: the restored metadata would remove records that later settings kept; those hold until the topic's retention is changed",
                    topic.name
                );
            }
            for &id in ids {
                self.apply_metadata(image, topic, id, &settings);
            }
        }
        self.settled = Some(image.clone());
        if is_retry {
            self.plan_retry();
        }
        self.node.membership.seen.lock().prune();
        // A new replica takes no record before a kill would leave proof of whose it is.
        if self.node.partitions.read().len() > count_before {
            rollback_guard::note(&self.node);
        }

        let node = self.node.clone();
        let own = image.broker_configs(node.id);
        let throttles = Throttles::resolve(own, image.configs(), &node.settings.explicit);
        node.leader_throttle.set_rate(throttles.leader);
        node.follower_throttle.set_rate(throttles.follower);
        let shown = node.applied.send_replace(image.clone());
        node.coordinator.follow(&node, image);
        if shown.topics().any(|topic| image.topic(topic.id).is_none()) {
            node.topic_deletions.send_replace(());
        }
        self.run_fetchers(epoch);
        if previous.is_none_or(|previous| !previous.brokers().eq(image.brokers())) {
            let extra_stall_time = node.disk_latency.extra_stall_time();
            node.all_partitions()
                .iter()
                .for_each(|partition| partition.check_isr(image, extra_stall_time));
        }
        if image.is_active(node.id) && !node.is_ready.swap(true, Ordering::AcqRel) {
            info!("broker {} is serving", node.id);
        }
        if node.membership.record_applied(epoch, self.reports.values()) {
            node.signals.heartbeat.notify_one();
        }
        if is_first
            && node
                .directories
                .iter()
                .any(|directory| directory.has_trash())
        {
            node.signals.checkpoint.notify_one();
        }
    }

    fn plan_retry(&mut self) {
        if self.missing.is_empty() {
            self.retry_pause = RETRY_PAUSE_MIN;
        } else {
            self.retry_at = Instant::now() + self.retry_pause;
            self.retry_pause = RETRY_PAUSE_MAX.min(2 * self.retry_pause);
        }
    }

    /// Returns the partitions that need a new replica.
    fn set_aside_displaced(&mut self, image: &Image) -> BTreeSet<PartitionId> {
        let mut displaced = std::mem::take(&mut self.displaced);
        let me = self.node.id;
        displaced.retain(|&id| {
            self.node.membership.seen.lock().is_in_doubt(id)
                && image
                    .partition(id)
                    .is_some_and(|state| !state.isr.contains(&me))
        });
        for &id in &displaced {
            self.remove(image, id);
            // They would go on with the replica that is gone.
            self.fetchers.clear();
        }
        displaced
    }

    /// Serves nothing while another process holds the broker's id.
    fn stop_replicas(&mut self) {
        self.node.is_ready.store(false, Ordering::Release);
        self.node
            .all_partitions()
            .iter()
            .for_each(|partition| partition.stop_replica());
        self.node.coordinator.resign();
        self.fetchers.clear();
        self.settled = None;
    }

    fn apply_metadata(
        &mut self,
        image: &Image,
        topic: &Topic,
        id: PartitionId,
        settings: &TopicSettings,
    ) {
        let Some(state) = topic.partition(id.index) else {
            return;
        };
        self.forget(id);
        let is_stale = |partition: Arc<Partition>| partition.may_have_been_unassigned(state);
        if settings.compacts && self.node.partition(id).is_some_and(is_stale) {
            self.remove(image, id);
        }
        let partition = self
            .node
            .partition(id)
            .or_else(|| self.create(topic, id, settings));
        let Some(partition) = partition else {
            return;
        };
        partition.apply_metadata(image, state, image.min_isr(topic, state), settings);
        self.track(&partition, state);

        // A log with epochs that the metadata has yet to reach would lose a comparison of logs.
        let is_in_sync = state.isr.contains(&self.node.id)
            && partition
                .latest_epochs(1)
                .iter()
                .all(|last| last.epoch <= state.leader_epoch);
        self.node.membership.seen.lock().place(id, is_in_sync);
    }

    fn track(&mut self, partition: &Partition, state: &PartitionState) {
        let (id, leader_epoch) = (partition.id, state.leader_epoch);
        if let Some(leader) = state.leader.filter(|&leader| leader != self.node.id) {
            self.following
                .entry(leader)
                .or_default()
                .insert(id, leader_epoch);
        }
        if state.leader.is_none() {
            let epochs = partition.latest_epochs(REPORTED_EPOCHS);
            self.reports.insert(
                id,
                LogReport {
                    partition: id,
                    leader_epoch,
                    epochs,
                },
            );
        }
    }

    fn forget(&mut self, id: PartitionId) {
        self.reports.remove(&id);
        for assignment in self.following.values_mut() {
            assignment.remove(&id);
        }
    }

    fn create(
        &mut self,
        topic: &Topic,
        id: PartitionId,
        settings: &TopicSettings,
    ) -> Option<Arc<Partition>> {
        let (directory, log) = match self.create_log(topic, id) {
            Ok(created) => created,
            Err(cause) => {
                if self.missing.insert(id) {
                    error!(
                        "{}-{}: cannot create the replica, and will try again: {cause}",
                        topic.name, id.index
                    );
                    self.node.signals.set_damaged(id, true);
                }
                return None;
            }
        };
        self.missing.remove(&id);
        let found = OpenedReplica {
            id,
            topic: topic.name.to_string(),
            log,
            high_watermark: Offset(0),
            is_listed: true,
        };
        let partition = Partition::new(self.context.clone(), directory, found, settings.clone());
        self.node.partitions.write().insert(id, partition.clone());
        Some(partition)
    }

    /// Tries each directory, the emptiest first.
    fn create_log(
        &self,
        topic: &Topic,
        id: PartitionId,
    ) -> Result<(Arc<LogDirectory>, Log), String> {
        let mut cause = "a disk is full".to_owned();
        // It would use up the room that deleting needs.
        if self.node.signals.cannot_write() {
            return Err(cause);
        }
        // Each replica holds a reference to its directory.
        let mut directories: Vec<_> = self.node.directories.iter().collect();
        directories.sort_by_cached_key(|directory| Arc::strong_count(directory));
        for directory in directories {
            match directory.create(ReplicaName {
                topic: &topic.name,
                id,
            }) {
                Ok(log) => return Ok((directory.clone(), log)),
                Err(error) if error.is_failed_sync() => self.node.signals.write_failed(error),
                Err(error) => cause = error.to_string(),
            }
        }
        Err(cause)
    }

    /// Deletes the replica if there is proof that it may, and otherwise sets it aside.
    fn remove(&mut self, image: &Image, id: PartitionId) {
        self.forget(id);
        if self.missing.remove(&id) {
            self.node.signals.set_damaged(id, false);
        }
        let Some(partition) = self.node.partitions.write().remove(&id) else {
            return;
        };
        let Some((log, was_placed)) = partition.remove() else {
            return;
        };

        let mut seen = self.node.membership.seen.lock();
        let is_proved = seen.proves_removal(image, id)
            || (was_placed
                && seen.history_proves_removal(image, self.node.id, id, &partition.topic));
        let doubt = if seen.is_in_doubt(id) {
            "the controllers' metadata went back to a time before some of its records"
        } else {
            "the cluster has no such replica on this broker, and nothing shows that it was deleted or moved"
        };
        seen.forget(id);
        drop(seen);

        self.node.signals.checkpoint.notify_one();
        let removed = if is_proved {
            info!("{partition}: deleting the replica");
            partition.directory.delete(log, id)
        } else {
            partition.directory.set_aside(log, doubt)
        };
        if let Err(error) = removed {
            self.node.signals.write_failed(error);
        }
    }

    /// A fetcher whose partitions change starts over, which also ends its long poll.
    fn run_fetchers(&mut self, epoch: BrokerEpoch) {
        self.following
            .retain(|_, assignment| !assignment.is_empty());
        self.fetchers.retain(|leader, (started_in, assignment, _)| {
            *started_in == epoch && self.following.get(leader) == Some(assignment)
        });
        for (&leader, assignment) in &self.following {
            self.fetchers.entry(leader).or_insert_with(|| {
                let task = fetcher::start(self.node.clone(), leader, epoch, assignment.clone());
                (epoch, assignment.clone(), task)
            });
        }
    }
}

/// The partitions, here or in `image`, that may differ from how they were in `previous`.
fn changed_partitions(
    node: &Node,
    previous: Option<&Image>,
    image: &Image,
) -> BTreeSet<PartitionId> {
    let ids = |topic: &Arc<Topic>| topic.partitions().map(|(id, _)| id).collect::<Vec<_>>();
    let Some(previous) = previous.filter(|previous| previous.configs() == image.configs()) else {
        let local = node.partitions.read();
        return image
            .topics()
            .flat_map(ids)
            .chain(local.keys().copied())
            .collect();
    };

    let deleted = previous
        .topics()
        .filter(|topic| image.topic(topic.id).is_none());
    let mut changed: BTreeSet<_> = deleted.flat_map(ids).collect();
    for topic in image.topics() {
        match previous.topic(topic.id) {
            Some(before) if Arc::ptr_eq(before, topic) => {}
            Some(before) if before.configs == topic.configs => {
                let differing = topic
                    .partitions()
                    .filter(|(id, state)| before.partition(id.index) != Some(state));
                changed.extend(differing.map(|(id, _)| id));
            }
            _ => changed.extend(ids(topic)),
        }
    }
    changed
}
