//! The part of a start that goes on in the background: recovery, and then the broker's tasks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use highwater_host::{Host, Lane, Task};
use highwater_metadata::settings::{TopicSettings, keys};
use highwater_metadata::{Configs, Registration};
use highwater_protocol::IncarnationId;
use highwater_rpc::Acceptor;
use highwater_security::SecurityProtocol;
use highwater_storage::{LogDirectory, Opened, StorageError};

use crate::api::Parts;
use crate::controller_client::send_heartbeats;
use crate::error::FatalError;
use crate::health::{DiskWatchdog, PeerWatchdog};
use crate::log_tasks::{
    Checkpointer, Cleaner, DiskProbe, Flusher, expire_logs, mark_levels, scrub_logs,
};
use crate::metadata_copy::keep_copies;
use crate::metadata_publisher::{LocalReplicas, MetadataPublisher};
use crate::observe::console::sample_traffic;
use crate::observe::set_aside;
use crate::partition::{Partition, PartitionContext};
use crate::replication::{FetcherContext, FetcherManager, check_isrs};
use crate::state::BrokerContext;

/// Recovery mostly waits for small reads, which a disk serves side by side.
const PARALLEL_RECOVERIES_MAX: usize = 8;

/// The directories' ids are added once they are open.
pub(super) fn registration(broker: &BrokerContext, sockets: &[Acceptor]) -> Registration {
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
    // The controller may have no way to log in there, so it must probe without.
    let protocol = broker.settings.channel_to_brokers().protocol();
    if protocol != SecurityProtocol::Plaintext {
        let name = keys::INTER_BROKER_PROTOCOL.name();
        settings.insert(name.to_owned(), protocol.name().to_owned());
    }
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
pub(super) async fn join_cluster(
    parts: Arc<Parts>,
    mut registration: Registration,
) -> Vec<Task<()>> {
    let broker = &parts.broker;
    let context = Arc::new(PartitionContext {
        broker: broker.id,
        host: broker.host.clone(),
        lag_max: broker.settings.get(&keys::REPLICA_LAG_MAX),
        stall_max: Some(broker.settings.get(&keys::REPLICA_STALL_MAX))
            .filter(|limit| !limit.is_zero()),
        reads_by_rack: parts.log_reader.reads_by_rack,
        signals: broker.signals.clone(),
        slow_reads: parts.log_reader.slow_reads.clone(),
        refusals: Default::default(),
    });
    if let Err(error) = open(&parts, &context).await {
        broker.signals.fail(error);
        return Vec::new();
    }

    broker.has_opened_logs.store(true, Ordering::Release);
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
        controller: controller.clone(),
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
        health: health.clone(),
    });
    let publisher = MetadataPublisher::new(
        replicas,
        fetchers,
        metadata.clone(),
        quotas.clone(),
        parts.client_quotas.clone(),
        controller.clone(),
        coordinator.clone(),
    );

    let levels = partitions.directories.iter().map(|each| each.level());
    let stored_level = levels.max().unwrap_or_default();

    let (data, control) = (&broker.host, broker.host.on(Lane::Control));
    vec![
        control.spawn(heartbeats),
        control.spawn(controller.clone().send_pulses(health.clone())),
        control.spawn(controller.clone().receive_metadata()),
        control.spawn(controller.link.locator.clone().run()),
        data.spawn(keep_copies(broker.clone(), metadata.clone())),
        control.spawn(disk_watchdog.run()),
        control.spawn(peer_watchdog.run()),
        data.spawn(flusher.run()),
        data.spawn(scrub_logs(broker.clone(), partitions.clone())),
        data.spawn(repairer.clone().run()),
        data.spawn(controller.clone().send_proposals(partitions.clone())),
        data.spawn(controller.clone().prefetch_producer_id_block()),
        data.spawn(controller.clone().report_usage(partitions.clone())),
        data.spawn(controller.clone().auto_create_topics()),
        data.spawn(controller.clone().record_deletions()),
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
        data.spawn(expire_logs(
            broker.clone(),
            metadata.clone(),
            partitions.clone(),
            controller.clone(),
        )),
        data.spawn(cleaner.run()),
        data.spawn(checkpointer.run()),
        data.spawn(disk_probe.run()),
        data.spawn(parts.local_status.links.clone().run()),
        data.spawn(parts.transaction_watch.clone().run()),
        data.spawn(sample_traffic(parts.local_status.clone())),
        data.spawn(mark_levels(
            data.clone(),
            metadata.clone(),
            partitions.directories.clone(),
        )),
        data.spawn(controller.clone().restore_level(stored_level)),
    ]
}

async fn open(parts: &Arc<Parts>, context: &Arc<PartitionContext>) -> Result<(), FatalError> {
    let (host, directories) = (&parts.broker.host, &parts.partitions.directories);
    let mut opened = Vec::new();
    for directory in directories {
        opened.push(recover(host, directory).await?);
    }
    let (parts, context) = (parts.clone(), context.clone());
    host.blocking(move || take_in(&parts, &context, opened))
        .await
}

async fn recover(host: &Host, directory: &Arc<LogDirectory>) -> Result<Opened, StorageError> {
    let shared = directory.clone();
    let opening = Arc::new(host.blocking(move || shared.begin_opening()).await?);
    let start = |_| {
        let (directory, opening) = (directory.clone(), opening.clone());
        host.blocking(move || directory.recover_replicas(&opening))
    };
    let threads = opening.waiting().min(PARALLEL_RECOVERIES_MAX);
    for outcome in join_all((0..threads).map(start)).await {
        outcome?;
    }
    let shared = directory.clone();
    host.blocking(move || shared.finish_opening(&opening)).await
}

/// `opened` has what was found in each directory. Blocks.
fn take_in(
    parts: &Parts,
    context: &Arc<PartitionContext>,
    opened: Vec<Opened>,
) -> Result<(), FatalError> {
    let settings = TopicSettings::resolve(
        &Configs::new(),
        &Configs::new(),
        &parts.broker.settings.explicit,
    );
    let mut intact_since: Option<Vec<IncarnationId>> = None;
    for (directory, opened) in parts.partitions.directories.iter().zip(opened) {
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
