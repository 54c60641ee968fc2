//! One task that reads a connection's requests and writes its answers in order.
//!
//! A peer can cost the others nothing by stalling. Its large buffers are on lease from
//! shared budgets, and it is dropped if it sits on one while someone else waits.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use highwater_host::{BoxFuture, Stream};
use highwater_protocol::messages::ApiKey;
use highwater_protocol::{Header, Request, WireError};
use tokio::time::{Instant, Sleep, sleep};
use tracing::{debug, warn};

use crate::inbox::{BUFFER_BYTES, Inbox, Preview};
use crate::outbox::Outbox;
use crate::{Answer, Lease, Limits, Reply, Service};

/// Decoding takes several times a request's size, except for Produce.
const ORDINARY_REQUEST_BYTES_MAX: usize = 8 << 20;

/// The most requests of one connection that await their answers.
const PIPELINE_DEPTH_MAX: usize = 128;

/// No request is handled while this much output is unwritten.
const BACKLOG_BYTES_MAX: usize = 64 << 10;

/// How long a peer may hold a lease that others are waiting for.
const STALL_MAX: Duration = Duration::from_secs(1);

/// Requests handled before their answers are written and other tasks get a turn.
const REQUESTS_PER_TURN: usize = 32;

#[derive(Debug, thiserror::Error)]
enum Closed {
    #[error("it is finished")]
    Finished,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("bad request: {0}")]
    Malformed(#[from] WireError),
    #[error("its request has {size} bytes, and the limit is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("it stalled in the middle of a large message while memory was short")]
    Stalled,
}

enum Receiving {
    Start,
    Room(Preview, BoxFuture<'static, Lease>),
    Body(Preview, Option<(Lease, Instant)>),
    /// Held back until the answers in front of it allow.
    Whole(BytesMut, Option<Lease>),
    Ended,
}

struct Served<S: Service> {
    stream: Box<dyn Stream>,
    limits: Limits,
    service: Arc<S>,
    session: S::Session,
    inbox: Inbox,
    receiving: Receiving,
    replies: VecDeque<Reply>,
    outbox: Outbox,
    /// Covers what is in the outbox.
    sending: Vec<(Lease, Instant)>,
    last_active: Instant,
    watchdog: Pin<Box<Sleep>>,
    /// Why to close, once the outbox is written.
    closing: Option<Closed>,
}

pub(crate) async fn run<S: Service>(
    stream: Box<dyn Stream>,
    peer: SocketAddr,
    limits: Limits,
    service: Arc<S>,
) {
    let mut served = Served {
        stream,
        session: service.connect(peer),
        service,
        inbox: Inbox::default(),
        receiving: Receiving::Start,
        replies: VecDeque::new(),
        outbox: Outbox::default(),
        sending: Vec::new(),
        last_active: Instant::now(),
        watchdog: Box::pin(sleep(limits.idle_max)),
        limits,
        closing: None,
    };
    let closed = poll_fn(|context| {
        served
            .turn(context)
            .err()
            .map_or(Poll::Pending, Poll::Ready)
    });
    match closed.await {
        Closed::Finished => {}
        Closed::Io(error) if error.kind() != io::ErrorKind::InvalidData => {
            debug!("lost the connection from {peer}: {error}");
        }
        cause => warn!("closed the connection from {peer}: {cause}"),
    }
}

impl<S: Service> Served<S> {
    /// Does all that can be done now. An error ends the connection.
    fn turn(&mut self, context: &mut Context<'_>) -> Result<(), Closed> {
        let mut handled = 0;
        loop {
            self.collect_answers(context);
            if let Poll::Ready(Err(cause)) = self.poll_receive(context) {
                self.receiving = Receiving::Ended;
                self.closing.get_or_insert(cause);
            }
            if handled < REQUESTS_PER_TURN && self.handle_received() {
                handled += 1;
                continue;
            }

            if self.poll_send(context)?.is_ready() {
                self.sending.clear();
                if let Some(cause) = self.closing.take() {
                    return Err(cause);
                }
            }
            if self.can_handle() && matches!(self.receiving, Receiving::Whole(..)) {
                context.waker().wake_by_ref();
            }
            return self.watch(context);
        }
    }

    /// Writes the outbox, or discards it if the peer has gone. The requests that it sent
    /// before leaving are still handled, and reading finds the end after them.
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};

        match ready!(self.outbox.poll_flush(&mut *self.stream, context)) {
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => {
                self.outbox = Outbox::default();
                Poll::Ready(Ok(()))
            }
            result => Poll::Ready(result),
        }
    }

    /// Moves the answers that are next in line to the outbox.
    fn collect_answers(&mut self, context: &mut Context<'_>) {
        while let Some(mut reply) = self.replies.pop_front() {
            let answer = match reply {
                Reply::Now(answer) => answer,
                Reply::Later(ref mut future) | Reply::Overlapped(ref mut future) => {
                    match future.as_mut().poll(context) {
                        Poll::Ready(answer) => answer,
                        Poll::Pending => return self.replies.push_front(reply),
                    }
                }
            };
            self.last_active = Instant::now();
            match answer {
                Answer::Send(frame) => self.outbox.push(frame),
                Answer::SendLeased(frame, lease) => {
                    self.outbox.push(frame);
                    self.sending.push((lease, self.last_active));
                }
                Answer::Nothing => {}
                Answer::Close => self.close(Closed::Finished),
                Answer::Fail(error) => self.close(error.into()),
            }
        }
    }

    fn close(&mut self, cause: Closed) {
        self.replies.clear();
        self.receiving = Receiving::Ended;
        self.closing = Some(cause);
    }

    /// Reads until one request is whole. Reading on behind a waiting request is how a
    /// peer's departure is noticed at once.
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        loop {
            self.receiving = match &mut self.receiving {
                Receiving::Start => {
                    let preview = ready!(self.inbox.poll_preview(&mut *self.stream, context))?;
                    self.admit(preview.ok_or(Closed::Finished)?)?
                }
                Receiving::Room(preview, room) => {
                    let lease = ready!(room.as_mut().poll(context));
                    Receiving::Body(*preview, Some((lease, Instant::now())))
                }
                Receiving::Body(preview, lease) => {
                    let message = self
                        .inbox
                        .poll_message(&mut *self.stream, context, preview.size);
                    Receiving::Whole(ready!(message)?, lease.take().map(|(lease, _)| lease))
                }
                Receiving::Whole(..) | Receiving::Ended => return Poll::Ready(Ok(())),
            };
        }
    }

    fn admit(&self, preview: Preview) -> Result<Receiving, Closed> {
        let Preview { size, key } = preview;
        let mut limit = self.limits.request_bytes_max;
        if key != ApiKey::Produce as i16 && !Header::is_call_key(key) {
            limit = limit.min(ORDINARY_REQUEST_BYTES_MAX);
        }
        if size > limit {
            return Err(Closed::TooLarge { size, limit });
        }
        if size <= BUFFER_BYTES {
            return Ok(Receiving::Body(preview, None));
        }
        Ok(match self.limits.requests.try_lease(size) {
            Some(lease) => Receiving::Body(preview, Some((lease, Instant::now()))),
            None => Receiving::Room(preview, Box::pin(self.limits.requests.clone().lease(size))),
        })
    }

    fn can_handle(&self) -> bool {
        let is_behind_barrier = matches!(
            self.replies.back(),
            Some(Reply::Later(_) | Reply::Now(Answer::Close | Answer::Fail(_)))
        );
        !is_behind_barrier
            && self.replies.len() < PIPELINE_DEPTH_MAX
            && self.outbox.size() < BACKLOG_BYTES_MAX
    }

    fn handle_received(&mut self) -> bool {
        if !self.can_handle() {
            return false;
        }
        let Receiving::Whole(message, lease) = &mut self.receiving else {
            return false;
        };
        let (message, lease) = (std::mem::take(message), lease.take());
        self.receiving = Receiving::Start;

        let reply = Request::parse(message)
            .and_then(|request| self.service.handle(&mut self.session, request));
        drop(lease);
        self.replies
            .push_back(reply.unwrap_or_else(|error| Reply::Now(Answer::Fail(error))));
        true
    }

    /// Closes a connection that is idle, or that sits on memory which others need.
    fn watch(&mut self, context: &mut Context<'_>) -> Result<(), Closed> {
        let received_since = match &self.receiving {
            Receiving::Body(_, Some((_, since))) => Some(*since),
            Receiving::Whole(_, Some(_)) => Some(self.last_active),
            _ => None,
        };
        let leases = [
            (received_since, &self.limits.requests),
            (
                self.sending.first().map(|(_, since)| *since),
                &self.limits.responses,
            ),
        ];
        let holds_lease = leases.iter().any(|(since, _)| since.is_some());
        if holds_lease && self.watchdog.deadline() > Instant::now() + STALL_MAX {
            self.watchdog.as_mut().reset(Instant::now() + STALL_MAX);
        }

        while self.watchdog.as_mut().poll(context).is_ready() {
            let now = Instant::now();
            for (since, budget) in leases {
                if since.is_some_and(|since| now >= since + STALL_MAX) && budget.is_contended() {
                    return Err(Closed::Stalled);
                }
            }
            if !self.replies.is_empty() && self.outbox.size() == 0 {
                self.last_active = now;
            }
            let idle_at = self.last_active + self.limits.idle_max;
            if now >= idle_at {
                return Err(Closed::Finished);
            }
            let next = if holds_lease {
                now + STALL_MAX / 4
            } else {
                idle_at
            };
            self.watchdog.as_mut().reset(next);
        }
        Ok(())
    }
}
