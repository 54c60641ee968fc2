//! The settings that the metadata gives a group in place of those that its coordinator started with.

use std::borrow::Cow;
use std::time::Duration;

use highwater_metadata::Image;
use highwater_metadata::settings::group::GroupTimes;
use highwater_metadata::settings::keys;
use highwater_protocol::NodeId;

use super::Shard;
use crate::GroupSettings;

impl<W> Shard<W> {
    /// Follows that broker's live settings. `image` has the groups' own, for the end of the replay.
    pub fn on_broker(mut self, id: NodeId, image: &Image) -> Self {
        (self.broker, self.image_at_load) = (Some(id), Some(image.clone()));
        self
    }

    pub(super) fn assignment_interval_of(&self, id: &str, image: &Image) -> Duration {
        let key = &keys::CONSUMER_ASSIGNMENT_INTERVAL;
        let own = GroupTimes::of(image.group_configs(id)).assignment_interval;
        own.or_else(|| key.find(image.broker_configs(self.broker?)))
            .or_else(|| key.find(image.configs()))
            .unwrap_or(self.assignment_interval)
    }
}

pub(super) fn of_group<'a>(
    usual: &'a GroupSettings,
    image: &Image,
    id: &str,
) -> Cow<'a, GroupSettings> {
    let own = image.group_configs(id);
    if own.is_empty() {
        return Cow::Borrowed(usual);
    }
    let own = GroupTimes::of(own);
    let session = own
        .session_timeout
        .unwrap_or(usual.consumer_session_timeout);
    let heartbeat = own
        .heartbeat_interval
        .unwrap_or(usual.consumer_heartbeat_interval);
    Cow::Owned(GroupSettings {
        consumer_session_timeout: session,
        // The broker that checked the two may have another file than this one.
        consumer_heartbeat_interval: if heartbeat < session {
            heartbeat
        } else {
            session / 2
        },
        ..usual.clone()
    })
}
