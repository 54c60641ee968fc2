//! The offsets of one group: those that are committed, and those that wait for a transaction.

use std::collections::{BTreeMap, BTreeSet};

use highwater_metadata::Image;
use highwater_protocol::messages::TopicName;
use highwater_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use highwater_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use highwater_protocol::{ErrorCode, StrBytes};

use crate::offset_fetch::no_offset;
use crate::pending::PendingOffsets;
use crate::record::{CommittedOffset, INHERITED_EPOCH};

#[derive(Default)]
pub(crate) struct Offsets {
    topics: BTreeMap<StrBytes, BTreeMap<i32, CommittedOffset>>,
    pending: PendingOffsets,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.pending.is_empty()
    }

    /// The number of offsets of each topic, and then of those that are pending.
    pub fn items(&self) -> impl Iterator<Item = usize> {
        let committed = self.topics.values().map(BTreeMap::len);
        committed.chain([self.pending.partition_count()])
    }

    pub fn insert(&mut self, topic: StrBytes, index: i32, offset: CommittedOffset) {
        self.pending.supersede(&topic, index);
        self.topics.entry(topic).or_default().insert(index, offset);
    }

    pub fn insert_pending(
        &mut self,
        producer_id: i64,
        topic: StrBytes,
        index: i32,
        offset: CommittedOffset,
    ) {
        self.pending.insert(producer_id, topic, index, offset);
    }

    pub fn end_transaction(
        &mut self,
        producer_id: i64,
        partition: (StrBytes, i32),
        is_commit: bool,
    ) {
        if let Some(offset) = self.pending.end(producer_id, &partition, is_commit) {
            let (topic, index) = partition;
            self.topics.entry(topic).or_default().insert(index, offset);
        }
    }

    /// Removes the pending offsets too, as compaction will.
    pub fn remove(&mut self, topic: &StrBytes, index: i32) {
        self.pending.remove(topic, index);
        if let Some(partitions) = self.topics.get_mut(topic) {
            partitions.remove(&index);
            if partitions.is_empty() {
                self.topics.remove(topic);
            }
        }
    }

    pub fn contains(&self, topic: &StrBytes, index: i32) -> bool {
        let committed = self.topics.get(topic);
        committed.is_some_and(|partitions| partitions.contains_key(&index))
            || self.pending.contains(topic, index)
    }

    fn committed(&self) -> impl Iterator<Item = (&StrBytes, i32, &CommittedOffset)> {
        self.topics.iter().flat_map(|(topic, partitions)| {
            (partitions.iter()).map(move |(index, offset)| (topic, *index, offset))
        })
    }

    pub fn committed_for(&self, topic: &StrBytes, index: i32) -> Option<&CommittedOffset> {
        self.topics.get(topic)?.get(&index)
    }

    /// Whether any was committed here, and not brought by a link.
    pub fn has_own(&self) -> bool {
        let mut all = self.committed().chain(self.pending.iter());
        all.any(|(.., offset)| offset.leader_epoch != INHERITED_EPOCH)
    }

    /// When a link last brought one.
    pub fn inherited_at_ms(&self) -> Option<i64> {
        let inherited = (self.committed()).filter(|(.., it)| it.leader_epoch == INHERITED_EPOCH);
        inherited.map(|(.., offset)| offset.committed_at_ms).max()
    }

    /// Every partition that has an offset of either kind.
    pub fn partitions(&self) -> Vec<(StrBytes, i32)> {
        let all = self.committed().chain(self.pending.iter());
        let all = BTreeSet::from_iter(all.map(|(topic, index, _)| (topic.clone(), index)));
        Vec::from_iter(all)
    }

    /// The partitions whose offsets pass a test, and for which no transaction is open.
    pub fn select_stable(
        &self,
        is_wanted: impl Fn(&StrBytes, &CommittedOffset) -> bool,
    ) -> Vec<(StrBytes, i32)> {
        let wanted = self.committed().filter(|&(topic, index, offset)| {
            is_wanted(topic, offset) && !self.pending.contains(topic, index)
        });
        Vec::from_iter(wanted.map(|(topic, index, _)| (topic.clone(), index)))
    }

    /// The partitions whose offsets all belong to a topic that has been deleted. A tombstone
    /// would also remove what was committed, or is pending, for a new topic of that name.
    pub fn orphans(&self, image: &Image) -> Vec<(StrBytes, i32)> {
        let mut orphans = BTreeSet::new();
        for (topic, partitions) in &self.topics {
            let is_live = liveness(image, topic);
            let dead = partitions.iter().filter(|(_, offset)| !is_live(offset));
            orphans.extend(dead.map(|(index, _)| (topic.clone(), *index)));
        }

        let (live, dead): (Vec<_>, Vec<_>) =
            (self.pending.iter()).partition(|(topic, _, offset)| liveness(image, topic)(offset));
        for (topic, index, _) in dead {
            let committed = self.topics.get(topic);
            if committed.is_none_or(|partitions| !partitions.contains_key(&index)) {
                orphans.insert((topic.clone(), index));
            }
        }
        for (topic, index, _) in live {
            orphans.remove(&(topic.clone(), index));
        }
        Vec::from_iter(orphans)
    }

    /// Answers UNSTABLE_OFFSET_COMMIT in place of each offset that a transaction may yet change.
    pub fn withhold_unstable(&self, fetched: &mut [OffsetFetchResponseTopics]) {
        for topic in fetched {
            for partition in &mut topic.partitions {
                let index = partition.partition_index;
                if self.pending.contains(&topic.name, index) {
                    let error = ErrorCode::UnstableOffsetCommit;
                    *partition = no_offset(index).with_error_code(error.code());
                }
            }
        }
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
        .with_committed_leader_epoch(match offset.leader_epoch {
            INHERITED_EPOCH => -1,
            epoch => epoch,
        })
        .with_metadata(Some(offset.metadata.clone()))
}
