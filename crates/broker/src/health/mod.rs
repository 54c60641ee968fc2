//! Notices the faults that leave a broker running and heartbeating: a disk that hangs,
//! and peers that it cannot reach. These tasks are on the control lane.

mod disks;
mod peers;

use std::collections::BTreeSet;
use std::time::Instant;

use highwater_host::now;
use highwater_metadata::control::DesiredState;
use highwater_protocol::NodeId;
use parking_lot::Mutex;

use disks::DiskState;

pub(crate) use disks::DiskWatchdog;
pub(crate) use peers::PeerWatchdog;

/// A fault is declared after this many checks in a row have met it. Counting checks
/// rather than time means that a pause of this process is blamed on nothing else.
const CHECKS: u32 = 4;

#[derive(Default)]
pub(crate) struct Health {
    disk: Mutex<DiskState>,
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
        *self.disk.lock() != DiskState::Prompt
    }

    /// What to ask of the controller while a disk hangs. It leaves a broker that withdraws the
    /// partitions that cannot do without it, and takes them all from one that drains.
    pub fn desired_state_while_hung(&self, is_active: bool) -> DesiredState {
        if is_active && *self.disk.lock() == DiskState::Dead {
            DesiredState::Drain
        } else {
            DesiredState::Withdraw
        }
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
