//! How a classic group appears to DescribeGroups and ListGroups.

use bytes::Bytes;
use highwater_protocol::StrBytes;
use highwater_protocol::messages::GroupId;
use highwater_protocol::messages::describe_groups_response::{
    DescribedGroup, DescribedGroupMember,
};
use highwater_protocol::messages::list_groups_response::ListedGroup;

use super::{ClassicGroup, State};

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

    fn state_name(&self) -> StrBytes {
        StrBytes::from_static_str(match self.state {
            State::Empty => "Empty",
            State::PreparingRebalance { .. } => "PreparingRebalance",
            State::CompletingRebalance => "CompletingRebalance",
            State::Stable => "Stable",
        })
    }
}
