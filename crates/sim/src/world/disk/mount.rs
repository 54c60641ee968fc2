//! A process's handles on the disk, which die with it.

use std::hash::Hash;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use highwater_host::{Disk, DiskLock, Entry, File};

use super::SimDisk;
use super::tree::{Inode, Node};
use super::volume::Volume;

const DESCRIPTOR_LIMIT: usize = 65_536;

#[derive(Clone)]
pub(super) struct Mount {
    pub disk: SimDisk,
    pub generation: u64,
}

impl Mount {
    /// Performs one operation, unless the process is dead or dies in it.
    fn operate<T>(
        &self,
        description: impl Hash,
        operation: impl FnOnce(&mut Volume) -> io::Result<T>,
    ) -> io::Result<T> {
        let dead = || io::Error::other("the process is dead");
        let mut volume = self.disk.volume.lock();
        if volume.generation != self.generation {
            return Err(dead());
        }
        self.disk.absorb(description);
        volume.operations += 1;
        if !volume.is_struck() {
            let is_fault = |error: &io::Error| {
                matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::Other)
            };
            let result = operation(&mut volume);
            volume.has_refused |= result.as_ref().is_err_and(is_fault);
            return result;
        }

        if volume.chance.one_in(2) {
            drop(operation(&mut volume));
        }
        let fuse = volume.fuse.take();
        drop(volume);
        if let Some(fuse) = fuse {
            fuse.struck.send_replace(Some(self.disk.crash(fuse.crash)));
        }
        Err(dead())
    }

    fn handle(&self, inode: Inode) -> Arc<dyn File> {
        let id = inode.lock().status().id;
        let mount = self.clone();
        Arc::new(OpenFile { mount, inode, id })
    }
}

impl Disk for Mount {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let inode = self.operate(("open", path), |volume| volume.tree.file(path))?;
        Ok(self.handle(inode))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let inode = self.operate(("create", path), |volume| {
            let inode = volume.open_or_create(path)?;
            volume.resize(&inode, 0).map(|()| inode)
        })?;
        Ok(self.handle(inode))
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.operate(("mkdir", path), |volume| volume.create_directory(path))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        self.operate(("list", path), |volume| {
            let entries = volume.tree.entries(path)?.iter().map(|(name, node)| Entry {
                name: name.clone(),
                is_directory: matches!(node, Node::Directory(_)),
            });
            Ok(entries.collect())
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.operate(("rename", from, to), |volume| volume.rename(from, to))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.operate(("unlink", path), |volume| volume.remove_file(path))
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        self.operate(("rmdir", path), |volume| volume.remove_directory(path))
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        self.operate(("fsync", path), |volume| {
            match volume.tree.find(path)?.1.ok_or(ErrorKind::NotFound)? {
                Node::Directory(directory) => volume.tree.sync_directory(directory),
                Node::File(inode) => volume.sync_file(&inode)?,
            }
            Ok(())
        })
    }

    fn sync_file_system(&self, path: &Path) -> io::Result<()> {
        self.operate("syncfs", |volume| {
            volume.tree.find(path)?.1.ok_or(ErrorKind::NotFound)?;
            volume.sync_all()
        })
    }

    /// Few runs have 64 logs, so every third process syncs any number of them at once.
    fn bulk_sync_files_min(&self) -> usize {
        if self.generation % 3 == 2 { 1 } else { 64 }
    }

    fn syncable_file_system(&self, _: &Path) -> Option<u64> {
        Some(0)
    }

    fn lock(&self, path: &Path) -> io::Result<DiskLock> {
        let id = self.operate(("lock", path), |volume| {
            let id = volume.open_or_create(path)?.lock().status().id;
            let taken = volume.locks.insert(id).then_some(id);
            Ok(taken.ok_or(ErrorKind::WouldBlock)?)
        })?;
        let mount = self.clone();
        Ok(Box::new(Locked { mount, id }))
    }

    fn descriptor_limit(&self) -> usize {
        DESCRIPTOR_LIMIT
    }
}

struct Locked {
    mount: Mount,
    id: u64,
}

impl Drop for Locked {
    fn drop(&mut self) {
        let mut volume = self.mount.disk.volume.lock();
        if volume.generation == self.mount.generation {
            volume.locks.remove(&self.id);
        }
    }
}

struct OpenFile {
    mount: Mount,
    inode: Inode,
    id: u64,
}

impl File for OpenFile {
    fn size(&self) -> io::Result<u64> {
        let size = |_: &mut Volume| Ok(self.inode.lock().size() as u64);
        self.mount.operate(("size", self.id), size)
    }

    fn read_at(&self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let read = |_: &mut Volume| Ok(self.inode.lock().read(position, length));
        self.mount.operate(("read", self.id, position), read)
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        let write = |volume: &mut Volume| volume.write(&self.inode, position, bytes);
        self.mount.operate((self.id, position, bytes), write)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let resize = |volume: &mut Volume| volume.resize(&self.inode, size);
        self.mount.operate(("truncate", self.id, size), resize)
    }

    fn sync(&self) -> io::Result<()> {
        let sync = |volume: &mut Volume| volume.sync_file(&self.inode);
        self.mount.operate(("sync", self.id), sync)
    }
}
