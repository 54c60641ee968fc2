//! The committed offsets of one group.

use std::collections::BTreeMap;

use highwater_metadata::Image;
use highwater_protocol::StrBytes;
use highwater_protocol::messages::TopicName;
use highwater_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use highwater_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};

use crate::offset_fetch::no_offset;
use crate::record::CommittedOffset;

#[derive(Default)]
pub(crate) struct Offsets {
    topics: BTreeMap<StrBytes, BTreeMap<i32, CommittedOffset>>,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    /// The number of offsets of each topic.
    pub fn items(&self) -> impl Iterator<Item = usize> {
        self.topics.values().map(BTreeMap::len)
    }

    pub fn insert(&mut self, topic: StrBytes, index: i32, offset: CommittedOffset) {
        self.topics.entry(topic).or_default().insert(index, offset);
    }

    pub fn remove(&mut self, topic: &StrBytes, index: i32) {
        if let Some(partitions) = self.topics.get_mut(topic) {
            partitions.remove(&index);
            if partitions.is_empty() {
                self.topics.remove(topic);
            }
        }
    }

    pub fn contains(&self, topic: &StrBytes, index: i32) -> bool {
        self.topics
            .get(topic)
            .is_some_and(|partitions| partitions.contains_key(&index))
    }

    /// The partitions whose offsets pass a test.
    pub fn select(
        &self,
        is_wanted: impl Fn(&StrBytes, &CommittedOffset) -> bool,
    ) -> Vec<(StrBytes, i32)> {
        let mut selected = Vec::new();
        for (topic, partitions) in &self.topics {
            let wanted = partitions
                .iter()
                .filter(|(_, offset)| is_wanted(topic, offset));
            selected.extend(wanted.map(|(index, _)| (topic.clone(), *index)));
        }
        selected
    }

    /// The partitions whose offsets belong to a topic that has been deleted.
    pub fn orphans(&self, image: &Image) -> Vec<(StrBytes, i32)> {
        let mut orphans = Vec::new();
        for (topic, partitions) in &self.topics {
            let is_live = liveness(image, topic);
            let dead = partitions.iter().filter(|(_, offset)| !is_live(offset));
            orphans.extend(dead.map(|(index, _)| (topic.clone(), *index)));
        }
        orphans
    }

    pub fn fetch(
        &self,
        image: &Image,
        wanted: OffsetFetchRequestTopics,
    ) -> OffsetFetchResponseTopics {
        let is_live = liveness(image, &wanted.name);
        let committed = self.topics.get(&wanted.name.0);
        let partitions = wanted.partition_indexes.iter().map(|index| {
            match committed.and_then(|committed| committed.get(index)) {
                Some(offset) if is_live(offset) => fetched(*index, offset),
                _ => no_offset(*index),
            }
        });
        OffsetFetchResponseTopics::default()
            .with_partitions(partitions.collect())
            .with_name(wanted.name)
    }

    pub fn fetch_all(&self, image: &Image) -> Vec<OffsetFetchResponseTopics> {
        let topics = self.topics.iter().map(|(topic, partitions)| {
            let is_live = liveness(image, topic);
            let live = partitions.iter().filter(|(_, offset)| is_live(offset));
            OffsetFetchResponseTopics::default()
                .with_name(TopicName(topic.clone()))
                .with_partitions(
                    live.map(|(index, offset)| fetched(*index, offset))
                        .collect(),
                )
        });
        topics
            .filter(|topic| !topic.partitions.is_empty())
            .collect()
    }
}

/// Tells whether an offset belongs to the topic that now has this name. Fetches ask too, because
/// an orphan whose tombstone is not yet written would make a consumer skip the new topic's start.
fn liveness(image: &Image, topic: &str) -> impl Fn(&CommittedOffset) -> bool + use<> {
    let current = image.topic_named(topic).map(|topic| topic.id);
    move |offset| current.is_some() && (offset.topic_id.is_none() || offset.topic_id == current)
}

fn fetched(index: i32, offset: &CommittedOffset) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(offset.offset)
        .with_committed_leader_epoch(offset.leader_epoch)
        .with_metadata(Some(offset.metadata.clone()))
}
