//! The one way to take connections.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use highwater_host::{HangUp, Host, Listener, Stream};
use highwater_protocol::Endpoint;
use highwater_security::Principal;
use tokio::time::sleep;
use tracing::warn;

use crate::tls::HANDSHAKE_MAX;
use crate::{ListenerQuotas, ListenerSecurity};

/// After a failed accept, such as for want of descriptors, another would fail at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A port that is listened on until this is dropped.
pub struct Acceptor {
    pub(crate) listener: Box<dyn Listener>,
    pub(crate) security: ListenerSecurity,
    pub(crate) quotas: ListenerQuotas,
}

impl ListenerSecurity {
    /// Makes the TLS handshake, if the listener has TLS. Returns the stream, and whom the
    /// client's certificate names. A failure is logged.
    pub async fn shake_hands(
        &self,
        host: &Host,
        stream: Box<dyn Stream>,
        address: SocketAddr,
    ) -> Option<(Box<dyn Stream>, Option<Principal>)> {
        match &self.tls {
            Some(tls) => tls.accept(host, stream, address, HANDSHAKE_MAX).await,
            None => Some((stream, None)),
        }
    }
}

impl Acceptor {
    pub async fn bind(host: &Host, endpoint: &Endpoint) -> io::Result<Self> {
        let listener = host.network().bind(&endpoint.host, endpoint.port).await?;
        Ok(Self::over(listener))
    }

    pub(crate) fn over(listener: Box<dyn Listener>) -> Self {
        Self {
            listener,
            security: ListenerSecurity::default(),
            quotas: ListenerQuotas::default(),
        }
    }

    /// The limits on addresses and rates that [`Self::serve`] holds clients to.
    pub fn with_quotas(self, quotas: ListenerQuotas) -> Self {
        Self { quotas, ..self }
    }

    /// What [`Self::serve`] asks of each connection.
    pub fn with_security(self, security: ListenerSecurity) -> Self {
        Self { security, ..self }
    }

    pub fn security(&self) -> &ListenerSecurity {
        &self.security
    }

    /// The bound port, which the system chose if 0 was asked for.
    pub fn port(&self) -> u16 {
        self.listener.port()
    }

    pub fn hang_up_switch(&self) -> HangUp {
        self.listener.hang_up_switch()
    }

    /// Waits for the next connection, through any failures to accept one.
    pub async fn accept(&mut self) -> (Box<dyn Stream>, SocketAddr) {
        loop {
            match self.listener.accept().await {
                Ok(accepted) => return accepted,
                Err(error) => {
                    let port = self.port();
                    warn!("cannot accept a connection on port {port}: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}
