//! Files that are opened on use and closed when too many are open.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use highwater_host::{Disk, File};
use parking_lot::Mutex;

use crate::StorageError;
use crate::error::At;

/// How much to read at a time when looking for one batch nearby.
pub(crate) const SEEK_WINDOW: usize = 8 << 10;

/// How much to read at a time when reading every batch.
pub(crate) const SCAN_WINDOW: usize = 1 << 20;

pub(crate) struct FilePool {
    disk: Arc<dyn Disk>,
    open_max: usize,
    /// Oldest first. A file used since its last turn gets another.
    open: Mutex<VecDeque<Weak<PooledFile>>>,
}

impl FilePool {
    pub fn new(disk: Arc<dyn Disk>, open_max: usize) -> Self {
        let open = Mutex::default();
        Self {
            disk,
            open_max,
            open,
        }
    }

    pub fn disk(&self) -> &(dyn Disk + 'static) {
        &*self.disk
    }

    pub fn file(self: &Arc<Self>, path: PathBuf) -> Arc<PooledFile> {
        Arc::new(PooledFile {
            pool: self.clone(),
            // A joined path has room to spare, and a broker keeps three for each segment.
            path: path.as_path().into(),
            handle: Mutex::default(),
            was_used: AtomicBool::new(false),
            is_retired: AtomicBool::new(false),
            has_failed_sync: Mutex::new(false),
        })
    }

    fn admit(&self, file: &Arc<PooledFile>) {
        let mut open = self.open.lock();
        let mut second_chances = open.len();
        while open.len() >= self.open_max {
            let Some(oldest) = open.pop_front() else {
                break;
            };
            let Some(file) = oldest.upgrade() else {
                continue;
            };
            if second_chances > 0 && file.was_used.swap(false, Ordering::Relaxed) {
                second_chances -= 1;
                open.push_back(oldest);
            } else {
                *file.handle.lock() = None;
            }
        }
        open.push_back(Arc::downgrade(file));
    }
}

pub(crate) struct PooledFile {
    pool: Arc<FilePool>,
    path: Box<Path>,
    handle: Mutex<Option<Arc<dyn File>>>,
    was_used: AtomicBool,
    is_retired: AtomicBool,
    /// The system reports a lost write to one sync only, so syncs take turns and remember.
    has_failed_sync: Mutex<bool>,
}

impl PooledFile {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file whose name differs in its extension.
    pub fn sibling(&self, extension: &str) -> Arc<Self> {
        self.pool.file(self.path.with_extension(extension))
    }

    pub fn open(self: &Arc<Self>) -> Result<Arc<dyn File>, StorageError> {
        if let Some(handle) = &*self.handle.lock() {
            self.was_used.store(true, Ordering::Relaxed);
            return Ok(handle.clone());
        }
        let opened = self.pool.disk.open(&self.path).at("open", &self.path)?;
        Ok(self.keep(opened))
    }

    /// Makes the file exist and be empty.
    pub fn create(self: &Arc<Self>) -> Result<Arc<dyn File>, StorageError> {
        let created = self.pool.disk.create(&self.path).at("create", &self.path)?;
        Ok(self.keep(created))
    }

    fn keep(self: &Arc<Self>, handle: Arc<dyn File>) -> Arc<dyn File> {
        let replaced = self.handle.lock().replace(handle.clone());
        if replaced.is_none() {
            self.pool.admit(self);
        }
        handle
    }

    /// `None` if there is no such file.
    pub fn size(self: &Arc<Self>) -> Result<Option<u64>, StorageError> {
        match self.open() {
            Ok(file) => file.size().at("read", &self.path).map(Some),
            Err(StorageError::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn read_at(
        self: &Arc<Self>,
        position: u64,
        length: usize,
    ) -> Result<Vec<u8>, StorageError> {
        self.open()?
            .read_at(position, length)
            .at("read", &self.path)
    }

    pub fn write_at(self: &Arc<Self>, position: u64, bytes: &[u8]) -> Result<(), StorageError> {
        self.open()?
            .write_at(position, bytes)
            .at("write", &self.path)
    }

    /// Cuts the file to `size`, if it is longer. Returns whether it was.
    pub fn shrink(self: &Arc<Self>, size: u64) -> Result<bool, StorageError> {
        let is_longer = self.size()?.is_some_and(|found| found > size);
        if is_longer {
            self.open()?.truncate(size).at("truncate", &self.path)?;
        }
        Ok(is_longer)
    }

    pub fn sync(self: &Arc<Self>) -> Result<(), StorageError> {
        let file = match self.open() {
            Err(_) if self.is_retired() => return Ok(()),
            opened => opened?,
        };
        let mut has_failed = self.has_failed_sync.lock();
        let result = if *has_failed {
            Err(std::io::Error::other("an earlier sync failed"))
        } else {
            file.sync()
        };
        *has_failed = result.is_err();
        result.synced(&self.path)
    }

    /// Makes the next use find the file by its name again.
    pub fn close(&self) {
        *self.handle.lock() = None;
    }

    /// Call before its name is removed or given to another file. What is read from it
    /// from then on means nothing.
    pub fn retire(&self) {
        self.is_retired.store(true, Ordering::SeqCst);
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::SeqCst)
    }

    pub fn rename(&self, to: &Path) -> Result<(), StorageError> {
        self.pool
            .disk
            .rename(&self.path, to)
            .at("rename", &self.path)
    }

    pub fn remove(&self) -> Result<(), StorageError> {
        match self.pool.disk.remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result.at("remove", &self.path),
        }
    }
}
