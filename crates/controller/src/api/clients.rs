//! Shares a controller's listener between the cluster's nodes and Kafka's admin clients.
//!
//! Calls go to the controller. Kafka's requests go to a service that the process gives it, and that
//! does its work away from the thread that carries Raft.

use std::net::SocketAddr;
use std::time::Instant;

use highwater_protocol::messages::ApiKey;
use highwater_protocol::{Header, Request, WireError};
use highwater_rpc::{Progress, Reply, Service};
use highwater_security::Principal;
use highwater_security::sasl::{ScramLookup, ScramMechanism};

use super::service::{Api, Caller};

pub(crate) struct WithClients<S> {
    pub nodes: Api,
    /// Without it, a client learns only that nothing is served.
    pub clients: Option<S>,
}

/// A login that reaches the service is one that the listener does not take.
fn is_for_clients(key: i16) -> bool {
    let logins = [
        ApiKey::SaslHandshake as i16,
        ApiKey::SaslAuthenticate as i16,
    ];
    !Header::is_call_key(key) && !logins.contains(&key)
}

impl<S: Service> Service for WithClients<S> {
    type Session = (Caller, Option<S::Session>);

    fn connect(&self, peer: SocketAddr) -> Self::Session {
        let client = self.clients.as_ref().map(|clients| clients.connect(peer));
        (self.nodes.connect(peer), client)
    }

    fn authenticated(&self, (caller, client): &mut Self::Session, principal: Principal) {
        if let Some((clients, client)) = self.clients.as_ref().zip(client.as_mut()) {
            clients.authenticated(client, principal.clone());
        }
        self.nodes.authenticated(caller, principal);
    }

    fn handle(&self, session: &mut Self::Session, request: Request) -> Result<Reply, WireError> {
        self.begin(session, request).map(Progress::into_reply)
    }

    fn begin(
        &self,
        (caller, client): &mut Self::Session,
        request: Request,
    ) -> Result<Progress, WireError> {
        match self.clients.as_ref().zip(client.as_mut()) {
            Some((clients, client)) if is_for_clients(request.header.key) => {
                clients.begin(client, request)
            }
            _ => self.nodes.begin(caller, request),
        }
    }

    fn muted_until(&self, (_, client): &Self::Session, key: i16) -> Option<Instant> {
        let clients = self.clients.as_ref().filter(|_| is_for_clients(key))?;
        clients.muted_until(client.as_ref()?, key)
    }

    fn is_peer(&self, (caller, _): &Self::Session) -> bool {
        self.nodes.is_peer(caller)
    }

    fn scram_user(&self, user: &str, mechanism: ScramMechanism) -> ScramLookup {
        self.nodes.scram_user(user, mechanism)
    }

    fn is_served_when_full(&self, request: &Request) -> bool {
        self.nodes.is_served_when_full(request)
    }

    fn may_exceed_limit(&self, (caller, _): &Self::Session, request: &Request) -> bool {
        self.nodes.may_exceed_limit(caller, request)
    }
}
