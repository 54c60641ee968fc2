//! Takes each request of a listener through `pipeline` to the handler that `table` names.

mod admin;
mod bounds;
mod client;
mod cluster;
mod context;
mod controller_listener;
mod cost;
mod data;
mod error_codes;
mod failed_batches;
mod groups;
mod holds;
mod inventory;
mod metering;
mod moves;
mod mutations;
mod operators;
mod peers;
mod pipeline;
mod scheduling;
mod table;
#[cfg(test)]
mod tests;
mod transactions;
mod view;
mod waiting;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use highwater_protocol::messages::ApiKey;
use highwater_protocol::produce::Produce;
use highwater_protocol::{Call, Header, Hello, Request, WireError, apis};
use highwater_rpc::{Answer, Budget, Exchange, Progress, Reply, Service};
use highwater_security::Principal;
use highwater_security::sasl::{ScramLookup, ScramMechanism};

use client::Client;
use context::{Context, denied};
use cost::Cost;
use metering::metered;
use pipeline::{Route, Senders};
use scheduling::{CpuShares, Scheduler};
use waiting::WaitingReplies;

use crate::quotas::{Meter, Tenancy};
use crate::security::{Authorizer, Caller, Operation, configured_authorizer};

pub(crate) use context::Parts;
pub use controller_listener::{AdminSession, ControllerAdmin, LocalController};
pub use table::served_apis;

/// The client id of Highwater's own commands.
const COMMAND_CLIENT_ID: &str = "highwater";

/// The service behind one listener.
#[derive(Clone)]
pub(crate) struct Api {
    parts: Arc<Parts>,
    listener: Arc<str>,
    authorizer: Arc<dyn Authorizer>,
    scheduler: Arc<Scheduler>,
    responses: Budget,
    waiting_replies: Budget,
}

impl Api {
    /// The service behind the inter-broker listener, and the model for the others.
    pub fn new(parts: Arc<Parts>, responses: Budget, waiting_replies: Budget) -> Self {
        Self {
            listener: parts.broker.settings.inter_broker_listener.as_str().into(),
            authorizer: configured_authorizer(&parts.broker, &parts.metadata),
            scheduler: Arc::new(Scheduler::new(parts.broker.host.clone())),
            parts,
            responses,
            waiting_replies,
        }
    }

    /// The service behind another listener. The two share their budgets.
    pub fn on_listener(&self, name: &str) -> Self {
        Self {
            listener: name.into(),
            ..self.clone()
        }
    }

    fn client(&self, address: IpAddr, principal: Principal) -> Arc<Client> {
        Arc::new(Client {
            parts: self.parts.clone(),
            _counted: self.parts.broker.connections.open(&self.listener),
            listener: self.listener.clone(),
            caller: Arc::new(Caller::new(principal, address, self.authorizer.clone())),
            is_peer: false.into(),
            tenancy: Arc::new(Tenancy::new(self.parts.client_quotas.clone())),
            cpu_shares: CpuShares::default(),
            responses: self.responses.clone(),
            waiting_replies: WaitingReplies::new(self.waiting_replies.clone()),
            failed_batches: Arc::default(),
            fetch_session: Arc::default(),
            relay_session: Arc::default(),
        })
    }

    /// Handles a client's request here if it is cheap, and on the compute threads if not.
    fn schedule(
        &self,
        row: &'static dyn Route,
        cost: Cost,
        meter: Option<Meter>,
        client: &Arc<Client>,
        request: Request,
    ) -> Result<Progress, WireError> {
        let shares = &client.cpu_shares;
        if self.scheduler.may_run_inline(cost) {
            let serve = || metered(meter, || row.serve(client, request));
            return self.scheduler.run_inline(shares, serve);
        }
        let client = client.clone();
        let serve = move || metered(meter, || row.serve(&client, request));
        Ok(self.scheduler.defer(shares, cost, serve))
    }
}

impl Service for Api {
    type Session = Arc<Client>;

    fn connect(&self, peer: SocketAddr) -> Arc<Client> {
        self.client(peer.ip(), Principal::anonymous())
    }

    /// Nothing that an earlier principal has done on the connection carries over.
    fn authenticated(&self, client: &mut Arc<Client>, principal: Principal) {
        if client.caller.principal != principal {
            *client = self.client(client.caller.address, principal);
        }
        client.tenancy.set_user(client.caller.principal.name());
    }

    fn handle(&self, client: &mut Arc<Client>, request: Request) -> Result<Reply, WireError> {
        self.begin(client, request).map(Progress::into_reply)
    }

    fn begin(&self, client: &mut Arc<Client>, request: Request) -> Result<Progress, WireError> {
        let row = table::find(&request.header, client.is_peer());
        match row.map(|row| (row, row.senders())) {
            Some((row, Senders::Everyone | Senders::Peers)) => {
                Ok(row.serve(client, request)?.finish())
            }
            // A client does better to try another broker than to wait for this one.
            _ if !client.is_peer() && !self.parts.broker.is_ready() => {
                Ok(Progress::Handled(Reply::Now(Answer::Close)))
            }
            Some((row, Senders::Clients(cost))) => {
                let image = self.parts.metadata.image();
                let meter = client.tenancy.meter(image.quotas(), &request);
                self.schedule(row, cost(&request, &image), meter, client, request)
            }
            None => Err(apis::not_served(&request.header)),
        }
    }

    /// Whatever its user owes, a node's greeting is read at once.
    fn muted_until(&self, client: &Arc<Client>, key: i16) -> Option<Instant> {
        let is_exempt = client.is_peer() || key == Hello::KEY;
        (!is_exempt).then(|| client.tenancy.muted_until(&self.parts.metadata, key))?
    }

    /// A client that gives up and tries again must not be overtaken by its first try.
    fn outlives_client(&self, request: &Request) -> bool {
        request.header.api() == Some(ApiKey::Produce) && Produce::is_unacknowledged(request)
    }

    /// The latest metadata counts, since a hung disk can keep it from being applied.
    fn scram_user(&self, user: &str, mechanism: ScramMechanism) -> ScramLookup {
        let image = self.parts.metadata.received.borrow().clone();
        match self.parts.broker.is_ready() {
            true => image.scram_users().find(user, mechanism),
            false => ScramLookup::NotLoaded,
        }
    }

    fn may_pipeline(&self, client: &Arc<Client>) -> bool {
        client.waiting_replies.has_room()
    }

    fn is_peer(&self, client: &Arc<Client>) -> bool {
        client.is_peer()
    }

    fn is_served_when_full(&self, request: &Request) -> bool {
        let moves_records = matches!(request.header.api(), Some(ApiKey::Produce | ApiKey::Fetch));
        Header::is_call_key(request.header.key)
            || (request.client_id == COMMAND_CLIENT_ID && !moves_records)
    }

    /// A node must be able to greet, and be told if it is refused.
    fn may_exceed_limit(&self, client: &Arc<Client>, request: &Request) -> bool {
        let rights = [Operation::ClusterAction, Operation::Describe];
        request.header.key == Hello::KEY
            || request.header.api() == Some(ApiKey::ApiVersions)
            || (rights.into_iter()).any(|operation| client.caller.may_on_cluster(operation))
    }

    fn answered(&self, client: &Arc<Client>, exchange: Exchange) {
        if let Some(request_observer) = self.parts.request_observer.get() {
            request_observer(exchange, client.is_peer());
        }
    }
}

/// In place of the bit set of the operations that are authorized.
const OPERATIONS_NOT_ASKED: i32 = i32::MIN;
