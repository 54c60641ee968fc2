//! The brokers that seem to have just gone, which this one learns a moment before the controller
//! has decided. It only changes when clients are answered, and never who leads.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_metadata::{BrokerState, Image};
use highwater_protocol::NodeId;
use tokio::sync::watch;
use tokio::time::Instant;

/// How long the controller gets to decide. It counts from the break and not from each request, so
/// a cluster without a quorum answers at once again after this.
pub(super) const DOUBT_MAX: Duration = Duration::from_millis(500);

/// How long a broker that has gone counts as departing. librdkafka asks again within a second.
const DEPARTURE: Duration = Duration::from_millis(1500);

/// When each was lost. It stays here until it answers again, so a broker is doubted only once.
#[derive(Default)]
pub(crate) struct Suspects(watch::Sender<BTreeMap<NodeId, Instant>>);

impl Suspects {
    /// A connection to the broker has broken. Silence does not count, since no client notices it.
    pub fn lost(&self, peer: NodeId) {
        self.0.send_if_modified(|lost| {
            lost.entry(peer).or_insert_with(Instant::now);
            false
        });
    }

    /// The broker has answered.
    pub fn found(&self, peer: NodeId) {
        self.0.send_if_modified(|lost| lost.remove(&peer).is_some());
    }

    /// Nobody is connected to a broker that has handed over, so only the metadata shows it go.
    pub fn note_stops(&self, before: &Image, after: &Image) {
        for broker in before.brokers() {
            let id = broker.registration.id;
            if broker.state == BrokerState::Draining && !is_unfenced(after, id) {
                self.lost(id);
            }
        }
    }

    /// Those that the controller may be about to fence, each with the end of the wait for that.
    pub fn doubted(&self, image: &Image) -> BTreeMap<NodeId, Instant> {
        let mut doubted = self.lost_within(DOUBT_MAX);
        doubted.retain(|&id, _| is_unfenced(image, id));
        doubted
    }

    /// Those that clients may still be moving away from.
    pub fn departing(&self) -> impl Iterator<Item = NodeId> + use<> {
        self.lost_within(DEPARTURE).into_keys()
    }

    /// Changes when one is found.
    pub(super) fn subscribe(&self) -> watch::Receiver<BTreeMap<NodeId, Instant>> {
        self.0.subscribe()
    }

    fn lost_within(&self, time: Duration) -> BTreeMap<NodeId, Instant> {
        let lost = self.0.borrow();
        let ends = lost.iter().map(|(&id, &at)| (id, at + time));
        ends.filter(|&(_, end)| Instant::now() < end).collect()
    }
}

fn is_unfenced(image: &Image, id: NodeId) -> bool {
    image.broker(id).is_some_and(|broker| !broker.is_fenced())
}
