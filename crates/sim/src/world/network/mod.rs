//! TCP between machines, and its faults.

mod fabric;
mod filter;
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

pub use filter::Message;
pub use hold::Hold;

use super::Chance;
use super::life::Life;
use super::trace::Recorder;
use fabric::Fabric;
pub(super) use fabric::Link;
use socket::Interface;

#[derive(Clone)]
pub struct SimNetwork {
    pub(super) fabric: Arc<Mutex<Fabric>>,
    pub(super) recorder: Arc<Recorder>,
}

impl SimNetwork {
    pub(super) fn new(recorder: Arc<Recorder>, chance: Chance) -> Self {
        let fabric = Arc::new(Mutex::new(Fabric::new(chance)));
        Self { fabric, recorder }
    }

    /// Lifts every block and extra delay. Holds stay.
    pub fn heal(&self) {
        self.recorder.note(None, "the network heals".to_owned());
        self.fabric.lock().heal();
    }

    /// Shows `filter` each length-prefixed message as it is sent. Where it says yes, that
    /// message and all behind it on its connection wait until the hold is released, even
    /// if the sender closes or dies. The filter must not call into the network.
    pub fn hold(&self, filter: impl FnMut(&Message<'_>) -> bool + Send + 'static) -> Hold {
        Hold::new(self.clone(), Box::new(filter))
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
