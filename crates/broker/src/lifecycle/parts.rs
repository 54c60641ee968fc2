//! Locks a broker's directories, and builds its parts.

use std::sync::Arc;

use highwater_host::{Host, Lane};
use highwater_metadata::settings::{Settings, keys};
use highwater_protocol::DirectoryId;
use highwater_storage::{LogDirectory, Storage};
use tokio::sync::Semaphore;

use crate::api::{ControllerAdmin, LocalController, Parts};
use crate::controller_client::ControllerClient;
use crate::coordinator::Coordinator;
use crate::error::{Error, FatalError};
use crate::fetch::LogReader;
use crate::health::Health;
use crate::link::Links;
use crate::log_tasks::{GiveUpHandler, Repairer};
use crate::metadata_copy;
use crate::observe::{LocalStatus, TransactionWatch};
use crate::partition::PartitionTable;
use crate::peer::{LeadershipCheck, PeerClient};
use crate::quotas::ClientQuotas;
use crate::rollback_guard::RollbackGuard;
use crate::state::{BrokerContext, MetadataCache, ReplicationQuotas};

/// The memory for the latest batches of all partitions, and its share of a memory limit.
const TAIL_BYTES_MAX: usize = 32 << 20;
const TAIL_DIVISOR: u64 = 16;

const SURVEYS_AT_ONCE_MAX: usize = 8;

pub(crate) async fn lock_directories(host: Host, settings: Settings) -> Result<Parts, FatalError> {
    let open_files_max = (host.disk().descriptor_limit() / 4).max(1);
    let tail_bytes_max = host.memory_share(TAIL_BYTES_MAX, TAIL_DIVISOR);
    let storage = Storage::new(host.disk().clone(), open_files_max, tail_bytes_max);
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

    let (disk, paths, locked) = (
        host.disk().clone(),
        settings.log_dirs.clone(),
        directories.clone(),
    );
    let loading = host.blocking(move || {
        let copy = metadata_copy::load(&*disk, &paths);
        for directory in locked {
            if let Some(founding) = directory.founding() {
                directory.join(metadata_copy::heir_of(founding, copy.as_ref()))?;
            }
        }
        Ok::<_, FatalError>(copy)
    });
    let copy = loading.await?;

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

    let broker = BrokerContext::new(host, settings, founding)?;
    let parts = build_parts(Arc::new(broker), directories);
    let copy = copy.filter(|image| image.cluster().map(|cluster| cluster.founding) == founding);
    (parts.metadata.stored).send_replace(Arc::new(copy.unwrap_or_default()));
    Ok(parts)
}

impl ControllerAdmin {
    /// It runs until its last clone is dropped.
    pub fn start(
        host: &Host,
        settings: Settings,
        controller: Arc<dyn LocalController>,
    ) -> Result<Self, Error> {
        let budget = settings.get(&keys::QUEUED_REQUEST_BYTES) / 4;
        let context = BrokerContext::for_controller(host.on(Lane::Data), settings);
        let mut context = context.map_err(FatalError::from)?;
        context.denials = controller.denials();
        if let Some(loggers) = controller.loggers() {
            context.loggers = loggers.into();
        }
        let parts = build_parts(Arc::new(context), Vec::new());
        Ok(Self::new(parts, controller, budget))
    }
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
    let coordinator = Coordinator::new(peers.clone(), partitions.clone(), controller.clone());
    let coordinator = Arc::new(coordinator);
    let transaction_watch = Arc::new(TransactionWatch::new(
        partitions.clone(),
        peers.clone(),
        coordinator.clone(),
    ));
    let links = Links::new(
        peers.clone(),
        partitions.clone(),
        controller.clone(),
        coordinator.clone(),
    );
    let local_status = Arc::new(LocalStatus {
        links: Arc::new(links),
        broker: broker.clone(),
        metadata: metadata.clone(),
        partitions: partitions.clone(),
        health: health.clone(),
        coordinator: coordinator.clone(),
        transactions: transaction_watch.clone(),
        console: Default::default(),
    });
    Parts {
        client_quotas: Arc::new(ClientQuotas::new(&broker.settings)),
        leadership_check: LeadershipCheck::new(peers.clone()),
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
        transaction_watch,
        local_status,
        status_turns: Semaphore::new(SURVEYS_AT_ONCE_MAX),
        request_observer: Arc::default(),
    }
}
