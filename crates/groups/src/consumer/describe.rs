//! How a consumer group appears to ConsumerGroupDescribe, to ListGroups and in its status.

use std::collections::BTreeSet;

use highwater_metadata::Image;
use highwater_metadata::groups::MemberStatus;
use highwater_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use highwater_protocol::messages::list_groups_response::ListedGroup;
use highwater_protocol::messages::{GroupId, TopicName};
use highwater_protocol::{PartitionId, StrBytes, text};

use super::ConsumerGroup;
use crate::GroupSettings;
use crate::naming::by_topic_name;
use crate::rebalances::{Phase, Standing};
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

    pub fn standing(&self) -> Standing {
        let state = &self.state;
        Standing {
            phase: match (state.is_assigning(), state.are_all_reconciled()) {
                (true, _) => Phase::Gathering,
                (false, false) => Phase::HandingOver,
                (false, true) => Phase::Settled,
            },
            epoch: state.epoch.number,
            member_count: state.members().len() as u32,
        }
    }

    pub fn members(&self, image: &Image) -> Vec<MemberStatus> {
        let members = self.state.members().iter();
        let members = members.map(|(id, member)| MemberStatus {
            name: member.name(id),
            assignment: by_topic_name(BTreeSet::from_iter(member.current.held()), image),
        });
        members.collect()
    }

    pub fn assignor(&self, settings: &GroupSettings) -> &'static str {
        self.state.assignor(settings).name()
    }

    fn state_name(&self) -> StrBytes {
        let state = &self.state;
        StrBytes::from_static_str(if self.is_empty() {
            "Empty"
        } else if state.is_assigning() {
            "Assigning"
        } else if state.are_all_reconciled() {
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
