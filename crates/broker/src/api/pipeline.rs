//! What a row of the table holds, and the steps that every request goes through: is its
//! connection known to be of the right kind, decode, bounds, authorize, handle, encode.

use std::ops::RangeInclusive;
use std::sync::Arc;

use highwater_metadata::Image;
use highwater_protocol::{
    Call, ErrorCode, Frame, Header, KafkaRequest, Refusal, Request, WireError, apis,
};
use highwater_rpc::{Answer, Reply};
use tracing::debug;

use super::client::Client;
use super::context::Context;
use super::cost::Cost;
use super::error_codes;
use super::groups::{self, ShardClient};
use super::scheduling::{Handling, Resume};
use crate::security::{Operation, Right};
use crate::state::Hold;

/// Commands' calls wait, and so hold what they carry outside the budget for requests.
const COMMAND_BYTES_MAX: usize = 1024;

const ANY_VERSION: RangeInclusive<i16> = i16::MIN..=i16::MAX;

/// All that the broker knows about one API or call. No field has a default.
pub(super) struct Row<R> {
    pub request: Message<R>,
    pub senders: Senders,
    pub bounds: fn(&R) -> Result<(), WireError>,
    pub access: Access<R>,
    pub handler: Handler<R>,
}

/// How a request is recognised and decoded.
pub(super) struct Message<R> {
    key: i16,
    versions: RangeInclusive<i16>,
    advertised: Option<apis::Api>,
    decode: fn(Request) -> Result<R, WireError>,
}

/// The connections that may send a request, which also decides the thread that handles it.
#[derive(Clone, Copy)]
pub(super) enum Senders {
    /// Any, even before the broker is ready. It is handled at once.
    Everyone,
    /// This cluster's nodes, once greeted. It never waits behind clients' work.
    Peers,
    /// All others. It is scheduled by what this says of its cost.
    Clients(fn(&Request, &Image) -> Cost),
}

/// The rights that a request needs, in Kafka's terms.
pub(super) enum Access<R> {
    /// None, and so its handler can reach no partition or group.
    Open,
    /// This on the cluster, or else the function answers in place of the handler.
    OnCluster(Operation, fn(&Context, R) -> Result<Frame, WireError>),
    /// The same, and either of the two will do.
    OnClusterEither([Operation; 2], fn(&Context, R) -> Result<Frame, WireError>),
    /// This on the cluster, or else the call is refused in words that its caller can show.
    OfCall(Operation),
    /// These on each resource that it names. The handler asks, and refuses that part alone.
    OnEach(&'static [Right]),
    /// The first on the cluster, or else as `OnEach`.
    OnClusterOrEach(Operation, &'static [Right]),
}

impl<R> Access<R> {
    fn rights(&self) -> &'static [Right] {
        match *self {
            Self::Open | Self::OnCluster(..) | Self::OnClusterEither(..) | Self::OfCall(_) => &[],
            Self::OnEach(rights) | Self::OnClusterOrEach(_, rights) => rights,
        }
    }

    /// Each of these on the cluster settles the whole request.
    fn on_cluster(&self) -> &[Operation] {
        match self {
            Self::Open | Self::OnEach(_) => &[],
            Self::OnClusterEither(operations, _) => operations,
            Self::OnCluster(operation, _)
            | Self::OfCall(operation)
            | Self::OnClusterOrEach(operation, _) => std::slice::from_ref(operation),
        }
    }
}

pub(super) type Handler<R> =
    Box<dyn Fn(Context, &Arc<Client>, R) -> Result<Handling, WireError> + Send + Sync>;

/// A row, whatever the type of its request.
pub(super) trait Route: Send + Sync {
    fn senders(&self) -> Senders;

    /// Its entry in ApiVersions.
    fn advertised(&self) -> Option<apis::Api>;

    fn accepts(&self, header: &Header, is_peer: bool) -> bool;

    fn serve(&self, client: &Arc<Client>, request: Request) -> Result<Handling, WireError>;
}

impl<R> Route for Row<R> {
    fn senders(&self) -> Senders {
        self.senders
    }

    fn advertised(&self) -> Option<apis::Api> {
        let is_for_clients = !matches!(self.senders, Senders::Peers);
        self.request.advertised.filter(|_| is_for_clients)
    }

    fn accepts(&self, header: &Header, is_peer: bool) -> bool {
        self.request.key == header.key
            && self.request.versions.contains(&header.version)
            && match self.senders {
                Senders::Everyone => true,
                Senders::Peers => is_peer,
                Senders::Clients(_) => !is_peer,
            }
    }

    fn serve(&self, client: &Arc<Client>, mut request: Request) -> Result<Handling, WireError> {
        let mut context = client.context(&mut request, self.access.rights());
        let Header {
            key,
            version,
            correlation_id,
        } = context.header;
        debug!(
            target: "highwater_broker::requests",
            "{} v{version}, number {correlation_id}, {} bytes, from client {:?} as {:?} at {}",
            context.header.api().map_or_else(|| format!("call {key}"), |api| format!("{api:?}")),
            context.request_bytes,
            context.client_id,
            client.caller.principal.to_string(),
            client.caller.address,
        );
        let request = (self.request.decode)(request)?;
        (self.bounds)(&request)?;
        for &operation in self.access.on_cluster() {
            context.permit = context.permit.widened_by(operation);
        }
        let is_refused = !context.permit.covers_everything();
        let refusal = match self.access {
            Access::OnCluster(operation, deny) | Access::OnClusterEither([operation, _], deny)
                if is_refused =>
            {
                context.permit.refuse_on_cluster(operation);
                deny(&context, request)
            }
            Access::OfCall(operation) if is_refused => refuse_call(&context, operation),
            _ => return (self.handler)(context, client, request),
        };
        Ok(Handling::Done(Reply::now(refusal)))
    }
}

/// One of Kafka's APIs, in every version that there is a schema for.
pub(super) fn kafka<R: KafkaRequest>() -> Message<R> {
    let api = apis::Api::newest::<R>();
    Message {
        key: R::KEY,
        versions: api.versions.min..=api.versions.max,
        advertised: Some(api),
        decode: Request::decode,
    }
}

/// A call between nodes. Decoding checks its version.
pub(super) fn call<C: Call>() -> Message<C> {
    Message {
        key: C::KEY,
        versions: ANY_VERSION,
        advertised: None,
        decode: Request::decode_call,
    }
}

/// A call that one of Highwater's own commands makes.
pub(super) fn command<C: Call>() -> Message<C> {
    call::<C>().decoded_by(|request| match request.size() {
        ..=COMMAND_BYTES_MAX => request.decode_call(),
        _ => Err(WireError::new(
            "the call is larger than any that a command makes",
        )),
    })
}

impl<R> Message<R> {
    pub fn decoded_by<D>(self, decode: fn(Request) -> Result<D, WireError>) -> Message<D> {
        Message {
            key: self.key,
            versions: self.versions,
            advertised: self.advertised,
            decode,
        }
    }

    /// Lets versions that are not advertised reach the handler too.
    pub fn in_any_version(self) -> Self {
        let versions = ANY_VERSION;
        Self { versions, ..self }
    }
}

/// Refuses a request whose answer has no room for an error.
pub(super) fn close<R>(context: &Context, _: R) -> Result<Frame, WireError> {
    let (principal, key) = (&context.permit.caller.principal, context.header.key);
    Err(WireError::new(format!(
        "{:?} is not authorized to send the request with key {key}",
        principal.as_str()
    )))
}

/// Answers a call whose caller lacks `operation` on the cluster.
pub(super) fn refuse_call(context: &Context, operation: Operation) -> Result<Frame, WireError> {
    let denial = context.permit.refuse_on_cluster(operation).to_string();
    let refusal = Refusal::new(ErrorCode::ClusterAuthorizationFailed, denial);
    context.header.encode_refusal(&refusal)
}

/// For a handler that uses the connection's state, and encodes its own response.
pub(super) fn direct<R: 'static>(
    handle: impl Fn(Context, &Client, R) -> Result<Reply, WireError> + Send + Sync + 'static,
) -> Handler<R> {
    Box::new(move |context, client, request| handle(context, client, request).map(Handling::Done))
}

/// Has `handler` take the request only after the wait that `hold` asks for, if any.
pub(super) fn held<R: Send + 'static>(
    hold: fn(&Context, &R) -> Option<Hold>,
    handler: Handler<R>,
) -> Handler<R> {
    let handler = Arc::new(handler);
    Box::new(
        move |mut context: Context, client: &Arc<Client>, request: R| {
            let Some(hold) = hold(&context, &request) else {
                return handler(context, client, request);
            };
            let (handler, client) = (handler.clone(), client.clone());
            Ok(Handling::Suspended(Box::pin(async move {
                hold.wait(&client.parts.broker, &client.parts.metadata)
                    .await;
                Box::new(move || {
                    context.view.image = context.parts.metadata.image();
                    handler(context, &client, request)
                        .unwrap_or_else(|error| Handling::Done(Reply::Now(Answer::Fail(error))))
                }) as Resume
            })))
        },
    )
}

pub(super) fn now<R: KafkaRequest + 'static>(answer: fn(&Context, R) -> R::Response) -> Handler<R> {
    direct(move |context, _, request| {
        let response = answer(&context, request);
        Ok(Reply::now(context.encode(&response)))
    })
}

pub(super) fn later<R, F>(answer: fn(Context, R) -> F) -> Handler<R>
where
    R: KafkaRequest + 'static,
    F: Future<Output = R::Response> + Send + 'static,
{
    direct(move |context, _, request| {
        let (header, broker) = (context.header, context.parts.broker.clone());
        let response = answer(context, request);
        Ok(Reply::later(async move {
            let response = response.await;
            error_codes::count(&broker.errors, header.key, &response);
            header.encode_response(&response)
        }))
    })
}

/// For a handler that takes steps in the shards of groups.
pub(super) fn in_shard<R, F>(answer: fn(Arc<ShardClient>, Arc<R>) -> F) -> Handler<R>
where
    R: KafkaRequest + Send + Sync + 'static,
    R::Response: Send,
    F: Future<Output = R::Response> + Send + 'static,
{
    direct(move |context, _, request| Ok(groups::serve(context, request, answer)))
}

pub(super) fn reply_now<C: Call + 'static>(answer: fn(&Context, C) -> C::Reply) -> Handler<C> {
    direct(move |context, _, call| {
        let reply = answer(&context, call);
        Ok(Reply::now(context.header.encode_reply::<C>(&reply)))
    })
}

pub(super) fn reply_later<C, F>(answer: fn(Context, C) -> F) -> Handler<C>
where
    C: Call + 'static,
    F: Future<Output = C::Reply> + Send + 'static,
{
    direct(move |context, _, call| {
        let (header, reply) = (context.header, answer(context, call));
        Ok(Reply::later(async move {
            header.encode_reply::<C>(&reply.await)
        }))
    })
}
