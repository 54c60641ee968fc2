//! Finds what differs between two images.

use std::collections::BTreeSet;
use std::sync::Arc;

use highwater_metadata::{Image, Topic};
use highwater_protocol::PartitionId;

use crate::partition::PartitionTable;

/// The partitions, here or in `image`, that may differ from how they were in `previous`.
pub(super) fn changed_partitions(
    partitions: &PartitionTable,
    previous: Option<&Image>,
    image: &Image,
) -> BTreeSet<PartitionId> {
    let ids = |topic: &Arc<Topic>| topic.partitions().map(|(id, _)| id).collect::<Vec<_>>();
    let Some(previous) = previous.filter(|previous| previous.configs() == image.configs()) else {
        let local: Vec<_> = partitions.ids();
        return image.topics().flat_map(ids).chain(local).collect();
    };

    let deleted = previous
        .topics()
        .filter(|topic| image.topic(topic.id).is_none());
    let mut changed: BTreeSet<_> = deleted.flat_map(ids).collect();
    for topic in image.topics() {
        let [was_linked, is_linked] =
            [previous, image].map(|it| it.links().topic(topic.id).is_some());
        match previous.topic(topic.id).filter(|_| was_linked == is_linked) {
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

#[cfg(test)]
mod tests {
    use highwater_host::Host;
    use highwater_metadata::{Configs, PartitionState, Record};
    use highwater_protocol::{NodeId, TopicId};

    use super::*;

    fn id(topic: u128, index: i32) -> PartitionId {
        let topic = TopicId::from_random(topic);
        PartitionId { topic, index }
    }

    /// What `record` changes among topics 1 and 2, which have two partitions each.
    fn changed_by(record: Record) -> BTreeSet<PartitionId> {
        let mut before = Image::default();
        for number in [1, 2] {
            let topic = Topic {
                id: TopicId::from_random(number),
                name: number.to_string().into(),
                configs: Configs::new(),
                partitions: vec![Arc::default(); 2],
                producers_forgotten_below: 0,
            };
            before.replay(&Record::Topic(Arc::new(topic))).unwrap();
        }
        let mut after = before.clone();
        after.replay(&record).unwrap();
        let partitions = PartitionTable::new(Host::on_current_runtime(), Vec::new());
        changed_partitions(&partitions, Some(&before), &after)
    }

    #[tokio::test]
    async fn a_change_to_no_topic_touches_no_partition() {
        assert!(changed_by(Record::NextProducerId(1000)).is_empty());
    }

    #[tokio::test]
    async fn a_new_leader_or_partition_touches_that_partition_alone() {
        let state = Arc::new(PartitionState {
            leader: Some(NodeId(1)),
            ..PartitionState::default()
        });
        let added = Record::PartitionsAdded(id(1, 0).topic, vec![state.clone()]);
        let elected = Record::Partition {
            id: id(1, 1),
            state,
            election: None,
        };
        assert_eq!(changed_by(elected), BTreeSet::from([id(1, 1)]));
        assert_eq!(changed_by(added), BTreeSet::from([id(1, 2)]));
    }

    #[tokio::test]
    async fn settings_and_deletions_touch_every_partition_that_they_apply_to() {
        let configs = Configs::from([("retention.ms".into(), "1".into())]);
        let (topic, whole) = (id(1, 0).topic, BTreeSet::from([id(1, 0), id(1, 1)]));
        assert_eq!(changed_by(Record::TopicDeleted(topic)), whole);
        assert_eq!(
            changed_by(Record::TopicConfigs(topic, configs.clone())),
            whole
        );
        assert_eq!(changed_by(Record::ClusterConfigs(configs)).len(), 4);
    }
}
