//! Notices the faults that leave a broker running and heartbeating: a disk that hangs,
//! and peers that it cannot reach. These tasks are on the control lane.

mod close_watch;
mod disks;
mod hang_up;
mod peers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use highwater_host::now;
use highwater_metadata::control::DesiredState;
use highwater_protocol::NodeId;
use parking_lot::Mutex;
use tokio::sync::watch;

use close_watch::Verdict;
use disks::DiskState;

pub(crate) use disks::DiskWatchdog;
pub(crate) use hang_up::hang_up_when_replaced;
pub(crate) use peers::PeerWatchdog;

/// A fault is declared after this many checks in a row have met it. Counting checks
/// rather than time means that a pause of this process is blamed on nothing else.
const CHECKS: u32 = 4;

#[derive(Default)]
pub(crate) struct Health {
    disk: Mutex<DiskState>,
    /// Whether the disk has yet to answer a check that is overdue.
    is_disk_late: AtomicBool,
    /// What the controller last said, while the disk was late.
    are_other_disks_prompt: AtomicBool,
    unreachable: Mutex<BTreeSet<NodeId>>,
    /// On each broker that is watched closely.
    verdicts: watch::Sender<BTreeMap<NodeId, Verdict>>,
    /// When each sync that a write waits for began.
    syncs: Mutex<Vec<Instant>>,
    /// Of those that have ended since the disk watchdog last looked.
    slowest_sync: Mutex<Duration>,
}

/// Lives as long as the sync does.
pub(crate) struct WatchedSync<'a>(&'a Health, Instant);

impl Drop for WatchedSync<'_> {
    fn drop(&mut self) {
        let mut syncs = self.0.syncs.lock();
        if let Some(position) = syncs.iter().position(|&began| began == self.1) {
            syncs.swap_remove(position);
        }
        let mut slowest = self.0.slowest_sync.lock();
        *slowest = (now() - self.1).max(*slowest);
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
        let mut unreachable = self.unreachable.lock().clone();
        let verdicts = self.verdicts.borrow();
        let early = verdicts.iter().filter(|(_, it)| it.is_unreachable);
        unreachable.extend(early.map(|(&peer, _)| peer));
        unreachable
    }

    /// Whether each broker that is watched closely has fallen silent.
    pub fn silences(&self) -> BTreeMap<NodeId, bool> {
        let verdicts = self.verdicts.borrow();
        (verdicts.iter().map(|(&peer, it)| (peer, it.is_silent))).collect()
    }

    pub async fn until_watching_closely(&self) {
        let mut verdicts = self.verdicts.subscribe();
        let _ = verdicts.wait_for(|verdicts| !verdicts.is_empty()).await;
    }

    pub fn is_disk_late(&self) -> bool {
        self.is_disk_late.load(Ordering::Relaxed)
    }

    pub fn set_other_disks_prompt(&self, are_prompt: bool) {
        (self.are_other_disks_prompt).store(are_prompt, Ordering::Relaxed);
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
