//! Keeps the replicas that may be neither served nor deleted, each in a numbered
//! directory under `set-aside/`.

use std::path::Path;

use highwater_protocol::sealed::{Sealed, seal, unseal};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::trash::unless_gone;
use super::{LogDirectory, parse_replica_name};
use crate::error::At;
use crate::log::PARTITION_METADATA_FILE;
use crate::{Log, StorageError};

const SET_ASIDE_DIRECTORY: &str = "set-aside";
const REASON_FILE: &str = "highwater.reason";

#[derive(Serialize, Deserialize)]
struct Reason(String);

impl Sealed for Reason {
    const MAGIC: [u8; 4] = *b"HWSA";
    const VERSION: u16 = 1;
}

/// A replica that waits for an operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SetAside {
    pub path: String,
    pub topic: String,
    pub partition: i32,
    pub bytes: u64,
    pub reason: Option<String>,
}

impl LogDirectory {
    /// Moves a replica out of the way, for an operator to look at.
    pub fn set_aside(&self, log: Log, reason: &str) -> Result<(), StorageError> {
        self.set_aside_path(&log.retire(), reason)
    }

    pub(super) fn set_aside_path(&self, path: &Path, reason: &str) -> Result<(), StorageError> {
        let (disk, aside) = (self.storage.disk(), self.path.join(SET_ASIDE_DIRECTORY));
        if let Ok(Some(id)) = self.identify(path) {
            self.record_departure(id)?;
        }
        // A crash in the middle of a replica's creation leaves nothing worth a look.
        if self.bytes_in(path).is_ok_and(|bytes| bytes == Some(0)) {
            return disk.remove_directory(path).at("remove", path);
        }

        disk.ensure_directory(&aside).at("create", &aside)?;
        let taken = disk.list(&aside).at("list", &aside)?;
        let last = taken
            .iter()
            .filter_map(|entry| entry.name.parse::<u64>().ok())
            .max();
        let slot = aside.join(last.map_or(1, |last| last + 1).to_string());
        disk.ensure_directory(&slot).at("create", &slot)?;
        // A full disk may refuse the reason, and the replica has to move all the same.
        let _ = disk.replace(&slot.join(REASON_FILE), &seal(&Reason(reason.to_owned())));
        disk.rename(path, &slot.join(path.file_name().unwrap_or_default()))
            .at("move", path)?;
        warn!("moved {path:?} into {slot:?}: {reason}");
        disk.sync_directory(&slot).synced(&slot)?;
        disk.sync_directory(&self.path).synced(&self.path)
    }

    pub fn list_set_aside(&self) -> Result<Vec<SetAside>, StorageError> {
        let disk = self.storage.disk();
        let directories = |path: &Path| {
            let entries = unless_gone(disk.list(path)).at("list", path)?.into_iter();
            let names = entries.filter(|entry| entry.is_directory);
            Ok::<Vec<_>, StorageError>(names.map(|entry| path.join(entry.name)).collect())
        };
        let mut found = Vec::new();
        for slot in directories(&self.path.join(SET_ASIDE_DIRECTORY))? {
            let reason = disk.read(&slot.join(REASON_FILE)).ok().flatten();
            let reason = reason.and_then(|bytes| unseal::<Reason>(&bytes).ok());
            for path in directories(&slot)? {
                let Some((topic, partition)) = parse_replica_name(&path) else {
                    continue;
                };
                found.push(SetAside {
                    path: path.display().to_string(),
                    topic: topic.to_owned(),
                    partition,
                    bytes: self.bytes_in(&path)?.unwrap_or(0),
                    reason: reason.as_ref().map(|reason| reason.0.clone()),
                });
            }
        }
        Ok(found)
    }

    /// The size of a replica's files, but for the one that names its topic. `None` if it
    /// has directories, which no replica does.
    fn bytes_in(&self, replica: &Path) -> Result<Option<u64>, StorageError> {
        let disk = self.storage.disk();
        let mut bytes = 0;
        for entry in disk.list(replica).at("list", replica)? {
            let path = replica.join(&entry.name);
            if entry.is_directory {
                return Ok(None);
            } else if entry.name != PARTITION_METADATA_FILE {
                bytes += disk
                    .open(&path)
                    .and_then(|file| file.size())
                    .at("read", &path)?;
            }
        }
        Ok(Some(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_reason_stays_readable() {
        let stored = include_bytes!("highwater.reason");
        assert_eq!(unseal::<Reason>(stored).unwrap().0, "why");
    }
}
