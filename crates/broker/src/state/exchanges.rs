//! Knows which brokers this one is exchanging records with. Only those are watched closely.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_host::now;
use highwater_metadata::liveness::OUTAGE;
use highwater_protocol::NodeId;
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Exchanges {
    last: Mutex<BTreeMap<NodeId, Instant>>,
    resumed: Notify,
}

impl Exchanges {
    /// Call for each fetch that carries records to or from `peer`.
    pub fn record(&self, peer: NodeId) {
        let now = now();
        let previous = self.last.lock().insert(peer, now);
        if previous.is_none_or(|previous| now >= previous + OUTAGE) {
            self.resumed.notify_waiters();
        }
    }

    /// A fault stops the records, so an exchange counts for as long as it takes to find one.
    pub fn is_under_way(&self, peer: NodeId) -> bool {
        (self.last.lock().get(&peer)).is_some_and(|&last| now() < last + OUTAGE)
    }

    pub async fn until_under_way(&self, peer: NodeId) {
        loop {
            let resumed = self.resumed.notified();
            if self.is_under_way(peer) {
                return;
            }
            resumed.await;
        }
    }

    /// Whether records have passed to or from any broker in the last `span`.
    pub fn is_any_within(&self, span: Duration) -> bool {
        let now = now();
        self.last.lock().values().any(|&last| now < last + span)
    }
}
