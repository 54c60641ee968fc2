//! The faults of the network between two machines.

use std::time::Duration;

use super::network::Link;
use super::{Machine, SimNetwork};

impl SimNetwork {
    /// Stops packets in one direction. They are kept, and arrive once it is unblocked.
    /// Bytes that go the other way still arrive, but a new connection needs both ways.
    pub fn block(&self, from: &Machine, to: &Machine) {
        self.change_link(from, to, "is blocked", |link| link.is_blocked = true);
    }

    pub fn unblock(&self, from: &Machine, to: &Machine) {
        self.change_link(from, to, "is unblocked", |link| link.is_blocked = false);
    }

    /// Blocks both directions.
    pub fn partition(&self, one: &Machine, other: &Machine) {
        self.block(one, other);
        self.block(other, one);
    }

    /// Sets the extra delay of packets sent from now on in one direction.
    pub fn delay(&self, from: &Machine, to: &Machine, extra: Duration) {
        let note = format!("is delayed by {extra:?}");
        self.change_link(from, to, &note, |link| link.extra_delay = extra);
    }

    /// Resets both ends of the connections between two machines, losing what is in flight.
    pub fn break_connections(&self, one: &Machine, other: &Machine) {
        let (one, other) = (one.name(), other.name());
        let note = format!("connections between {one} and {other} break");
        self.recorder.note(None, note);
        let mut fabric = self.fabric.lock();
        if let (Some(one), Some(other)) = (fabric.resolve(one), fabric.resolve(other)) {
            fabric.break_connections(one, other);
        }
    }

    fn change_link(&self, from: &Machine, to: &Machine, note: &str, change: impl Fn(&mut Link)) {
        let (from, to) = (from.name(), to.name());
        self.recorder.note(None, format!("{from} -> {to} {note}"));
        let mut fabric = self.fabric.lock();
        if let (Some(from), Some(to)) = (fabric.resolve(from), fabric.resolve(to)) {
            change(fabric.link(from, to));
            fabric.retransmit();
        }
    }
}
