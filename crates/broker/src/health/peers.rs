//! Notices the brokers that this one cannot reach.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use highwater_host::{Host, Lane, Task};
use highwater_metadata::settings::keys;
use highwater_protocol::{BrokerEpoch, Hello, NodeId};
use highwater_rpc::{Connection, RpcError};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::CHECKS;
use crate::node::Node;

/// Keeps asking each other active broker whether it is there.
pub(crate) async fn watch_peers(node: Arc<Node>) {
    let interval = node.settings.get(&keys::LEADER_ISOLATION_MAX) / CHECKS;
    if interval.is_zero() {
        return;
    }
    let mut received = node.received.subscribe();
    let mut watches: BTreeMap<(NodeId, BrokerEpoch), Task<()>> = BTreeMap::new();
    loop {
        let image = received.borrow_and_update().clone();
        watches.retain(|&(id, epoch), _| image.active_epoch(id) == Some(epoch));
        node.health
            .unreachable
            .lock()
            .retain(|peer| watches.keys().any(|(id, _)| id == peer));
        for peer in image
            .brokers()
            .filter(|peer| peer.is_active() && peer.registration.id != node.id)
        {
            let (id, host) = (peer.registration.id, node.host.on(Lane::Control));
            watches.entry((id, peer.epoch)).or_insert_with(|| {
                host.spawn(watch_peer(node.clone(), host.clone(), id, interval))
            });
        }
        let _ = received.changed().await;
    }
}

async fn watch_peer(node: Arc<Node>, host: Host, peer: NodeId, interval: Duration) {
    let mut connection = None;
    let mut misses = 0;
    loop {
        let mut asking = pin!(ask(
            &node,
            &host,
            peer,
            connection.take(),
            interval * CHECKS
        ));
        let answer = loop {
            match timeout(interval, &mut asking).await {
                Ok(answer) => break answer,
                Err(_) => misses += 1,
            }
            set_unreachable(&node, peer, misses >= CHECKS);
        };
        misses = if answer.is_ok() { 0 } else { misses + 1 };
        set_unreachable(&node, peer, misses >= CHECKS);
        connection = answer.ok();
        sleep(interval).await;
    }
}

async fn ask(
    node: &Node,
    host: &Host,
    peer: NodeId,
    connection: Option<Connection>,
    limit: Duration,
) -> Result<Connection, RpcError> {
    match connection {
        Some(mut connection) => connection
            .call(&Hello::default(), limit)
            .await
            .map(|_| connection),
        None => node.connect(host, peer, limit).await,
    }
}

fn set_unreachable(node: &Node, peer: NodeId, is_unreachable: bool) {
    let mut unreachable = node.health.unreachable.lock();
    if is_unreachable && unreachable.insert(peer) {
        warn!("broker {peer} does not answer");
    } else if !is_unreachable && unreachable.remove(&peer) {
        info!("broker {peer} answers again");
    } else {
        return;
    }
    node.signals.heartbeat.notify_one();
}
