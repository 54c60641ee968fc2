//! Reads and replaces the log of a controller that is not running. All of this blocks.
//!
//! A log is never destroyed: it is kept beside its successor, under another name.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_host::Disk;
use highwater_metadata::{Change, Image};
use highwater_protocol::{DirectoryId, FoundingId, NodeId};

use super::journal::{self, FILE_NAME, Journal, JournalRecord};
use super::store::recover_own;
use crate::quorum::QuorumError;
use crate::quorum::format::{Checkpoint, LogId, Membership, Payload};
use crate::quorum::types::{BootstrapRecord, ReplicaKey};

type AnyDisk = dyn Disk + 'static;

const RETIRED_PREFIX: &str = "quorum.log.before-";

/// What a controller's log holds.
pub struct Survivor {
    /// As far as it knew the changes to be committed.
    pub committed: Image,
    /// The changes after that, which a majority may or may not have had.
    pub tail: Vec<Arc<Change>>,
    /// A log that [`install`] wrote has no vote until its quorum first runs.
    pub has_voted: bool,
}

/// Absent if the directory is blank.
pub fn read_survivor(
    disk: &AnyDisk,
    directory: &Path,
    node: NodeId,
) -> Result<Option<Survivor>, QuorumError> {
    let Some(records) = Journal::read(disk, directory)? else {
        return Ok(None);
    };
    let contents = recover_own(records, directory, node)?;

    let snapshot = contents.snapshot.as_ref();
    let mut survivor = Survivor {
        committed: snapshot.map_or_else(Image::default, |it| (*it.snapshot).clone()),
        tail: Vec::new(),
        has_voted: contents.vote.is_some(),
    };
    for entry in contents.entries.values() {
        let Payload::Change(change) = &entry.payload else {
            continue;
        };
        if Some(entry.id) > contents.committed {
            survivor.tail.push(change.clone());
        } else if let Ok(next) = survivor.committed.apply(change) {
            survivor.committed = next;
        }
    }
    Ok(contents.bootstrap_record.map(|_| survivor))
}

/// Makes `node` the only voter of a quorum that begins with `image`. A crash leaves the old log
/// in force or the new, whole. Returns where the old one is kept.
pub fn install(
    disk: &AnyDisk,
    directory: &Path,
    (node, fresh_id): (NodeId, DirectoryId),
    founding: FoundingId,
    image: &Image,
) -> Result<Option<PathBuf>, QuorumError> {
    let creating = disk.ensure_directory(directory);
    creating.map_err(QuorumError::disk("create the directory", directory))?;
    let _lock = journal::lock(disk, directory)?;

    let (path, kept) = (directory.join(FILE_NAME), retired_path(directory, founding));
    let old = disk.read(&path).map_err(QuorumError::disk("read", &path))?;
    if let Some(old) = &old {
        (disk.replace_privately(&kept, old)).map_err(QuorumError::disk("write", &kept))?;
    }

    let member = ReplicaKey {
        node,
        directory: fresh_id,
    };
    let (voters, first) = (BTreeSet::from([member]), Some(LogId { term: 0, index: 0 }));
    let records = [
        JournalRecord::Owner(member),
        JournalRecord::Bootstrap(BootstrapRecord {
            founding,
            initial_voters: voters.clone(),
        }),
        JournalRecord::Checkpoint(Checkpoint {
            last: first,
            membership_id: first,
            membership: Membership {
                voters: vec![voters],
                learners: Vec::new(),
            },
            metadata: image.snapshot(),
        }),
        JournalRecord::Committed(first),
    ];
    journal::write_file(disk, directory, &records, 0)?;
    Ok(old.map(|_| kept))
}

/// Leaves the directory blank, since the quorum with founding id `by` has taken its cluster's place.
pub(crate) fn retire(disk: &AnyDisk, directory: &Path, by: FoundingId) -> Result<(), QuorumError> {
    let _lock = journal::lock(disk, directory)?;
    let path = directory.join(FILE_NAME);
    let renaming = disk.rename(&path, &retired_path(directory, by));
    renaming.map_err(QuorumError::disk("rename", &path))?;
    (disk.sync_directory(directory)).map_err(QuorumError::disk("sync", directory))
}

/// Whether the directory has had a log before, and so belongs to a cluster that exists.
pub(crate) fn has_retired_log(disk: &AnyDisk, directory: &Path) -> Result<bool, QuorumError> {
    match disk.list(directory) {
        Ok(entries) => Ok(entries.iter().any(|it| it.name.starts_with(RETIRED_PREFIX))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(QuorumError::disk("list", directory)(error)),
    }
}

fn retired_path(directory: &Path, successor: FoundingId) -> PathBuf {
    directory.join(format!("{RETIRED_PREFIX}{successor}"))
}
