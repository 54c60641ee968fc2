//! Gives each accepted connection a seat and a task.

use std::sync::Arc;

use highwater_host::{Host, Listener};
use tracing::warn;

use crate::seats::{Connections, Seats};
use crate::service::{Limits, Service};
use crate::tls::HANDSHAKE_MAX;
use crate::{Acceptor, Intake, connection};

/// The cluster's own nodes may have one descriptor in this many, beyond the clients' limit.
const DESCRIPTORS_PER_PEER: usize = 32;

/// The memory for peers' arriving requests, which clients cannot take.
const PEER_INTAKE_BYTES: usize = 32 << 20;

/// Short for [`Acceptor::serve`] on a listener that is already bound.
pub async fn serve<S: Service>(
    host: Host,
    listener: Box<dyn Listener>,
    limits: Limits,
    service: S,
) {
    Acceptor::over(listener).serve(host, limits, service).await;
}

impl Acceptor {
    /// Serves Kafka's requests and the calls between nodes. Dropping the future closes every
    /// connection.
    pub async fn serve<S: Service>(mut self, host: Host, limits: Limits, service: S) {
        let service = Arc::new(service);
        let descriptors = host.disk().descriptor_limit();
        let seats = Seats::new(limits.connections_max, descriptors / DESCRIPTORS_PER_PEER);
        let peer_requests = Intake::new(PEER_INTAKE_BYTES);
        let mut connections = Connections::new(descriptors);
        let mut is_refusing = false;
        loop {
            let (stream, peer) = self.accept().await;
            let limit =
                (self.quotas.connections_max().unwrap_or(usize::MAX)).min(limits.connections_max);
            seats.withhold(limits.connections_max - limit);
            let ticket = self.quotas.admit(peer.ip(), self.port());
            let is_used_by_nodes = self.quotas.is_used_by_nodes();
            let (seat, was_refusing) = match ticket {
                Some(ticket) if is_used_by_nodes || !ticket.is_refused => {
                    let seat = seats.take().with(ticket, is_used_by_nodes);
                    let was_refusing = std::mem::replace(&mut is_refusing, seat.is_guest());
                    (seat, was_refusing)
                }
                None if is_used_by_nodes => (seats.take_over_limit(peer.ip()), true),
                _ => continue,
            };
            if is_refusing && !was_refusing {
                let port = self.port();
                warn!(
                    "refusing connections from clients: port {port} has {limit}, as many as max.connections and the limit on open files allow"
                );
            }
            let accepted = connection::Accepted {
                stream,
                address: peer,
                security: self.security.clone(),
                certificate: None,
                seat: seat.clone(),
                limits: limits.clone(),
                peer_requests: peer_requests.clone(),
            };
            let task = host.spawn(secure_and_run(host.clone(), accepted, service.clone()));
            connections.add(seat, task).await;
        }
    }
}

async fn secure_and_run<S: Service>(
    host: Host,
    mut accepted: connection::Accepted,
    service: Arc<S>,
) {
    accepted.seat.await_turn().await;
    if let Some(tls) = &accepted.security.tls {
        let limit = accepted.seat.idle_max(HANDSHAKE_MAX);
        // Boxed, so that its state is not kept for the connection's whole life.
        let handshake = Box::pin(tls.accept(&host, accepted.stream, accepted.address, limit));
        let Some(secured) = handshake.await else {
            return accepted.seat.leave();
        };
        (accepted.stream, accepted.certificate) = secured;
    }
    connection::run(accepted, service).await;
}
