//! Notices the faults that leave a broker running and heartbeating: a disk that hangs,
//! and peers that it cannot reach. These tasks are on the control lane.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use highwater_host::{Host, Lane, Task, now};
use highwater_metadata::settings::keys;
use highwater_protocol::{BrokerEpoch, Hello, NodeId};
use highwater_rpc::{Connection, RpcError};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::node::Node;

/// A fault is declared after this many checks in a row have met it. Counting checks
/// rather than time means that a pause of this process is blamed on nothing else.
const CHECKS: u32 = 4;

#[derive(Default)]
pub(crate) struct Health {
    is_disk_hung: AtomicBool,
    unreachable: Mutex<BTreeSet<NodeId>>,
    /// When each sync that a write waits for began.
    syncs: Mutex<Vec<Instant>>,
}

/// Lives as long as the sync does.
pub(crate) struct WatchedSync<'a>(&'a Health, Instant);

impl Drop for WatchedSync<'_> {
    fn drop(&mut self) {
        let mut syncs = self.0.syncs.lock();
        if let Some(position) = syncs.iter().position(|&began| began == self.1) {
            syncs.swap_remove(position);
        }
    }
}

impl Health {
    pub fn is_disk_hung(&self) -> bool {
        self.is_disk_hung.load(Ordering::Relaxed)
    }

    pub fn unreachable(&self) -> BTreeSet<NodeId> {
        self.unreachable.lock().clone()
    }

    pub fn watch_sync(&self) -> WatchedSync<'_> {
        let began = now();
        self.syncs.lock().push(began);
        WatchedSync(self, began)
    }

    fn oldest_sync(&self) -> Option<Instant> {
        self.syncs.lock().iter().min().copied()
    }
}

/// Watches what a write depends on: buffered writes, and the syncs of `flush.messages`.
/// Other syncs may take long on a busy disk, and hold up no one.
pub(crate) async fn watch_disks(node: Arc<Node>) {
    let interval = node.settings.get(&keys::DISK_STALL_MAX) / CHECKS;
    if interval.is_zero() {
        return;
    }
    let mut calm_checks = 0;
    loop {
        let (directories, began, timed) = (node.directories.clone(), now(), node.strain.time());
        // The data lane's threads may all be busy with a disk that is fine.
        let touched = node.host.on(Lane::Control).blocking(move || {
            directories.iter().for_each(|directory| directory.touch());
            drop(timed);
        });
        let mut checks = 0;
        while checks == 0
            || !touched.is_finished()
            || node.health.oldest_sync().is_some_and(|sync| sync <= began)
        {
            if checks == CHECKS {
                set_disk_hung(&node, true);
            }
            sleep(interval).await;
            checks += 1;
        }

        // A disk that stutters does not get the partitions back between stalls.
        calm_checks = if checks == 1 { calm_checks + 1 } else { 0 };
        if calm_checks == CHECKS {
            set_disk_hung(&node, false);
        }
    }
}

fn set_disk_hung(node: &Node, is_hung: bool) {
    if node.health.is_disk_hung.swap(is_hung, Ordering::Relaxed) != is_hung {
        node.signals.heartbeat.notify_one();
        if is_hung {
            warn!("a disk hangs; giving up all partitions until it answers again");
        } else {
            info!("the disks answer again");
        }
    }
}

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
