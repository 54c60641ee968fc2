//! The handshake at the end that accepted the connection.
//!
//! Anyone can ask for one, and its signature takes a millisecond or more. So each step runs on
//! a compute thread, where it holds up neither records nor heartbeats. Each listener has its own
//! line for that, so clients cannot keep the other nodes waiting.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use highwater_host::{CpuPool, CpuShare, Host, Stream};
use highwater_security::Principal;
use highwater_tls::TlsError;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use super::TlsChannel;
use super::read_ahead::ReadAhead;
use super::stream::{TlsStream, WRITE_BYTES_MAX, cause_in};
use crate::knock::{self, ALERT_START, HANDSHAKE_START};

pub(crate) const HANDSHAKE_MAX: Duration = Duration::from_secs(10);

/// Closing a socket with unread bytes resets it, and the client may then miss the alert.
const LINGER_MAX: Duration = Duration::from_millis(250);
const LINGER_BYTES_MAX: u64 = 64 << 10;

/// The rest of a fatal `protocol_version` alert, which Kafka's clients know from a TLS port.
const NOT_TLS_ALERT: [u8; 5] = [3, 0, 2, 2, 70];

/// A connection, and whom the client's certificate names if it showed one.
type Secured = (Box<dyn Stream>, Option<Principal>);

enum Failure {
    /// As after a check that the port is open.
    Left,
    Knocked(Box<dyn Stream>),
    Refused(TlsError, Box<dyn Stream>),
}

impl TlsChannel {
    /// Returns nothing if the handshake fails, and logs why.
    pub async fn accept(
        &self,
        host: &Host,
        socket: Box<dyn Stream>,
        address: SocketAddr,
        limit: Duration,
    ) -> Option<Secured> {
        let report = |cause: &dyn std::fmt::Display| {
            self.failed_handshakes.fetch_add(1, Relaxed);
            warn!("{} refused {address}: {cause}", self.title);
        };
        match timeout(limit, self.shake_hands(host, socket)).await {
            Ok(Ok(secured)) => return Some(secured),
            Ok(Err(Failure::Left)) => debug!("{address} left before the end of the handshake"),
            Ok(Err(Failure::Knocked(socket))) => linger(socket).await,
            Ok(Err(Failure::Refused(cause, socket))) => {
                report(&cause);
                linger(socket).await;
            }
            Err(_) => report(&format_args!(
                "the TLS handshake took over {} ms",
                limit.as_millis()
            )),
        }
        None
    }

    async fn shake_hands(
        &self,
        host: &Host,
        mut socket: Box<dyn Stream>,
    ) -> Result<Secured, Failure> {
        // The shortest request of any protocol that is likely here is longer.
        let mut start = vec![0; knock::MARK_BYTES];
        (socket.read_exact(&mut start).await).map_err(|_| Failure::Left)?;
        if !start.starts_with(&HANDSHAKE_START) {
            let _ = (socket.write_all(&[&ALERT_START[..], &NOT_TLS_ALERT].concat())).await;
            if knock::is_knock(&start) {
                return Err(Failure::Knocked(socket));
            }
            let cause = "the client speaks plaintext to a TLS port; it needs \
                         security.protocol=SSL or SASL_SSL, or https:// if it speaks HTTP";
            return Err(Failure::Refused(TlsError::new(cause), socket));
        }

        let config = self.tls().server_config().ok_or(Failure::Left)?;
        let socket = ReadAhead::new(socket, start);
        let accepting = TlsAcceptor::from(config).accept_with(socket, |connection| {
            connection.set_buffer_limit(Some(WRITE_BYTES_MAX));
        });
        let accepted = self.compute(host, accepting.into_fallible()).await;
        let stream = accepted.map_err(|(error, socket)| failure(&error, socket))?;

        let shown = stream.get_ref().1.peer_certificates();
        let principal = (shown.and_then(<[_]>::first)).map(|own| self.tls().principal(own));
        let stream: Box<dyn Stream> = Box::new(TlsStream(stream.into()));
        match principal.transpose() {
            Ok(principal) => Ok((stream, principal)),
            Err(cause) => Err(Failure::Refused(cause, stream)),
        }
    }

    /// Drives `steps` on the compute threads. It holds no turn while it waits for the client.
    async fn compute<F>(&self, host: &Host, steps: F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let pool = match self.settings.is_between_nodes() {
            true => CpuPool::Peers,
            false => CpuPool::Cheap,
        };
        let (mut steps, woken) = (Box::pin(steps), Arc::new(Woken::default()));
        loop {
            let waker = Waker::from(woken.clone());
            let step = move || match Pin::as_mut(&mut steps).poll(&mut Context::from_waker(&waker))
            {
                Poll::Ready(output) => Ok(output),
                Poll::Pending => Err(steps),
            };
            let turn = self.turns.acquire().await;
            steps = match host.compute(&CpuShare::on(pool), step).await {
                Ok(output) => return output,
                Err(unfinished) => unfinished,
            };
            drop(turn);
            woken.0.notified().await;
        }
    }
}

fn failure(error: &io::Error, socket: ReadAhead) -> Failure {
    match cause_in(error) {
        Some(cause) => Failure::Refused(TlsError::of_client(cause), Box::new(socket)),
        None => Failure::Left,
    }
}

async fn linger(mut socket: Box<dyn Stream>) {
    let _ = timeout(LINGER_MAX, async {
        socket.shutdown().await?;
        copy(&mut socket.take(LINGER_BYTES_MAX), &mut sink()).await
    })
    .await;
}

#[derive(Default)]
struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
