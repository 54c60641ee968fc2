//! What protects a listener's connections, and those that a node or a command opens.
//!
//! Both are built once from the settings, and read their files then. Building may block.

use std::fmt;
use std::sync::Arc;

use highwater_host::Host;
use highwater_security::sasl::ClientLogin;
use highwater_security::{ChannelSettings, Purpose, SecurityProtocol};
use parking_lot::Mutex;

use crate::login::{Credentials, Logins};
use crate::tls::{TlsChannel, TlsStatus, Values};

/// Why a listener or a client cannot have the protection that its settings ask for.
#[derive(Debug, thiserror::Error)]
#[error("cannot secure {channel}: {cause}")]
pub struct SecurityError {
    channel: String,
    cause: String,
}

impl SecurityError {
    pub(crate) fn new(settings: &ChannelSettings, cause: impl fmt::Display) -> Self {
        Self {
            channel: settings.to_string(),
            cause: cause.to_string(),
        }
    }

    /// Finds what is wrong with the stores of a listener or a client, and keeps nothing.
    pub fn check_stores(host: &Host, settings: &ChannelSettings) -> Result<(), Self> {
        if settings.protocol().has_tls() {
            TlsChannel::load(host, settings).map_err(|cause| Self::new(settings, cause))?;
        }
        Ok(())
    }

    /// Finds what is wrong with the SASL settings of a listener or a client, and keeps nothing.
    /// A node that `needs_no_metadata` must be able to log in to its like before they have any.
    pub fn check_logins(
        host: &Host,
        settings: &ChannelSettings,
        needs_no_metadata: bool,
    ) -> Result<(), Self> {
        let checked = match settings.purpose() {
            _ if !settings.protocol().has_sasl() => Ok(()),
            Purpose::Listener => Logins::read(host, settings).map(drop),
            _ => ClientLogin::read(settings, &|path, most| host.disk().read_up_to(path, most))
                .and_then(|login| match needs_no_metadata {
                    true => login.check_needs_no_metadata(settings),
                    false => Ok(()),
                }),
        };
        checked.map_err(|cause| Self::new(settings, cause))
    }
}

/// What a listener asks of its connections. The default is plaintext without a login.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ListenerSecurity {
    pub(crate) tls: Option<Arc<TlsChannel>>,
    pub(crate) logins: Option<Arc<Logins>>,
}

impl ListenerSecurity {
    pub fn build(host: &Host, settings: &ChannelSettings) -> Result<Self, SecurityError> {
        let tls = open_tls(host, settings)?;
        let logins = Logins::open(host, settings);
        let logins = logins.map_err(|cause| SecurityError::new(settings, cause))?;
        Ok(Self { tls, logins })
    }
}

/// How a node or a command protects the connections that it opens. The default is not at all.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ClientSecurity {
    pub(crate) tls: Option<Arc<TlsChannel>>,
    pub(crate) credentials: Option<Arc<Credentials>>,
    is_protected: bool,
}

impl ClientSecurity {
    pub fn build(host: &Host, settings: &ChannelSettings) -> Result<Self, SecurityError> {
        let tls = open_tls(host, settings)?;
        let credentials = Credentials::open(host, settings);
        Ok(Self {
            tls,
            credentials: credentials.map_err(|cause| SecurityError::new(settings, cause))?,
            is_protected: settings.protocol() != SecurityProtocol::Plaintext,
        })
    }

    /// Whether opening a connection takes a handshake or a login.
    pub fn is_protected(&self) -> bool {
        self.is_protected
    }
}

/// The listeners and clients of a node that have TLS, for its metrics and its status.
#[derive(Clone, Default)]
pub struct Certificates(Arc<Mutex<Vec<Arc<TlsChannel>>>>);

impl Certificates {
    pub fn add_listener(&self, security: &ListenerSecurity) {
        self.0.lock().extend(security.tls.clone());
    }

    pub fn add_client(&self, security: &ClientSecurity) {
        self.0.lock().extend(security.tls.clone());
    }

    /// Finds what is wrong with the stores that a broker's `live` settings name. It may block.
    pub fn check(&self, host: &Host, live: &Values) -> Result<(), SecurityError> {
        let channels = self.0.lock().clone();
        channels.iter().try_for_each(|it| {
            (it.check(host, live)).map_err(|cause| SecurityError::new(&it.settings, cause))
        })
    }

    /// Takes those stores into use, for listeners and connections alike. It may block.
    pub fn follow(&self, host: &Host, live: &Values) {
        let channels = self.0.lock().clone();
        channels.iter().for_each(|it| it.follow(host, live));
    }

    pub fn statuses(&self) -> Vec<TlsStatus> {
        self.0.lock().iter().map(|tls| tls.status()).collect()
    }

    /// The subject of each certificate that calls for a warning, and the milliseconds it has left.
    pub fn expiring(&self, now_ms: i64) -> Vec<(String, i64)> {
        let expiries = self.statuses().into_iter().filter_map(|it| it.expiry);
        let near = expiries.filter(|expiry| expiry.is_near(now_ms));
        near.map(|it| (it.subject, it.at_ms - now_ms)).collect()
    }

    pub fn has_refused_store(&self) -> bool {
        self.0.lock().iter().any(|it| it.status().has_refused_store)
    }
}

fn open_tls(
    host: &Host,
    settings: &ChannelSettings,
) -> Result<Option<Arc<TlsChannel>>, SecurityError> {
    TlsChannel::open(host, settings).map_err(|cause| SecurityError::new(settings, cause))
}
