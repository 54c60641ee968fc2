//! What the requests of groups may cost.

use highwater_protocol::WireError;
use highwater_protocol::messages::*;

use crate::api::bounds::{Bounded, check_choices, check_names, check_repeats};

// The cost of these is in proportion to their size.
impl Bounded for ConsumerGroupHeartbeatRequest {}
impl Bounded for DeleteGroupsRequest {}
impl Bounded for HeartbeatRequest {}
impl Bounded for LeaveGroupRequest {}
impl Bounded for SyncGroupRequest {}

impl Bounded for OffsetCommitRequest {
    fn check(&self) -> Result<(), WireError> {
        let (topics, group) = (self.topics.iter(), self.group_id.len());
        check_names(topics.map(|topic| (group + topic.name.len(), topic.partitions.len())))
    }
}

impl Bounded for OffsetFetchRequest {
    fn check(&self) -> Result<(), WireError> {
        check_repeats("groups", self.groups.iter().map(|group| &group.group_id))?;

        let alone = self.topics.iter().flatten();
        let alone = alone.map(|topic| (0, &topic.name, &topic.partition_indexes));
        let grouped = self.groups.iter().enumerate().flat_map(|(number, group)| {
            let topics = group.topics.iter().flatten();
            topics.map(move |topic| (number, &topic.name, &topic.partition_indexes))
        });
        let topics = alone.chain(grouped);
        check_names(
            topics
                .clone()
                .map(|(_, name, indexes)| (name.len(), indexes.len())),
        )?;
        let partitions = topics.flat_map(|(group, name, indexes)| {
            indexes.iter().map(move |index| (index, group, name))
        });
        check_repeats("partitions", partitions)
    }
}

impl Bounded for DescribeGroupsRequest {
    fn check(&self) -> Result<(), WireError> {
        check_repeats("groups", self.groups.iter())
    }
}

impl Bounded for ConsumerGroupDescribeRequest {
    fn check(&self) -> Result<(), WireError> {
        check_repeats("groups", self.group_ids.iter())
    }
}

impl Bounded for OffsetDeleteRequest {
    fn check(&self) -> Result<(), WireError> {
        let topics = self.topics.iter();
        check_names(topics.map(|topic| (topic.name.len(), topic.partitions.len())))
    }
}

impl Bounded for JoinGroupRequest {
    fn check(&self) -> Result<(), WireError> {
        check_choices("protocols", self.protocols.len())
    }
}

impl Bounded for ListGroupsRequest {
    fn check(&self) -> Result<(), WireError> {
        check_choices(
            "filters",
            self.states_filter.len() + self.types_filter.len(),
        )
    }
}
