//! The limits on clients' connections.

use std::time::Duration;

use highwater_security::quota::{ConnectionLimits, parse_address_counts};

use super::live::{check_connection_limits, first};
use super::{Key, Listener, Settings, Value, keys};
use crate::Image;

/// Kafka's default, which means no limit.
const UNLIMITED: usize = i32::MAX as usize;

impl Settings {
    /// Takes each limit from the broker's live settings, else the cluster's, else its file.
    pub fn connection_limits(&self, image: &Image) -> ConnectionLimits {
        let own = image.broker_configs(self.node_id);
        let places = [own, image.configs(), &self.explicit];
        let limit = |key| first(key, &places).filter(|&count| count < UNLIMITED);
        let overrides = first(&keys::CONNECTIONS_PER_IP_OVERRIDES, &places);

        let mut limits = ConnectionLimits::default();
        // The controller cannot see the file, and so may have let such a combination pass.
        let lets_some_in = check_connection_limits(&places).is_ok();
        limits.per_address = limit(&keys::CONNECTIONS_PER_IP_MAX).filter(|_| lets_some_in);
        limits.overrides = (overrides.and_then(|it| parse_address_counts(&it))).unwrap_or_default();
        limits.per_second = limit(&keys::CONNECTION_RATE_MAX);
        for Listener { name, .. } in &self.broker_listeners {
            let own = |key: &Key<usize>| {
                let name = format!("listener.name.{}.{}", name.to_ascii_lowercase(), key.name());
                let places = [image.listener_configs(self.node_id), places[1], places[2]];
                let value = places.iter().find_map(|configs| configs.get(&name))?;
                usize::read(value).filter(|&count| count < UNLIMITED)
            };
            let most = [own(&keys::CONNECTIONS_MAX), limit(&keys::CONNECTIONS_MAX)];
            let most = most.into_iter().flatten().min();
            (limits.listeners).insert(name.clone(), (most, own(&keys::CONNECTION_RATE_MAX)));
        }
        limits.burst = self.quota_burst();
        limits.quotas = image.quotas().clone();
        limits
    }

    /// The most clients' connections on the listener of this name.
    pub fn connections_max(&self, listener: &str) -> usize {
        let own = self.listeners_own(listener, &keys::CONNECTIONS_MAX);
        (own.unwrap_or(usize::MAX)).min(self.get(&keys::CONNECTIONS_MAX))
    }

    /// The most new connections in a second on that listener alone.
    pub fn connection_rate_max(&self, listener: &str) -> Option<usize> {
        self.listeners_own(listener, &keys::CONNECTION_RATE_MAX)
    }

    /// How long's worth of a quota may be used at once. Kafka measures a rate over all of its
    /// windows but the one that has just begun.
    pub fn quota_burst(&self) -> Duration {
        let windows = self.get(&keys::QUOTA_WINDOWS).max(2) - 1;
        Duration::from_secs(windows * self.get(&keys::QUOTA_WINDOW_SECONDS))
    }

    fn listeners_own(&self, listener: &str, key: &Key<usize>) -> Option<usize> {
        let channel = self.listener_channel(listener);
        usize::read(channel.get_own(key.name())?).filter(|&count| count < UNLIMITED)
    }
}
