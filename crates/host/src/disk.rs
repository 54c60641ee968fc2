//! Files and directories. Every call may block.
//!
//! Nothing is durable until it is synced: a file's content by [`File::sync`], and its
//! name, or the lack of it, by [`Disk::sync_directory`] on the directory above.

use std::io;
use std::path::Path;
use std::sync::Arc;

/// Holds a lock until it is dropped or the process ends.
pub type DiskLock = Box<dyn Send + Sync>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub name: String,
    pub is_directory: bool,
}

pub trait Disk: Send + Sync {
    /// Opens an existing file for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// Reads the start of a file that the process may not be allowed to write, such as a key.
    fn read_up_to(&self, path: &Path, bytes_max: usize) -> io::Result<Vec<u8>> {
        let file = self.open(path)?;
        file.read_at(0, bytes_max.min(file.size()? as usize))
    }

    /// Creates an empty file, or empties an existing one.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// The same for a file with secrets, which only its owner may read.
    fn create_private(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.create(path)
    }

    /// Creates one directory, whose parent must exist.
    fn create_directory(&self, path: &Path) -> io::Result<()>;

    /// Lists a directory, sorted by name.
    fn list(&self, path: &Path) -> io::Result<Vec<Entry>>;

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn remove_file(&self, path: &Path) -> io::Result<()>;

    /// Removes a directory and all that is in it.
    fn remove_directory(&self, path: &Path) -> io::Result<()>;

    fn sync_directory(&self, path: &Path) -> io::Result<()>;

    /// Syncs the whole file system that holds `path`, which is cheaper than syncing
    /// thousands of files. Fails with `Unsupported` where the system cannot.
    fn sync_file_system(&self, path: &Path) -> io::Result<()>;

    /// From this many files on, it pays to have the file system write them all at once.
    fn bulk_sync_files_min(&self) -> usize {
        64
    }

    /// Identifies the file system that holds `path`, if [`Self::sync_file_system`] is known to
    /// reach its disk and to report a failure.
    fn syncable_file_system(&self, _path: &Path) -> Option<u64> {
        None
    }

    /// Locks the file at `path`, creating it. Fails with `WouldBlock` if it is held.
    fn lock(&self, path: &Path) -> io::Result<DiskLock>;

    /// The total and the usable bytes of the file system that holds `path`, if known.
    fn space(&self, _path: &Path) -> Option<(u64, u64)> {
        None
    }

    /// How many files and sockets the process may have open.
    fn descriptor_limit(&self) -> usize;
}

pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;

    /// Reads `length` bytes, or fewer if the file ends first.
    fn read_at(&self, position: u64, length: usize) -> io::Result<Vec<u8>>;

    /// Writes all of `bytes`. After an error any part of them may have been written.
    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()>;

    fn truncate(&self, size: u64) -> io::Result<()>;

    /// After an error the unsynced content is unknown, and a later success proves nothing.
    fn sync(&self) -> io::Result<()>;
}

impl dyn Disk {
    /// Reads a whole file, if there is one.
    pub fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        match self.open(path) {
            Ok(file) => file.read_at(0, file.size()? as usize).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Durably replaces a file. A crash leaves the old content or the new, whole.
    pub fn replace(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        self.replace_with(Self::create, path, content)
    }

    /// The same for a file with secrets. A failure leaves no part of it behind.
    pub fn replace_privately(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let replaced = self.replace_with(Self::create_private, path, content);
        replaced.inspect_err(|_| drop(self.remove_file(&path.with_added_extension("tmp"))))
    }

    fn replace_with(
        &self,
        create: fn(&Self, &Path) -> io::Result<Arc<dyn File>>,
        path: &Path,
        content: &[u8],
    ) -> io::Result<()> {
        let temporary = path.with_added_extension("tmp");
        let file = create(self, &temporary)?;
        file.write_at(0, content)?;
        file.sync()?;
        self.rename(&temporary, path)?;
        self.sync_directory(parent(path))
    }

    /// Durably creates a directory and any missing ones above it.
    pub fn ensure_directory(&self, path: &Path) -> io::Result<()> {
        match self.create_directory(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && parent(path) != path => {
                self.ensure_directory(parent(path))?;
                self.create_directory(path)?;
            }
            // A process that was killed here may have left it unsynced. The parent of a
            // directory that someone else made may be closed to us, though.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                return match self.sync_directory(parent(path)) {
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
                    result => result,
                };
            }
            result => result?,
        }
        self.sync_directory(parent(path))
    }
}

fn parent(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if parent.as_os_str().is_empty() => Path::new("."),
        Some(parent) => parent,
        None => path,
    }
}
