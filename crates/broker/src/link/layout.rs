//! What a broker of a link's source says of its cluster's brokers, topics and leaders.

use std::collections::BTreeMap;

use highwater_metadata::Image;
use highwater_protocol::messages::MetadataResponse;
use highwater_protocol::{Endpoint, ErrorCode, LeaderEpoch, TopicId};

use super::Trouble;
use super::errors::answered;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SourceLeader {
    pub address: Endpoint,
    pub epoch: LeaderEpoch,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct TopicLayout {
    pub id: Option<TopicId>,
    pub is_internal: bool,
    pub replication_factor: i16,
    pub leaders: Vec<Option<SourceLeader>>,
}

impl TopicLayout {
    /// False only if it is known to be another topic than the one that had `id`.
    pub fn may_be(&self, id: Option<TopicId>) -> bool {
        id.is_none() || self.id.is_none() || self.id == id
    }

    /// Whether it may know of an election or a partition since the leaders had these epochs.
    pub fn may_be_later_than(&self, epochs: &[LeaderEpoch]) -> bool {
        let mut pairs = self.leaders.iter().zip(epochs);
        self.leaders.len() > epochs.len()
            || pairs.any(|(leader, &epoch)| leader.as_ref().is_none_or(|it| it.epoch > epoch))
    }
}

#[derive(Default)]
pub(super) struct Layout {
    pub cluster_id: String,
    pub brokers: Vec<Endpoint>,
    pub topics: BTreeMap<String, TopicLayout>,
    errors: BTreeMap<String, i16>,
}

impl Layout {
    pub fn of(response: MetadataResponse) -> Self {
        let brokers = BTreeMap::from_iter(response.brokers.iter().filter_map(|broker| {
            let (host, port) = (broker.host.to_string(), broker.port.try_into().ok()?);
            Some((broker.node_id, Endpoint { host, port }))
        }));
        let mut layout = Self {
            cluster_id: response.cluster_id.unwrap_or_default().to_string(),
            brokers: brokers.values().cloned().collect(),
            ..Self::default()
        };
        for mut topic in response.topics {
            let name = topic.name.unwrap_or_default().to_string();
            if topic.error_code != 0 || topic.partitions.is_empty() {
                layout.errors.insert(name, topic.error_code);
                continue;
            }
            topic.partitions.sort_by_key(|it| it.partition_index);
            let leaders = topic.partitions.iter().map(|partition| {
                Some(SourceLeader {
                    address: brokers.get(&partition.leader_id)?.clone(),
                    epoch: LeaderEpoch::from_wire(partition.leader_epoch)?,
                })
            });
            // A partition that is being moved has more.
            let replicas = topic.partitions.iter().map(|it| it.replica_nodes.len());
            let found = TopicLayout {
                id: Some(TopicId(topic.topic_id)).filter(|id| !id.0.is_nil()),
                is_internal: topic.is_internal,
                replication_factor: replicas.min().unwrap_or(1).try_into().unwrap_or(i16::MAX),
                leaders: leaders.collect(),
            };
            layout.topics.insert(name, found);
        }
        layout
    }

    /// Fails if this is the cluster of `image`. The id alone does not show that, since it can be
    /// configured, and a cluster that takes another's place may keep it.
    pub fn check_is_other_than(&self, image: &Image) -> Result<(), Trouble> {
        let has_our_id = image.cluster().is_some_and(|it| it.id == self.cluster_id);
        let mut listeners = image.brokers().flat_map(|it| &it.registration.listeners);
        match listeners.find(|(_, ours)| has_our_id && self.brokers.contains(ours)) {
            Some((_, ours)) => Err(format!(
                "the source is this cluster itself, with its broker at {ours}; --from names the cluster to copy from, and --bootstrap-server the one to copy to"
            )),
            None => Ok(()),
        }
    }

    pub fn topic(&self, name: &str) -> Result<&TopicLayout, Trouble> {
        let missing = ErrorCode::UnknownTopicOrPartition.code();
        self.topics
            .get(name)
            .ok_or_else(|| match self.errors.get(name) {
                Some(&code) if code != missing && code != 0 => answered(code),
                _ => "the source does not have the topic".to_owned(),
            })
    }

    pub fn leader(&self, name: &str, index: i32) -> Result<&SourceLeader, Trouble> {
        let leader = self.topic(name)?.leaders.get(index as usize);
        (leader.and_then(Option::as_ref))
            .ok_or_else(|| "the partition has no leader on the source".to_owned())
    }
}
