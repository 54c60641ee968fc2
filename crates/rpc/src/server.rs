//! What a server offers its connections, and the loop that accepts them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_host::{BoxFuture, Host, Listener, Task};
use highwater_protocol::{Frame, Request, WireError};
use tracing::warn;

use crate::{Budget, Intake, Lease, connection};

/// After a failed accept, such as for want of descriptors, another would fail at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Handles the requests of many connections.
pub trait Service: Send + Sync + 'static {
    /// What the service remembers about one connection. It is dropped when that closes.
    type Session: Send;

    fn connect(&self, peer: SocketAddr) -> Self::Session;

    /// Called for each request of a connection, in arrival order. An error closes it.
    fn handle(&self, session: &mut Self::Session, request: Request) -> Result<Reply, WireError>;

    /// Called when a request's answer is ready to leave.
    fn answered(&self, _: &Self::Session, _: Exchange) {}
}

/// One request and its answer.
#[derive(Clone, Copy, Debug)]
pub struct Exchange {
    pub key: i16,
    pub request_bytes: usize,
    pub response_bytes: usize,
    /// When the whole request had arrived and its turn came.
    pub began: Instant,
}

/// When a request's answer is known. Answers always leave in request order.
pub enum Reply {
    Now(Answer),
    /// The connection's next request is handled only once this is answered.
    Later(BoxFuture<'static, Answer>),
    /// The request has had its effect, and later ones may be handled while it waits.
    /// The future is first polled when its turn comes, so it must use absolute deadlines.
    Overlapped(BoxFuture<'static, Answer>),
}

impl Reply {
    pub fn now(answer: impl Into<Answer>) -> Self {
        Self::Now(answer.into())
    }

    pub fn later(answer: impl Future<Output: Into<Answer>> + Send + 'static) -> Self {
        Self::Later(Box::pin(async { answer.await.into() }))
    }
}

pub enum Answer {
    Send(Frame),
    /// The lease, from [`Limits::responses`], is held until the frame is written.
    SendLeased(Frame, Lease),
    Nothing,
    /// Closes the connection once the earlier answers are written.
    Close,
    /// As `Close`, and logs why.
    Fail(WireError),
}

impl From<Result<Frame, WireError>> for Answer {
    fn from(encoded: Result<Frame, WireError>) -> Self {
        encoded.map_or_else(Self::Fail, Self::Send)
    }
}

/// What the connections of one listener may take.
#[derive(Clone, Debug)]
pub struct Limits {
    pub connections_max: usize,
    pub request_bytes_max: usize,
    /// How long a connection may go without a request while it awaits no answer.
    pub idle_max: Duration,
    /// For requests that are still arriving.
    pub requests: Intake,
    /// For responses that are still leaving.
    pub responses: Budget,
}

/// Serves a listener's connections. Dropping the future closes them all.
pub async fn serve<S: Service>(
    host: Host,
    mut listener: Box<dyn Listener>,
    limits: Limits,
    service: S,
) {
    let service = Arc::new(service);
    let mut connections: Vec<Task<()>> = Vec::new();
    let mut is_refusing = false;
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                warn!(
                    "cannot accept a connection on port {}: {error}",
                    listener.port()
                );
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };

        if connections.len() >= connections.capacity().min(limits.connections_max) {
            connections.retain(|connection| !connection.is_finished());
        }
        let was_refusing = is_refusing;
        is_refusing = connections.len() >= limits.connections_max;
        if !is_refusing {
            connections.push(host.spawn(connection::run(
                stream,
                peer,
                limits.clone(),
                service.clone(),
            )));
        } else if !was_refusing {
            let (port, limit) = (listener.port(), limits.connections_max);
            warn!(
                "refusing connections: port {port} has {limit}, as many as max.connections and the limit on open files allow"
            );
        }
    }
}
