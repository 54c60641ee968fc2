//! Keeps a remedy from moving the same partition again and again.
//!
//! If a partition's own load is what made its broker look faulty, the load follows the
//! partition, and the next broker looks faulty too.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_protocol::PartitionId;

/// The pause after a partition's first move. It doubles with each further one.
const PAUSE_MIN: Duration = Duration::from_secs(5);
const PAUSE_MAX: Duration = Duration::from_secs(40);

/// A move this long ago no longer counts.
const MEMORY: Duration = Duration::from_secs(120);

/// When each partition was last moved, and the pause that followed.
#[derive(Default)]
pub(super) struct Backoff(BTreeMap<PartitionId, (Instant, Duration)>);

impl Backoff {
    /// Whether the partition may be moved now. If so, that counts as a move.
    pub fn try_move(&mut self, id: PartitionId, now: Instant) -> bool {
        let pause = match self.0.get(&id) {
            Some(&(moved_at, pause)) if now < moved_at + pause => return false,
            Some(&(moved_at, pause)) if now < moved_at + MEMORY => (2 * pause).min(PAUSE_MAX),
            _ => PAUSE_MIN,
        };
        self.0.insert(id, (now, pause));
        true
    }

    pub fn forget_old_moves(&mut self, now: Instant) {
        self.0.retain(|_, (moved_at, _)| now < *moved_at + MEMORY);
    }
}
