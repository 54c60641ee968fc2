//! Routes each request of a listener to the file that answers it.

mod admin;
mod bounds;
mod delete_records;
mod describe_log_dirs;
mod fetch;
mod find_coordinator;
mod groups;
mod init_producer_id;
mod list_offsets;
mod metadata;
mod offset_for_leader_epoch;
mod operators;
mod produce;
mod setbacks;
mod view;

use std::net::SocketAddr;
use std::sync::Arc;

use highwater_metadata::condition::DescribeCondition;
use highwater_metadata::survey::Inspect;
use highwater_protocol::messages::ApiKey;
use highwater_protocol::{Call, Header, Hello, Request, WireError, apis};
use highwater_rpc::{Answer, Budget, Exchange, Reply, Service};
use parking_lot::Mutex;

use crate::cleaner::CleanedUntil;
use crate::node::Node;
use crate::realign::ReadOrigin;
use crate::repair::ReadBatches;
use crate::survey;
use bounds::Bounded;
use setbacks::Setbacks;
use view::View;

/// The service behind one listener.
pub(crate) struct Api {
    node: Arc<Node>,
    listener: Arc<str>,
    responses: Budget,
}

/// What is known about one connection.
pub(crate) struct Client {
    /// As Kafka shows it: a slash and the address.
    host: Arc<str>,
    /// Whether it has shown itself to be a node of this cluster that meant to reach us.
    is_peer: bool,
    setbacks: Setbacks,
    fetch_session: Arc<Mutex<Option<crate::fetch::Session>>>,
}

/// What a request is answered from.
struct Context {
    node: Arc<Node>,
    view: View,
    header: Header,
    client_id: String,
    client_host: Arc<str>,
}

impl Context {
    fn version(&self) -> i16 {
        self.header.version
    }
}

impl Api {
    pub fn new(node: Arc<Node>, listener: &str, responses: Budget) -> Self {
        Self {
            node,
            listener: listener.into(),
            responses,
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

    /// The calls that only this cluster's nodes make.
    fn answer_peer(&self, request: Request) -> Result<Reply, WireError> {
        let (header, node) = (request.header, &self.node);
        match header.key {
            ReadBatches::KEY => {
                let batches = request.decode_call::<ReadBatches>()?.answer(node.clone());
                Ok(Reply::later(async move {
                    header.encode_reply::<ReadBatches>(&batches.await)
                }))
            }
            ReadOrigin::KEY => {
                let origin = request.decode_call::<ReadOrigin>()?.answer(node);
                Ok(Reply::now(header.encode_reply::<ReadOrigin>(&origin)))
            }
            Inspect::KEY => {
                let reports = survey::report_replicas(node.clone(), request.decode_call()?);
                Ok(Reply::later(async move {
                    header.encode_reply::<Inspect>(&reports.await)
                }))
            }
            DescribeCondition::KEY => {
                let condition = survey::condition(node.clone());
                Ok(Reply::later(async move {
                    header.encode_reply::<DescribeCondition>(&condition.await)
                }))
            }
            CleanedUntil::KEY => {
                let offsets = request.decode_call::<CleanedUntil>()?.answer(node);
                Ok(Reply::now(header.encode_reply::<CleanedUntil>(&offsets)))
            }
            _ => Err(apis::not_served(&header)),
        }
    }
}

impl Service for Api {
    type Session = Client;

    fn connect(&self, peer: SocketAddr) -> Client {
        Client {
            host: format!("/{}", peer.ip()).into(),
            is_peer: false,
            setbacks: Setbacks::default(),
            fetch_session: Arc::default(),
        }
    }

    fn handle(&self, client: &mut Client, mut request: Request) -> Result<Reply, WireError> {
        let header = request.header;
        if header.key == Hello::KEY {
            return self.greet(client, request);
        }
        if client.is_peer && header.api().is_none() {
            return self.answer_peer(request);
        }
        // A client does better to try another broker than to wait for this one.
        if !self.node.is_ready() && !client.is_peer {
            return Ok(Reply::Now(Answer::Close));
        }
        if Header::is_call_key(header.key) {
            return operators::handle(self.node.clone(), request);
        }
        let api = header
            .api()
            .filter(|&api| api == ApiKey::ApiVersions || apis::serves(apis::BROKER, &header));
        let context = Context {
            node: self.node.clone(),
            view: View {
                image: self.node.image(),
                listener: self.listener.clone(),
            },
            header,
            client_id: std::mem::take(&mut request.client_id),
            client_host: client.host.clone(),
        };
        match api {
            Some(ApiKey::Produce) => produce::handle(context, &mut client.setbacks, request),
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
            Some(ApiKey::DescribeLogDirs) => later(context, request, describe_log_dirs::answer),
            Some(ApiKey::InitProducerId) => later(context, request, init_producer_id::answer),
            Some(ApiKey::FindCoordinator) => now(context, request, find_coordinator::answer),
            Some(api) if groups::APIS.contains(&api) => groups::handle(api, context, request),
            Some(api) => admin::handle(api, context, request),
            None => Err(apis::not_served(&header)),
        }
    }

    fn answered(&self, client: &Client, exchange: Exchange) {
        if let Some(meter) = self.node.meter.get() {
            meter(exchange, client.is_peer);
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
