//! Holds back chosen messages, for scenarios that need one exact order of events.

use bytes::Bytes;
use tokio::sync::watch;

use super::SimNetwork;
use super::fabric::{EndId, Fabric, Packet};
use super::filter::{Filter, Matches, Message};

/// Keeps matching messages back until it is released or dropped.
#[must_use = "dropping a hold releases it"]
pub struct Hold {
    network: SimNetwork,
    id: u64,
    caught: watch::Receiver<usize>,
}

impl Hold {
    pub(super) fn new(network: SimNetwork, matches: Matches) -> Self {
        let (sender, caught) = watch::channel(0);
        let filter = Filter {
            matches,
            caught: sender,
        };
        let id = network.fabric.lock().take_id();
        network.fabric.lock().filters.insert(id, filter);
        Self {
            network,
            id,
            caught,
        }
    }

    /// How many messages have matched.
    pub fn caught(&self) -> usize {
        *self.caught.borrow()
    }

    /// Waits until a message has matched.
    pub async fn wait(&mut self) {
        let _ = self.caught.wait_for(|&caught| caught > 0).await;
    }

    pub fn release(self) {
        let note = format!("{} held messages are released", self.caught());
        self.network.recorder.note(None, note);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // The filter may own a socket, so it is dropped outside the lock.
        let _filter = self.network.fabric.lock().filters.remove(&self.id);
        self.network.fabric.lock().retransmit();
    }
}

impl Fabric {
    /// Sends bytes, with a gate before the last piece of each message that is to be held.
    pub fn send_data(&mut self, id: EndId, data: Bytes) {
        let (mut rest, mut sent) = (&data[..], 0);
        while !rest.is_empty() {
            let start = data.len() - rest.len();
            for hold in self.holds_on_next(id, &mut rest) {
                if sent < start {
                    self.send(id, Packet::Data(data.slice(sent..start)));
                    sent = start;
                }
                self.send(id, Packet::Gate(hold));
            }
        }
        self.send(id, Packet::Data(data.slice(sent..)));
    }

    fn holds_on_next(&mut self, id: EndId, rest: &mut &[u8]) -> Vec<u64> {
        let end = self.ends.get_mut(&id).expect("the connection is in use");
        let Some(bytes) = end.framer.feed(rest) else {
            return Vec::new();
        };
        let message = Message {
            from: &self.names[end.address],
            to: &self.names[end.peer_address],
            port: end.port,
            is_request: id.is_client,
            bytes,
        };
        let mut holds = Vec::new();
        for (hold, filter) in &mut self.filters {
            if (filter.matches)(&message) {
                filter.caught.send_modify(|caught| *caught += 1);
                holds.push(*hold);
            }
        }
        holds
    }
}
