//! Reads a node's directories before the start, and changes nothing. All of this blocks.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use highwater_host::{Disk, DiskLock, Entry};
use highwater_protocol::sealed::{Sealed, UnsealError, unseal};
use highwater_protocol::{FoundingId, NodeId, PartitionId};

use crate::StorageError;
use crate::directory::{
    CLEAN_STOP_FILE, CleanStop, IDENTITY_FILE, Identity, KAFKA_IDENTITY_FILE, LOCK_FILE,
    MANIFEST_FILE, Manifest, identify, is_kafkas, parse_replica_name,
};
use crate::error::At;
use crate::log::PARTITION_METADATA_FILE;

type AnyDisk = dyn Disk + 'static;

/// Fails if `path` is a directory of Apache Kafka's, in which nothing may be written.
pub fn refuse_kafkas_directory(disk: &AnyDisk, path: &Path) -> Result<(), StorageError> {
    let entries = list(disk, path)?;
    if has(&entries, KAFKA_IDENTITY_FILE) && !has(&entries, IDENTITY_FILE) && is_kafkas(disk, path)?
    {
        let cause = "it belongs to an Apache Kafka cluster";
        return Err(StorageError::unusable(path, cause));
    }
    Ok(())
}

/// Fails where a broker would refuse these as its `log.dirs`. Returns the founding id of
/// their cluster, with a directory that has it, unless they are all blank.
pub fn inspect_log_directories<'a>(
    disk: &AnyDisk,
    paths: &'a [PathBuf],
    node: NodeId,
) -> Result<Option<(FoundingId, &'a Path)>, StorageError> {
    inspect_recovered_directories(disk, paths, node, |founding| founding)
}

/// The same, where `heir` gives the founding id that a recovery has put in place of another.
pub fn inspect_recovered_directories<'a>(
    disk: &AnyDisk,
    paths: &'a [PathBuf],
    node: NodeId,
    heir: impl Fn(FoundingId) -> FoundingId,
) -> Result<Option<(FoundingId, &'a Path)>, StorageError> {
    let (mut cluster, mut locks, mut replicas) = (None, Vec::new(), BTreeMap::new());
    for path in paths {
        refuse_kafkas_directory(disk, path)?;
        let entries = list(disk, path)?;
        // Locking would create the file.
        if has(&entries, LOCK_FILE) {
            locks.push(lock(disk, path)?);
        }
        let identity = Identity::load(disk, path, node)?;
        if let Some(founding) = identity.and_then(|it| it.founding).map(&heir) {
            let (first, other) = *cluster.get_or_insert((founding, path.as_path()));
            if first != founding {
                let cause = format!("it and {other:?} belong to different clusters");
                return Err(StorageError::unusable(path, cause));
            }
        }
        load::<Manifest>(disk, &path.join(MANIFEST_FILE))?;
        load::<CleanStop>(disk, &path.join(CLEAN_STOP_FILE))?;

        for Entry { name, .. } in entries.into_iter().filter(|entry| entry.is_directory) {
            let topic = |path: &Path| {
                let file = path.join(&name).join(PARTITION_METADATA_FILE);
                disk.read(&file).ok().flatten().filter(|id| !id.is_empty())
            };
            if let Some(other) = replicas.insert(name.clone(), path)
                && topic(path).is_some_and(|id| Some(id) == topic(other))
            {
                let cause =
                    format!("it and {other:?} both hold a replica of {name}; move one away");
                return Err(StorageError::unusable(path, cause));
            }
        }
    }
    Ok(cluster)
}

/// The replicas in a log directory, each with its topic's name.
pub fn list_replicas(
    disk: &AnyDisk,
    path: &Path,
) -> Result<Vec<(String, PartitionId)>, StorageError> {
    let mut replicas = Vec::new();
    for entry in list(disk, path)?.iter().filter(|entry| entry.is_directory) {
        let replica = path.join(&entry.name);
        if let Some((topic, _)) = parse_replica_name(&replica) {
            replicas.extend(identify(disk, &replica)?.map(|id| (topic.to_owned(), id)));
        }
    }
    Ok(replicas)
}

fn lock(disk: &AnyDisk, path: &Path) -> Result<DiskLock, StorageError> {
    match disk.lock(&path.join(LOCK_FILE)) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(StorageError::unusable(
            path,
            "another process has it locked",
        )),
        result => result.at("lock", path),
    }
}

/// A file from a later release is an error.
fn load<T: Sealed>(
    disk: &AnyDisk,
    path: &Path,
) -> Result<Option<Result<T, UnsealError>>, StorageError> {
    let bytes = disk.read(path).at("read", path)?;
    match bytes.map(|bytes| unseal(&bytes)) {
        Some(Err(error @ UnsealError::Version(_))) => Err(StorageError::unusable(path, error)),
        loaded => Ok(loaded),
    }
}

fn list(disk: &AnyDisk, path: &Path) -> Result<Vec<Entry>, StorageError> {
    match disk.list(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        result => result.at("list", path),
    }
}

fn has(entries: &[Entry], name: &str) -> bool {
    entries.iter().any(|entry| entry.name == name)
}
