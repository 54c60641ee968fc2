//! The state that a broker's tasks share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use highwater_host::Host;
use highwater_metadata::Image;
use highwater_metadata::settings::Settings;
use highwater_protocol::produce::TopicRef;
use highwater_protocol::{
    Call, Endpoint, ErrorCode, Hello, Identity, IncarnationId, NodeId, PartitionId, WireError,
};
use highwater_rpc::{Connection, RpcError};
use highwater_storage::LogDirectory;
use parking_lot::RwLock;
use tokio::sync::{Mutex, Semaphore, watch};

use crate::controller_client::{ControllerLink, Membership, ProducerIds};
use crate::coordinator::Coordinator;
use crate::fetch::client_reads::ClientReads;
use crate::health::Health;
use crate::observe::monitor::RequestObserver;
use crate::partition::Partition;
use crate::state::disk_latency::DiskLatency;
use crate::state::signals::{Signals, WorkSet};
use crate::state::slow_reads::SlowReads;
use crate::state::throttle::Throttle;

const CALL_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Node {
    pub id: NodeId,
    pub incarnation: IncarnationId,
    /// On the data lane.
    pub host: Host,
    pub settings: Settings,
    /// `fetch.max.bytes`, which every fetch needs.
    pub fetch_bytes_max: usize,
    pub directories: Vec<Arc<LogDirectory>>,
    pub signals: Arc<Signals>,
    pub health: Health,
    pub disk_latency: DiskLatency,
    pub request_observer: OnceLock<RequestObserver>,
    /// Turns to take a survey for a client.
    pub surveys: Semaphore,
    /// Held by [`Self::read_for_monitoring`].
    pub monitoring_lock: Arc<Mutex<()>>,
    pub client_reads: ClientReads,
    /// Held to look for lost records or to give them up, which reads whole segments.
    pub giving_up: Arc<Mutex<()>>,
    pub slow_reads: Arc<SlowReads>,
    /// Whether consumers may read from a follower in their rack.
    pub reads_by_rack: bool,
    /// For what it sends to replicas that are catching up.
    pub leader_throttle: Throttle,
    /// For what its own replicas fetch while they are catching up.
    pub follower_throttle: Throttle,

    pub controller: ControllerLink,
    pub membership: Membership,
    pub producer_ids: ProducerIds,
    /// Names of topics that clients asked for and that do not exist.
    pub auto_create_queue: WorkSet<String>,

    /// The latest metadata from the controller.
    pub received: watch::Sender<Arc<Image>>,
    /// The metadata that the local replicas have caught up with. Clients see this one.
    pub applied: watch::Sender<Arc<Image>>,
    /// Changes whenever `applied` has lost a topic.
    pub topic_deletions: watch::Sender<()>,
    pub partitions: RwLock<BTreeMap<PartitionId, Arc<Partition>>>,
    pub coordinator: Coordinator,

    /// Held to add, remove or truncate a replica, or to change its role.
    pub layout_lock: Arc<Mutex<()>>,
    /// Held to flush logs or write a manifest. Taken before `layout_lock`.
    pub flush_lock: Arc<Mutex<()>>,
    /// Set once the controller has first let the broker serve.
    pub is_ready: AtomicBool,
}

impl Node {
    pub fn image(&self) -> Arc<Image> {
        self.applied.borrow().clone()
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Acquire)
    }

    pub fn identity(&self) -> Identity {
        Identity {
            node: self.id,
            incarnation: self.incarnation,
            founding: self.controller.founding(),
            ready: self.is_ready(),
        }
    }

    /// The address of another broker's inter-broker listener.
    pub fn endpoint_of(&self, peer: NodeId) -> Result<Endpoint, WireError> {
        let image = self.received.borrow().clone();
        let listener = &self.settings.inter_broker_listener;
        let broker = image.broker(peer);
        let endpoint = broker.and_then(|broker| broker.registration.endpoint(listener));
        endpoint
            .cloned()
            .ok_or_else(|| WireError::new(format!("it has no listener named {listener}")))
    }

    /// Connects to another broker, from the lane of `host`.
    pub async fn connect(
        &self,
        host: &Host,
        peer: NodeId,
        limit: Duration,
    ) -> Result<Connection, RpcError> {
        let endpoint = &self.endpoint_of(peer)?;
        let hello = Hello {
            node: Some(peer),
            founding: self.controller.founding(),
        };
        Ok(Connection::greet(host, endpoint, hello, limit).await?.0)
    }

    /// Asks another broker one thing, on a connection of its own.
    pub async fn call<C: Call>(&self, peer: NodeId, call: &C) -> Result<C::Reply, RpcError> {
        let mut connection = self.connect(&self.host, peer, CALL_TIMEOUT).await?;
        connection.call(call, CALL_TIMEOUT).await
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

    /// Reads state that is behind partitions' locks, for someone who is only watching. One
    /// thread at most waits for those locks, however long a disk hangs.
    pub async fn read_for_monitoring<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let (node, monitoring_lock) = (
            self.clone(),
            self.monitoring_lock.clone().lock_owned().await,
        );
        let reading = self.host.blocking(move || {
            let _monitoring_lock = monitoring_lock;
            read(&node)
        });
        reading.await
    }

    pub fn partition(&self, id: PartitionId) -> Option<Arc<Partition>> {
        self.partitions.read().get(&id).cloned()
    }

    pub fn all_partitions(&self) -> Vec<Arc<Partition>> {
        self.partitions.read().values().cloned().collect()
    }

    /// The local replica of a partition that a request names.
    pub fn find(
        &self,
        image: &Image,
        topic: &TopicRef,
        index: i32,
    ) -> Result<Arc<Partition>, ErrorCode> {
        self.partition(resolve(image, topic, index)?)
            .ok_or(ErrorCode::NotLeaderOrFollower)
    }
}

/// The partition that a request names.
pub(crate) fn resolve(
    image: &Image,
    topic: &TopicRef,
    index: i32,
) -> Result<PartitionId, ErrorCode> {
    let topic = match topic {
        TopicRef::Name(name) => image
            .topic_named(name)
            .ok_or(ErrorCode::UnknownTopicOrPartition)?,
        TopicRef::Id(id) => image.topic(*id).ok_or(ErrorCode::UnknownTopicId)?,
    };
    topic
        .partition(index)
        .ok_or(ErrorCode::UnknownTopicOrPartition)?;
    Ok(PartitionId {
        topic: topic.id,
        index,
    })
}
