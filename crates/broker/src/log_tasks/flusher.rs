//! Runs the syncs that `flush.messages` and new replicas call for. Whatever is written during
//! one round is served by the next, however many writes that is.
//!
//! A sync that no write waits for may take long on a sound disk. It holds up no other kind,
//! and the disk's watchdog does not see it.

use std::sync::Arc;

use crate::node::Node;
use crate::partition::Partition;
use crate::state::signals::WorkSet;

/// File systems share one journal commit among syncs that overlap.
const PARALLEL_AWAITED_SYNCS_MAX: usize = 8;
const PARALLEL_BACKGROUND_SYNCS_MAX: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Urgency {
    Awaited,
    Background,
}

pub(crate) async fn sync_due_logs(node: Arc<Node>) {
    let background = WorkSet::default();
    let sync_awaited_logs = async {
        loop {
            let (due, image) = (node.signals.syncs.take().await, node.image());
            let due = due.into_iter().filter_map(|id| node.partition(id));
            let (awaited, others): (Vec<_>, Vec<_>) =
                due.partition(|partition| partition.is_sync_awaited(&image));
            others.iter().for_each(|other| background.add(other.id));
            sync(&node, awaited, Urgency::Awaited).await;
        }
    };
    let sync_other_logs = async {
        loop {
            let due = background.take().await.into_iter();
            let due = due.filter_map(|id| node.partition(id)).collect();
            sync(&node, due, Urgency::Background).await;
        }
    };
    tokio::join!(biased; sync_awaited_logs, sync_other_logs);
}

/// Syncs the followers' logs that writes wait for, and has the others synced in the background.
pub(crate) async fn sync_copied(node: &Arc<Node>, mut partitions: Vec<Arc<Partition>>) {
    if partitions.is_empty() {
        return;
    }
    let image = node.image();
    for other in partitions.extract_if(.., |partition| !partition.is_sync_awaited(&image)) {
        node.signals.syncs.add(other.id);
    }
    sync(node, partitions, Urgency::Awaited).await;
}

async fn sync(node: &Arc<Node>, partitions: Vec<Arc<Partition>>, urgency: Urgency) {
    if partitions.is_empty() {
        return;
    }
    let threads = match urgency {
        Urgency::Awaited => PARALLEL_AWAITED_SYNCS_MAX,
        Urgency::Background => PARALLEL_BACKGROUND_SYNCS_MAX,
    };
    let shares = partitions.chunks(partitions.len().div_ceil(threads));
    let start = |share: &[Arc<Partition>]| {
        let (shared, share) = (node.clone(), share.to_vec());
        node.host.blocking(move || {
            let image = shared.image();
            for partition in share {
                let _watched = (urgency == Urgency::Awaited).then(|| shared.health.watch_sync());
                if let Err(error) = partition.sync(&image) {
                    shared.signals.write_failed(error);
                }
            }
        })
    };
    for running in shares.map(start).collect::<Vec<_>>() {
        running.await;
    }
}
