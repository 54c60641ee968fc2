//! Short waits for metadata that is about to arrive.
//!
//! A client that is sent to a dead leader, or refused by a new one, backs off for 100 ms to several
//! seconds, while the failover takes a few milliseconds. A held request has had no effect yet, and is
//! then handled as if the network had delayed it.
//!
//! The connection's later requests wait behind it, so holds must not add up. A doubt has one
//! deadline for all requests, and after one vain wait for an epoch there is none for a while.

use std::collections::BTreeSet;

use highwater_metadata::Image;
use highwater_protocol::{LeaderEpoch, NodeId, PartitionId};
use tokio::time::{sleep_until, timeout};

use super::context::BrokerContext;
use super::metadata_cache::MetadataCache;
use super::suspects::DOUBT_MAX;

/// What a request waits for.
#[derive(Debug)]
pub(crate) enum Hold {
    /// The controller's decision about these doubted brokers.
    Decision(BTreeSet<NodeId>),
    /// The partition's having a leader that is not doubted.
    Successor(PartitionId),
    /// The metadata in which the partition has this leader epoch.
    Epoch(PartitionId, LeaderEpoch),
}

impl Hold {
    /// For a request that is meant for the partition's leader, and names the leader epoch.
    pub fn for_epoch(image: &Image, id: PartitionId, epoch: LeaderEpoch) -> Option<Self> {
        (epoch > image.partition(id)?.leader_epoch).then_some(Self::Epoch(id, epoch))
    }

    /// For one that names none. Its sender is either ahead of this broker or behind it.
    pub fn for_leader(
        broker: &BrokerContext,
        metadata: &MetadataCache,
        image: &Image,
        id: PartitionId,
    ) -> Option<Self> {
        let (state, me) = (image.partition(id)?, broker.id);
        if state.leader == Some(me) || !(state.isr.contains(&me) || state.elr.contains(&me)) {
            return None;
        }
        let hold = Self::for_successor(broker, image, id)?;
        // One that is behind should learn of the new leader at once.
        let may_be_ahead = matches!(hold, Self::Successor(_))
            || !broker.stragglers.has_just_resigned()
            || leader_of(&metadata.received.borrow(), id) == Some(me);
        may_be_ahead.then_some(hold)
    }

    /// For the partition's next leader, whoever that is.
    pub fn for_successor(broker: &BrokerContext, image: &Image, id: PartitionId) -> Option<Self> {
        let (state, doubted) = (image.partition(id)?, broker.suspects.doubted(image));
        Some(match state.leader {
            Some(leader) if doubted.contains_key(&leader) => Self::Successor(id),
            _ => Self::Epoch(id, LeaderEpoch(state.leader_epoch.0.saturating_add(1))),
        })
    }

    pub async fn wait(self, broker: &BrokerContext, metadata: &MetadataCache) {
        match self {
            Self::Decision(brokers) => {
                let is_awaited = |_: &Image, suspect: NodeId| brokers.contains(&suspect);
                let _ = timeout(DOUBT_MAX, decision(broker, metadata, is_awaited)).await;
            }
            Self::Successor(id) => {
                let leads = |image: &Image, suspect: NodeId| leader_of(image, id) == Some(suspect);
                let _ = timeout(DOUBT_MAX, decision(broker, metadata, leads)).await;
            }
            Self::Epoch(id, epoch) => {
                let mut images = metadata.applied.subscribe();
                let reached = images.wait_for(|image| Self::for_epoch(image, id, epoch).is_none());
                broker.stragglers.for_metadata.wait(reached).await;
            }
        }
    }
}

fn leader_of(image: &Image, id: PartitionId) -> Option<NodeId> {
    image.partition(id)?.leader
}

/// Resolves once each doubted broker that is awaited is fenced, has answered, or has had its time.
async fn decision(
    broker: &BrokerContext,
    metadata: &MetadataCache,
    is_awaited: impl Fn(&Image, NodeId) -> bool,
) {
    let (mut images, mut suspects) = (metadata.applied.subscribe(), broker.suspects.subscribe());
    loop {
        let image = metadata.image();
        let mut doubted = broker.suspects.doubted(&image);
        doubted.retain(|&id, _| is_awaited(&image, id));
        let Some(end) = doubted.into_values().min() else {
            return;
        };
        tokio::select! {
            biased;
            _ = images.changed() => {}
            _ = suspects.changed() => {}
            () = sleep_until(end) => {}
        }
    }
}
