//! How the data path asks the broker's background tasks for something.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use highwater_protocol::PartitionId;
use highwater_storage::StorageError;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use super::exchanges::Exchanges;
use super::late_peers::LatePeers;
use super::used_replicas::UsedReplicas;
use crate::error::FatalError;

/// A set of items that one task takes in batches.
pub(crate) struct WorkSet<T> {
    items: Mutex<BTreeSet<T>>,
    added: Notify,
}

impl<T> Default for WorkSet<T> {
    fn default() -> Self {
        Self {
            items: Mutex::default(),
            added: Notify::new(),
        }
    }
}

impl<T: Ord> WorkSet<T> {
    pub fn add(&self, item: T) {
        self.items.lock().insert(item);
        self.added.notify_one();
    }

    pub fn len(&self) -> usize {
        self.items.lock().len()
    }

    pub fn take_now(&self) -> BTreeSet<T> {
        std::mem::take(&mut *self.items.lock())
    }

    pub async fn until_any(&self) {
        while self.len() == 0 {
            self.added.notified().await;
        }
    }

    /// Waits until there are any, and takes them all.
    pub async fn take(&self) -> BTreeSet<T> {
        loop {
            let items = self.take_now();
            if !items.is_empty() {
                return items;
            }
            self.added.notified().await;
        }
    }
}

#[derive(Default)]
pub(crate) struct Signals {
    /// The partitions with an ISR proposal to send.
    pub proposals: WorkSet<PartitionId>,
    /// The partitions whose logs are due for a sync.
    pub syncs: WorkSet<PartitionId>,
    /// Those that `flush.ms` makes due at a later time.
    pub timed_syncs: WorkSet<(Instant, PartitionId)>,
    /// The partitions that the next ISR check may have work for. Idle ones cost it nothing.
    pub isr_checks: WorkSet<PartitionId>,
    pub late_peers: LatePeers,
    pub exchanges: Exchanges,
    pub used: UsedReplicas,
    /// The replicas that are to be set aside and copied anew.
    pub displaced: WorkSet<PartitionId>,
    /// The replicas with damaged files, or with none because they cannot be created.
    pub damaged: watch::Sender<BTreeSet<PartitionId>>,
    /// The broker has stored the metadata of a rebuilt quorum, and must start again to join it.
    pub recovered: CancellationToken,
    /// Brings the next heartbeat forward.
    pub heartbeat: Notify,
    /// Brings the next checkpoint forward.
    pub checkpoint: Notify,
    /// Whether the last checkpoint failed.
    pub lacks_checkpoint: AtomicBool,
    /// Whether a full disk's reserve has been given up. The room is for deleting, not records.
    pub is_reserve_spent: AtomicBool,
    cannot_write: watch::Sender<bool>,
    failure: CancellationToken,
    error: Mutex<Option<FatalError>>,
}

impl Signals {
    /// Reports a failed write. The broker hands over its partitions until the disk takes
    /// writes again, or stops if what the disk holds is in doubt.
    pub fn write_failed(&self, error: StorageError) {
        if error.is_failed_sync() {
            self.fail(error.into());
        } else if !self.cannot_write.send_replace(true) {
            error!("{error}; giving up all partitions until the disk takes writes again");
            self.heartbeat.notify_one();
        }
    }

    /// Tells the controller and the repair task, if it is news.
    pub fn set_damaged(&self, id: PartitionId, is_damaged: bool) {
        if self.damaged.send_if_modified(|damaged| {
            if is_damaged {
                damaged.insert(id)
            } else {
                damaged.remove(&id)
            }
        }) {
            self.heartbeat.notify_one();
        }
    }

    pub fn writes_resumed(&self) {
        info!("the disk takes writes again");
        self.cannot_write.send_replace(false);
        self.is_reserve_spent.store(false, Ordering::Relaxed);
        self.heartbeat.notify_one();
    }

    pub fn cannot_write(&self) -> bool {
        *self.cannot_write.borrow()
    }

    pub async fn until_cannot_write(&self) {
        let _ = self
            .cannot_write
            .subscribe()
            .wait_for(|&cannot| cannot)
            .await;
    }

    /// Ends the broker. The first error is the one reported.
    pub fn fail(&self, error: FatalError) {
        self.error.lock().get_or_insert(error);
        self.failure.cancel();
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_cancelled()
    }

    pub async fn failed(&self) -> FatalError {
        self.failure.cancelled().await;
        self.take_error()
    }

    pub fn take_error(&self) -> FatalError {
        self.error.lock().take().unwrap_or(FatalError::NotFlushed)
    }
}
