//! Highwater's controller: the metadata quorum and its decisions.
//!
//! | Module | Job |
//! |---|---|
//! | `quorum` | commits changes, with openraft, and knows nothing of decisions |
//! | `decide` | pure decisions: from the image and a request to records |
//! | `sessions` | which brokers are alive |
//! | `mover` | the next steps that empty a broker or balance the cluster |
//! | `active` | the one task that decides and commits, and the probes for dead brokers |
//! | `api` | the controller listener: the calls of brokers and of operators |
//! | `monitor` | what metrics and health checks read |
//! | `rebuild` | writes a new quorum in place of one that is lost |
//!
//! Each imports only from those above it.

mod active;
mod api;
mod config_size;
mod decide;
mod deprecated;
mod monitor;
mod mover;
mod quorum;
mod rebuild;
mod sessions;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use highwater_host::{Host, Lane, Task, TaskGroup};
use highwater_metadata::Image;
use highwater_metadata::settings::{Settings, keys};
use highwater_protocol::{Endpoint, FoundingId, IncarnationId, TooOld};
use highwater_rpc::{
    Acceptor, Budget, ClientSecurity, ConnectionQuotas, Intake, Limits, ListenerSecurity,
    SecurityError, Service,
};
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::info;

use active::ControllerState;
pub use decide::orders::{check_balance, check_decommission};
pub use decide::{WhatIf, spread_over_racks};
pub use monitor::Monitor;
#[cfg(fuzzing)]
pub use quorum::fuzzing;
use quorum::{Quorum, QuorumConfig, QuorumError};
pub use rebuild::{Findings, Leads, Rebuild, RebuildError, Source, take_inventory};

#[allow(deprecated)]
pub use deprecated::Foresight;

/// The longest that a stop waits for cancelled tasks. The quorum has by then waited for its disk.
const TASKS_TIMEOUT: Duration = Duration::from_millis(250);

/// Why a controller cannot start or go on. It prints as one line.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] FatalError);

impl Error {
    /// Whether the controller, once it is shut down, only needs to be started again.
    pub fn calls_for_restart(&self) -> bool {
        matches!(self.0, FatalError::Quorum(QuorumError::Superseded { .. }))
    }
}

#[derive(Debug, thiserror::Error)]
enum FatalError {
    #[error("cannot listen on {endpoint}: {cause}")]
    Listen {
        endpoint: Endpoint,
        cause: io::Error,
    },
    #[error(transparent)]
    Security(#[from] SecurityError),
    #[error("{0}")]
    Clients(String),
    #[error(transparent)]
    Quorum(#[from] QuorumError),
    #[error(
        "the metadata is that of cluster {found:?}, and this node is configured for {configured:?}"
    )]
    ClusterId { configured: String, found: String },
    #[error(transparent)]
    TooOld(#[from] TooOld),
}

fn quorum_config(settings: &Settings, incarnation: IncarnationId) -> QuorumConfig {
    let mut bootstrap_servers = settings.bootstrap_servers();
    bootstrap_servers.retain(|server| settings.voters.values().all(|voter| voter != server));
    QuorumConfig {
        bootstrap_servers,
        may_found: true,
        node: settings.node_id,
        incarnation,
        voters: settings.voters.clone(),
        directory: quorum::directory_of(settings),
        election_timeout: settings.get(&keys::ELECTION_TIMEOUT),
        snapshot_entries: settings.get(&keys::SNAPSHOT_ENTRIES),
    }
}

/// A running controller.
pub struct Controller {
    state: Arc<ControllerState>,
    cluster_id: Option<String>,
    deciding: Task<()>,
    /// Set once the cluster turns out to be at a level that this release does not support.
    too_old: watch::Receiver<Option<TooOld>>,
    watching_levels: Task<()>,
    _listeners: Vec<Task<()>>,
    /// Every task and blocking job of this controller, with those that openraft starts.
    tasks: TaskGroup,
}

impl Controller {
    /// Fails where a start would refuse the directory, but changes nothing. Returns the
    /// founding id of the directory's cluster, unless it is blank. It blocks.
    pub fn inspect(host: &Host, settings: &Settings) -> Result<Option<FoundingId>, Error> {
        let config = quorum_config(settings, IncarnationId::from_random(host.random()));
        let inspected = quorum::inspect(&**host.disk(), &config).map_err(FatalError::from)?;
        match settings.cluster_id.clone().zip(inspected.cluster_id) {
            Some((configured, found)) if configured != found => {
                Err(FatalError::ClusterId { configured, found }.into())
            }
            _ => Ok(inspected.founding),
        }
    }

    /// The founding ids that the directory's cluster had before it was recovered, or `None` if
    /// the controller has yet to copy any metadata. It blocks.
    pub fn ancestors(host: &Host, settings: &Settings) -> Result<Option<Vec<FoundingId>>, Error> {
        let config = quorum_config(settings, IncarnationId::from_random(host.random()));
        let inspected = quorum::inspect(&**host.disk(), &config).map_err(FatalError::from)?;
        Ok(inspected.ancestors)
    }

    /// Binds the ports and opens the directory. It does not wait for the other voters.
    pub async fn start(host: Host, settings: Settings) -> Result<Self, Error> {
        Self::launch(host, settings, true, |_, _| Ok(None::<api::service::Api>)).await
    }

    /// The same for a node that is known to belong to a cluster. If its directory is blank, it
    /// waits for that cluster, and never helps to found another.
    pub async fn rejoin(host: Host, settings: Settings) -> Result<Self, Error> {
        Self::launch(host, settings, false, |_, _| Ok(None::<api::service::Api>)).await
    }

    /// As [`Self::start`], and the service that `clients` makes answers Kafka's requests on its listeners.
    ///
    /// Without `may_found`, a blank controller waits for the cluster that its node is known to
    /// belong to, and never helps to found another.
    pub async fn start_with_clients<S: Service + Clone, E: ToString + 'static>(
        host: Host,
        settings: Settings,
        may_found: bool,
        clients: impl FnOnce(&Host, Monitor) -> Result<S, E> + Send + 'static,
    ) -> Result<Self, Error> {
        Self::launch(host, settings, may_found, |host, monitor| {
            let made = clients(host, monitor).map(Some);
            made.map_err(|cause| FatalError::Clients(cause.to_string()))
        })
        .await
    }

    async fn launch<S: Service + Clone>(
        host: Host,
        settings: Settings,
        may_found: bool,
        clients: impl FnOnce(&Host, Monitor) -> Result<Option<S>, FatalError> + Send + 'static,
    ) -> Result<Self, Error> {
        let tasks = TaskGroup::default();
        let host = tasks.host(&host.on(Lane::Control));
        let starting = Self::start_on(host.clone(), settings, may_found, tasks, clients);
        Ok(host.spawn(starting).await?)
    }

    async fn start_on<S: Service + Clone>(
        host: Host,
        settings: Settings,
        may_found: bool,
        tasks: TaskGroup,
        clients: impl FnOnce(&Host, Monitor) -> Result<Option<S>, FatalError>,
    ) -> Result<Self, FatalError> {
        let quotas = ConnectionQuotas::default();
        quotas.set_limits(settings.connection_limits(&Image::default()));
        let mut sockets = Vec::new();
        for endpoint in settings.controller_listeners.clone() {
            let security = ListenerSecurity::build(&host, &settings.controller_channel(&endpoint))?;
            match Acceptor::bind(&host, &endpoint).await {
                Ok(socket) => sockets.push(socket.with_security(security)),
                Err(cause) => return Err(FatalError::Listen { endpoint, cause }),
            }
        }
        let incarnation = IncarnationId::from_random(host.random());
        let config = QuorumConfig {
            may_found,
            ..quorum_config(&settings, incarnation)
        };
        let security = ClientSecurity::build(&host, &settings.channel_to_controllers())?;
        let quorum = Quorum::start(host.clone(), config, security).await?;
        let (state, jobs) = ControllerState::new(host.clone(), &settings, incarnation, quorum);
        let clients = clients(&host, Monitor(state.clone()))?;

        let queued_bytes_max = settings.get(&keys::QUEUED_REQUEST_BYTES);
        let limits = Limits {
            connections_max: settings
                .get(&keys::CONNECTIONS_MAX)
                .min(host.disk().descriptor_limit() / 8),
            request_bytes_max: settings.get(&keys::REQUEST_BYTES_MAX),
            idle_max: settings.get(&keys::CONNECTION_IDLE_MAX),
            requests: Intake::new(queued_bytes_max),
            responses: Budget::new(queued_bytes_max),
        };
        let serve = |(socket, endpoint): (Acceptor, &Endpoint)| {
            let channel = settings.controller_channel(endpoint);
            let name = channel.listener();
            let own = quotas.for_listener(name, settings.connection_rate_max(name));
            let limits = Limits {
                connections_max: limits.connections_max.min(settings.connections_max(name)),
                ..limits.clone()
            };
            state.certificates.add_listener(socket.security());
            let api = api::clients::WithClients {
                nodes: api::service::Api(state.clone()),
                clients: clients.clone(),
            };
            host.spawn(socket.with_quotas(own).serve(host.clone(), limits, api))
        };
        let sockets = sockets.into_iter().zip(&settings.controller_listeners);
        let _listeners = sockets.map(serve).collect();
        for endpoint in &settings.controller_listeners {
            info!("controller {} listens on {endpoint}", state.id);
        }
        let deciding = host.spawn(state.clone().run(jobs));
        let (report, too_old) = watch::channel(None);
        let watching = state.clone().watch_levels();
        let watching_levels = host.spawn(async move {
            report.send_replace(Some(watching.await));
        });
        Ok(Self {
            state,
            too_old,
            watching_levels,
            cluster_id: settings.cluster_id,
            deciding,
            _listeners,
            tasks,
        })
    }

    /// The committed metadata, as far as this controller has it.
    pub fn image(&self) -> Arc<Image> {
        self.state.image()
    }

    pub fn monitor(&self) -> Monitor {
        Monitor(self.state.clone())
    }

    /// Resolves if the controller cannot go on.
    pub async fn failed(&self) -> Error {
        let mismatch = |image: &Image| {
            let (configured, found) = (self.cluster_id.clone()?, image.cluster()?.id.clone());
            (configured != found).then_some(FatalError::ClusterId { configured, found })
        };
        let misconfigured = async {
            let mut published = self.state.quorum.published();
            let founded = published
                .wait_for(|published| published.image.cluster().is_some())
                .await;
            mismatch(&founded.ok()?.image)
        };
        let too_old = async { *self.too_old.clone().wait_for(Option::is_some).await.ok()? };
        tokio::select! {
            biased;
            error = self.state.quorum.failed() => FatalError::from(error).into(),
            Some(error) = misconfigured => error.into(),
            Some(error) = too_old => FatalError::from(error).into(),
        }
    }

    /// Hands leadership of the quorum over, and stops.
    pub async fn shutdown(self) -> Result<(), Error> {
        drop((self.deciding, self.watching_levels));
        self.state.retire();
        let state = self.state.clone();
        let stopped = self
            .state
            .host
            .spawn(async move { state.quorum.shutdown().await })
            .await;
        // A write that outlasts this keeps the directory locked, and nobody hears of its end.
        let _ = timeout(TASKS_TIMEOUT, self.tasks.stop()).await;
        info!("controller {} stopped", self.state.id);
        Ok(stopped.map_err(FatalError::from)?)
    }
}
