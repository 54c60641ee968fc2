//! Routes each request of a listener to the file that answers it.

mod admin;
mod bounds;
mod client;
mod cluster;
mod context;
mod data;
mod failed_batches;
mod groups;
mod operators;
mod peers;
mod pipeline;
mod scheduling;
mod view;
mod waiting;

use std::net::SocketAddr;
use std::sync::Arc;

use highwater_protocol::messages::ApiKey;
use highwater_protocol::produce::Produce;
use highwater_protocol::{Call, Header, Hello, Request, WireError, apis};
use highwater_rpc::{Answer, Budget, Exchange, Progress, Reply, Service};

use client::Client;
use cluster::{describe_cluster, describe_topic_partitions, find_coordinator, metadata};
use context::Context;
use data::{
    delete_records, fetch, init_producer_id, list_offsets, offset_for_leader_epoch, produce,
};
use pipeline::{later, now};
use scheduling::{CpuShares, Handling, Scheduler, estimate_cost};
use view::View;
use waiting::WaitingReplies;

pub(crate) use context::Parts;

/// The client id of Highwater's own commands.
const COMMAND_CLIENT_ID: &str = "highwater";

/// The service behind one listener.
#[derive(Clone)]
pub(crate) struct Api {
    parts: Arc<Parts>,
    listener: Arc<str>,
    scheduler: Arc<Scheduler>,
    responses: Budget,
    waiting_replies: Budget,
}

impl Api {
    /// The service behind the inter-broker listener, and the model for the others.
    pub fn new(parts: Arc<Parts>, responses: Budget, waiting_replies: Budget) -> Self {
        Self {
            listener: parts.broker.settings.inter_broker_listener.as_str().into(),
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

    fn answer_client(&self, client: &Client, mut request: Request) -> Result<Handling, WireError> {
        let header = request.header;
        if Header::is_call_key(header.key) {
            return operators::handle(self.parts.clone(), request).map(Handling::Done);
        }
        let api = header
            .api()
            .filter(|&api| api == ApiKey::ApiVersions || apis::serves(apis::BROKER, &header));
        let context = self.context(client, &mut request);
        let reply = match api {
            Some(ApiKey::Produce) => return produce::handle(context, client, request),
            Some(ApiKey::Fetch) => {
                fetch::handle(context, client, bounds::decode(request)?, &self.responses)
            }
            Some(ApiKey::ApiVersions) => {
                Ok(Reply::now(apis::answer_api_versions(apis::BROKER, request)))
            }
            Some(ApiKey::Metadata) => now(context, request, metadata::answer),
            Some(ApiKey::ListOffsets) => later(context, request, list_offsets::answer),
            Some(ApiKey::OffsetForLeaderEpoch) => {
                now(context, request, offset_for_leader_epoch::answer)
            }
            Some(ApiKey::DeleteRecords) => later(context, request, delete_records::answer),
            Some(ApiKey::InitProducerId) => later(context, request, init_producer_id::answer),
            Some(ApiKey::FindCoordinator) => now(context, request, find_coordinator::answer),
            Some(ApiKey::DescribeCluster) => now(context, request, describe_cluster::answer),
            Some(ApiKey::DescribeTopicPartitions) => {
                now(context, request, describe_topic_partitions::answer)
            }
            Some(api) if groups::APIS.contains(&api) => groups::handle(api, context, request),
            Some(api) => admin::handle(api, context, request),
            None => Err(apis::not_served(&header)),
        };
        reply.map(Handling::Done)
    }

    fn context(&self, client: &Client, request: &mut Request) -> Context {
        Context {
            parts: self.parts.clone(),
            view: View {
                image: self.parts.metadata.image(),
                listener: self.listener.clone(),
            },
            header: request.header,
            client_id: std::mem::take(&mut request.client_id),
            client_host: client.host.clone(),
            cpu_share: client.cpu_shares.bulk.clone(),
        }
    }
}

impl Service for Api {
    type Session = Client;

    fn connect(&self, peer: SocketAddr) -> Client {
        Client {
            host: format!("/{}", peer.ip()).into(),
            is_peer: false,
            cpu_shares: CpuShares::default(),
            waiting_replies: WaitingReplies::new(self.waiting_replies.clone()),
            failed_batches: Arc::default(),
            fetch_session: Arc::default(),
        }
    }

    fn handle(&self, client: &mut Client, request: Request) -> Result<Reply, WireError> {
        self.begin(client, request).map(Progress::into_reply)
    }

    fn begin(&self, client: &mut Client, request: Request) -> Result<Progress, WireError> {
        if request.header.key == Hello::KEY {
            return self.greet(client, request).map(Progress::Handled);
        }
        if client.is_peer {
            return self.answer_peer(client, request).map(Progress::Handled);
        }
        // A client does better to try another broker than to wait for this one.
        if !self.parts.broker.is_ready() {
            return Ok(Progress::Handled(Reply::Now(Answer::Close)));
        }

        let (cost, shares) = (
            estimate_cost(&request, &self.parts.metadata.image()),
            &client.cpu_shares,
        );
        if self.scheduler.may_run_inline(cost) {
            return (self.scheduler).run_inline(shares, || self.answer_client(client, request));
        }
        let (api, client) = (self.clone(), client.clone());
        let answer = move || api.answer_client(&client, request);
        Ok(self.scheduler.defer(shares, cost, answer))
    }

    /// A client that gives up and tries again must not be overtaken by its first try.
    fn outlives_client(&self, request: &Request) -> bool {
        request.header.api() == Some(ApiKey::Produce) && Produce::is_unacknowledged(request)
    }

    fn may_pipeline(&self, client: &Client) -> bool {
        client.waiting_replies.has_room()
    }

    fn is_peer(&self, client: &Client) -> bool {
        client.is_peer
    }

    fn is_served_when_full(&self, request: &Request) -> bool {
        let moves_records = matches!(request.header.api(), Some(ApiKey::Produce | ApiKey::Fetch));
        Header::is_call_key(request.header.key)
            || (request.client_id == COMMAND_CLIENT_ID && !moves_records)
    }

    fn answered(&self, client: &Client, exchange: Exchange) {
        if let Some(request_observer) = self.parts.request_observer.get() {
            request_observer(exchange, client.is_peer);
        }
    }
}

/// With no authorizer everyone may do everything. These are Kafka's bit sets of that.
const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;
const OPERATIONS_NOT_ASKED: i32 = i32::MIN;

const NO_TRANSACTIONS: &str =
    "Highwater does not support transactions. Remove transactional.id from the producer.";
