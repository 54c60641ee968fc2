//! Starts a broker and stops it.

mod parts;
mod startup;
mod stop;

use std::sync::Arc;
use std::time::Duration;

use highwater_host::{Host, Lane, Task, TaskGroup};
use highwater_metadata::settings::loggers::Loggers;
use highwater_metadata::settings::{Settings, keys};
use highwater_rpc::{Acceptor, Budget, Intake, Limits, ListenerSecurity};
use tokio::time::timeout;
use tracing::{info, warn};

use crate::api::{Api, Parts};
use crate::error::{Error, FatalError};
use crate::health::hang_up_when_replaced;
use crate::metadata_copy;
use crate::observe::Monitor;
use startup::{join_cluster, registration};
use stop::close;

pub(crate) use parts::lock_directories;

/// The longest that a stopping broker waits for its partitions to be handed over.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(4);

/// A running broker. Dropping it is a crash.
pub struct Broker {
    parts: Arc<Parts>,
    /// Recovers the logs, and then holds the tasks that need them.
    startup: Task<Vec<Task<()>>>,
    _listeners: Vec<Task<()>>,
    _hang_up: Task<()>,
    /// Every task and blocking job of this broker.
    tasks: TaskGroup,
}

impl Broker {
    /// Binds the ports and locks the directories. The rest of the start goes on in the
    /// background, and waits for the controllers as long as it takes.
    pub async fn start(host: Host, settings: Settings) -> Result<Self, Error> {
        let host = host.on(Lane::Data);
        Ok(host.clone().spawn(Self::start_on(host, settings)).await?)
    }

    async fn start_on(host: Host, settings: Settings) -> Result<Self, FatalError> {
        let mut sockets = Vec::new();
        for listener in &settings.broker_listeners {
            let endpoint = listener.bind.clone();
            let channel = settings.listener_channel(&listener.name);
            let security = ListenerSecurity::build(&host, &channel)?;
            let bound = Acceptor::bind(&host, &endpoint).await;
            let bound = bound.map(|socket| socket.with_security(security));
            sockets.push(bound.map_err(|cause| FatalError::Listen { endpoint, cause })?);
        }
        let tasks = TaskGroup::default();
        let parts = Arc::new(lock_directories(tasks.host(&host), settings).await?);
        let broker = &parts.broker;
        for socket in &sockets {
            broker.certificates.add_listener(socket.security());
        }
        let registration = registration(broker, &sockets);

        // Half of the descriptors are for clients, and a quarter for files.
        let connections_max = broker.host.disk().descriptor_limit() / 2 / sockets.len().max(1);
        let queued_bytes_max = broker.settings.get(&keys::QUEUED_REQUEST_BYTES);
        let limits = Limits {
            connections_max,
            request_bytes_max: broker.settings.get(&keys::REQUEST_BYTES_MAX),
            idle_max: broker.settings.get(&keys::CONNECTION_IDLE_MAX),
            requests: Intake::new(queued_bytes_max),
            responses: Budget::new(queued_bytes_max),
        };
        let waiting_replies = Budget::new(queued_bytes_max / 4);
        let api = Api::new(parts.clone(), limits.responses.clone(), waiting_replies);
        let serve = |(socket, (name, advertised)): (Acceptor, &(String, _))| {
            info!("broker {} listens on {name}://{advertised}", broker.id);
            let api = api.on_listener(name);
            let limits = limits.clone();
            let quotas = parts.client_quotas.connections.for_listener(name, None);
            let serving = (socket.with_quotas(quotas)).serve(broker.host.clone(), limits, api);
            broker.host.spawn(serving)
        };
        let _hang_up = broker.host.on(Lane::Control).spawn(hang_up_when_replaced(
            broker.id,
            parts.metadata.clone(),
            parts.health.clone(),
            sockets.iter().map(Acceptor::hang_up_switch).collect(),
        ));
        let _listeners = sockets
            .into_iter()
            .zip(&registration.listeners)
            .map(serve)
            .collect();
        let startup = broker.host.spawn(join_cluster(parts.clone(), registration));
        Ok(Self {
            parts,
            startup,
            _listeners,
            _hang_up,
            tasks,
        })
    }

    /// Lets admins read and change the levels of this process's log through the broker.
    pub fn offer_loggers(&self, loggers: &'static dyn Loggers) {
        let _ = self.parts.broker.loggers.set(loggers);
    }

    pub fn monitor(&self) -> Monitor {
        let parts = &self.parts;
        Monitor {
            broker: parts.broker.clone(),
            metadata: parts.metadata.clone(),
            health: parts.health.clone(),
            controller: parts.controller.clone(),
            coordinator: parts.coordinator.clone(),
            local_status: parts.local_status.clone(),
            client_quotas: parts.client_quotas.clone(),
            request_observer: parts.request_observer.clone(),
        }
    }

    /// Resolves if the broker cannot go on.
    pub async fn failed(&self) -> Error {
        let signals = &self.parts.broker.signals;
        tokio::select! {
            biased;
            error = signals.failed() => error.into(),
            () = signals.recovered.cancelled() => FatalError::Recovered.into(),
        }
    }

    /// Hands over the partitions, flushes the logs and marks the stop as clean.
    pub async fn shutdown(self) -> Result<(), Error> {
        let parts = &self.parts;
        let _running = self.startup.await;
        let hands_over = parts.broker.settings.get(&keys::CONTROLLED_SHUTDOWN)
            && parts.broker.is_ready()
            && !parts.broker.signals.has_failed()
            && !parts.broker.signals.recovered.is_cancelled();
        if hands_over {
            let released = parts.controller.membership.leave();
            parts.broker.signals.heartbeat.notify_one();
            if timeout(HANDOVER_TIMEOUT, released).await.is_err() {
                warn!("no controller confirmed the hand-over in time; stopping regardless");
            }
        }

        // A background job syncs or reads about a segment, so only a hung disk makes this long.
        self.tasks.stop().await;
        // A client's compute job may live on. To change a log it would need one of the table's
        // locks, or a replica that still has a role.
        parts.partitions.close().await;
        parts.coordinator.resign();
        close(parts).await?;
        // Without it, the copy is only a little older.
        let _ = metadata_copy::save(&parts.broker, &parts.metadata).await;
        info!("broker {} stopped cleanly", parts.broker.id);
        Ok(())
    }
}
