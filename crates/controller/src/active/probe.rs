//! Finds out whether a broker's process is gone, sooner than its session would.
//!
//! A wrong verdict costs a failover and nothing more: epochs keep a fenced leader from
//! committing, and its next heartbeat brings it back. So every failed probe counts, and not only
//! one that proves absence: a dying process, or a proxy in front of a dead one, still accepts.
//!
//! A controller may have no certificate or login for a broker's listener, and neither may ever
//! decide this. So of a protected listener it asks only whether anything lives there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use highwater_host::now;
use highwater_metadata::settings::keys;
use highwater_metadata::{Broker, Registration};
use highwater_protocol::{Endpoint, Hello};
use highwater_rpc::Connector;
use tokio::time::sleep;

use super::state::ControllerState;

/// A killed container's address vanishes rather than refuses, so silence counts as gone.
const PROBE_TIMEOUT: Duration = Duration::from_millis(300);

/// How long a live broker may take to find a new active controller.
const DISCOVERY_TIME: Duration = Duration::from_millis(900);

fn address(registration: &Registration) -> Option<&Endpoint> {
    registration.endpoint(&registration.inter_broker_listener)
}

fn is_protected(registration: &Registration) -> bool {
    (registration.settings).contains_key(keys::INTER_BROKER_PROTOCOL.name())
}

/// Whether the registered process answers at its inter-broker address.
pub(crate) async fn answers(controller: &ControllerState, broker: &Broker) -> bool {
    let registration = &broker.registration;
    let Some(endpoint) = address(registration) else {
        return false;
    };
    let connector = Connector::new(controller.host.clone());
    if is_protected(registration) {
        return connector.finds_life(endpoint, PROBE_TIMEOUT).await;
    }
    let incarnation = registration.incarnation;
    let probe = connector.probe(endpoint, Hello::default(), incarnation, PROBE_TIMEOUT);
    probe.await.is_ok()
}

/// Ends the broker's session if its process does not answer.
pub(crate) async fn end_if_gone(controller: &ControllerState, broker: &Broker) {
    let probed_at = now();
    if !answers(controller, broker).await {
        end(controller, broker, probed_at);
    }
}

/// As [`end_if_gone`], for a broker whose directories another process now has.
pub(crate) async fn end_if_replaced(
    controller: &ControllerState,
    old: &Broker,
    new: &Registration,
) {
    let has_its_address = |(_, taken): &(_, Endpoint)| address(&old.registration) == Some(taken);
    if !is_protected(&old.registration) || !new.listeners.iter().any(has_its_address) {
        return end_if_gone(controller, old).await;
    }
    // The probe would find the new process. The old one is gone if its heartbeats have stopped.
    let interval = keys::HEARTBEAT_INTERVAL.get(&old.registration.settings);
    if let Some(since) = now().checked_sub((2 * interval).max(DISCOVERY_TIME)) {
        end(controller, old, since);
    }
}

/// Has no effect if the broker has been heard from after `since`.
fn end(controller: &ControllerState, broker: &Broker, since: Instant) {
    let (id, epoch) = (broker.registration.id, broker.epoch);
    let _ = controller.with_sessions(|sessions| sessions.record_gone(id, epoch, since));
    controller.wakeup.notify_one();
}

/// Whether the broker shares a process with a controller that does not answer. Unlike a
/// broker's, a controller's address is known to be within reach.
async fn has_lost_its_controller(controller: &ControllerState, broker: &Broker) -> bool {
    let (quorum, id) = (&controller.quorum, broker.registration.id);
    let Some(endpoint) = (quorum.address_of(id)).filter(|_| quorum.controller_ids().contains(&id))
    else {
        return false;
    };
    controller
        .quorum
        .connector()
        .greet(&endpoint, Hello::default(), PROBE_TIMEOUT)
        .await
        .is_err_and(|error| !error.is_rejection())
}

/// Probes the brokers that have not called since this controller became active. One may
/// have died together with the last controller.
pub(crate) async fn find_the_silent(controller: Arc<ControllerState>, active_since: Instant) {
    let image = controller.image();
    let search = image
        .brokers()
        .filter(|broker| !broker.is_fenced())
        .map(|broker| async {
            let interval = keys::HEARTBEAT_INTERVAL.get(&broker.registration.settings);
            if !has_lost_its_controller(&controller, broker).await {
                sleep(interval.max(DISCOVERY_TIME)).await;
            }
            if controller.with_sessions(|sessions| {
                sessions.is_heard_since(broker.registration.id, active_since)
            }) == Ok(false)
            {
                end_if_gone(&controller, broker).await;
            }
        });
    join_all(search.collect::<Vec<_>>()).await;
}
