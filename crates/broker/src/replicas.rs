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
use highwater_storage::{Found, ReplicaName};
use tokio::time::timeout;
use tracing::info;

use crate::fetcher::{self, Assignment};
use crate::node::Node;
use crate::partition::{Common, Partition};

/// How soon a replica that could not be created is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// How many of a log's epochs the controller gets for comparing it with others.
const REPORTED_EPOCHS: usize = 32;

pub(crate) async fn follow_metadata(node: Arc<Node>, common: Arc<Common>) {
    let mut received = node.received.subscribe();
    let mut replicas = Replicas {
        node: node.clone(),
        common,
        settled: None,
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
            replicas.stand_down();
            let _ = received.changed().await;
            continue;
        };

        let restructuring = node.restructuring.clone().lock_owned().await;
        let applied = node.host.blocking(move || {
            let _restructuring = restructuring;
            replicas.apply(&image, epoch);
            replicas
        });
        replicas = applied.await;

        if replicas.settled.is_some() {
            let _ = received.changed().await;
        } else {
            let _ = timeout(RETRY_INTERVAL, received.changed()).await;
        }
    }
}

struct Replicas {
    node: Arc<Node>,
    common: Arc<Common>,
    /// The last image, if all of it took effect. Only what differs from it needs a look.
    settled: Option<Arc<Image>>,
    following: BTreeMap<NodeId, Assignment>,
    fetchers: BTreeMap<NodeId, (BrokerEpoch, Assignment, Task<()>)>,
    reports: BTreeMap<PartitionId, LogReport>,
}

impl Replicas {
    fn apply(&mut self, image: &Arc<Image>, epoch: BrokerEpoch) {
        let previous = self.settled.take();
        let changed = changed_partitions(&self.node, previous.as_deref(), image);

        // Removal comes first, since a new topic may need an old one's name.
        let is_assigned = |id: &PartitionId| {
            image
                .partition(*id)
                .is_some_and(|state| state.replicas.contains(&self.node.id))
        };
        let (assigned, unassigned): (Vec<_>, Vec<_>) = changed.into_iter().partition(is_assigned);
        unassigned.into_iter().for_each(|id| self.remove(id));

        let mut is_settled = true;
        for ids in assigned.chunk_by(|a, b| a.topic == b.topic) {
            let Some(topic) = image.topic(ids[0].topic) else {
                continue;
            };
            let settings = TopicSettings::resolve(
                &topic.configs,
                image.configs(),
                &self.node.settings.explicit,
            );
            for &id in ids {
                is_settled &= self.assume(image, topic, id, &settings);
            }
        }
        self.settled = is_settled.then(|| image.clone());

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
            let allowance = node.strain.allowance();
            node.all_partitions()
                .iter()
                .for_each(|partition| partition.review(image, allowance));
        }
        if image.is_active(node.id) && !node.is_ready.swap(true, Ordering::AcqRel) {
            info!("broker {} is serving", node.id);
        }
        if node.membership.record_applied(epoch, self.reports.values()) {
            node.signals.heartbeat.notify_one();
        }
    }

    /// Serves nothing while another process holds the broker's id.
    fn stand_down(&mut self) {
        self.node.is_ready.store(false, Ordering::Release);
        self.node
            .all_partitions()
            .iter()
            .for_each(|partition| partition.stand_down());
        self.node.coordinator.resign();
        self.fetchers.clear();
        self.settled = None;
    }

    /// Returns false if the replica does not exist and could not be created.
    fn assume(
        &mut self,
        image: &Image,
        topic: &Topic,
        id: PartitionId,
        settings: &TopicSettings,
    ) -> bool {
        let Some(state) = topic.partition(id.index) else {
            return true;
        };
        self.forget(id);
        let is_stale = |partition: Arc<Partition>| partition.may_have_been_unassigned(state);
        if settings.compacts && self.node.partition(id).is_some_and(is_stale) {
            self.remove(id);
        }
        let partition = self
            .node
            .partition(id)
            .or_else(|| self.create(topic, id, settings));
        let Some(partition) = partition else {
            return false;
        };
        partition.assume(image, state, image.min_isr(topic, state), settings);
        self.track(&partition, state);
        true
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
        &self,
        topic: &Topic,
        id: PartitionId,
        settings: &TopicSettings,
    ) -> Option<Arc<Partition>> {
        // Each replica holds a reference to its directory, so this finds the emptiest.
        let directory = self
            .node
            .directories
            .iter()
            .min_by_key(|directory| Arc::strong_count(directory))?;
        let created = directory.create(ReplicaName {
            topic: &topic.name,
            id,
        });
        let log = created
            .map_err(|error| self.node.signals.write_failed(error))
            .ok()?;
        let found = Found {
            id,
            topic: topic.name.to_string(),
            log,
            high_watermark: Offset(0),
            is_listed: true,
        };
        let partition = Partition::new(
            self.common.clone(),
            directory.clone(),
            found,
            settings.clone(),
        );
        self.node.partitions.write().insert(id, partition.clone());
        Some(partition)
    }

    fn remove(&mut self, id: PartitionId) {
        self.forget(id);
        let Some(partition) = self.node.partitions.write().remove(&id) else {
            return;
        };
        let removed = match partition.remove() {
            Some((log, true)) => {
                info!("{partition}: deleting the replica");
                self.node.signals.checkpoint.notify_one();
                partition.directory.delete(log, id)
            }
            Some((log, false)) => partition
                .directory
                .set_aside(log, "the cluster has no such replica on this broker"),
            None => Ok(()),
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
