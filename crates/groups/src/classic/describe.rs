//! How a classic group appears to DescribeGroups, to ListGroups and in its status.

use bytes::Bytes;
use highwater_metadata::Image;
use highwater_metadata::groups::MemberStatus;
use highwater_protocol::StrBytes;
use highwater_protocol::messages::GroupId;
use highwater_protocol::messages::describe_groups_response::{
    DescribedGroup, DescribedGroupMember,
};
use highwater_protocol::messages::list_groups_response::ListedGroup;

use super::{ClassicGroup, State};
use crate::naming::by_topic_name;
use crate::rebalances::{Phase, Standing};
use crate::record::embedded::Assignment;

impl<W> ClassicGroup<W> {
    pub fn describe(&self) -> DescribedGroup {
        // The protocol, and so the meaning of a subscription, is open until the group is stable.
        let protocol = (self.state == State::Stable).then_some(&self.protocol);
        let members = self.roster.iter().map(|member| {
            DescribedGroupMember::default()
                .with_member_id(member.id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_client_id(member.client_id.clone())
                .with_client_host(member.client_host.clone())
                .with_member_metadata(protocol.map_or(Bytes::new(), |name| member.metadata(name)))
                .with_member_assignment(member.assignment.clone())
        });
        DescribedGroup::default()
            .with_group_id(GroupId(self.id.clone()))
            .with_group_state(self.state_name())
            .with_protocol_type(self.protocol_type.clone())
            .with_protocol_data(protocol.cloned().unwrap_or_default())
            .with_members(members.collect())
    }

    pub fn listed(&self) -> ListedGroup {
        ListedGroup::default()
            .with_group_id(GroupId(self.id.clone()))
            .with_protocol_type(self.protocol_type.clone())
            .with_group_state(self.state_name())
            .with_group_type(StrBytes::from_static_str("classic"))
    }

    pub fn standing(&self) -> Standing {
        Standing {
            phase: match self.state {
                State::PreparingRebalance { .. } => Phase::Gathering,
                State::CompletingRebalance => Phase::HandingOver,
                State::Empty | State::Stable => Phase::Settled,
            },
            epoch: self.generation,
            member_count: self.roster.len() as u32,
        }
    }

    pub fn members(&self, image: &Image) -> Vec<MemberStatus> {
        let members = self.roster.iter().map(|member| {
            let assignment = (self.has_consumers())
                .then(|| Assignment::decode(&member.assignment, image).ok())
                .flatten();
            MemberStatus {
                name: member.name(),
                assignment: by_topic_name(&assignment.unwrap_or_default().partitions, image),
            }
        });
        members.collect()
    }

    pub fn assignor(&self) -> &str {
        &self.protocol
    }

    fn state_name(&self) -> StrBytes {
        StrBytes::from_static_str(match self.state {
            State::Empty => "Empty",
            State::PreparingRebalance { .. } => "PreparingRebalance",
            State::CompletingRebalance => "CompletingRebalance",
            State::Stable => "Stable",
        })
    }
}
