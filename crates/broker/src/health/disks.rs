//! Notices a disk that hangs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use highwater_host::{Lane, now};
use highwater_metadata::settings::keys;
use tokio::time::sleep;
use tracing::{info, warn};

use super::CHECKS;
use crate::node::Node;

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
