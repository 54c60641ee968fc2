//! Starts a broker and stops it.

use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use highwater_host::{Host, Lane, Listener, Task};
use highwater_metadata::settings::{Settings, TopicSettings, keys};
use highwater_metadata::{Configs, Registration};
use highwater_protocol::{DirectoryId, IncarnationId};
use highwater_rpc::{Budget, Intake, Limits};
use highwater_storage::{LogDirectory, Storage, StorageError};
use parking_lot::RwLock;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::api::Api;
use crate::controller_client::{self, ControllerLink, Membership, ProducerIds};
use crate::coordinator::Coordinator;
use crate::log_tasks::{checkpoint, cleaner, flusher, repair};
use crate::node::Node;
use crate::partition::{Partition, PartitionContext};
use crate::{Error, FatalError, Monitor, health, metadata_publisher};

/// The longest that a stopping broker waits for its partitions to be handed over.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(4);

/// The memory for the latest batches of all partitions.
const TAIL_BYTES_MAX: usize = 32 << 20;

const SURVEYS_AT_ONCE_MAX: usize = 8;

/// A stop syncs several files of every log, and syncs that overlap share the disk's flushes.
const PARALLEL_FLUSHES_MAX: usize = 16;

/// A running broker. Dropping it is a crash.
pub struct Broker {
    node: Arc<Node>,
    /// Recovers the logs, and then holds the tasks that need them.
    startup: Task<Vec<Task<()>>>,
    listeners: Vec<Task<()>>,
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
            let bound = host.network().bind(&endpoint.host, endpoint.port).await;
            sockets.push(bound.map_err(|cause| FatalError::Listen { endpoint, cause })?);
        }
        let node = Arc::new(lock_directories(host, settings).await?);
        let registration = registration(&node, &sockets);

        // Half of the descriptors are for clients, and a quarter for files.
        let connections_max = node.host.disk().descriptor_limit() / 2 / sockets.len().max(1);
        let queued_bytes_max = node.settings.get(&keys::QUEUED_REQUEST_BYTES);
        let limits = Limits {
            connections_max: connections_max.min(node.settings.get(&keys::CONNECTIONS_MAX)),
            request_bytes_max: node.settings.get(&keys::REQUEST_BYTES_MAX),
            idle_max: node.settings.get(&keys::CONNECTION_IDLE_MAX),
            requests: Intake::new(queued_bytes_max),
            responses: Budget::new(queued_bytes_max),
        };
        let waiting_replies = Budget::new(queued_bytes_max / 4);
        let api = Api::new(node.clone(), limits.responses.clone(), waiting_replies);
        let serve = |(socket, (name, advertised)): (_, &(String, _))| {
            info!("broker {} listens on {name}://{advertised}", node.id);
            let api = api.on_listener(name);
            node.host.spawn(highwater_rpc::serve(
                node.host.clone(),
                socket,
                limits.clone(),
                api,
            ))
        };
        let listeners = sockets
            .into_iter()
            .zip(&registration.listeners)
            .map(serve)
            .collect();
        let startup = node.host.spawn(join_cluster(node.clone(), registration));
        Ok(Self {
            node,
            startup,
            listeners,
        })
    }

    pub fn monitor(&self) -> Monitor {
        Monitor(self.node.clone())
    }

    /// Resolves if the broker cannot go on.
    pub async fn failed(&self) -> Error {
        self.node.signals.failed().await.into()
    }

    /// Hands over the partitions, flushes the logs and marks the stop as clean.
    pub async fn shutdown(self) -> Result<(), Error> {
        let Self {
            node,
            startup,
            listeners,
        } = self;
        let tasks = startup.await;
        let hands_over = node.settings.get(&keys::CONTROLLED_SHUTDOWN)
            && node.is_ready()
            && !node.signals.has_failed();
        if hands_over {
            let released = node.membership.leave();
            node.signals.heartbeat.notify_one();
            if timeout(HANDOVER_TIMEOUT, released).await.is_err() {
                warn!("no controller confirmed the hand-over in time; stopping regardless");
            }
        }
        drop((tasks, listeners));

        let locks = (node.flush_lock.lock().await, node.layout_lock.lock().await);
        node.coordinator.resign();
        let closed = close(&node).await;
        // A task that has yet to notice its end must find no way back in.
        std::mem::forget(locks);
        closed?;
        info!("broker {} stopped cleanly", node.id);
        Ok(())
    }
}

async fn lock_directories(host: Host, settings: Settings) -> Result<Node, FatalError> {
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

    Ok(Node {
        id: settings.node_id,
        incarnation: IncarnationId::from_random(host.random()),
        directories,
        fetch_bytes_max: settings.get(&keys::FETCH_BYTES_MAX),
        signals: Arc::default(),
        health: Default::default(),
        disk_latency: Default::default(),
        request_observer: Default::default(),
        surveys: Semaphore::new(SURVEYS_AT_ONCE_MAX),
        monitoring_lock: Arc::default(),
        client_reads: Default::default(),
        giving_up: Arc::default(),
        slow_reads: Arc::default(),
        reads_by_rack: settings.get(&keys::REPLICA_SELECTOR) == keys::RACK_AWARE_SELECTOR,
        leader_throttle: Default::default(),
        follower_throttle: Default::default(),
        controller: ControllerLink::new(host.on(Lane::Control), settings.voters.clone(), founding),
        membership: Membership::default(),
        producer_ids: ProducerIds::default(),
        auto_create_queue: Default::default(),
        received: Default::default(),
        applied: Default::default(),
        topic_deletions: Default::default(),
        partitions: RwLock::default(),
        coordinator: Coordinator::new(&settings),
        layout_lock: Arc::default(),
        flush_lock: Arc::default(),
        is_ready: false.into(),
        host,
        settings,
    })
}

/// The directories' ids are added once they are open.
fn registration(node: &Node, sockets: &[Box<dyn Listener>]) -> Registration {
    let listeners = node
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
    let mut settings = node.settings.explicit.clone();
    settings.retain(|name, _| for_the_controller.contains(&name.as_str()));
    Registration {
        id: node.id,
        incarnation: node.incarnation,
        directories: Vec::new(),
        listeners: listeners.collect(),
        inter_broker_listener: node.settings.inter_broker_listener.clone(),
        rack: node.settings.rack.clone(),
        settings,
    }
}

/// Recovers the logs and starts every background task.
async fn join_cluster(node: Arc<Node>, mut registration: Registration) -> Vec<Task<()>> {
    let context = Arc::new(PartitionContext {
        broker: node.id,
        lag_max: node.settings.get(&keys::REPLICA_LAG_MAX),
        stall_max: Some(node.settings.get(&keys::REPLICA_STALL_MAX))
            .filter(|limit| !limit.is_zero()),
        reads_by_rack: node.reads_by_rack,
        cleaner_bytes_max: node.settings.get(&keys::CLEANER_BUFFER_BYTES),
        signals: node.signals.clone(),
        slow_reads: node.slow_reads.clone(),
        refusals: Default::default(),
    });
    let opening = (node.clone(), context.clone());
    if let Err(error) = node
        .host
        .blocking(move || open(&opening.0, &opening.1))
        .await
    {
        node.signals.fail(error);
        return Vec::new();
    }

    registration
        .directories
        .extend(node.directories.iter().map(|directory| directory.id()));
    registration.directories.sort();

    let (data, control) = (&node.host, node.host.on(Lane::Control));
    vec![
        control.spawn(controller_client::send_heartbeats(
            node.clone(),
            registration,
        )),
        control.spawn(controller_client::receive_metadata(node.clone())),
        control.spawn(health::watch_disks(node.clone())),
        control.spawn(health::watch_peers(node.clone())),
        data.spawn(flusher::sync_due_logs(node.clone())),
        data.spawn(repair::scrub_logs(node.clone())),
        data.spawn(repair::repair_logs(node.clone())),
        data.spawn(controller_client::send_proposals(node.clone())),
        data.spawn(controller_client::prefetch_producer_id_block(node.clone())),
        data.spawn(controller_client::auto_create_topics(node.clone())),
        data.spawn(crate::rollback_guard::keep_notes(node.clone())),
        data.spawn(metadata_publisher::follow_metadata(node.clone(), context)),
        data.spawn(checkpoint::check_isrs(node.clone())),
        data.spawn(checkpoint::expire_logs(node.clone())),
        data.spawn(cleaner::compact_logs(node.clone())),
        data.spawn(checkpoint::checkpoint(node.clone())),
        data.spawn(checkpoint::probe_disks(node.clone())),
    ]
}

fn open(node: &Node, context: &Arc<PartitionContext>) -> Result<(), FatalError> {
    let settings =
        TopicSettings::resolve(&Configs::new(), &Configs::new(), &node.settings.explicit);
    let mut intact_since: Option<Vec<IncarnationId>> = None;
    for directory in &node.directories {
        let opened = directory.open()?;
        // The stop was clean only if it was clean in every directory.
        intact_since
            .get_or_insert_with(|| opened.intact_since.clone())
            .retain(|id| opened.intact_since.contains(id));
        for found in opened.replicas {
            let partition =
                Partition::new(context.clone(), directory.clone(), found, settings.clone());
            match node.partitions.write().entry(partition.id) {
                Entry::Vacant(slot) => drop(slot.insert(partition)),
                Entry::Occupied(_) => {
                    return Err(FatalError::DuplicateReplica(partition.to_string()));
                }
            }
        }
    }
    node.membership
        .set_intact_since(intact_since.unwrap_or_default());
    crate::observe::set_aside::warn_of_any(node);
    Ok(crate::rollback_guard::load(node)?)
}

async fn close(node: &Arc<Node>) -> Result<(), FatalError> {
    let closing = node.clone();
    let stopping = node.host.blocking(move || {
        let partitions = closing.all_partitions();
        partitions.iter().for_each(|each| each.stop_replica());
        check_health(&closing)
    });
    stopping.await?;
    for directory in &node.directories {
        flush_everything(node, directory).await?;
        let (closing, directory) = (node.clone(), directory.clone());
        let marking = node.host.blocking(move || mark_clean(&closing, &directory));
        marking.await?;
    }
    Ok(())
}

async fn flush_everything(node: &Node, directory: &Arc<LogDirectory>) -> Result<(), StorageError> {
    let partitions = checkpoint::partitions_in(node, directory);
    // They are dealt out in turn, since the written ones are often neighbours.
    let start = |first| {
        let share = partitions[first..].iter().step_by(PARALLEL_FLUSHES_MAX);
        let (directory, share) = (directory.clone(), Vec::from_iter(share.cloned()));
        let flush = move || checkpoint::flush(&directory, &share, |log| !log.is_synced());
        node.host.blocking(flush)
    };
    let threads = partitions.len().min(PARALLEL_FLUSHES_MAX);
    let outcomes = join_all((0..threads).map(start)).await;
    outcomes.into_iter().collect()
}

fn mark_clean(node: &Node, directory: &Arc<LogDirectory>) -> Result<(), FatalError> {
    directory.write_manifest(checkpoint::listing(node, directory))?;
    crate::rollback_guard::save(node, directory, &mut 0);
    // A sync that was already under way may have failed meanwhile.
    check_health(node)?;
    let mut intact_since = node.membership.intact_since();
    intact_since.push(node.incarnation);
    Ok(directory.mark_clean(intact_since)?)
}

fn check_health(node: &Node) -> Result<(), FatalError> {
    if node.signals.has_failed() {
        Err(node.signals.take_error())
    } else {
        Ok(())
    }
}
