//! The names that public items had in earlier releases.

use highwater_host::Host;

use crate::{Monitor, StatusCollector};

#[deprecated(note = "renamed to `StatusCollector`")]
pub type Surveyor = StatusCollector;

impl Monitor {
    #[deprecated(note = "renamed to `status_collector`")]
    pub fn surveyor(&self, host: Host) -> StatusCollector {
        self.status_collector(host)
    }
}
