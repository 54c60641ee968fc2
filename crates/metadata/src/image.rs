//! The cluster's metadata at one version. Cloning it is cheap.

use std::ops::Bound;
use std::sync::Arc;

use highwater_protocol::features::Finalized;
use highwater_protocol::{BrokerEpoch, NodeId, PartitionId, TopicId};
use highwater_security::acl::Acls;
use highwater_security::quota::Quotas;
use imbl::OrdMap;

use crate::cluster::Cluster;
use crate::extension::Extensions;
use crate::history::History;
use crate::link_state::Links;
use crate::move_state::Moves;
use crate::quorum_state::{Recovery, Roster};
use crate::scram::ScramUsers;
use crate::{
    Broker, Change, Configs, FeatureLevel, ImageVersion, PartitionState, Record, Snapshot, Topic,
};

const MIN_ISR: &str = "min.insync.replicas";

static NO_CONFIGS: Configs = Configs::new();

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error("the change was decided at metadata version {base}, and the image is at {version}")]
    Stale {
        base: ImageVersion,
        version: ImageVersion,
    },
    #[error("a record names {0}, which does not exist")]
    Unknown(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    version: ImageVersion,
    cluster: Option<Arc<Cluster>>,
    configs: Arc<Configs>,
    brokers: OrdMap<NodeId, Arc<Broker>>,
    broker_configs: OrdMap<NodeId, Arc<Configs>>,
    topics: OrdMap<TopicId, Arc<Topic>>,
    topic_ids: OrdMap<Arc<str>, TopicId>,
    partition_count: usize,
    next_producer_id: i64,
    producers_forgotten_below: i64,
    history: History,
    extensions: Extensions,
}

impl Image {
    /// The image after `change`. Every node reaches the same verdict on a change.
    pub fn apply(&self, change: &Change) -> Result<Self, ReplayError> {
        if change.base != self.version {
            let (base, version) = (change.base, self.version);
            return Err(ReplayError::Stale { base, version });
        }
        let mut next = self.clone();
        next.version = self.version.next();
        change
            .records
            .iter()
            .try_for_each(|record| next.replay(record))?;
        Ok(next)
    }

    pub fn restore(snapshot: &Snapshot) -> Result<Self, ReplayError> {
        let mut image = Self {
            version: snapshot.version,
            ..Self::default()
        };
        snapshot
            .records
            .iter()
            .try_for_each(|record| image.replay(record))?;
        Ok(image)
    }

    /// The whole image, which only the cluster's own nodes may get.
    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = self.snapshot_for_clients();
        let extensions = self.extensions.records().into_iter();
        snapshot.records.extend(extensions.map(Record::Extension));
        snapshot
    }

    /// The image without its extensions, which every release can read.
    pub fn snapshot_for_clients(&self) -> Snapshot {
        let mut records = Vec::from_iter(self.cluster().cloned().map(Record::Founded));
        records.push(Record::ClusterConfigs(self.configs().clone()));
        records.push(Record::NextProducerId(self.next_producer_id));
        records.push(Record::ProducersForgotten(self.producers_forgotten_below));
        records.extend(self.brokers.values().cloned().map(Record::Broker));
        let live = self.broker_configs.iter();
        records.extend(live.map(|(id, configs)| Record::BrokerConfigs(*id, (**configs).clone())));
        records.extend(self.topics.values().cloned().map(Record::Topic));
        let events = self.history.events().map(|(_, event)| event.clone());
        records.push(Record::History(events.collect(), self.history.totals()));
        Snapshot {
            version: self.version,
            records,
        }
    }

    /// Applies one record and keeps the version: for drafting a change on a private copy.
    pub fn replay(&mut self, record: &Record) -> Result<(), ReplayError> {
        match record {
            Record::Founded(cluster) => self.cluster = Some(Arc::new(cluster.clone())),
            Record::ClusterConfigs(configs) => self.configs = Arc::new(configs.clone()),
            Record::Broker(broker) => {
                self.brokers.insert(broker.registration.id, broker.clone());
            }
            Record::BrokerState(id, state) => {
                let unknown = || ReplayError::Unknown(format!("broker {id}"));
                Arc::make_mut(self.brokers.get_mut(id).ok_or_else(unknown)?).state = *state;
            }
            Record::Topic(topic) => {
                self.remove_topic(topic.id);
                self.partition_count += topic.partitions.len();
                self.topic_ids.insert(topic.name.clone(), topic.id);
                self.topics.insert(topic.id, topic.clone());
            }
            Record::TopicConfigs(id, configs) => self.topic_mut(*id)?.configs = configs.clone(),
            Record::TopicDeleted(id) => {
                self.remove_topic(*id);
                self.extensions.links.unlink(*id);
            }
            Record::Partition { id, state, .. } => {
                let slot = self
                    .topic_mut(id.topic)?
                    .partitions
                    .get_mut(id.index as usize);
                *slot.ok_or_else(|| ReplayError::Unknown(format!("{id:?}")))? = state.clone();
            }
            Record::NextProducerId(next) => self.next_producer_id = *next,
            Record::ProducersForgotten(below) => self.producers_forgotten_below = *below,
            Record::BrokerConfigs(id, configs) => {
                self.broker_configs.insert(*id, Arc::new(configs.clone()));
            }
            Record::BrokerUnregistered(id) => {
                self.brokers.remove(id);
                self.broker_configs.remove(id);
                self.extensions.settings.listeners.remove(id);
            }
            Record::PartitionsAdded(id, added) => {
                self.topic_mut(*id)?.partitions.extend_from_slice(added);
                self.partition_count += added.len();
            }
            Record::History(events, totals) => self.history.extend(events, *totals),
            Record::Extension(extension) => self.extensions.replay(extension),
        }
        Ok(())
    }

    fn topic_mut(&mut self, id: TopicId) -> Result<&mut Topic, ReplayError> {
        let topic = self.topics.get_mut(&id).map(Arc::make_mut);
        topic.ok_or_else(|| ReplayError::Unknown(format!("topic {id}")))
    }

    fn remove_topic(&mut self, id: TopicId) {
        if let Some(topic) = self.topics.remove(&id) {
            self.partition_count -= topic.partitions.len();
            self.topic_ids.remove(&topic.name);
        }
    }

    pub fn version(&self) -> ImageVersion {
        self.version
    }

    /// An image that was restored from a client's snapshot always says 0.
    pub fn feature_level(&self) -> FeatureLevel {
        self.extensions.level
    }

    /// An image that was restored from a client's snapshot has none.
    pub fn acls(&self) -> &Acls {
        &self.extensions.acls
    }

    /// An image that was restored from a client's snapshot has none.
    pub fn scram_users(&self) -> &ScramUsers {
        &self.extensions.scram_users
    }

    /// An image that was restored from a client's snapshot has none.
    pub fn links(&self) -> &Links {
        &self.extensions.links
    }

    /// Absent until the controllers first change, and in a client's snapshot.
    pub fn roster(&self) -> Option<&Roster> {
        self.extensions.roster.as_deref()
    }

    /// Absent unless the quorum has been rebuilt, and in a client's snapshot.
    pub fn recovery(&self) -> Option<&Recovery> {
        self.extensions.recovery.as_deref()
    }

    /// What ApiVersions says of the features.
    pub fn finalized_features(&self) -> Finalized {
        Finalized {
            level: self.extensions.level,
            epoch: self.extensions.level_since.0 as i64,
        }
    }

    /// Absent until the first active controller has recorded the founding.
    pub fn cluster(&self) -> Option<&Cluster> {
        self.cluster.as_deref()
    }

    /// The cluster-wide defaults, under their broker setting names.
    pub fn configs(&self) -> &Configs {
        &self.configs
    }

    /// The live settings of one broker, which outrank the cluster's.
    pub fn broker_configs(&self, id: NodeId) -> &Configs {
        self.broker_configs
            .get(&id)
            .map_or(&NO_CONFIGS, |configs| configs)
    }

    /// The cluster's defaults, with the broker's own live settings in their place.
    pub fn defaults_on(&self, id: NodeId) -> Configs {
        let mut defaults = self.configs().clone();
        defaults.extend(self.broker_configs(id).clone());
        defaults
    }

    pub fn quotas(&self) -> &Quotas {
        &self.extensions.quotas
    }

    /// The settings that a consumer group has of its own.
    pub fn group_configs(&self, id: &str) -> &Configs {
        let own = self.extensions.settings.groups.get(id);
        own.map_or(&NO_CONFIGS, |configs| configs)
    }

    pub fn groups_with_configs(&self) -> impl ExactSizeIterator<Item = &Arc<str>> {
        self.extensions.settings.groups.keys()
    }

    /// A broker's live `listener.name.*` settings. Some are passwords and keys.
    pub fn listener_configs(&self, id: NodeId) -> &Configs {
        let own = self.extensions.settings.listeners.get(&id);
        own.map_or(&NO_CONFIGS, |configs| configs.expose())
    }

    /// An image that was restored from a client's snapshot has none.
    pub fn moves(&self) -> &Moves {
        &self.extensions.moves
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }

    /// Producers with lower ids may have written to a topic that is deleted.
    pub fn producers_forgotten_below(&self) -> i64 {
        self.producers_forgotten_below
    }

    pub fn broker(&self, id: NodeId) -> Option<&Broker> {
        self.brokers.get(&id).map(|broker| &**broker)
    }

    /// In id order.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values().map(|broker| &**broker)
    }

    /// The broker's epoch, if it may lead or join an ISR.
    pub fn active_epoch(&self, id: NodeId) -> Option<BrokerEpoch> {
        let broker = self.broker(id).filter(|broker| broker.is_active());
        broker.map(|broker| broker.epoch)
    }

    pub fn is_active(&self, id: NodeId) -> bool {
        self.active_epoch(id).is_some()
    }

    pub fn topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic(*self.topic_ids.get(name)?)
    }

    /// A topic whose name is `name` if `.` and `_` count as the same.
    pub fn topic_alike(&self, name: &str) -> Option<&Arc<Topic>> {
        let starts_a_name = |start: &String| {
            let later = (Bound::Included(start.as_str()), Bound::Unbounded);
            let next = self.topic_ids.range::<_, str>(later).next();
            next.is_some_and(|(name, _)| name.starts_with(start.as_str()))
        };
        // Only spellings that start an existing name are followed, so few ever are.
        let mut parts = name.split(['.', '_']);
        let mut spellings = Vec::from_iter(parts.next().map(str::to_owned));
        for part in parts {
            let both = |start| ['.', '_'].map(|mark| format!("{start}{mark}{part}"));
            let longer = spellings.into_iter().flat_map(both);
            spellings = longer.filter(starts_a_name).collect();
        }
        spellings.iter().find_map(|name| self.topic_named(name))
    }

    /// In name order.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topic_ids.values().filter_map(|id| self.topic(*id))
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Arc<PartitionState>> {
        self.topic(id.topic)?.partition(id.index)
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// The smallest ISR that may commit records. Leaders and the controller both take it
    /// from here, because the ELR is safe only while they agree. Replicas that are
    /// being added do not raise it, or copying them would stop all writes.
    pub fn min_isr(&self, topic: &Topic, partition: &PartitionState) -> usize {
        let configured = topic.configs.get(MIN_ISR).or(self.configs.get(MIN_ISR));
        let configured = configured.and_then(|value| value.parse().ok());
        configured
            .unwrap_or(1)
            .min(partition.replicas.len() - partition.adding.len())
    }
}

/// The warning for a node whose file disagrees with the cluster's minimum ISR.
pub fn overruled_minimum(in_file: usize, in_cluster: usize) -> String {
    format!(
        "this node's settings have {MIN_ISR}={in_file}, but the cluster's {in_cluster} applies; \
         change that with: kafka-configs.sh --bootstrap-server HOST:PORT --alter \
         --entity-type brokers --entity-default --add-config {MIN_ISR}={in_file}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn orders() -> Arc<Topic> {
        let replicas = vec![NodeId(1), NodeId(2)];
        Arc::new(Topic {
            id: TopicId::from_random(1),
            name: "orders".into(),
            configs: Configs::new(),
            producers_forgotten_below: 0,
            partitions: vec![Arc::new(PartitionState {
                replicas,
                ..PartitionState::default()
            })],
        })
    }

    fn after(image: &Image, record: Record) -> Image {
        let change = Change {
            base: image.version(),
            records: vec![record],
        };
        image.apply(&change).unwrap()
    }

    #[test]
    fn a_change_applies_only_to_the_image_it_was_decided_on() {
        let change = Change {
            base: ImageVersion(0),
            records: vec![Record::Topic(orders())],
        };
        let image = Image::default().apply(&change).unwrap();
        assert!(matches!(
            image.apply(&change),
            Err(ReplayError::Stale { .. })
        ));
    }

    #[test]
    fn a_snapshot_restores_the_same_image() {
        let image = after(&Image::default(), Record::Topic(orders()));
        let image = after(&image, Record::NextProducerId(1000));
        let rate = Configs::from([("leader.replication.throttled.rate".into(), "1".into())]);
        let image = after(&image, Record::BrokerConfigs(NodeId(1), rate));
        let image = after(
            &image,
            Record::PartitionsAdded(orders().id, orders().partitions.clone()),
        );
        assert_eq!(Image::restore(&image.snapshot()), Ok(image));
    }

    #[test]
    fn the_minimum_isr_is_the_topics_then_the_clusters_and_never_above_the_replicas() {
        let minimum = |image: &Image| {
            let topic = image.topic_named("orders").unwrap();
            image.min_isr(topic, &topic.partitions[0])
        };
        let set = |value: &str| Configs::from([(MIN_ISR.into(), value.into())]);

        let image = after(&Image::default(), Record::Topic(orders()));
        assert_eq!(minimum(&image), 1);
        let image = after(&image, Record::ClusterConfigs(set("3")));
        assert_eq!(minimum(&image), 2);
        let image = after(&image, Record::TopicConfigs(orders().id, set("1")));
        assert_eq!(minimum(&image), 1);
    }
}
