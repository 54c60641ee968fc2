//! How a consumer group appears to ConsumerGroupDescribe and ListGroups.

use std::collections::BTreeSet;

use highwater_metadata::Image;
use highwater_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use highwater_protocol::messages::list_groups_response::ListedGroup;
use highwater_protocol::messages::{GroupId, TopicName};
use highwater_protocol::{PartitionId, StrBytes, text};

use super::ConsumerGroup;
use crate::GroupSettings;
use crate::record::by_topic;
use crate::record::embedded::CONSUMER;

const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

impl ConsumerGroup {
    pub fn describe(&self, image: &Image, settings: &GroupSettings) -> DescribedGroup {
        let members = self.state.members().iter().map(|(id, member)| {
            let profile = &member.profile;
            Member::default()
                .with_member_id(id.clone())
                .with_instance_id(profile.instance_id.clone())
                .with_rack_id(profile.rack_id.clone())
                .with_member_epoch(member.current.epoch)
                .with_client_id(profile.client_id.clone())
                .with_client_host(profile.client_host.clone())
                .with_subscribed_topic_names(
                    profile.topics.iter().cloned().map(TopicName).collect(),
                )
                .with_subscribed_topic_regex(Some(profile.regex.clone()))
                .with_assignment(assignment(
                    BTreeSet::from_iter(member.current.held()).into_iter(),
                    image,
                ))
                .with_target_assignment(assignment(member.target.iter(), image))
                .with_member_type(
                    profile
                        .classic
                        .as_ref()
                        .map_or(CONSUMER_MEMBER, |_| CLASSIC_MEMBER),
                )
        });
        DescribedGroup::default()
            .with_group_id(GroupId(self.id.clone()))
            .with_group_state(self.state_name())
            .with_group_epoch(self.state.epoch.number)
            .with_assignment_epoch(self.state.assignment_epoch)
            .with_assignor_name(StrBytes::from_static_str(
                self.state.assignor(settings).name(),
            ))
            .with_members(members.collect())
    }

    pub fn listed(&self) -> ListedGroup {
        ListedGroup::default()
            .with_group_id(GroupId(self.id.clone()))
            .with_protocol_type(StrBytes::from_static_str(CONSUMER))
            .with_group_state(self.state_name())
            .with_group_type(StrBytes::from_static_str("consumer"))
    }

    fn state_name(&self) -> StrBytes {
        let state = &self.state;
        StrBytes::from_static_str(if self.is_empty() {
            "Empty"
        } else if state.is_assigning() {
            "Assigning"
        } else if state
            .members()
            .values()
            .all(|member| state.is_reconciled(member))
        {
            "Stable"
        } else {
            "Reconciling"
        })
    }
}

/// Leaves out topics that have been deleted.
fn assignment<'a>(partitions: impl Iterator<Item = &'a PartitionId>, image: &Image) -> Assignment {
    let topics = by_topic(partitions)
        .into_iter()
        .filter_map(|(id, indexes)| {
            let topic = TopicPartitions::default()
                .with_topic_id(id.0)
                .with_topic_name(TopicName(text(&image.topic(id)?.name)));
            Some(topic.with_partitions(indexes))
        });
    Assignment::default().with_topic_partitions(topics.collect())
}
