//! Collects the status of consumer groups from their coordinators.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use highwater_groups::{Event, partition_for};
use highwater_metadata::groups::{GroupListing, GroupStatus, InspectGroups};
use highwater_metadata::{Image, OFFSETS_TOPIC};
use highwater_protocol::{NodeId, PartitionId};
use tokio::time::timeout;

use super::{ANSWER_TIMEOUT, LocalStatus, StatusCollector};

/// About how much of a listing one broker gives.
const LISTING_BYTES_MAX: usize = 32 << 20;

impl LocalStatus {
    pub async fn inspect_groups(self: Arc<Self>, call: InspectGroups) -> GroupListing {
        let mut shards = self.coordinator.groups.shards();
        let image = self.metadata.image();
        let homes = homes(&image, call.group.as_deref());
        shards.retain(|shard| homes.contains_key(&shard.id()));
        let led = homes.values().filter(|&&it| it == Some(self.broker.id));
        let mut listing = GroupListing {
            groups: Vec::new(),
            is_partial: shards.len() < led.count(),
        };

        let mut room = LISTING_BYTES_MAX;
        for shard in shards {
            let only = call.group.clone();
            let looked = shard.long_step(Event::WholeShard, move |groups, moment, _| match only {
                Some(id) => (Vec::from_iter(groups.status(&id, moment.into())), room),
                None => fitting(groups.summaries(moment.into()), room),
            });
            match looked.await {
                Ok(looked) => {
                    listing.groups.extend(looked.outcome.0);
                    room = looked.outcome.1;
                }
                Err(_) => listing.is_partial = true,
            }
        }
        listing.is_partial |= room == 0;
        listing
    }
}

/// The first groups that fit, and the room that is left.
fn fitting(
    groups: impl Iterator<Item = GroupStatus>,
    mut room: usize,
) -> (Vec<GroupStatus>, usize) {
    let fitting = Vec::from_iter(groups.take_while(|group| {
        let topics = group.topics.iter();
        let offsets = topics.map(|it| it.topic.len() + size_of_val(&it.partitions[..]));
        room = room.saturating_sub(size_of_val(group) + group.id.len() + offsets.sum::<usize>());
        room > 0
    }));
    (fitting, room)
}

/// The partition of the offsets topic that holds `group`, or else all, with their leaders.
fn homes(image: &Image, group: Option<&str>) -> BTreeMap<PartitionId, Option<NodeId>> {
    let Some(topic) = image.topic_named(OFFSETS_TOPIC) else {
        return BTreeMap::new();
    };
    let home = group.map(|id| partition_for(id, topic.partitions.len()));
    let partitions = topic.partitions();
    let wanted = partitions.filter(|(id, _)| home.is_none_or(|index| index == id.index));
    wanted.map(|(id, state)| (id, state.leader)).collect()
}

impl StatusCollector {
    /// `group` with its members and rebalances, or else all groups without, in the order of their
    /// ids. Nothing is redacted. Ends within seconds, whoever is silent.
    pub async fn groups(&self, image: &Image, group: Option<&str>) -> GroupListing {
        let coordinators = BTreeSet::from_iter(homes(image, group).into_values());
        let call = &InspectGroups {
            group: group.map(str::to_owned),
        };
        let ask = |id: Option<NodeId>| async move {
            let asking = timeout(ANSWER_TIMEOUT, self.ask_coordinator(image, id?, call));
            asking.await.ok()?
        };

        let mut all = GroupListing::default();
        for answer in join_all(coordinators.into_iter().map(ask)).await {
            all.is_partial |= answer.as_ref().is_none_or(|it| it.is_partial);
            (all.groups).extend(answer.into_iter().flat_map(|it| it.groups));
        }
        // Two brokers may both answer for a group while it moves.
        all.groups.sort_by(|one, other| one.id.cmp(&other.id));
        all.groups.dedup_by(|one, other| one.id == other.id);
        self.add_watermarks(image, &mut all.groups).await;
        all
    }

    async fn ask_coordinator(
        &self,
        image: &Image,
        id: NodeId,
        call: &InspectGroups,
    ) -> Option<GroupListing> {
        if let Some(local) = self.local.clone().filter(|local| local.broker.id == id) {
            return Some(local.inspect_groups(call.clone()).await);
        }
        let (mut connection, _) = self.greet_broker(image, id).await?;
        connection.call(call, ANSWER_TIMEOUT).await.ok()
    }

    async fn add_watermarks(&self, image: &Image, groups: &mut [GroupStatus]) {
        let consumed = groups.iter().flat_map(|group| &group.topics);
        let topics = consumed.filter_map(|it| Some(image.topic_named(&it.topic)?.id));
        let topics = BTreeSet::from_iter(topics);
        let partitions = topics.iter().filter_map(|&id| image.topic(id));
        let partitions = partitions.flat_map(|topic| topic.partitions());
        let leaders = partitions.filter_map(|(_, state)| state.leader).collect();

        let mut watermarks = BTreeMap::new();
        for (broker, reports) in self.inspect(image, leaders, Some(topics)).await {
            let leader = |id| image.partition(id)?.leader;
            let led = (reports.iter()).filter(|report| leader(report.partition) == Some(broker));
            watermarks.extend(led.map(|report| (report.partition, report.high_watermark)));
        }
        for consumed in groups.iter_mut().flat_map(|group| &mut group.topics) {
            let Some(topic) = image.topic_named(&consumed.topic).map(|it| it.id) else {
                continue;
            };
            for position in &mut consumed.partitions {
                let index = position.partition;
                position.high_watermark = watermarks.get(&PartitionId { topic, index }).copied();
            }
        }
    }
}
