//! Recovers a directory's replicas, on as many threads as the caller likes. All of this blocks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use highwater_protocol::{IncarnationId, Offset, PartitionId};
use parking_lot::Mutex;
use tracing::warn;

use super::{
    CLEAN_STOP_FILE, CleanStop, LogDirectory, MANIFEST_FILE, Manifest, ManifestEntry,
    parse_replica_name,
};
use crate::error::At;
use crate::{Log, StorageError};

/// A replica that was on disk at the start.
pub struct OpenedReplica {
    pub id: PartitionId,
    pub topic: String,
    pub log: Log,
    pub high_watermark: Offset,
    /// Whether the manifest vouches that the cluster put it here.
    pub is_listed: bool,
}

pub struct Opened {
    pub replicas: Vec<OpenedReplica>,
    /// The incarnations whose writes are all here. None after a crash or any damage.
    pub intact_since: Vec<IncarnationId>,
}

/// A directory whose replicas are being recovered.
pub struct Opening(Mutex<Progress>);

#[derive(Default)]
struct Progress {
    /// The replicas' directories that no thread has taken yet, last first.
    waiting: Vec<PathBuf>,
    /// The manifest's entries whose replicas have not been found yet.
    listed: BTreeMap<PartitionId, ManifestEntry>,
    replicas: Vec<OpenedReplica>,
    unidentified: Vec<PathBuf>,
    /// Absent after a crash, and once a log is not as the clean stop left it.
    clean_stop: Option<CleanStop>,
    has_lost_a_log: bool,
}

impl Opening {
    /// How many replicas no thread has begun to recover.
    pub fn waiting(&self) -> usize {
        self.0.lock().waiting.len()
    }
}

impl LogDirectory {
    /// Recovers every replica. From here on a crash counts as one.
    pub fn open(&self) -> Result<Opened, StorageError> {
        let opening = self.begin_opening()?;
        self.recover_replicas(&opening)?;
        self.finish_opening(&opening)
    }

    /// The first of the three steps of [`Self::open`].
    pub fn begin_opening(&self) -> Result<Opening, StorageError> {
        let disk = self.storage.disk();
        let clean_stop = self
            .load::<CleanStop>(CLEAN_STOP_FILE)?
            .and_then(Result::ok);
        self.storage
            .files
            .file(self.path.join(CLEAN_STOP_FILE))
            .remove()?;
        disk.sync_directory(&self.path).synced(&self.path)?;

        let manifest = self.load::<Manifest>(MANIFEST_FILE)?.and_then(Result::ok);
        let clean_stop = clean_stop.filter(|_| manifest.is_some());
        let listed = manifest.unwrap_or_default().0.into_iter();
        let listed: BTreeMap<_, _> = listed.map(|entry| (entry.id, entry)).collect();

        self.census.lock().listed = listed.keys().copied().collect();
        self.ensure_trash();

        let entries = disk.list(&self.path).at("list", &self.path)?;
        let directories = entries.iter().rev().filter(|entry| entry.is_directory);
        let waiting: Vec<_> = directories
            .map(|entry| self.path.join(&entry.name))
            .collect();
        Ok(Opening(Mutex::new(Progress {
            replicas: Vec::with_capacity(waiting.len()),
            waiting,
            listed,
            clean_stop,
            ..Progress::default()
        })))
    }

    /// Recovers replicas until none is waiting. Several threads may call it at once, and an
    /// error in one ends them all.
    pub fn recover_replicas(&self, opening: &Opening) -> Result<(), StorageError> {
        let next = || opening.0.lock().waiting.pop();
        std::iter::from_fn(next)
            .try_for_each(|path| self.recover_replica(&path, opening))
            .inspect_err(|_| opening.0.lock().waiting.clear())
    }

    fn recover_replica(&self, path: &Path, opening: &Opening) -> Result<(), StorageError> {
        let Some((topic, _)) = parse_replica_name(path) else {
            return Ok(());
        };
        let Some(id) = self.identify(path)? else {
            opening.0.lock().unidentified.push(path.to_owned());
            return Ok(());
        };
        self.census.lock().present.insert(id);
        let entry = opening.0.lock().listed.remove(&id);
        let entry = entry.as_ref();
        let had_state = entry.is_some_and(|entry| entry.has_saved_state);
        let start = entry.map(|entry| entry.log_start).unwrap_or_default();
        let checkpoint = entry.map_or(Offset(0), |entry| entry.high_watermark);
        let record_loss = || self.record_loss(&mut opening.0.lock());
        let log = Log::recover(
            &self.storage,
            path,
            had_state,
            start,
            checkpoint,
            record_loss,
        )?;
        log.suspect(entry.map_or(&[], |entry| &entry.damaged_segments));

        let is_as_listed = entry.is_none_or(|entry| entry.log_end == log.end());
        let mut progress = opening.0.lock();
        progress.clean_stop.take_if(|_| !is_as_listed);
        progress.replicas.push(OpenedReplica {
            id,
            topic: topic.to_owned(),
            high_watermark: checkpoint.clamp(log.start(), log.end()),
            log,
            is_listed: entry.is_some(),
        });
        Ok(())
    }

    /// To the cluster this is then a new disk, whose short logs prove nothing.
    fn record_loss(&self, progress: &mut Progress) -> Result<(), StorageError> {
        progress.clean_stop = None;
        if !progress.has_lost_a_log {
            self.change_identity(|identity| identity.directory = self.fresh_id)?;
            progress.has_lost_a_log = true;
        }
        Ok(())
    }

    /// Call once, when every call of [`Self::recover_replicas`] has succeeded.
    pub fn finish_opening(&self, opening: &Opening) -> Result<Opened, StorageError> {
        let mut found = std::mem::take(&mut *opening.0.lock());
        for path in &found.unidentified {
            self.set_aside_path(path, "it does not say which topic it belongs to")?;
        }
        let mut missing: Vec<_> = found.listed.keys().copied().collect();
        self.excuse_deleted(&mut missing);
        for id in &missing {
            warn!(
                "{:?} has lost its replica of partition {} of the topic with id {}",
                self.path, id.index, id.topic
            );
        }
        if !missing.is_empty() {
            self.record_loss(&mut found)?;
        }

        if found.clean_stop.is_none() {
            self.sync_leftovers(&mut found.replicas)?;
        }
        Ok(Opened {
            replicas: found.replicas,
            intact_since: found.clean_stop.map_or(Vec::new(), |stop| stop.0),
        })
    }

    /// A killed process may have left a truncation or a rename unsynced, in any log. A sync of
    /// each takes the disk a millisecond or more, so many logs share one of the file system.
    fn sync_leftovers(&self, replicas: &mut [OpenedReplica]) -> Result<(), StorageError> {
        let disk = self.storage.disk();
        let sync_each = |replicas: &[&mut OpenedReplica]| {
            let flushes = replicas.iter().map(|found| found.log.plan_sync());
            self.flush(&flushes.collect::<Vec<_>>())
        };
        let ours = disk.syncable_file_system(&self.path);
        let ours = ours.filter(|_| replicas.len() >= disk.bulk_sync_files_min());
        // A replica's directory may be a link to another disk.
        let (covered, others): (Vec<_>, Vec<_>) = replicas.iter_mut().partition(|found| {
            ours.is_some() && disk.syncable_file_system(found.log.path()) == ours
        });
        if !covered.is_empty() {
            let synced = disk.sync_file_system(&self.path).synced(&self.path);
            // Only a file's own failed sync drops the cached pages that the disk lacks.
            synced.inspect_err(|_| drop(sync_each(&covered)))?;
        }
        // Another process may have been told of a lost write in our place. So records still
        // count as durable only after a sync of their own file.
        for found in covered {
            found.log.doubt_durability();
        }
        sync_each(&others)
    }
}
