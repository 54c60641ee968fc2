//! Notices a disk that hangs.

use std::sync::Arc;

use highwater_host::{Lane, now};
use highwater_metadata::settings::keys;
use tokio::time::sleep;
use tracing::{info, warn};

use super::CHECKS;
use crate::node::Node;

/// A disk that hangs again soon after it recovered has to answer for twice as long as the
/// last time, up to this many times `log.dir.stall.time.max.ms`.
const CALM_MULTIPLE_MAX: u32 = 8;

/// The hangs before so many prompt checks in a row no longer count.
const CHECKS_TO_FORGET: u32 = 4 * CALM_MULTIPLE_MAX * CHECKS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum DiskState {
    #[default]
    Prompt,
    /// A write took too long, which an overloaded disk can also cause.
    Hung,
    /// One write has been outstanding for as long as a follower may lag.
    Dead,
}

/// Watches what a write depends on: buffered writes, and the syncs that producers wait for.
/// Other syncs may take long on a busy disk, and hold up no one.
pub(crate) async fn watch_disks(node: Arc<Node>) {
    let interval = node.settings.get(&keys::DISK_STALL_MAX) / CHECKS;
    if interval.is_zero() {
        return;
    }
    let dead_after = node.settings.get(&keys::REPLICA_LAG_MAX);
    let checks_until_dead = CHECKS.max(dead_after.div_duration_f64(interval) as u32);
    let (mut calm_checks, mut calm_checks_wanted) = (0_u32, 0);
    loop {
        let (directories, began, timed) =
            (node.directories.clone(), now(), node.disk_latency.time());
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
            if checks == CHECKS && set_disk_state(&node, DiskState::Hung) == DiskState::Prompt {
                calm_checks_wanted =
                    (2 * calm_checks_wanted).clamp(CHECKS, CALM_MULTIPLE_MAX * CHECKS);
                warn!("a disk hangs; giving up partitions until it answers again");
            }
            if checks == checks_until_dead {
                set_disk_state(&node, DiskState::Dead);
            }
            sleep(interval).await;
            checks += 1;
        }
        if checks > checks_until_dead {
            set_disk_state(&node, DiskState::Hung);
        }

        // A disk that stutters does not get the partitions back between stalls.
        calm_checks = if checks == 1 {
            calm_checks.saturating_add(1)
        } else {
            0
        };
        if calm_checks >= calm_checks_wanted
            && set_disk_state(&node, DiskState::Prompt) != DiskState::Prompt
        {
            info!("the disks answer again");
        }
        if calm_checks == CHECKS_TO_FORGET {
            calm_checks_wanted = 0;
        }
    }
}

/// Returns the state before.
fn set_disk_state(node: &Node, state: DiskState) -> DiskState {
    let before = std::mem::replace(&mut *node.health.disk.lock(), state);
    if before != state {
        node.signals.heartbeat.notify_one();
    }
    before
}
