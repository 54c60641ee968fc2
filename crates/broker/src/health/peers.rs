//! Notices the brokers that this one cannot reach.
//!
//! An overloaded broker may answer late, but its kernel still accepts connections. So a peer
//! counts as unreachable only if a new connection fails too, or once it has been silent for
//! as long as a follower may lag.

use std::collections::BTreeMap;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use highwater_host::{Host, Lane, Task};
use highwater_metadata::settings::keys;
use highwater_protocol::{BrokerEpoch, Hello, NodeId};
use highwater_rpc::{Connection, RpcError};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{CHECKS, Health};
use crate::peer::PeerClient;
use crate::state::{BrokerContext, MetadataCache};

/// Short, since clients are held until a new connection shows that the peer is still there.
const RECONNECT_PAUSE: Duration = Duration::from_millis(5);

pub(crate) struct PeerWatchdog {
    pub broker: Arc<BrokerContext>,
    pub metadata: Arc<MetadataCache>,
    pub peers: Arc<PeerClient>,
    pub health: Arc<Health>,
}

impl PeerWatchdog {
    /// Keeps asking each other active broker whether it is there.
    pub async fn run(self: Arc<Self>) {
        let interval = self.broker.settings.get(&keys::LEADER_ISOLATION_MAX) / CHECKS;
        let mut received = self.metadata.received.subscribe();
        let mut watches: BTreeMap<(NodeId, BrokerEpoch), [Task<()>; 2]> = BTreeMap::new();
        loop {
            let image = received.borrow_and_update().clone();
            watches.retain(|&(id, epoch), _| image.active_epoch(id) == Some(epoch));
            self.health
                .unreachable
                .lock()
                .retain(|peer| watches.keys().any(|(id, _)| id == peer));
            for peer in image
                .brokers()
                .filter(|peer| peer.is_active() && peer.registration.id != self.broker.id)
            {
                let (id, host) = (peer.registration.id, self.broker.host.on(Lane::Control));
                watches.entry((id, peer.epoch)).or_insert_with(|| {
                    [
                        host.spawn(self.clone().watch_peer(host.clone(), id, interval)),
                        host.spawn(self.clone().watch_closely(id)),
                    ]
                });
            }
            let _ = received.changed().await;
        }
    }

    async fn watch_peer(self: Arc<Self>, host: Host, peer: NodeId, interval: Duration) {
        if interval.is_zero() {
            return;
        }
        let busy_max = self.broker.settings.get(&keys::REPLICA_LAG_MAX);
        let checks_max = busy_max.div_duration_f64(interval) as u32;
        let limit = interval * CHECKS;
        let (mut connection, mut silence) = (None, Silence::default());
        loop {
            let mut asking = pin!(self.ask(peer, connection.take(), limit));
            let mut connecting = None;
            let answer = loop {
                tokio::select! {
                    biased;
                    answer = &mut asking => break answer,
                    is_accepted = outcome(&mut connecting) => {
                        connecting = None;
                        if is_accepted {
                            silence.accepted_after = silence.checks;
                        }
                        continue;
                    }
                    () = sleep(interval) => silence.checks += 1,
                }
                self.set_unreachable(peer, silence.is_unreachable(checks_max));
                connecting.get_or_insert_with(|| host.spawn(self.clone().try_connect(peer, limit)));
            };
            match &answer {
                Ok(_) => silence = Silence::default(),
                // A failed handshake or login shows that it is there, and the network too.
                Err(error) if error.is_rejection() => silence = Silence::default(),
                Err(_) => silence.checks += 1,
            }
            // It is there, and had no room for the connection.
            if matches!(answer, Err(RpcError::Closed)) {
                silence.accepted_after = silence.checks;
            }
            self.set_unreachable(peer, silence.is_unreachable(checks_max));
            connection = match answer {
                Ok(connection) => self.keep_watch(peer, connection, interval).await,
                Err(RpcError::TimedOut(_)) => None,
                Err(error) => {
                    if !error.is_rejection() {
                        self.broker.suspects.lost(peer);
                    }
                    sleep(interval).await;
                    None
                }
            };
        }
    }

    /// Waits until it is time to ask again. Gives the connection back unless it has broken.
    async fn keep_watch(
        &self,
        peer: NodeId,
        mut connection: Connection,
        interval: Duration,
    ) -> Option<Connection> {
        self.broker.suspects.found(peer);
        if timeout(interval, connection.closed()).await.is_err() {
            return Some(connection);
        }
        self.broker.suspects.lost(peer);
        sleep(RECONNECT_PAUSE).await;
        None
    }

    /// Whether the peer's address accepts a connection.
    pub(super) async fn try_connect(self: Arc<Self>, peer: NodeId, limit: Duration) -> bool {
        let Ok(endpoint) = self.peers.endpoint_of(peer) else {
            return false;
        };
        self.broker.connector.is_accepting(&endpoint, limit).await
    }

    pub(super) async fn ask(
        &self,
        peer: NodeId,
        connection: Option<Connection>,
        limit: Duration,
    ) -> Result<Connection, RpcError> {
        match connection {
            Some(mut connection) => connection
                .call(&Hello::default(), limit)
                .await
                .map(|_| connection),
            None => self.peers.connect(peer, limit).await,
        }
    }

    fn set_unreachable(&self, peer: NodeId, is_unreachable: bool) {
        let mut unreachable = self.health.unreachable.lock();
        if is_unreachable && unreachable.insert(peer) {
            warn!("broker {peer} does not answer");
        } else if !is_unreachable && unreachable.remove(&peer) {
            info!("broker {peer} answers again");
        } else {
            return;
        }
        self.broker.signals.heartbeat.notify_one();
    }
}

/// The checks in a row that a peer has not answered.
#[derive(Default)]
struct Silence {
    checks: u32,
    /// How many of them had passed when it last accepted a connection.
    accepted_after: u32,
}

impl Silence {
    fn is_unreachable(&self, checks_max: u32) -> bool {
        self.checks - self.accepted_after >= CHECKS || self.checks >= checks_max.max(CHECKS)
    }
}

async fn outcome(connecting: &mut Option<Task<bool>>) -> bool {
    match connecting {
        Some(attempt) => attempt.await,
        None => pending().await,
    }
}
