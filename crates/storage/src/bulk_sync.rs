//! `syncfs`, whose failure may lose the writes of any log, and take their own error with it.

use std::io::{Error, ErrorKind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use highwater_host::Disk;
use parking_lot::Mutex;

use crate::StorageError;
use crate::error::At;

#[derive(Default)]
pub(crate) struct BulkSync {
    running: Mutex<()>,
    has_failed: AtomicBool,
}

impl BulkSync {
    pub fn run(&self, disk: &dyn Disk, root: &Path) -> Result<(), StorageError> {
        let _running = self.running.lock();
        match disk.sync_file_system(root) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(()),
            result => {
                self.has_failed.fetch_or(result.is_err(), Ordering::SeqCst);
                result.synced(root)
            }
        }
    }

    /// For whoever has synced files, before it counts them as durable.
    pub fn check(&self, path: &Path) -> Result<(), StorageError> {
        match self.has_failed.load(Ordering::SeqCst) {
            true => Err(Error::other("an earlier sync failed")).synced(path),
            false => Ok(()),
        }
    }

    /// Also waits for one that is running, on any disk. So it is not for a producer's sync.
    pub fn wait_and_check(&self, path: &Path) -> Result<(), StorageError> {
        let _running = self.running.lock();
        self.check(path)
    }
}
