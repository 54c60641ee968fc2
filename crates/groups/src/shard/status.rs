//! How groups appear to Highwater's own commands, page and metrics.

use highwater_metadata::groups::{GroupStatus, Position, TopicPositions};
use highwater_protocol::Offset;

use super::Shard;
use super::groups::Group;
use crate::Moment;

impl<W> Shard<W> {
    pub fn status(&self, id: &str, moment: Moment<'_>) -> Option<GroupStatus> {
        let group = self.groups.get(id)?;
        Some(GroupStatus {
            members: group.membership.members(moment.image),
            rebalances: self.groups.rebalances.latest_of(id),
            ..self.summary(group, moment)
        })
    }

    /// Every group, without its members and its rebalances.
    pub fn summaries(&self, moment: Moment<'_>) -> impl Iterator<Item = GroupStatus> {
        (self.groups.iter()).map(move |group| self.summary(group, moment))
    }

    fn summary(&self, group: &Group<W>, moment: Moment<'_>) -> GroupStatus {
        let (listed, standing) = (group.membership.listed(), group.membership.standing());
        let topics = group.offsets.fetch_all(moment.image).into_iter();
        let topics = topics.map(|topic| {
            let positions = topic.partitions.iter().filter_map(|partition| {
                Some(Position {
                    partition: partition.partition_index,
                    committed: Offset::from_wire(partition.committed_offset)?,
                    high_watermark: None,
                })
            });
            TopicPositions {
                topic: topic.name.as_str().into(),
                partitions: positions.collect(),
            }
        });
        let since = self.loaded_at.unwrap_or(moment.now);
        GroupStatus {
            id: listed.group_id.to_string(),
            state: listed.group_state.to_string(),
            protocol: listed.group_type.to_string(),
            assignor: group.membership.assignor(&self.settings),
            epoch: standing.epoch,
            member_count: standing.member_count,
            members: Vec::new(),
            topics: topics.filter(|it| !it.partitions.is_empty()).collect(),
            rebalances: Vec::new(),
            rebalance_count: self.groups.rebalances.count_of(&listed.group_id),
            watched_ms: moment.now.saturating_duration_since(since).as_millis() as u64,
        }
    }

    /// For the groups whose rebalances it remembers.
    pub fn rebalances_by_group(&self) -> Vec<(String, u64)> {
        self.groups.rebalances.count_of_each()
    }

    /// What the steps since the last call have to say about joins and rebalances.
    pub fn take_log_lines(&mut self) -> Vec<String> {
        self.groups.rebalances.take_lines()
    }
}
