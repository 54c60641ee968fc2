//! Knows which followers this broker's own disk has kept waiting, so that none of them is
//! taken for stalled.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_protocol::NodeId;
use parking_lot::Mutex;

/// A quicker read is no excuse, or a follower that is stuck on one partition would be
/// excused for as long as it read another.
const SLOW: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct SlowReads(Mutex<BTreeMap<NodeId, Reads>>);

#[derive(Default)]
struct Reads {
    /// When each began, oldest first. A follower of many partitions has several fetchers.
    running_since: Vec<Instant>,
    last_slow_until: Option<Instant>,
}

/// A read for a follower, until it is dropped.
pub(crate) struct Reading<'a>(&'a SlowReads, NodeId, Instant);

impl SlowReads {
    pub fn begin(&self, follower: NodeId) -> Reading<'_> {
        let (mut all, now) = (self.0.lock(), highwater_host::now());
        all.entry(follower).or_default().running_since.push(now);
        Reading(self, follower, now)
    }

    /// The last moment at which a slow read held up this follower.
    pub fn last_for(&self, follower: NodeId) -> Option<Instant> {
        self.0.lock().get(&follower)?.last_slow_moment()
    }
}

impl Reads {
    fn last_slow_moment(&self) -> Option<Instant> {
        let now = highwater_host::now();
        let is_slow = self
            .running_since
            .first()
            .is_some_and(|&since| now >= since + SLOW);
        is_slow.then_some(now).or(self.last_slow_until)
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.0.0.lock().entry(self.1).and_modify(|reads| {
            reads.last_slow_until = reads.last_slow_moment();
            if let Some(own) = reads.running_since.iter().position(|&it| it == self.2) {
                reads.running_since.remove(own);
            }
        });
    }
}
