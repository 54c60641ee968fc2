//! A disk that can be made to fill up, or to fail its syncs.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use highwater_host::{Disk, DiskLock, Entry, File, RealDisk};

#[derive(Default)]
pub struct Faults {
    pub is_full: AtomicBool,
    pub fails_syncs: AtomicBool,
}

pub struct FaultyDisk(pub Arc<Faults>);

impl Disk for FaultyDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(FaultyFile(RealDisk.open(path)?, self.0.clone())))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(FaultyFile(RealDisk.create(path)?, self.0.clone())))
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        RealDisk.create_directory(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        RealDisk.list(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        RealDisk.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        RealDisk.remove_file(path)
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        RealDisk.remove_directory(path)
    }

    fn sync_directory(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_file_system(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, path: &Path) -> io::Result<DiskLock> {
        RealDisk.lock(path)
    }

    fn descriptor_limit(&self) -> usize {
        RealDisk.descriptor_limit()
    }
}

struct FaultyFile(Arc<dyn File>, Arc<Faults>);

impl File for FaultyFile {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_at(&self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        self.0.read_at(position, length)
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        if self.1.is_full.load(Ordering::SeqCst) {
            self.0.write_at(position, &bytes[..bytes.len() / 2])?;
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.0.write_at(position, bytes)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.truncate(size)
    }

    /// No test here cuts the power, and real syncs would tie their timing to the machine's.
    fn sync(&self) -> io::Result<()> {
        if self.1.fails_syncs.load(Ordering::SeqCst) {
            return Err(io::Error::other("the device failed"));
        }
        Ok(())
    }
}
