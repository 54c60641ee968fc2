//! Who this broker is, and what nearly every task needs.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use highwater_host::Host;
use highwater_metadata::settings::Settings;
use highwater_metadata::settings::loggers::Loggers;
use highwater_protocol::{FoundingId, Identity, IncarnationId, NodeId};
use highwater_rpc::{Certificates, ClientSecurity, Connector, SecurityError};
use highwater_security::acl::Denials;

use super::counts::{ConnectionCounts, ErrorCounts};
use super::disk_latency::DiskLatency;
use super::signals::Signals;
use super::stragglers::Stragglers;
use super::suspects::Suspects;

pub(crate) struct BrokerContext {
    pub id: NodeId,
    pub incarnation: IncarnationId,
    /// On the data lane.
    pub host: Host,
    /// To the other brokers' inter-broker listener.
    pub connector: Connector,
    pub controller_connector: Connector,
    pub certificates: Certificates,
    pub settings: Settings,
    pub loggers: OnceLock<&'static dyn Loggers>,
    pub signals: Arc<Signals>,
    pub disk_latency: DiskLatency,
    pub refused_verifications: RefusedVerifications,
    pub suspects: Suspects,
    pub stragglers: Stragglers,
    pub errors: ErrorCounts,
    pub connections: ConnectionCounts,
    pub denials: Arc<Denials>,
    pub has_opened_logs: AtomicBool,
    /// Set once the controller has first let the broker serve.
    pub is_ready: AtomicBool,
    /// Whether it is no broker, and only answers the clients of a controller's listener.
    pub is_for_controller: bool,
    founding: OnceLock<FoundingId>,
}

/// Counts the transactional batches that were refused for want of the coordinator's word.
#[derive(Default)]
pub(crate) struct RefusedVerifications {
    /// They were outside their transaction, or their producer was fenced.
    pub rejected: AtomicU64,
    /// The coordinator could not say, and their producers try again.
    pub unavailable: AtomicU64,
}

impl BrokerContext {
    /// `founding` is that of the cluster that the log directories belong to, if any.
    pub fn new(
        host: Host,
        settings: Settings,
        founding: Option<FoundingId>,
    ) -> Result<Self, SecurityError> {
        Self::build(host, settings, founding, false)
    }

    /// For the clients of a controller's listener.
    pub fn for_controller(host: Host, settings: Settings) -> Result<Self, SecurityError> {
        Self::build(host, settings, None, true)
    }

    fn build(
        host: Host,
        settings: Settings,
        founding: Option<FoundingId>,
        is_for_controller: bool,
    ) -> Result<Self, SecurityError> {
        let certificates = Certificates::default();
        let connector = |channel| {
            let security = ClientSecurity::build(&host, &channel);
            let security = security.inspect(|security| certificates.add_client(security));
            security.map(|security| Connector::secured(host.clone(), security))
        };
        Ok(Self {
            id: settings.node_id,
            incarnation: IncarnationId::from_random(host.random()),
            connector: connector(match is_for_controller {
                // It calls no broker, and may have no login for one.
                true => settings.channel_to_controllers(),
                false => settings.channel_to_brokers(),
            })?,
            controller_connector: connector(settings.channel_to_controllers())?,
            certificates,
            host,
            settings,
            loggers: OnceLock::new(),
            signals: Arc::default(),
            disk_latency: DiskLatency::default(),
            refused_verifications: RefusedVerifications::default(),
            suspects: Suspects::default(),
            stragglers: Stragglers::default(),
            errors: ErrorCounts::default(),
            connections: ConnectionCounts::default(),
            denials: Arc::default(),
            has_opened_logs: false.into(),
            is_ready: false.into(),
            is_for_controller,
            founding: founding.map_or_else(OnceLock::new, OnceLock::from),
        })
    }

    pub fn founding(&self) -> Option<FoundingId> {
        self.founding.get().copied()
    }

    /// Returns false if the broker is already of another cluster.
    pub fn join(&self, founding: FoundingId) -> bool {
        *self.founding.get_or_init(|| founding) == founding
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Acquire)
    }

    pub fn identity(&self) -> Identity {
        Identity {
            node: self.id,
            incarnation: self.incarnation,
            founding: self.founding(),
            ready: self.is_ready(),
        }
    }

    /// Lends a job to a thread that may block.
    pub async fn run_blocking<J: Send + 'static, T: Send + 'static>(
        &self,
        mut job: J,
        work: impl FnOnce(&mut J) -> T + Send + 'static,
    ) -> (J, T) {
        let working = self.host.blocking(move || {
            let result = work(&mut job);
            (job, result)
        });
        working.await
    }
}
