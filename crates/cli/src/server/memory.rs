//! Fits the settings that bound memory to the limit of the node's container.

use highwater_host::Host;
use highwater_metadata::settings::{Key, Settings, keys};
use tracing::info;

/// Each setting, and what the limit is divided by to give its share.
const SHARES: [(Key<usize>, u64); 2] = [
    (keys::QUEUED_REQUEST_BYTES, 8),
    (keys::CLEANER_BUFFER_BYTES, 16),
];

/// Lowers the defaults that are too large, and leaves what the user has set.
pub fn fit(host: &Host, settings: &mut Settings) {
    for (key, divisor) in SHARES {
        let (name, default) = (key.name(), settings.get(&key));
        let share = host.memory_share(default, divisor);
        if share < default && !settings.explicit.contains_key(name) {
            info!("{name} is lowered to {share}, which is 1/{divisor} of this node's memory limit");
            settings.explicit.insert(name.into(), share.to_string());
        }
    }
}
