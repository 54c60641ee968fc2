//! Stores what the broker has seen. Its plain functions block.
//!
//! Each checkpoint saves the whole durably. What has changed since then is written at once
//! and without a sync, so a kill loses none of it and no failover waits for the disk. If
//! either write is lost, the broker only has less proof, and sets aside what it would have
//! deleted.

use std::sync::Arc;

use highwater_storage::{LogDirectory, StorageError};

use super::Seen;
use crate::node::Node;

/// Call once the logs are open.
pub(crate) fn load(node: &Node) -> Result<(), StorageError> {
    let mut copies = Vec::new();
    for directory in &node.directories {
        copies.extend(directory.load_seen::<Seen>()?);
    }
    let held = node.partitions.read().keys().copied().collect();
    *node.membership.seen.lock() = Seen::merge(copies, &held);
    Ok(())
}

/// Notes each change of the metadata, apart from applying it, which a disk that hangs must
/// not hold up.
pub(crate) async fn keep_notes(node: Arc<Node>) {
    let mut applied = node.applied.subscribe();
    while applied.changed().await.is_ok() {
        let shared = node.clone();
        node.host.blocking(move || note(&shared)).await;
    }
}

pub(crate) fn note(node: &Node) {
    let _noting = node.membership.noting.lock();
    let Some(news) = node.membership.seen.lock().take_news() else {
        return;
    };
    for directory in &node.directories {
        directory.note_seen(&news);
    }
}

/// `saved` is the revision that the directory has. Needs the flush lock.
pub(crate) fn save(node: &Node, directory: &LogDirectory, saved: &mut u64) {
    let seen = node.membership.seen.lock();
    if seen.bookmark.is_none() || seen.revision == *saved {
        return;
    }
    let whole = seen.clone();
    drop(seen);
    if directory.save_seen(&whole).is_ok() {
        *saved = whole.revision;
        let mut seen = node.membership.seen.lock();
        seen.saved_revision = seen.saved_revision.max(whole.revision);
    }
}
