//! Watches, and holds back, what brokers say to each other and to the controllers.
//!
//! The stories have one partition, so a message is about that one or about none.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use highwater_metadata::control::{AlterPartitions, Heartbeat};
use highwater_protocol::messages::FetchRequest;
use highwater_protocol::{Call, Header, KafkaRequest, NodeId, Request};
use highwater_sim::cluster::{BROKER_PORT, Cluster};
use highwater_sim::world::{Hold, Message};
use parking_lot::Mutex;

const FETCH_VERSION: i16 = 17;

pub trait Heard: Clone + Send + 'static {
    fn parse(message: &Message) -> Option<Self>;
}

/// A follower's fetch that states its position.
#[derive(Clone, Debug)]
pub struct Fetch {
    pub follower: NodeId,
    pub leader: NodeId,
    pub broker_epoch: i64,
    pub offset: i64,
    pub last_epoch: i32,
}

/// A leader's answer to a follower. An empty one has only its recipient and defaults.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub follower: NodeId,
    pub error_code: i16,
    pub watermark: i64,
    pub has_records: bool,
    /// An epoch and its end offset.
    pub diverging: Option<(i32, i64)>,
}

fn broker_named(machine: &str) -> Option<NodeId> {
    machine.strip_prefix("broker-")?.parse().ok().map(NodeId)
}

fn request(message: &Message, key: i16) -> Option<Request> {
    message.key().filter(|&found| found == key)?;
    Request::parse(message.bytes.into()).ok()
}

impl Heard for Fetch {
    fn parse(message: &Message) -> Option<Self> {
        let fetch: FetchRequest = request(message, FetchRequest::KEY)?.decode().ok()?;
        let asked = fetch.topics.first()?.partitions.first()?;
        Some(Self {
            follower: broker_named(message.from)?,
            leader: broker_named(message.to)?,
            broker_epoch: fetch.replica_state.replica_epoch,
            offset: asked.fetch_offset,
            last_epoch: asked.last_fetched_epoch,
        })
    }
}

impl Heard for Answer {
    fn parse(message: &Message) -> Option<Self> {
        let follower = broker_named(message.to)?;
        let header = Header {
            key: FetchRequest::KEY,
            version: FETCH_VERSION,
            correlation_id: { message.bytes }.try_get_i32().ok()?,
        };
        if message.is_request || message.port != BROKER_PORT {
            return None;
        }
        let bytes = Bytes::copy_from_slice(message.bytes);
        let greeting = header.decode_greeting(bytes.clone());
        if greeting.is_ok_and(|(sender, _)| Some(sender.node) == broker_named(message.from)) {
            return None;
        }
        let response = header.decode_response::<FetchRequest>(bytes);
        let response = response.expect("brokers only greet and fetch from each other");
        let Some(data) = response.responses.first().map(|topic| &topic.partitions[0]) else {
            return Some(Self {
                follower,
                ..Self::default()
            });
        };
        let diverging = (data.diverging_epoch.epoch, data.diverging_epoch.end_offset);
        Some(Self {
            follower,
            error_code: data.error_code,
            watermark: data.high_watermark,
            has_records: data.records.as_ref().is_some_and(|bytes| !bytes.is_empty()),
            diverging: (diverging.0 >= 0).then_some(diverging),
        })
    }
}

impl Heard for AlterPartitions {
    fn parse(message: &Message) -> Option<Self> {
        broker_named(message.from)?;
        request(message, Self::KEY)?.decode_call().ok()
    }
}

impl Heard for Heartbeat {
    fn parse(message: &Message) -> Option<Self> {
        request(message, Self::KEY)?.decode_call().ok()
    }
}

/// The chosen messages that have been sent since it was set up.
pub struct Tap<T> {
    cluster: Cluster,
    heard: Arc<Mutex<Vec<T>>>,
    hold: Hold,
}

impl<T: Heard> Tap<T> {
    /// Lets the chosen messages through.
    pub fn watch(cluster: &Cluster, is_chosen: impl Fn(&T) -> bool + Send + 'static) -> Self {
        Self::new(cluster, is_chosen, false)
    }

    /// Keeps them back until it is released.
    pub fn hold(cluster: &Cluster, is_chosen: impl Fn(&T) -> bool + Send + 'static) -> Self {
        Self::new(cluster, is_chosen, true)
    }

    fn new(
        cluster: &Cluster,
        is_chosen: impl Fn(&T) -> bool + Send + 'static,
        holds: bool,
    ) -> Self {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let noted = heard.clone();
        let hold = cluster.network().hold(move |message| {
            let chosen = T::parse(message).filter(&is_chosen);
            chosen.map(|chosen| noted.lock().push(chosen)).is_some() && holds
        });
        let cluster = cluster.clone();
        Self {
            cluster,
            heard,
            hold,
        }
    }

    pub fn all(&self) -> Vec<T> {
        self.heard.lock().clone()
    }

    /// Waits until there is one.
    pub async fn first(&self) -> T {
        let first = async || self.heard.lock().first().cloned();
        self.cluster
            .eventually(std::any::type_name::<T>(), first)
            .await
    }

    pub fn release(self) {
        self.hold.release();
    }
}
