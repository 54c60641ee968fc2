//! Knows which brokers this one is exchanging records with. Only those are watched closely.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_host::now;
use highwater_metadata::liveness::OUTAGE;
use highwater_protocol::NodeId;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Records that come further apart are no flow. An idle consumer's commits are such.
const GAP_MAX: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Exchanges {
    peers: Mutex<BTreeMap<NodeId, Exchange>>,
    resumed: Notify,
}

#[derive(Default)]
struct Exchange {
    last_at: Option<Instant>,
    flowed_at: Option<Instant>,
}

impl Exchange {
    fn has_flowed_within(&self, span: Duration, now: Instant) -> bool {
        self.flowed_at.is_some_and(|at| now < at + span)
    }
}

impl Exchanges {
    /// Call for each fetch that carries records to or from `peer`.
    pub fn record(&self, peer: NodeId) {
        let (now, mut peers) = (now(), self.peers.lock());
        let exchange = peers.entry(peer).or_default();
        if (exchange.last_at.replace(now)).is_some_and(|previous| now < previous + GAP_MAX) {
            if !exchange.has_flowed_within(OUTAGE, now) {
                self.resumed.notify_waiters();
            }
            exchange.flowed_at = Some(now);
        }
    }

    /// A fault stops the records, so an exchange counts for as long as it takes to find one.
    pub fn is_under_way(&self, peer: NodeId) -> bool {
        (self.peers.lock().get(&peer)).is_some_and(|it| it.has_flowed_within(OUTAGE, now()))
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

    /// Whether records have flowed to or from any broker in the last `span`.
    pub fn is_any_within(&self, span: Duration) -> bool {
        let now = now();
        (self.peers.lock().values()).any(|it| it.has_flowed_within(span, now))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lone_record_is_no_flow_and_a_flow_counts_until_a_fault_would_be_found() {
        let (exchanges, peer) = (Exchanges::default(), NodeId(2));
        for _ in 0..2 {
            advance(GAP_MAX).await;
            exchanges.record(peer);
            assert!(!exchanges.is_under_way(peer));
        }
        exchanges.record(peer);
        advance(OUTAGE / 2).await;
        assert!(exchanges.is_under_way(peer) && !exchanges.is_under_way(NodeId(3)));
        advance(OUTAGE / 2).await;
        assert!(!exchanges.is_under_way(peer));
    }
}
