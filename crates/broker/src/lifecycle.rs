//! Starts a broker and stops it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use highwater_host::{Host, Lane, Task, TaskGroup};
use highwater_metadata::settings::{Settings, TopicSettings, keys};
use highwater_metadata::{Configs, Registration};
use highwater_protocol::{DirectoryId, IncarnationId};
use highwater_rpc::{Acceptor, Budget, Intake, Limits};
use highwater_storage::{LogDirectory, Storage, StorageError};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::api::{Api, Parts};
use crate::controller_client::{ControllerClient, send_heartbeats};
use crate::coordinator::Coordinator;
use crate::error::{Error, FatalError};
use crate::fetch::LogReader;
use crate::health::{DiskWatchdog, Health, PeerWatchdog};

use crate::log_tasks::{
    self, Checkpointer, Cleaner, DiskProbe, Flusher, GiveUpHandler, Repairer, expire_logs,
    scrub_logs,
};
use crate::metadata_publisher::{LocalReplicas, MetadataPublisher};
use crate::observe::{LocalStatus, Monitor, set_aside};
use crate::partition::{Partition, PartitionContext, PartitionTable};
use crate::peer::PeerClient;
use crate::replication::{FetcherContext, FetcherManager, check_isrs};
use crate::rollback_guard::RollbackGuard;
use crate::state::{BrokerContext, MetadataCache, ReplicationQuotas};

/// The longest that a stopping broker waits for its partitions to be handed over.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(4);

/// The memory for the latest batches of all partitions.
const TAIL_BYTES_MAX: usize = 32 << 20;

const SURVEYS_AT_ONCE_MAX: usize = 8;

/// A stop syncs several files of every log, and syncs that overlap share the disk's flushes.
const PARALLEL_FLUSHES_MAX: usize = 16;

/// A running broker. Dropping it is a crash.
pub struct Broker {
    parts: Arc<Parts>,
    /// Recovers the logs, and then holds the tasks that need them.
    startup: Task<Vec<Task<()>>>,
    _listeners: Vec<Task<()>>,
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
            let bound = Acceptor::bind(&host, &endpoint).await;
            sockets.push(bound.map_err(|cause| FatalError::Listen { endpoint, cause })?);
        }
        let tasks = TaskGroup::default();
        let parts = Arc::new(lock_directories(tasks.host(&host), settings).await?);
        let broker = &parts.broker;
        let registration = registration(broker, &sockets);

        // Half of the descriptors are for clients, and a quarter for files.
        let connections_max = broker.host.disk().descriptor_limit() / 2 / sockets.len().max(1);
        let queued_bytes_max = broker.settings.get(&keys::QUEUED_REQUEST_BYTES);
        let limits = Limits {
            connections_max: connections_max.min(broker.settings.get(&keys::CONNECTIONS_MAX)),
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
            let serving = socket.serve(broker.host.clone(), limits.clone(), api);
            broker.host.spawn(serving)
        };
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
            tasks,
        })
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
            request_observer: parts.request_observer.clone(),
        }
    }

    /// Resolves if the broker cannot go on.
    pub async fn failed(&self) -> Error {
        self.parts.broker.signals.failed().await.into()
    }

    /// Hands over the partitions, flushes the logs and marks the stop as clean.
    pub async fn shutdown(self) -> Result<(), Error> {
        let parts = &self.parts;
        let _running = self.startup.await;
        let hands_over = parts.broker.settings.get(&keys::CONTROLLED_SHUTDOWN)
            && parts.broker.is_ready()
            && !parts.broker.signals.has_failed();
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
        info!("broker {} stopped cleanly", parts.broker.id);
        Ok(())
    }
}

pub(crate) async fn lock_directories(host: Host, settings: Settings) -> Result<Parts, FatalError> {
    let open_files_max = (host.disk().descriptor_limit() / 4).max(1);
    let storage = Storage::new(host.disk().clone(), open_files_max, TAIL_BYTES_MAX);
    let mut directories = Vec::new();
    for path in settings.log_dirs.clone() {
        let (storage, node, fresh_id) = (
            storage.clone(),
            settings.node_id,
            DirectoryId::from_random(host.random()),
        );
        let locked = host.blocking(move || LogDirectory::lock(&storage, &path, node, fresh_id));
        directories.push(Arc::new(locked.await?));
    }

    let mut joined = directories
        .iter()
        .filter(|directory| directory.founding().is_some());
    let first = joined.next();
    let founding = first.and_then(|directory| directory.founding());
    if let Some((first, other)) =
        first.zip(joined.find(|directory| directory.founding() != founding))
    {
        return Err(FatalError::MixedDirectories(
            first.path().into(),
            other.path().into(),
        ));
    }

    let broker = BrokerContext::new(host, settings, founding);
    Ok(build_parts(Arc::new(broker), directories))
}

/// Each part is built from those before it.
fn build_parts(broker: Arc<BrokerContext>, directories: Vec<Arc<LogDirectory>>) -> Parts {
    let metadata = Arc::new(MetadataCache::default());
    let quotas = Arc::new(ReplicationQuotas::default());
    let partitions = Arc::new(PartitionTable::new(broker.host.clone(), directories));
    let rollback_guard = Arc::new(RollbackGuard::new(partitions.clone()));
    let peers = Arc::new(PeerClient {
        broker: broker.clone(),
        metadata: metadata.clone(),
    });
    let health = Arc::new(Health::default());
    let controller = Arc::new(ControllerClient::new(broker.clone(), metadata.clone()));
    let repairer = Arc::new(Repairer {
        broker: broker.clone(),
        metadata: metadata.clone(),
        partitions: partitions.clone(),
        peers: peers.clone(),
    });
    let give_up = Arc::new(GiveUpHandler {
        broker: broker.clone(),
        metadata: metadata.clone(),
        partitions: partitions.clone(),
        peers: peers.clone(),
        repairer: repairer.clone(),
        turn: Arc::default(),
    });
    let log_reader = Arc::new(LogReader {
        broker: broker.clone(),
        metadata: metadata.clone(),
        partitions: partitions.clone(),
        quotas: quotas.clone(),
        slow_reads: Arc::default(),
        client_reads: Default::default(),
        fetch_bytes_max: broker.settings.get(&keys::FETCH_BYTES_MAX),
        reads_by_rack: broker.settings.get(&keys::REPLICA_SELECTOR) == keys::RACK_AWARE_SELECTOR,
    });
    let coordinator = Arc::new(Coordinator::new(
        broker.clone(),
        metadata.clone(),
        partitions.clone(),
    ));
    let local_status = Arc::new(LocalStatus {
        broker: broker.clone(),
        metadata: metadata.clone(),
        partitions: partitions.clone(),
        health: health.clone(),
    });
    Parts {
        broker,
        metadata,
        partitions,
        rollback_guard,
        quotas,
        peers,
        health,
        controller,
        repairer,
        give_up,
        log_reader,
        coordinator,
        local_status,
        status_turns: Semaphore::new(SURVEYS_AT_ONCE_MAX),
        request_observer: Arc::default(),
    }
}

/// The directories' ids are added once they are open.
fn registration(broker: &BrokerContext, sockets: &[Acceptor]) -> Registration {
    let listeners =
        broker
            .settings
            .broker_listeners
            .iter()
            .zip(sockets)
            .map(|(listener, socket)| {
                let mut advertised = listener.advertised.clone();
                if advertised.port == 0 {
                    advertised.port = socket.port();
                }
                (listener.name.clone(), advertised)
            });

    let for_the_controller = [
        keys::HEARTBEAT_INTERVAL.name(),
        keys::SESSION_TIMEOUT.name(),
        keys::NUM_PARTITIONS.name(),
        keys::DEFAULT_REPLICATION_FACTOR.name(),
        keys::DELETE_TOPIC_ENABLE.name(),
        keys::MIN_ISR.name(),
        keys::UNCLEAN_ELECTION.name(),
    ];
    let mut settings = broker.settings.explicit.clone();
    settings.retain(|name, _| for_the_controller.contains(&name.as_str()));
    Registration {
        id: broker.id,
        incarnation: broker.incarnation,
        directories: Vec::new(),
        listeners: listeners.collect(),
        inter_broker_listener: broker.settings.inter_broker_listener.clone(),
        rack: broker.settings.rack.clone(),
        settings,
    }
}

/// Recovers the logs and starts every background task.
async fn join_cluster(parts: Arc<Parts>, mut registration: Registration) -> Vec<Task<()>> {
    let broker = &parts.broker;
    let context = Arc::new(PartitionContext {
        broker: broker.id,
        lag_max: broker.settings.get(&keys::REPLICA_LAG_MAX),
        stall_max: Some(broker.settings.get(&keys::REPLICA_STALL_MAX))
            .filter(|limit| !limit.is_zero()),
        reads_by_rack: parts.log_reader.reads_by_rack,
        cleaner_bytes_max: broker.settings.get(&keys::CLEANER_BUFFER_BYTES),
        signals: broker.signals.clone(),
        slow_reads: parts.log_reader.slow_reads.clone(),
        refusals: Default::default(),
    });
    let opening = (parts.clone(), context.clone());
    if let Err(error) = broker
        .host
        .blocking(move || open(&opening.0, &opening.1))
        .await
    {
        broker.signals.fail(error);
        return Vec::new();
    }

    let directories = parts.partitions.directories.iter();
    registration
        .directories
        .extend(directories.map(|directory| directory.id()));
    registration.directories.sort();

    start_tasks(&parts, context, registration)
}

fn start_tasks(
    parts: &Parts,
    context: Arc<PartitionContext>,
    registration: Registration,
) -> Vec<Task<()>> {
    let Parts {
        broker,
        metadata,
        partitions,
        rollback_guard,
        quotas,
        peers,
        health,
        controller,
        repairer,
        coordinator,
        ..
    } = parts;
    let heartbeats = send_heartbeats(
        controller.clone(),
        partitions.clone(),
        rollback_guard.clone(),
        health.clone(),
        registration,
    );
    let disk_watchdog = DiskWatchdog {
        broker: broker.clone(),
        partitions: partitions.clone(),
        health: health.clone(),
    };
    let peer_watchdog = Arc::new(PeerWatchdog {
        broker: broker.clone(),
        metadata: metadata.clone(),
        peers: peers.clone(),
        health: health.clone(),
    });
    let flusher = Arc::new(Flusher {
        broker: broker.clone(),
        metadata: metadata.clone(),
        partitions: partitions.clone(),
        health: health.clone(),
    });
    let cleaner = Cleaner {
        broker: broker.clone(),
        metadata: metadata.clone(),
        partitions: partitions.clone(),
        peers: peers.clone(),
    };
    let checkpointer = Arc::new(Checkpointer {
        broker: broker.clone(),
        metadata: metadata.clone(),
        partitions: partitions.clone(),
        rollback_guard: rollback_guard.clone(),
    });
    let disk_probe = Arc::new(DiskProbe {
        broker: broker.clone(),
        partitions: partitions.clone(),
    });
    let replicas = LocalReplicas {
        broker: broker.clone(),
        partitions: partitions.clone(),
        rollback_guard: rollback_guard.clone(),
        context,
        missing: BTreeSet::new(),
    };
    let fetchers = FetcherManager::new(FetcherContext {
        broker: broker.clone(),
        metadata: metadata.clone(),
        partitions: partitions.clone(),
        rollback_guard: rollback_guard.clone(),
        quotas: quotas.clone(),
        peers: peers.clone(),
        flusher: flusher.clone(),
    });
    let publisher = MetadataPublisher::new(
        replicas,
        fetchers,
        metadata.clone(),
        quotas.clone(),
        controller.clone(),
        coordinator.clone(),
    );

    let (data, control) = (&broker.host, broker.host.on(Lane::Control));
    vec![
        control.spawn(heartbeats),
        control.spawn(controller.clone().receive_metadata()),
        control.spawn(disk_watchdog.run()),
        control.spawn(peer_watchdog.run()),
        data.spawn(flusher.run()),
        data.spawn(scrub_logs(broker.clone(), partitions.clone())),
        data.spawn(repairer.clone().run()),
        data.spawn(controller.clone().send_proposals(partitions.clone())),
        data.spawn(controller.clone().prefetch_producer_id_block()),
        data.spawn(controller.clone().auto_create_topics()),
        data.spawn(
            rollback_guard
                .clone()
                .keep_notes(data.clone(), metadata.clone()),
        ),
        data.spawn(publisher.run()),
        data.spawn(check_isrs(
            broker.clone(),
            metadata.clone(),
            partitions.clone(),
        )),
        data.spawn(expire_logs(broker.clone(), partitions.clone())),
        data.spawn(cleaner.run()),
        data.spawn(checkpointer.run()),
        data.spawn(disk_probe.run()),
    ]
}

fn open(parts: &Parts, context: &Arc<PartitionContext>) -> Result<(), FatalError> {
    let settings = TopicSettings::resolve(
        &Configs::new(),
        &Configs::new(),
        &parts.broker.settings.explicit,
    );
    let mut intact_since: Option<Vec<IncarnationId>> = None;
    for directory in &parts.partitions.directories {
        let opened = directory.open()?;
        // The stop was clean only if it was clean in every directory.
        intact_since
            .get_or_insert_with(|| opened.intact_since.clone())
            .retain(|id| opened.intact_since.contains(id));
        for found in opened.replicas {
            let partition =
                Partition::new(context.clone(), directory.clone(), found, settings.clone());
            if parts.partitions.get(partition.id).is_some() {
                return Err(FatalError::DuplicateReplica(partition.to_string()));
            }
            parts.partitions.insert(partition);
        }
    }
    parts
        .controller
        .membership
        .set_intact_since(intact_since.unwrap_or_default());
    set_aside::warn_of_any(&parts.partitions);
    Ok(parts.rollback_guard.load()?)
}

async fn close(parts: &Arc<Parts>) -> Result<(), FatalError> {
    let closing = parts.clone();
    let stopping = parts.broker.host.blocking(move || {
        let partitions = closing.partitions.all();
        partitions.iter().for_each(|each| each.stop_replica());
        check_health(&closing)
    });
    stopping.await?;
    for directory in &parts.partitions.directories {
        flush_everything(parts, directory).await?;
        let (closing, directory) = (parts.clone(), directory.clone());
        let marking = parts
            .broker
            .host
            .blocking(move || mark_clean(&closing, &directory));
        marking.await?;
    }
    Ok(())
}

async fn flush_everything(
    parts: &Parts,
    directory: &Arc<LogDirectory>,
) -> Result<(), StorageError> {
    let partitions = parts.partitions.in_directory(directory);
    // They are dealt out in turn, since the written ones are often neighbours.
    let start = |first| {
        let share = partitions[first..].iter().step_by(PARALLEL_FLUSHES_MAX);
        let (directory, share) = (directory.clone(), Vec::from_iter(share.cloned()));
        let flush = move || log_tasks::flush(&directory, &share, |log| !log.is_synced());
        parts.broker.host.blocking(flush)
    };
    let threads = partitions.len().min(PARALLEL_FLUSHES_MAX);
    let outcomes = join_all((0..threads).map(start)).await;
    outcomes.into_iter().collect()
}

fn mark_clean(parts: &Parts, directory: &Arc<LogDirectory>) -> Result<(), FatalError> {
    directory.write_manifest(parts.partitions.listing(directory))?;
    parts.rollback_guard.save(directory, &mut 0);
    // A sync that was already under way may have failed meanwhile.
    check_health(parts)?;
    let mut intact_since = parts.controller.membership.intact_since();
    intact_since.push(parts.broker.incarnation);
    Ok(directory.mark_clean(intact_since)?)
}

fn check_health(parts: &Parts) -> Result<(), FatalError> {
    if parts.broker.signals.has_failed() {
        Err(parts.broker.signals.take_error())
    } else {
        Ok(())
    }
}
