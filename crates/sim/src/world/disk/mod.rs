//! A disk that keeps only what POSIX promises, and its faults. It needs no runtime.

mod content;
mod mount;
mod tree;
mod volume;

use std::collections::BTreeSet;
use std::hash::Hash;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_host::Disk;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use content::FileStatus;

use super::Chance;
use super::trace::Recorder;
use mount::Mount;
use tree::{Tree, absolute};
use volume::{Fuse, Volume};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Crash {
    Kill,
    PowerCut,
}

/// What a fault undid.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loss {
    /// Absolute paths of the files and directories whose content or name changed.
    pub paths: BTreeSet<PathBuf>,
}

impl Loss {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// Whether anything was lost at or under `path`.
    pub fn touches(&self, path: impl AsRef<Path>) -> bool {
        let path = absolute(path.as_ref());
        self.paths.iter().any(|lost| lost.starts_with(&path))
    }
}

/// A fault that waits for a disk operation.
#[derive(Clone, Debug)]
pub struct Strike(watch::Receiver<Option<Loss>>);

impl Strike {
    /// What it cost, once it has struck.
    pub fn loss(&self) -> Option<Loss> {
        self.0.borrow().clone()
    }

    pub fn has_struck(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// Waits until it strikes, or is called off and so gives `None`.
    pub async fn wait(&mut self) -> Option<Loss> {
        self.0.wait_for(Option::is_some).await.ok()?.clone()
    }
}

type OnCrash = dyn Fn(Crash, &Loss) + Send + Sync;

/// The disk as seen from outside its process. Looking at it changes nothing in a run.
#[derive(Clone)]
pub struct SimDisk {
    volume: Arc<Mutex<Volume>>,
    machine: Option<(Arc<Recorder>, Arc<OnCrash>)>,
}

impl SimDisk {
    /// An empty disk that belongs to no machine.
    pub fn new(seed: u64) -> Self {
        Self {
            volume: Arc::new(Mutex::new(Volume::new(Chance::new(seed)))),
            machine: None,
        }
    }

    pub(super) fn installed(
        chance: Chance,
        recorder: Arc<Recorder>,
        on_crash: impl Fn(Crash, &Loss) + Send + Sync + 'static,
    ) -> Self {
        Self {
            volume: Arc::new(Mutex::new(Volume::new(chance))),
            machine: Some((recorder, Arc::new(on_crash))),
        }
    }

    /// The disk as a process sees it. The next kill or power cut makes it and its files inert.
    pub fn mount(&self) -> Arc<dyn Disk> {
        Arc::new(Mount {
            disk: self.clone(),
            generation: self.volume.lock().generation,
        })
    }

    /// Ends the process that uses the disk. Its unsynced changes stay, unsynced.
    pub fn kill(&self) {
        self.crash(Crash::Kill);
    }

    /// Ends the process, and keeps all, none, a prefix or a torn mix of what was unsynced.
    pub fn cut_power(&self) -> Loss {
        self.crash(Crash::PowerCut)
    }

    /// Ends the process, and keeps nothing that was unsynced.
    pub fn cut_power_losing_all(&self) -> Loss {
        self.volume.lock().loses_all_next = true;
        self.cut_power()
    }

    /// Kills during an operation: the next if `operations` is 1. Reads count too. That
    /// operation fails, having taken effect wholly, partly or not at all.
    ///
    /// Any other crash calls this off, as does arming another.
    pub fn kill_after(&self, operations: u64) -> Strike {
        self.arm(Crash::Kill, operations)
    }

    /// As [`Self::kill_after`], but cuts the power.
    pub fn cut_power_after(&self, operations: u64) -> Strike {
        self.arm(Crash::PowerCut, operations)
    }

    /// Fails the next sync of a file or of the file system, and loses what it was to save.
    pub fn fail_next_sync(&self) -> Strike {
        let (sender, receiver) = watch::channel(None);
        self.volume.lock().failing_sync = Some(sender);
        Strike(receiver)
    }

    /// Calls off the faults that have not struck yet.
    pub fn disarm(&self) {
        let mut volume = self.volume.lock();
        (volume.fuse, volume.failing_sync) = (None, None);
    }

    /// Limits how much files may grow, or lifts the limit. Removal and truncation give
    /// space back. With none left, nothing can be created either.
    pub fn set_free_bytes(&self, free_bytes: Option<usize>) {
        self.volume.lock().free_bytes = free_bytes;
    }

    /// Limits how many more files and directories can be created, or lifts the limit.
    /// Removal gives inodes back.
    pub fn set_free_inodes(&self, free_inodes: Option<usize>) {
        let mut volume = self.volume.lock();
        volume.inodes_max = free_inodes.map(|free| volume.inodes() + free);
    }

    /// Ends the process, and removes everything.
    pub fn wipe(&self) {
        self.kill();
        self.volume.lock().tree = Tree::new();
        self.record_loss(Path::new("/"));
    }

    /// All that faults of any kind have undone since the last call. A wipe loses `/`.
    pub fn take_loss(&self) -> Loss {
        std::mem::take(&mut self.volume.lock().lost)
    }

    /// How many operations all processes have performed, reads included.
    pub fn operations(&self) -> u64 {
        self.volume.lock().operations
    }

    /// Whether the present process has met a full disk or a failed sync.
    pub fn has_refused(&self) -> bool {
        self.volume.lock().has_refused
    }

    /// The files at any depth under `directory`, in order of name.
    pub fn files(&self, directory: impl AsRef<Path>) -> Vec<(PathBuf, FileStatus)> {
        let files = self.volume.lock().tree.files(directory.as_ref());
        let statuses = files.into_iter();
        (statuses.map(|(path, inode)| (path, inode.lock().status()))).collect()
    }

    pub fn status(&self, path: impl AsRef<Path>) -> Option<FileStatus> {
        let inode = self.volume.lock().tree.file(path.as_ref()).ok()?;
        Some(inode.lock().status())
    }

    /// A file's content from `position` on, synced or not.
    pub fn read_from(&self, path: impl AsRef<Path>, position: u64) -> Option<Vec<u8>> {
        let inode = self.volume.lock().tree.file(path.as_ref()).ok()?;
        Some(inode.lock().read(position, usize::MAX))
    }

    /// Flips a bit, counted from the start of the file, in the cache and on the platter.
    pub fn flip_bit(&self, path: impl AsRef<Path>, bit: u64) -> io::Result<()> {
        self.absorb(("flip", path.as_ref(), bit));
        self.record_loss(path.as_ref());
        let inode = self.volume.lock().tree.file(path.as_ref())?;
        let mut content = inode.lock();
        let position = (bit / 8) as usize;
        if position >= content.size() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        content.damage(|bytes| {
            if let Some(byte) = bytes.get_mut(position) {
                *byte ^= 1 << (bit % 8);
            }
        });
        Ok(())
    }

    /// Cuts a file short, for good.
    pub fn cut_file(&self, path: impl AsRef<Path>, size: u64) -> io::Result<()> {
        self.absorb(("cut", path.as_ref(), size));
        self.record_loss(path.as_ref());
        let inode = self.volume.lock().tree.file(path.as_ref())?;
        inode.lock().damage(|bytes| bytes.truncate(size as usize));
        Ok(())
    }

    /// Puts back the start of a damaged file, as an operator with a backup would.
    pub fn restore_file(&self, path: impl AsRef<Path>, content: &[u8]) -> io::Result<()> {
        self.absorb(("restore", path.as_ref()));
        let inode = self.volume.lock().tree.file(path.as_ref())?;
        inode.lock().damage(|bytes| {
            bytes.resize(bytes.len().max(content.len()), 0);
            bytes[..content.len()].copy_from_slice(content);
        });
        Ok(())
    }

    /// Removes a file for good, which syncs its directory.
    pub fn remove_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.absorb(("lose", path.as_ref()));
        self.record_loss(path.as_ref());
        let mut volume = self.volume.lock();
        let ((directory, _), _) = volume.tree.find(path.as_ref())?;
        volume.remove_file(path.as_ref())?;
        volume.tree.sync_directory(directory);
        Ok(())
    }

    fn record_loss(&self, path: &Path) {
        self.volume.lock().lost.paths.insert(absolute(path));
    }

    fn arm(&self, crash: Crash, operations: u64) -> Strike {
        let (struck, receiver) = watch::channel(None);
        let mut volume = self.volume.lock();
        volume.fuse = Some(Fuse {
            operation: volume.operations.saturating_add(operations.max(1)),
            crash,
            struck,
        });
        Strike(receiver)
    }

    fn crash(&self, crash: Crash) -> Loss {
        let loss = self.volume.lock().crash(crash);
        if let Some((_, on_crash)) = &self.machine {
            on_crash(crash, &loss);
        }
        loss
    }

    fn absorb(&self, event: impl Hash) {
        if let Some((recorder, _)) = &self.machine {
            recorder.absorb(event);
        }
    }
}
