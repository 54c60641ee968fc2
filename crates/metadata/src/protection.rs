//! What a node tells of its own protection, for `health` and `explain`.

use serde::{Deserialize, Serialize};

use crate::settings::{Settings, keys};
use crate::{Configs, Image};

/// The warning of a node for which [`ignores_acls`] holds.
pub const IGNORED_ACLS: &str = "the cluster has ACLs, and this node lets everyone do everything, \
                                since its settings have no authorizer.class.name";

/// Takes a node's settings. One such node is enough to get past every ACL.
pub fn ignores_acls(configs: &Configs, image: &Image) -> bool {
    !image.acls().is_empty() && keys::AUTHORIZER.find(configs).is_none()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Protection {
    /// The listeners that other machines can use without a login or a certificate. The HTTP
    /// listener is named by its setting, `http.listener`.
    pub open_listeners: Vec<String>,
    /// The certificates that have expired, or soon will.
    pub expiring: Vec<Expiring>,
    /// Whether a key store or a trust store has changed to something that it cannot use.
    pub has_refused_store: bool,
    pub serves_https: bool,
    /// The cluster has ACLs, and this node has no authorizer.
    pub ignores_acls: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expiring {
    pub subject: String,
    /// A span, since clocks differ. It is negative once the certificate has expired.
    pub left_ms: i64,
}

impl Protection {
    /// What the settings alone show.
    pub fn of_settings(settings: &Settings) -> Self {
        let mut open_listeners = settings.open_listeners();
        if settings.is_http_open() {
            open_listeners.push(keys::HTTP_LISTENER.name().to_owned());
        }
        Self {
            open_listeners,
            serves_https: settings.http_channel().protocol().has_tls(),
            ..Self::default()
        }
    }

    /// `expiring` has each certificate's subject, and the milliseconds that it has left.
    pub fn with_stores(self, expiring: Vec<(String, i64)>, has_refused_store: bool) -> Self {
        let certificate = |(subject, left_ms)| Expiring { subject, left_ms };
        Self {
            expiring: expiring.into_iter().map(certificate).collect(),
            has_refused_store,
            ..self
        }
    }

    /// Adds what the other role of the same process has told.
    pub fn merge(&mut self, other: Self) {
        self.expiring.extend(other.expiring);
        self.has_refused_store |= other.has_refused_store;
    }
}
