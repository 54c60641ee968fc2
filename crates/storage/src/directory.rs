//! One of a broker's `log.dirs`: whose it is, which replicas it holds, and how it was
//! last stopped. All of this blocks.

mod aside;
mod identity;
mod opening;
mod room;
mod trash;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_host::{Disk, DiskLock};
use highwater_protocol::sealed::{Sealed, UnsealError, seal, unseal};
use highwater_protocol::{
    DirectoryId, FeatureLevel, FoundingId, IncarnationId, NodeId, Offset, PartitionId, TopicId,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::error::At;
use crate::files::PooledFile;
use crate::log::PARTITION_METADATA_FILE;
use crate::{Flush, Log, Start, Storage, StorageError};
pub use aside::SetAside;
pub(crate) use identity::{IDENTITY_FILE, Identity};
pub use opening::{Opened, OpenedReplica, Opening};
use trash::Census;

pub(crate) const LOCK_FILE: &str = ".lock";
pub(crate) const MANIFEST_FILE: &str = "highwater.manifest";
pub(crate) const CLEAN_STOP_FILE: &str = "highwater.clean-stop";
const SEEN_FILE: &str = "highwater.seen";
const SEEN_LATELY_FILE: &str = "highwater.seen-lately";
const PULSE_FILE: &str = "highwater.pulse";
pub(crate) const KAFKA_IDENTITY_FILE: &str = "meta.properties";

/// A replica as the manifest lists it. The list is what shows that one has gone missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestEntry {
    pub id: PartitionId,
    pub high_watermark: Offset,
    pub log_start: Start,
    pub log_end: Offset,
    pub has_saved_state: bool,
    pub damaged_segments: Vec<Offset>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Manifest(Vec<ManifestEntry>);

impl Sealed for Manifest {
    const MAGIC: [u8; 4] = *b"HWMF";
    const VERSION: u16 = 1;
}

/// The incarnations whose writes are all on disk.
#[derive(Serialize, Deserialize)]
pub(crate) struct CleanStop(Vec<IncarnationId>);

impl Sealed for CleanStop {
    const MAGIC: [u8; 4] = *b"HWCS";
    const VERSION: u16 = 1;
}

/// Names a replica's directory. The topic's name must be a legal one.
#[derive(Clone, Copy, Debug)]
pub struct ReplicaName<'a> {
    pub topic: &'a str,
    pub id: PartitionId,
}

pub struct LogDirectory {
    storage: Storage,
    path: PathBuf,
    identity: Mutex<Identity>,
    fresh_id: DirectoryId,
    pulse: Arc<PooledFile>,
    census: Mutex<Census>,
    _lock: DiskLock,
}

impl LogDirectory {
    /// Locks the directory for `node`. A blank one is created and given `fresh_id`.
    pub fn lock(
        storage: &Storage,
        path: &Path,
        node: NodeId,
        fresh_id: DirectoryId,
    ) -> Result<Self, StorageError> {
        let disk = storage.disk();
        let unusable = |cause: &str| StorageError::unusable(path, cause);
        disk.ensure_directory(path).at("create", path)?;
        let lock = match disk.lock(&path.join(LOCK_FILE)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(unusable("another process has it locked"));
            }
            result => result.at("lock", path)?,
        };
        let directory = Self {
            storage: storage.clone(),
            path: path.to_owned(),
            identity: Mutex::new(Identity {
                node,
                directory: fresh_id,
                founding: None,
                level: FeatureLevel::FIRST,
            }),
            fresh_id,
            pulse: storage.files.file(path.join(PULSE_FILE)),
            census: Mutex::default(),
            _lock: lock,
        };

        match Identity::load(disk, path, node)? {
            Some(found) => *directory.identity.lock() = found,
            None if is_kafkas(disk, path)? => {
                return Err(unusable("it belongs to an Apache Kafka cluster"));
            }
            None => directory.change_identity(|_| ())?,
        }
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Final once the directory is open.
    pub fn id(&self) -> DirectoryId {
        self.identity.lock().directory
    }

    pub fn founding(&self) -> Option<FoundingId> {
        self.identity.lock().founding
    }

    /// Ties the directory to a cluster, which must come before it holds any replica.
    pub fn join(&self, founding: FoundingId) -> Result<(), StorageError> {
        if self.founding() == Some(founding) {
            return Ok(());
        }
        self.change_identity(|identity| identity.founding = Some(founding))
    }

    pub fn level(&self) -> FeatureLevel {
        self.identity.lock().level
    }

    /// Keeps out the releases that do not support `level`. It must not overlap with `join`.
    pub fn raise_level(&self, level: FeatureLevel) -> Result<(), StorageError> {
        if self.level() >= level {
            return Ok(());
        }
        self.change_identity(|identity| identity.level = level)
    }

    fn change_identity(&self, change: impl FnOnce(&mut Identity)) -> Result<(), StorageError> {
        let mut identity = *self.identity.lock();
        change(&mut identity);
        identity.store(self.storage.disk(), &self.path)?;
        *self.identity.lock() = identity;
        Ok(())
    }

    fn identify(&self, replica: &Path) -> Result<Option<PartitionId>, StorageError> {
        identify(self.storage.disk(), replica)
    }

    pub fn create(&self, name: ReplicaName) -> Result<Log, StorageError> {
        let disk = self.storage.disk();
        let path = self.path.join(format!("{}-{}", name.topic, name.id.index));
        match disk.create_directory(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                // On a file system that ignores case, it may be another topic's.
                let entries = disk.list(&self.path).at("list", &self.path)?;
                if !entries.iter().any(|entry| path.ends_with(&entry.name)) {
                    return Err(StorageError::unusable(
                        &path,
                        "another topic's name differs only in case",
                    ));
                }
                self.set_aside_path(&path, "a new replica needs its name")?;
                disk.create_directory(&path).at("create", &path)?;
            }
            result => result.at("create", &path)?,
        }
        let metadata_path = path.join(PARTITION_METADATA_FILE);
        let content = format!("version: 0\ntopic_id: {}", name.id.topic);
        let written = disk
            .create(&metadata_path)
            .and_then(|file| file.write_at(0, content.as_bytes()));
        let log = written
            .at("write", &metadata_path)
            .and_then(|()| Log::create(&self.storage, &path));
        if log.is_err() {
            let _ = disk.remove_directory(&path);
        } else {
            self.census.lock().present.insert(name.id);
        }
        log
    }

    /// Runs flushes of this directory's logs.
    pub fn flush(&self, flushes: &[Flush]) -> Result<(), StorageError> {
        Flush::run_all(&self.storage, &self.path, flushes)
    }

    pub fn write_manifest(&self, replicas: Vec<ManifestEntry>) -> Result<(), StorageError> {
        let ids: Vec<_> = replicas.iter().map(|replica| replica.id).collect();
        if self.census.lock().listed.iter().eq(&ids) {
            return self.store(MANIFEST_FILE, &Manifest(replicas));
        }
        // After a failure, the disk may have either manifest.
        self.census.lock().listed.extend(&ids);
        self.store(MANIFEST_FILE, &Manifest(replicas))?;
        self.census.lock().listed = ids.into_iter().collect();
        Ok(())
    }

    /// The broker's durable record of the metadata and its latest note, where they are sound.
    pub fn load_seen<T: Sealed>(&self) -> Result<Vec<T>, StorageError> {
        let copies = [self.load(SEEN_FILE)?, self.load(SEEN_LATELY_FILE)?];
        Ok(copies.into_iter().flatten().flatten().collect())
    }

    pub fn save_seen(&self, seen: &impl Sealed) -> Result<(), StorageError> {
        self.store(SEEN_FILE, seen)
    }

    /// Replaces the note if the disk has room. It survives a kill, but perhaps no power cut.
    pub fn note_seen(&self, news: &impl Sealed) {
        let (disk, path) = (self.storage.disk(), self.path.join(SEEN_LATELY_FILE));
        let staged = path.with_added_extension("tmp");
        let _ = disk
            .create(&staged)
            .and_then(|file| file.write_at(0, &seal(news)))
            .and_then(|()| disk.rename(&staged, &path))
            .or_else(|_| disk.remove_file(&staged));
    }

    /// The last write of a process, after every log is flushed and the manifest written.
    pub fn mark_clean(&self, intact_since: Vec<IncarnationId>) -> Result<(), StorageError> {
        self.store(CLEAN_STOP_FILE, &CleanStop(intact_since))
    }

    /// The total and the usable bytes of its file system, where the system tells.
    pub fn space(&self) -> Option<(u64, u64)> {
        self.storage.disk().space(&self.path)
    }

    /// Writes one byte, unsynced. It returns late if writes to the disk hang.
    pub fn touch(&self) {
        let _ = self
            .pulse
            .open()
            .or_else(|_| self.pulse.create())
            .map(|file| file.write_at(0, &[0]));
    }

    /// A file from a later release is an error here. What damage means is up to the caller.
    fn load<T: Sealed>(&self, name: &str) -> Result<Option<Result<T, UnsealError>>, StorageError> {
        let path = self.path.join(name);
        let bytes = self.storage.disk().read(&path).at("read", &path)?;
        match bytes.map(|bytes| unseal(&bytes)) {
            Some(Err(error @ UnsealError::Version(_))) => Err(StorageError::unusable(&path, error)),
            loaded => Ok(loaded),
        }
    }

    fn store(&self, name: &str, value: &impl Sealed) -> Result<(), StorageError> {
        let path = self.path.join(name);
        self.storage
            .disk()
            .replace(&path, &seal(value))
            .at("write", &path)
    }
}

/// Whether the directory has a `meta.properties` that no controller of ours wrote.
pub(crate) fn is_kafkas(disk: &(dyn Disk + 'static), path: &Path) -> Result<bool, StorageError> {
    let (file, header) = (
        path.join(KAFKA_IDENTITY_FILE),
        DirectoryId::PROPERTIES_HEADER,
    );
    match disk.read_up_to(&file, header.len()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        start => Ok(start.at("read", &file)? != header.as_bytes()),
    }
}

/// Which partition a replica's directory holds, if it says.
pub(crate) fn identify(
    disk: &(dyn Disk + 'static),
    replica: &Path,
) -> Result<Option<PartitionId>, StorageError> {
    let path = replica.join(PARTITION_METADATA_FILE);
    let content = disk.read(&path).at("read", &path)?.unwrap_or_default();
    let content = String::from_utf8_lossy(&content);
    let topic: Option<TopicId> = content
        .lines()
        .find_map(|line| line.strip_prefix("topic_id: ")?.parse().ok());
    let name = topic.zip(parse_replica_name(replica));
    Ok(name.map(|(topic, (_, index))| PartitionId { topic, index }))
}

/// The topic and the partition that a replica's directory is named for.
pub(crate) fn parse_replica_name(replica: &Path) -> Option<(&str, i32)> {
    let (topic, index) = replica.file_name()?.to_str()?.rsplit_once('-')?;
    Some((topic, index.parse().ok()?))
}
