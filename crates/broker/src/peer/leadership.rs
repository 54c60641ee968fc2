//! Finds out from the other replicas that this broker has not been deposed without knowing it.
//!
//! A successor comes from the ISR or the ELR, and knows of its election before it commits anything.
//! So if none of them knows a later epoch, nothing has been committed in one. That takes no quorum.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use highwater_protocol::{Call, CallKey, LeaderEpoch, NodeId, PartitionId};
use highwater_rpc::Connection;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::PeerClient;
use crate::partition::Partition;
use crate::state::{BrokerContext, MetadataCache};

/// For each replica, with the wait for its connection.
const WAIT_MAX: Duration = Duration::from_millis(500);

/// Asks another broker for the latest leader epoch of a partition that it has heard of.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReadLeaderEpoch(pub PartitionId);

impl Call for ReadLeaderEpoch {
    const KEY: i16 = CallKey::ReadLeaderEpoch as i16;
    type Reply = Option<LeaderEpoch>;
}

impl ReadLeaderEpoch {
    /// A process that has yet to hear of its own registration may know less than the one before.
    pub fn answer(self, broker: &BrokerContext, metadata: &MetadataCache) -> Option<LeaderEpoch> {
        let image = metadata.received.borrow().clone();
        let is_registered = image.broker(broker.id)?.registration.incarnation == broker.incarnation;
        is_registered.then_some(image.partition(self.0)?.leader_epoch)
    }
}

/// Callers take turns on it, so that a crowd of them opens no crowd of connections.
type KeptConnection = Arc<tokio::sync::Mutex<Option<Connection>>>;

pub(crate) struct LeadershipCheck {
    peers: Arc<PeerClient>,
    connections: Mutex<BTreeMap<NodeId, KeptConnection>>,
}

impl LeadershipCheck {
    pub fn new(peers: Arc<PeerClient>) -> Self {
        let connections = Mutex::default();
        Self { peers, connections }
    }

    /// Whether it is certain that no leader after `epoch` had committed anything before the call.
    pub async fn has_no_successor(&self, partition: &Partition, epoch: LeaderEpoch) -> bool {
        // First, since the metadata that ends a proposal is received before it is applied.
        let proposed = partition.proposal().map(|proposal| proposal.isr);
        let image = self.peers.metadata.received.borrow().clone();
        let Some(state) = (image.partition(partition.id)).filter(|it| it.leader_epoch == epoch)
        else {
            return false;
        };
        let mut candidates = BTreeSet::from_iter(state.isr.iter().chain(&state.elr).copied());
        candidates.extend(proposed.into_iter().flatten().map(|(id, _)| id));
        candidates.remove(&self.peers.broker.id);

        for peer in candidates {
            let known = timeout(WAIT_MAX, self.epoch_known_to(peer, partition.id)).await;
            if !matches!(known, Ok(Some(known)) if known <= epoch) {
                return false;
            }
        }
        true
    }

    async fn epoch_known_to(&self, peer: NodeId, partition: PartitionId) -> Option<LeaderEpoch> {
        let kept = self.connections.lock().entry(peer).or_default().clone();
        let mut kept = kept.lock().await;
        // It is put back only after a reply, which no later call can then mistake for its own.
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => self.peers.connect(peer, WAIT_MAX).await.ok()?,
        };
        let reply = connection.call(&ReadLeaderEpoch(partition), WAIT_MAX).await;
        *kept = reply.is_ok().then_some(connection);
        reply.ok().flatten()
    }
}
