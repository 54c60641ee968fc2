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
