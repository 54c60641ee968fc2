//! TCP between machines, and its faults.

mod fabric;
mod hold;
mod socket;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use highwater_host::Network;
use parking_lot::Mutex;
use tokio::time::sleep;

pub use hold::{Hold, Message};

use super::process::Life;
use super::trace::Recorder;
use super::{Chance, Machine};
use fabric::{Fabric, Link};
use socket::Interface;

#[derive(Clone)]
pub struct SimNetwork {
    fabric: Arc<Mutex<Fabric>>,
    recorder: Arc<Recorder>,
}

impl SimNetwork {
    pub(super) fn new(recorder: Arc<Recorder>, chance: Chance) -> Self {
        let fabric = Arc::new(Mutex::new(Fabric::new(chance)));
        Self { fabric, recorder }
    }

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

    /// Lifts every block and extra delay. Holds stay.
    pub fn heal(&self) {
        self.recorder.note(None, "the network heals".to_owned());
        self.fabric.lock().heal();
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

    /// Shows `filter` each length-prefixed message as it is sent. Where it says yes, that
    /// message and all behind it on its connection wait until the hold is released, even
    /// if the sender closes or dies. The filter must not call into the network.
    pub fn hold(&self, filter: impl FnMut(&Message<'_>) -> bool + Send + 'static) -> Hold {
        Hold::new(self.clone(), Box::new(filter))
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

    /// Adds a machine, and returns its address.
    pub(super) fn attach(&self, name: Arc<str>) -> usize {
        self.fabric.lock().attach(name)
    }

    pub(super) fn power_on(&self, address: usize, life: Arc<Life>) -> Arc<dyn Network> {
        self.fabric.lock().power_on(address);
        Arc::new(Interface {
            network: self.clone(),
            address,
            life,
        })
    }

    pub(super) fn power_off(&self, address: usize) {
        self.fabric.lock().power_off(address);
    }

    pub(super) fn close_all(&self, address: usize) {
        self.fabric.lock().close_all(address);
    }

    /// Delivers every packet when it is due, on one timer.
    pub(super) async fn carry(self) {
        let mut timer = pin!(sleep(Duration::ZERO));
        poll_fn(|context| {
            while let Some(next) = self.fabric.lock().deliver_due(context.waker()) {
                if timer.deadline() != next {
                    timer.as_mut().reset(next);
                }
                if timer.as_mut().poll(context).is_pending() {
                    break;
                }
            }
            Poll::Pending
        })
        .await
    }
}
