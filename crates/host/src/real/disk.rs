//! The operating system's files.

use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rustix::buffer::spare_capacity;
use rustix::process::{Resource, getrlimit};

use crate::{Disk, DiskLock, Entry, File};

pub struct RealDisk;

fn read_write() -> fs::OpenOptions {
    let mut options = fs::OpenOptions::new();
    options.read(true).write(true);
    options
}

impl Disk for RealDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(RealFile(read_write().open(path)?)))
    }

    fn read_up_to(&self, path: &Path, bytes_max: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut start = fs::File::open(path)?.take(bytes_max as u64);
        start.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(RealFile(
            read_write().create(true).truncate(true).open(path)?,
        )))
    }

    fn create_private(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        use std::os::unix::fs::OpenOptionsExt;

        // A file that is already there would keep its mode, and its readers.
        let _ = fs::remove_file(path);
        let file = read_write().create_new(true).mode(0o600).open(path)?;
        Ok(Arc::new(RealFile(file)))
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let kind = entry.file_type()?;
            entries.push(Entry {
                name: entry.file_name().to_string_lossy().into_owned(),
                is_directory: kind.is_dir() || (kind.is_symlink() && entry.path().is_dir()),
            });
        }
        entries.sort();
        Ok(entries)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    #[cfg(target_os = "linux")]
    fn sync_file_system(&self, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::syncfs(fs::File::open(path)?)?)
    }

    #[cfg(not(target_os = "linux"))]
    fn sync_file_system(&self, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    #[cfg(target_os = "linux")]
    fn syncable_file_system(&self, path: &Path) -> Option<u64> {
        use std::os::unix::fs::MetadataExt;
        use std::sync::LazyLock;

        // Their magic numbers: ext4, XFS and Btrfs.
        const LOCAL: [u32; 3] = [0xef53, 0x5846_5342, 0x9123_683e];
        static IS_KERNEL_FIT: LazyLock<bool> = LazyLock::new(|| {
            let release = fs::read_to_string("/proc/sys/kernel/osrelease");
            release.is_ok_and(|release| syncfs_reports_failures(&release))
        });
        let kind = rustix::fs::statfs(path).ok()?.f_type as u32;
        let device = fs::metadata(path).ok()?.dev();
        (*IS_KERNEL_FIT && LOCAL.contains(&kind)).then_some(device)
    }

    fn lock(&self, path: &Path) -> io::Result<DiskLock> {
        let file = read_write().create(true).truncate(false).open(path)?;
        file.try_lock()?;
        Ok(Box::new(file))
    }

    fn space(&self, path: &Path) -> Option<(u64, u64)> {
        let volume = rustix::fs::statvfs(path).ok()?;
        let bytes = |blocks: u64| blocks.saturating_mul(volume.f_frsize);
        Some((bytes(volume.f_blocks), bytes(volume.f_bavail)))
    }

    fn descriptor_limit(&self) -> usize {
        let limit = getrlimit(Resource::Nofile).current;
        limit.map_or(usize::MAX, |limit| limit as usize)
    }
}

/// Before Linux 5.17, `syncfs` dropped the error of a failed journal commit.
#[cfg(target_os = "linux")]
fn syncfs_reports_failures(release: &str) -> bool {
    let mut numbers = release.split(['.', '-']).map(|it| it.trim().parse().ok());
    (numbers.next().flatten(), numbers.next().flatten()) >= (Some(5_u32), Some(17))
}

struct RealFile(fs::File);

impl File for RealFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_at(&self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let next = position + bytes.len() as u64;
            match rustix::io::pread(&self.0, spare_capacity(&mut bytes), next) {
                Ok(0) => break,
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        bytes.truncate(length);
        Ok(bytes)
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, position)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data().inspect_err(|_| {
            // Linux keeps the pages that it failed to write, and calls them clean.
            // Dropping them makes the next recovery read what the disk really holds.
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(&self.0, 0, None, rustix::fs::Advice::DontNeed);
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_file_reads_back_and_a_missing_one_is_none() {
        let root = tempfile::tempdir().unwrap();
        let disk: Arc<dyn Disk> = Arc::new(RealDisk);
        let path = root.path().join("a/b/state");
        disk.ensure_directory(path.parent().unwrap()).unwrap();
        assert_eq!(disk.read(&path).unwrap(), None);

        disk.replace(&path, b"longer").unwrap();
        disk.replace(&path, b"new").unwrap();
        assert_eq!(disk.read(&path).unwrap().unwrap(), b"new");
        assert_eq!(disk.open(&path).unwrap().read_at(1, 10).unwrap(), b"ew");
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn syncfs_is_trusted_only_on_a_recent_kernel_and_a_local_disk() {
        let releases = ["4.18.0-553.el8", "5.15.0-91", "5.17-rc3", "6.1.0\n", "odd"];
        let trusted = releases.map(syncfs_reports_failures);
        assert_eq!(trusted, [false, false, true, true, false]);
        assert_eq!(RealDisk.syncable_file_system(Path::new("/proc")), None);
    }

    #[test]
    fn a_lock_is_exclusive_until_it_is_dropped() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join(".lock");
        let held = RealDisk.lock(&path).unwrap();
        assert_eq!(
            RealDisk.lock(&path).err().unwrap().kind(),
            io::ErrorKind::WouldBlock
        );
        drop(held);
        assert!(RealDisk.lock(&path).is_ok());
    }
}
