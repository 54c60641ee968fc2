//! Keeps a recent copy of the metadata in each log directory, from which `highwater recover` can
//! rebuild the quorum.
//!
//! The copy is also how a broker moves to a rebuilt quorum. It stores that quorum's metadata and
//! stops. At its next start the copy gives the directories their new founding id. So a crash
//! at any point leaves a broker that follows one quorum alone.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use highwater_host::Disk;
use highwater_metadata::recovery::{Backup, COPY_FILE, HeldReplica, Inventory};
use highwater_metadata::settings::Settings;
use highwater_metadata::{FeatureLevel, Image};
use highwater_protocol::FoundingId;
use highwater_protocol::sealed::{seal, unseal};
use highwater_storage::{StorageError, inspect_recovered_directories, list_replicas};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::error::{Error, FatalError};
use crate::state::{BrokerContext, MetadataCache};

type AnyDisk = dyn Disk + 'static;

/// After a copy, the next waits this long, and longer for large metadata.
const PAUSE_MIN: Duration = Duration::from_secs(1);
const BYTES_PER_SECOND_MAX: f64 = 1e6;

pub(crate) async fn keep_copies(broker: Arc<BrokerContext>, metadata: Arc<MetadataCache>) {
    let (mut received, mut inherited) = (
        metadata.received.subscribe(),
        metadata.inherited.subscribe(),
    );
    let mut has_warned = false;
    loop {
        received.mark_unchanged();
        let is_inherited = inherited.borrow_and_update().is_some();
        let (pause, is_stored) = match save(&broker, &metadata).await {
            Ok(_) if is_inherited => {
                info!("the quorum has been recovered, so this broker starts again to join it");
                return broker.signals.recovered.cancel();
            }
            Ok(0) => (Duration::ZERO, true),
            Ok(bytes) => {
                has_warned = false;
                let paced = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND_MAX);
                (paced.max(PAUSE_MIN), true)
            }
            Err(cause) => {
                if !std::mem::replace(&mut has_warned, true) {
                    warn!("cannot keep a copy of the metadata: {cause}");
                }
                (PAUSE_MIN, false)
            }
        };
        sleep(pause).await;
        if is_stored {
            tokio::select! {
                biased;
                _ = inherited.changed() => {}
                _ = received.changed() => {}
            }
        }
    }
}

/// Stores the latest metadata unless it is stored, and returns how many bytes that took. It
/// succeeds if any directory has the copy.
pub(crate) async fn save(
    broker: &BrokerContext,
    metadata: &MetadataCache,
) -> Result<usize, String> {
    // Metadata from before this start is only a step on the way to the latest.
    let is_current = |image: &Arc<Image>| {
        let me = image.broker(broker.id);
        me.is_some_and(|me| me.registration.incarnation == broker.incarnation)
    };
    let received = Some(metadata.received.borrow().clone()).filter(is_current);
    // It would use up the room that deleting needs.
    let received = received.filter(|_| !broker.signals.cannot_write());
    let image = metadata.inherited.borrow().clone().or(received);
    let image = image.filter(|image| {
        image.feature_level() > FeatureLevel::FIRST
            && !Arc::ptr_eq(image, &metadata.stored.borrow())
    });
    let Some(image) = image else {
        return Ok(0);
    };

    let (disk, paths) = (broker.host.disk().clone(), broker.settings.log_dirs.clone());
    let (time_ms, stored) = (broker.host.wall_clock_ms(), image.clone());
    let own = metadata.latest();
    let writing = broker.host.blocking(move || {
        let sealed = |image: &Image| {
            let metadata = image.snapshot();
            seal(&Backup { time_ms, metadata })
        };
        let bytes = sealed(&stored);
        let kept = name_to_keep(&own, &stored).map(|name| (name, sealed(&own)));
        let replace = |path: &Path, bytes: &[u8]| {
            let written = disk.replace_privately(path, bytes);
            written.map_err(|cause| format!("cannot write {path:?}: {cause}"))
        };
        let write = |directory: &PathBuf| -> Result<(), String> {
            if let Some((name, bytes)) = &kept {
                let path = directory.join(name);
                replace(&path, bytes)?;
                warn!(
                    "this broker has metadata that the recovery left out, and keeps it as {path:?}"
                );
            }
            replace(&directory.join(COPY_FILE), &bytes)
        };
        let outcomes = paths.iter().map(write);
        (outcomes.reduce(Result::or).unwrap_or(Ok(()))).map(|()| bytes.len() * paths.len())
    });
    let bytes = writing.await?;
    metadata.stored.send_replace(image);
    Ok(bytes)
}

/// The file for the broker's `own` metadata, if that has changes which `next` has lost. It may be
/// the only record of them.
fn name_to_keep(own: &Image, next: &Image) -> Option<String> {
    let is_ahead = next.recovery()?.has_skipped(own.version());
    let founding = next.cluster()?.founding;
    is_ahead.then(|| format!("{COPY_FILE}.before-{founding}"))
}

/// The latest of the copies that are sound. A broker needs none to start. It blocks.
pub(crate) fn load(disk: &AnyDisk, log_dirs: &[PathBuf]) -> Option<Image> {
    let read = |directory: &PathBuf| {
        let backup: Backup = unseal(&disk.read(&directory.join(COPY_FILE)).ok()??).ok()?;
        Some(backup.metadata)
    };
    let latest = log_dirs.iter().filter_map(read).max_by_key(|it| it.version);
    Image::restore(&latest?).ok()
}

/// The founding id that a directory with `founding` is to have, given the broker's `copy`.
pub(crate) fn heir_of(founding: FoundingId, copy: Option<&Image>) -> FoundingId {
    let heir = copy.filter(|image| image.ancestors().contains(&founding));
    (heir.and_then(Image::cluster)).map_or(founding, |cluster| cluster.founding)
}

/// The log directories of a broker that is not running.
pub struct StoppedBroker<'a> {
    settings: &'a Settings,
    copy: Option<Image>,
    cluster: Option<(FoundingId, &'a Path)>,
}

impl<'a> StoppedBroker<'a> {
    /// Fails where a start would refuse the directories, but changes nothing. It blocks.
    pub fn inspect(disk: &AnyDisk, settings: &'a Settings) -> Result<Self, Error> {
        let (paths, node) = (&settings.log_dirs, settings.node_id);
        let copy = load(disk, paths);
        let heir = |founding| heir_of(founding, copy.as_ref());
        let cluster = inspect_recovered_directories(disk, paths, node, heir).map_err(fatal)?;
        Ok(Self {
            settings,
            copy,
            cluster,
        })
    }

    /// The founding id of their cluster, with a directory that has it, unless they are blank.
    pub fn cluster(&self) -> Option<(FoundingId, &'a Path)> {
        self.cluster
    }

    /// The founding ids that the cluster had before it was recovered.
    pub fn ancestors(&self) -> &[FoundingId] {
        self.copy.as_ref().map_or(&[], Image::ancestors)
    }

    /// Whether the cluster has controllers on other nodes, whatever the settings say.
    pub fn knows_other_controllers(&self) -> bool {
        let roster = self.copy.as_ref().and_then(Image::roster);
        roster.is_some_and(|it| it.controllers.keys().any(|&id| id != self.settings.node_id))
    }

    /// What the broker would say if it ran. It blocks.
    pub fn inventory(&self, disk: &AnyDisk) -> Result<Inventory, Error> {
        let mut replicas = Vec::new();
        for path in &self.settings.log_dirs {
            let listed = list_replicas(disk, path).map_err(fatal)?.into_iter();
            replicas.extend(listed.map(|(topic, id)| HeldReplica {
                id,
                topic,
                last_epoch: None,
            }));
        }
        Ok(Inventory {
            broker: self.settings.node_id,
            founding: self.cluster.map(|(founding, _)| founding),
            metadata: self.copy.as_ref().map(Image::snapshot),
            is_current: false,
            replicas,
        })
    }
}

fn fatal(error: StorageError) -> Error {
    FatalError::from(error).into()
}
