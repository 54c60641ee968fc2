//! Makes the local replicas match the metadata: creates and removes them, gives them
//! their roles, and keeps a fetcher running for each leader that they follow.

mod delta;
mod local_replicas;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use highwater_metadata::control::LogReport;
use highwater_metadata::settings::{Throttles, TopicSettings, WriteSettings};
use highwater_metadata::{Image, PartitionState, Topic};
use highwater_protocol::{BrokerEpoch, PartitionId};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use crate::controller_client::ControllerClient;
use crate::coordinator::Coordinator;
use crate::error::FatalError;
use crate::partition::{Partition, PartitionTable};
use crate::quotas::ClientQuotas;
use crate::replication::FetcherManager;
use crate::rollback_guard::RollbackGuard;
use crate::state::{BrokerContext, MetadataCache, ReplicationQuotas};
use delta::changed_partitions;

pub(crate) use local_replicas::LocalReplicas;

/// How soon the replicas that could not be created are tried again, at first and at last.
const RETRY_PAUSE_MIN: Duration = Duration::from_millis(500);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(16);

/// How many of a log's epochs the controller gets for comparing it with others.
const REPORTED_EPOCHS: usize = 32;

pub(crate) struct MetadataPublisher {
    broker: Arc<BrokerContext>,
    metadata: Arc<MetadataCache>,
    partitions: Arc<PartitionTable>,
    rollback_guard: Arc<RollbackGuard>,
    quotas: Arc<ReplicationQuotas>,
    client_quotas: Arc<ClientQuotas>,
    controller: Arc<ControllerClient>,
    coordinator: Arc<Coordinator>,
    replicas: LocalReplicas,
    fetchers: FetcherManager,
    /// The last image. Only what differs from it needs a look.
    settled: Option<Arc<Image>>,
    retry_at: Instant,
    retry_pause: Duration,
    /// The replicas in doubt that their leaders' logs would cut.
    displaced: BTreeSet<PartitionId>,
    reports: BTreeMap<PartitionId, LogReport>,
}

impl MetadataPublisher {
    pub fn new(
        replicas: LocalReplicas,
        fetchers: FetcherManager,
        metadata: Arc<MetadataCache>,
        quotas: Arc<ReplicationQuotas>,
        client_quotas: Arc<ClientQuotas>,
        controller: Arc<ControllerClient>,
        coordinator: Arc<Coordinator>,
    ) -> Self {
        Self {
            broker: replicas.broker.clone(),
            metadata,
            partitions: replicas.partitions.clone(),
            rollback_guard: replicas.rollback_guard.clone(),
            quotas,
            client_quotas,
            controller,
            coordinator,
            replicas,
            fetchers,
            settled: None,
            retry_at: Instant::now(),
            retry_pause: RETRY_PAUSE_MIN,
            displaced: BTreeSet::new(),
            reports: BTreeMap::new(),
        }
    }

    pub async fn run(mut self) {
        let broker = self.broker.clone();
        let mut received = self.metadata.received.subscribe();
        loop {
            // Older metadata is about the broker's previous process, and may name it leader.
            let image = received.borrow_and_update().clone();
            let me = image
                .broker(broker.id)
                .filter(|me| me.registration.incarnation == broker.incarnation);
            let Some(epoch) = me.map(|me| me.epoch) else {
                self.stop_replicas();
                let _ = received.changed().await;
                continue;
            };

            if !self
                .rollback_guard
                .seen
                .lock()
                .is_continued_by(&image, broker.id)
            {
                return broker.signals.fail(FatalError::MetadataWentBack);
            }

            let layout_lock = self.partitions.lock_layout().await;
            let applied = broker.host.blocking(move || {
                let _layout_lock = layout_lock;
                self.apply(&image, epoch);
                self
            });
            self = applied.await;

            tokio::select! {
                biased;
                _ = received.changed() => {}
                displaced = broker.signals.displaced.take() => self.displaced = displaced,
                () = sleep_until(self.retry_at), if !self.replicas.missing.is_empty() => {}
            }
        }
    }

    fn apply(&mut self, image: &Arc<Image>, epoch: BrokerEpoch) {
        let previous = self.settled.take();
        let is_first = previous.is_none();
        let (me, host) = (self.broker.id, &self.broker.host);
        let defaults = image.defaults_on(me);
        let comparable = previous
            .as_deref()
            .filter(|it| it.defaults_on(me) == defaults);
        let mut changed = changed_partitions(&self.partitions, comparable, image);
        if let Some(previous) = &previous {
            self.broker.suspects.note_stops(previous, image);
            self.broker
                .stragglers
                .note_resignations(me, previous, image, &changed);
        }
        if (previous.as_ref())
            .is_none_or(|it| it.listener_configs(me) != image.listener_configs(me))
        {
            self.broker
                .certificates
                .follow(host, image.listener_configs(me));
        }
        let is_retry = self.replicas.missing.is_empty() || Instant::now() >= self.retry_at;
        if is_retry || is_first {
            changed.extend(&self.replicas.missing);
        }
        changed.extend(self.set_aside_displaced(image));
        self.rollback_guard
            .seen
            .lock()
            .advance(image, self.broker.id);

        // Removal comes first, since a new topic may need an old one's name.
        let is_assigned = |id: &PartitionId| {
            image
                .partition(*id)
                .is_some_and(|state| state.replicas.contains(&self.broker.id))
        };
        let (assigned, unassigned): (Vec<_>, Vec<_>) = changed.into_iter().partition(is_assigned);
        unassigned.into_iter().for_each(|id| self.remove(image, id));

        let count_before = self.partitions.count();
        for ids in assigned.chunk_by(|a, b| a.topic == b.topic) {
            let Some(topic) = image.topic(ids[0].topic) else {
                continue;
            };
            let mut settings =
                TopicSettings::resolve(&topic.configs, &defaults, &self.broker.settings.explicit);
            let seen = &self.rollback_guard.seen;
            if seen.lock().ease_retention(topic.id, &mut settings) && is_first {
                warn!(
                    "{}: the restored metadata would remove records that later settings kept; those hold until the topic's retention is changed",
                    topic.name
                );
            }
            let file = &self.broker.settings.explicit;
            let writes = WriteSettings::resolve(&topic.configs, &defaults, file);
            for &id in ids {
                self.apply_metadata(image, topic, id, &settings, writes);
            }
        }
        self.settled = Some(image.clone());
        if is_retry {
            self.plan_retry();
        }
        self.rollback_guard.seen.lock().prune();
        // A new replica takes no record before a kill would leave proof of whose it is.
        if self.partitions.count() > count_before {
            self.rollback_guard.note();
        }

        let own = image.broker_configs(self.broker.id);
        let throttles = Throttles::resolve(own, image.configs(), &self.broker.settings.explicit);
        self.quotas.leader.set_rates(throttles.leader, image);
        self.quotas.follower.set_rates(throttles.follower, image);
        self.client_quotas.follow(&self.broker.settings, image);
        let shown = self.metadata.applied.send_replace(image.clone());
        self.coordinator.follow(image);
        if shown.topics().any(|topic| image.topic(topic.id).is_none()) {
            self.metadata.topic_deletions.send_replace(());
            (self.partitions).forget_preferences(|id| image.topic(id.topic).is_none());
        }
        self.fetchers.start_and_stop(epoch);
        if previous.is_none_or(|previous| !previous.brokers().eq(image.brokers())) {
            let extra_stall_time = self.broker.disk_latency.extra_stall_time();
            for partition in self.partitions.all() {
                partition.check_isr(image, extra_stall_time);
            }
        }
        if image.is_active(self.broker.id) && !self.broker.is_ready.swap(true, Ordering::AcqRel) {
            info!("broker {} is serving", self.broker.id);
        }
        if self
            .controller
            .membership
            .record_applied(epoch, self.reports.values())
        {
            self.broker.signals.heartbeat.notify_one();
        }
        if is_first
            && self
                .partitions
                .directories
                .iter()
                .any(|directory| directory.has_trash())
        {
            self.broker.signals.checkpoint.notify_one();
        }
    }

    fn plan_retry(&mut self) {
        if self.replicas.missing.is_empty() {
            self.retry_pause = RETRY_PAUSE_MIN;
        } else {
            self.retry_at = Instant::now() + self.retry_pause;
            self.retry_pause = RETRY_PAUSE_MAX.min(2 * self.retry_pause);
        }
    }

    /// Returns the partitions that need a new replica.
    fn set_aside_displaced(&mut self, image: &Image) -> BTreeSet<PartitionId> {
        let mut displaced = std::mem::take(&mut self.displaced);
        let me = self.broker.id;
        displaced.retain(|&id| {
            self.rollback_guard.seen.lock().is_in_doubt(id)
                && image
                    .partition(id)
                    .is_some_and(|state| !state.isr.contains(&me))
        });
        for &id in &displaced {
            self.remove(image, id);
            // They would go on with the replica that is gone.
            self.fetchers.stop_all();
        }
        displaced
    }

    /// Serves nothing while another process holds the broker's id.
    fn stop_replicas(&mut self) {
        self.broker.is_ready.store(false, Ordering::Release);
        self.partitions
            .all()
            .iter()
            .for_each(|partition| partition.stop_replica());
        self.coordinator.resign();
        self.fetchers.stop_all();
        self.settled = None;
    }

    fn apply_metadata(
        &mut self,
        image: &Image,
        topic: &Topic,
        id: PartitionId,
        settings: &TopicSettings,
        writes: WriteSettings,
    ) {
        let Some(state) = topic.partition(id.index) else {
            return;
        };
        self.forget(id);
        let is_stale = |partition: Arc<Partition>| partition.may_have_been_unassigned(state);
        if settings.compacts && self.partitions.get(id).is_some_and(is_stale) {
            self.remove(image, id);
        }
        let partition = self
            .partitions
            .get(id)
            .or_else(|| self.replicas.create(topic, id, settings));
        let Some(partition) = partition else {
            return;
        };
        partition.set_write_settings(writes);
        partition.apply_metadata(image, state, image.min_isr(topic, state), settings);
        self.track(&partition, state);

        // A log with epochs that the metadata has yet to reach would lose a comparison of logs.
        let is_in_sync = state.isr.contains(&self.broker.id)
            && partition
                .latest_epochs(1)
                .iter()
                .all(|last| last.epoch <= state.leader_epoch);
        self.rollback_guard.seen.lock().place(id, is_in_sync);
    }

    fn track(&mut self, partition: &Partition, state: &PartitionState) {
        let (id, leader_epoch) = (partition.id, state.leader_epoch);
        if let Some(leader) = state.leader.filter(|&leader| leader != self.broker.id) {
            self.fetchers.add_partition(id, leader, leader_epoch);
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
        self.fetchers.remove_partition(id);
    }

    fn remove(&mut self, image: &Image, id: PartitionId) {
        self.forget(id);
        self.replicas.remove(image, id);
    }
}
