//! Which of a consumer group's steps are brief: those that touch one small member, and neither
//! match an expression nor assign.

use std::collections::BTreeSet;

use highwater_metadata::Image;
use highwater_protocol::StrBytes;
use highwater_protocol::messages::ConsumerGroupHeartbeatRequest;

use super::pattern::expression;
use super::state::Member;
use super::{ConsumerGroup, JOINING};
use crate::Moment;
use crate::effort::{ENTRY_ITEMS, are_few};
use crate::record::Profile;

impl ConsumerGroup {
    pub fn items(&self) -> impl Iterator<Item = usize> {
        self.state.members().values().map(Member::items)
    }

    pub fn is_member_small(&self, id: &StrBytes) -> bool {
        are_few(self.state.members().get(id).map(Member::items))
    }

    pub fn knows_its_topics(&self, image: &Image) -> bool {
        self.state.topics.hash_if_cheap(image).is_some()
    }

    pub fn is_expression_new(&self, request: &ConsumerGroupHeartbeatRequest) -> bool {
        expression(request).is_some_and(|regex| !self.state.topics.has_pattern(regex))
    }

    pub fn is_heartbeat_brief(
        &self,
        request: &ConsumerGroupHeartbeatRequest,
        moment: Moment<'_>,
    ) -> bool {
        let (state, may_assign) = (&self.state, self.may_assign(moment.now));
        let member = state.members().get(&request.member_id);
        if !self.is_member_small(&request.member_id) || self.is_expression_new(request) {
            return false;
        }
        match (request.member_epoch, member) {
            // The last to leave may hand the group back to its classic members.
            (..JOINING, _) => state.classic_count() == 0,
            (JOINING, None) => !may_assign && request.instance_id.is_none(),
            (JOINING, Some(_)) => false,
            (_, None) => true,
            (_, Some(member)) if !wants_the_same(&member.profile, request) => false,
            (_, Some(_)) if !may_assign => true,
            (_, Some(_)) => {
                !state.is_assigning()
                    && (!state.is_unverified || are_few(self.items()))
                    && state.topics.hash_if_cheap(moment.image) == Some(state.epoch.topics_hash)
            }
        }
    }
}

impl Member {
    fn items(&self) -> usize {
        let held = self.current.assigned.len() + self.current.revoking.len();
        ENTRY_ITEMS + self.profile.topics.len() + self.target.len().max(held)
    }
}

fn wants_the_same(profile: &Profile, request: &ConsumerGroupHeartbeatRequest) -> bool {
    let names = request.subscribed_topic_names.as_ref();
    let names = names.map(|names| BTreeSet::from_iter(names.iter().map(|name| &name.0)));
    let (regex, assignor) = (&request.subscribed_topic_regex, &request.server_assignor);
    names.is_none_or(|names| names.into_iter().eq(&profile.topics))
        && regex.as_ref().is_none_or(|regex| *regex == profile.regex)
        && (assignor.is_none() || *assignor == profile.assignor)
}
