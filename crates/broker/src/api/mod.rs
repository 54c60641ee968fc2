//! Routes each request of a listener to the file that answers it.

mod admin;
mod bounds;
mod cluster;
mod data;
mod failed_batches;
mod groups;
mod operators;
mod scheduling;
mod view;
mod waiting;

use std::net::SocketAddr;
use std::sync::Arc;

use highwater_host::CpuShare;
use highwater_metadata::condition::DescribeCondition;
use highwater_metadata::survey::Inspect;
use highwater_protocol::messages::ApiKey;
use highwater_protocol::produce::Produce;
use highwater_protocol::{Call, Header, Hello, Request, WireError, apis};
use highwater_rpc::{Answer, Budget, Exchange, Progress, Reply, Service};
use parking_lot::Mutex;

use crate::log_tasks::cleaner::CleanedUntil;
use crate::log_tasks::give_up::ListHoldings;
use crate::log_tasks::repair::ReadBatches;
use crate::node::Node;
use crate::observe::cluster_status;
use crate::replication::truncation::ReadStartState;
use bounds::Bounded;
use cluster::{describe_cluster, describe_topic_partitions, find_coordinator, metadata};
use data::{
    delete_records, fetch, init_producer_id, list_offsets, offset_for_leader_epoch, produce,
};
use failed_batches::FailedBatches;
use scheduling::{CpuShares, Handling, Scheduler, estimate_cost};
use view::View;
use waiting::WaitingReplies;

/// The client id of Highwater's own commands.
const COMMAND_CLIENT_ID: &str = "highwater";

/// The service behind one listener.
#[derive(Clone)]
pub(crate) struct Api {
    node: Arc<Node>,
    listener: Arc<str>,
    scheduler: Arc<Scheduler>,
    responses: Budget,
    waiting_replies: Budget,
}

/// What is known about one connection. A clone goes with a request to the compute threads.
#[derive(Clone)]
pub(crate) struct Client {
    /// As Kafka shows it: a slash and the address.
    host: Arc<str>,
    /// Whether it has shown itself to be a node of this cluster that meant to reach us.
    is_peer: bool,
    cpu_shares: CpuShares,
    waiting_replies: WaitingReplies,
    failed_batches: Arc<Mutex<FailedBatches>>,
    fetch_session: Arc<Mutex<Option<crate::fetch::Session>>>,
}

/// What a request is answered from.
struct Context {
    node: Arc<Node>,
    view: View,
    header: Header,
    client_id: String,
    client_host: Arc<str>,
    /// For work that is likely to be costly, such as encoding a large response.
    cpu_share: CpuShare,
}

impl Context {
    fn version(&self) -> i16 {
        self.header.version
    }
}

impl Api {
    /// The service behind the inter-broker listener, and the model for the others.
    pub fn new(node: Arc<Node>, responses: Budget, waiting_replies: Budget) -> Self {
        Self {
            listener: node.settings.inter_broker_listener.as_str().into(),
            scheduler: Arc::new(Scheduler::new(node.host.clone())),
            node,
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

    fn greet(&self, client: &mut Client, request: Request) -> Result<Reply, WireError> {
        let header = request.header;
        let hello: Hello = request.decode_call()?;
        let me = self.node.identity();
        client.is_peer = *self.listener == self.node.settings.inter_broker_listener
            && hello.node == Some(me.node)
            && hello.founding.is_some()
            && hello.founding == me.founding;
        Ok(Reply::now(header.encode_reply::<Hello>(&me)))
    }

    /// What this cluster's brokers ask of each other. None of it waits behind clients' work.
    fn answer_peer(&self, client: &Client, mut request: Request) -> Result<Reply, WireError> {
        let (header, node) = (request.header, &self.node);
        match header.key {
            ReadBatches::KEY => {
                let batches = request.decode_call::<ReadBatches>()?.answer(node.clone());
                Ok(Reply::later(async move {
                    header.encode_reply::<ReadBatches>(&batches.await)
                }))
            }
            ListHoldings::KEY => {
                let holdings = request.decode_call::<ListHoldings>()?.answer(node.clone());
                Ok(Reply::later(async move {
                    header.encode_reply::<ListHoldings>(&holdings.await)
                }))
            }
            ReadStartState::KEY => {
                let start_state = request.decode_call::<ReadStartState>()?.answer(node);
                Ok(Reply::now(
                    header.encode_reply::<ReadStartState>(&start_state),
                ))
            }
            Inspect::KEY => {
                let reports = cluster_status::report_replicas(node.clone(), request.decode_call()?);
                Ok(Reply::later(async move {
                    header.encode_reply::<Inspect>(&reports.await)
                }))
            }
            DescribeCondition::KEY => {
                let condition = cluster_status::condition(node.clone());
                Ok(Reply::later(async move {
                    header.encode_reply::<DescribeCondition>(&condition.await)
                }))
            }
            CleanedUntil::KEY => {
                let offsets = request.decode_call::<CleanedUntil>()?.answer(node);
                Ok(Reply::now(header.encode_reply::<CleanedUntil>(&offsets)))
            }
            _ if header.api() == Some(ApiKey::Fetch) && apis::serves(apis::BROKER, &header) => {
                let context = self.context(client, &mut request);
                fetch::handle(context, client, bounds::decode(request)?, &self.responses)
            }
            _ => Err(apis::not_served(&header)),
        }
    }

    fn answer_client(&self, client: &Client, mut request: Request) -> Result<Handling, WireError> {
        let header = request.header;
        if Header::is_call_key(header.key) {
            return operators::handle(self.node.clone(), request).map(Handling::Done);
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
            node: self.node.clone(),
            view: View {
                image: self.node.image(),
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
        if !self.node.is_ready() {
            return Ok(Progress::Handled(Reply::Now(Answer::Close)));
        }

        let (cost, shares) = (
            estimate_cost(&request, &self.node.image()),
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
        if let Some(request_observer) = self.node.request_observer.get() {
            request_observer(exchange, client.is_peer);
        }
    }
}

fn now<R: Bounded>(
    context: Context,
    request: Request,
    answer: fn(&Context, R) -> R::Response,
) -> Result<Reply, WireError> {
    Ok(Reply::now(context.header.encode_response(&answer(
        &context,
        bounds::decode(request)?,
    ))))
}

fn later<R, F>(
    context: Context,
    request: Request,
    answer: fn(Context, R) -> F,
) -> Result<Reply, WireError>
where
    R: Bounded,
    F: Future<Output = R::Response> + Send + 'static,
{
    let header = context.header;
    let response = answer(context, bounds::decode(request)?);
    Ok(Reply::later(async move {
        header.encode_response(&response.await)
    }))
}

/// With no authorizer everyone may do everything. These are Kafka's bit sets of that.
const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;
const OPERATIONS_NOT_ASKED: i32 = i32::MIN;

const NO_TRANSACTIONS: &str =
    "Highwater does not support transactions. Remove transactional.id from the producer.";
