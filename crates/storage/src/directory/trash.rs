//! Deletes replicas, on a disk that may have no room left for a new manifest.
//!
//! A deleted replica moves into `deleted/`, and its files go from there. Its empty
//! directory stays for as long as the manifest may list it, so that the next start does not
//! take it for lost.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use highwater_protocol::PartitionId;

use super::LogDirectory;
use crate::error::At;
use crate::{Log, StorageError};

const DELETED_DIRECTORY: &str = "deleted";

/// Tells which of the replicas in the manifest are gone.
#[derive(Default)]
pub(super) struct Census {
    /// Those that the manifest on disk may list.
    pub listed: BTreeSet<PartitionId>,
    pub present: BTreeSet<PartitionId>,
}

impl LogDirectory {
    fn trash(&self) -> PathBuf {
        self.path.join(DELETED_DIRECTORY)
    }

    /// Frees the replica's name at once. [`Self::empty_trash`] frees its space.
    pub fn delete(&self, log: Log, id: PartitionId) -> Result<(), StorageError> {
        let (disk, path) = (self.storage.disk(), log.retire());
        let target = self.trash().join(trash_name(id));
        let mut census = self.census.lock();
        census.present.remove(&id);

        self.ensure_trash();
        // An earlier replica of the same partition may still be there.
        let moved = disk.rename(&path, &target).or_else(|_| {
            empty(self, &target)?;
            disk.rename(&path, &target)
        });
        if moved.is_err() {
            disk.remove_directory(&path).at("remove", &path)?;
            let _ = disk.ensure_directory(&target);
        }
        Ok(())
    }

    /// Call before a replica leaves in another way than by deletion.
    pub(super) fn record_departure(&self, id: PartitionId) -> Result<(), StorageError> {
        let mut census = self.census.lock();
        census.present.remove(&id);
        let path = self.trash().join(trash_name(id));
        self.storage
            .disk()
            .ensure_directory(&path)
            .at("create", &path)
    }

    /// It is made ahead of need, since a full disk would refuse it.
    pub(super) fn ensure_trash(&self) {
        let _ = self.storage.disk().create_directory(&self.trash());
    }

    /// Those of `missing` that left on purpose are taken out of it.
    pub(super) fn excuse_deleted(&self, missing: &mut Vec<PartitionId>) {
        let trash = self.storage.disk().list(&self.trash()).unwrap_or_default();
        let names: BTreeSet<_> = trash.into_iter().map(|entry| entry.name).collect();
        missing.retain(|&id| !names.contains(&trash_name(id)));
    }

    pub fn has_trash(&self) -> bool {
        let entries = self.storage.disk().list(&self.trash());
        entries.is_ok_and(|entries| !entries.is_empty())
    }

    /// Frees the space of the deleted replicas. It takes none itself.
    pub fn empty_trash(&self) -> Result<(), StorageError> {
        let (disk, trash) = (self.storage.disk(), self.trash());
        let entries = unless_gone(disk.list(&trash)).at("list", &trash)?;
        if entries.is_empty() {
            return Ok(());
        }
        // Or a power cut could bring a replica back without its files.
        disk.sync_directory(&self.path).synced(&self.path)?;
        disk.sync_directory(&trash).synced(&trash)?;
        for entry in &entries {
            let path = trash.join(&entry.name);
            empty(self, &path).at("remove", &path)?;
        }

        let census = self.census.lock();
        let missed = census.listed.difference(&census.present);
        let missed: BTreeSet<_> = missed.map(|&id| trash_name(id)).collect();
        for entry in entries.iter().filter(|entry| !missed.contains(&entry.name)) {
            let path = trash.join(&entry.name);
            unless_gone(disk.remove_directory(&path)).at("remove", &path)?;
        }
        Ok(())
    }
}

/// Removes all that is in the directory at `path`.
fn empty(directory: &LogDirectory, path: &Path) -> io::Result<()> {
    let disk = directory.storage.disk();
    for entry in unless_gone(disk.list(path))? {
        let path = path.join(&entry.name);
        unless_gone(if entry.is_directory {
            disk.remove_directory(&path)
        } else {
            disk.remove_file(&path)
        })?;
    }
    Ok(())
}

pub(super) fn unless_gone<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        result => result,
    }
}

fn trash_name(id: PartitionId) -> String {
    format!("{}-{}", id.topic, id.index)
}
