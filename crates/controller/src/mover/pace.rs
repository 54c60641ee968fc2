//! Raises the automatic rate when a partition is written faster than its move may copy.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_metadata::Image;
use highwater_metadata::moves::{Move, MoveRate, Usages};
use highwater_protocol::PartitionId;

/// Progress is compared over this long, which spans several of the brokers' reports.
const WINDOW: Duration = Duration::from_secs(30);

const DOUBLINGS_MAX: u32 = 10;

/// In bytes, over all of a move's receivers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub copied: u64,
    pub left: u64,
}

impl Progress {
    pub fn of(image: &Image, usages: &Usages, running: &Move) -> Self {
        let id = running.partition;
        let held_by = |broker| usages.get(&broker)?.bytes_of(id);
        let leader = image.partition(id).and_then(|state| state.leader);
        let size = leader.and_then(held_by).unwrap_or(running.bytes);
        let mut progress = Self::default();
        for broker in running.receivers().filter(|&it| image.is_receiving(id, it)) {
            let copied = held_by(broker).unwrap_or(0);
            progress.copied = progress.copied.saturating_add(copied);
            progress.left = progress.left.saturating_add(size.saturating_sub(copied));
        }
        progress
    }
}

#[derive(Default)]
pub(super) struct Pace {
    doublings: u32,
    earlier: Option<(Instant, BTreeMap<PartitionId, Progress>)>,
}

impl Pace {
    pub fn rate(&self, configured: u64) -> u64 {
        configured.saturating_mul(1 << self.doublings)
    }

    /// Only a move that copies and still gains nothing counts. A higher rate would not help one
    /// that is held up by a fault. The rate goes back once no move is running.
    pub fn observe(&mut self, rate: Option<MoveRate>, moves: &[(&Move, Progress)], now: Instant) {
        let (Some(MoveRate::Automatic(_)), [_, ..]) = (rate, moves) else {
            *self = Self::default();
            return;
        };
        if let Some((since, earlier)) = &self.earlier {
            if now < *since + WINDOW {
                return;
            }
            let falls_behind = moves.iter().any(|(running, after)| {
                earlier.get(&running.partition).is_some_and(|before| {
                    after.copied > before.copied && after.left >= before.left.max(1)
                })
            });
            self.doublings = DOUBLINGS_MAX.min(self.doublings + u32::from(falls_behind));
        }
        let latest = moves.iter().map(|(it, progress)| (it.partition, *progress));
        self.earlier = Some((now, latest.collect()));
    }
}
