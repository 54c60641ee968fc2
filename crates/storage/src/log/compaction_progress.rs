//! How far compaction has come in a log, and whether another pass is due.

use highwater_protocol::Offset;
use serde::{Deserialize, Serialize};

use super::{Compaction, Log};
use crate::StorageError;
use crate::segment::Segment;

/// A tombstone outlives its retention by about this fraction of it at most, for which a
/// log need not remember the time of every pass.
const MARKS_PER_RETENTION: i64 = 8;

/// A topic's settings for compaction, and the facts of the moment.
#[derive(Clone, Copy, Debug)]
pub struct CompactionRules {
    pub now_ms: i64,
    pub committed: Offset,
    /// How far every other replica is compacted. A tombstone beyond it stays, or a replica
    /// that still has the deleted record might never hear of the deletion.
    pub cleaned_elsewhere: Offset,
    pub tombstone_retention_ms: i64,
    pub lag_min_ms: i64,
    pub lag_max_ms: i64,
    pub dirty_ratio_min: f64,
    pub key_bytes_max: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Cleaning {
    /// How far passes have come, and when. The offsets rise. Before the last one, no key
    /// has two records.
    marks: Vec<(Offset, i64)>,
    first_tombstone: Option<Offset>,
    /// How often it has been set back.
    #[serde(skip)]
    pub resets: u64,
}

impl Cleaning {
    fn until(&self) -> Offset {
        self.marks.last().map_or(Offset(0), |&(until, _)| until)
    }

    pub fn truncate(&mut self, end: Offset) {
        self.resets += 1;
        let kept = self.marks.partition_point(|&(until, _)| until < end);
        self.marks.truncate(kept + 1);
        if let Some((until, _)) = self.marks.get_mut(kept) {
            *until = end;
        }
    }

    /// The offset before which tombstones have been kept long enough. The last committed
    /// record stays, since kafka-go goes back to offset 1 if a log ends in an empty batch.
    fn horizon(&self, rules: &CompactionRules) -> Offset {
        let horizon = self.marks[..self.expired_marks(rules)].last();
        horizon.map_or(Offset(0), |&(until, _)| until.min(rules.committed + -1))
    }

    fn expired_marks(&self, rules: &CompactionRules) -> usize {
        let reached_by = rules.now_ms.saturating_sub(rules.tombstone_retention_ms);
        let marks = self.marks.iter();
        marks.take_while(|&&(_, time)| time <= reached_by).count()
    }

    pub fn record(
        &mut self,
        until: Offset,
        first_tombstone: Option<Offset>,
        rules: &CompactionRules,
    ) {
        self.first_tombstone = first_tombstone;
        self.marks
            .drain(..self.expired_marks(rules).saturating_sub(1));
        if until <= self.until() {
            return;
        }
        if let [.., (_, before_last), _] = self.marks[..]
            && rules.now_ms.saturating_sub(before_last)
                < rules.tombstone_retention_ms / MARKS_PER_RETENTION
        {
            self.marks.pop();
        }
        self.marks.push((until, rules.now_ms));
    }
}

impl Log {
    /// Every record before this offset that a later one before it supersedes is durably gone.
    pub fn cleaned_until(&self) -> Offset {
        self.cleaning.until().max(self.base())
    }

    /// Whether it has tombstones that only the other replicas' progress can keep.
    pub fn has_expired_tombstones(&self, rules: &CompactionRules) -> bool {
        let first = self.cleaning.first_tombstone;
        first.is_some_and(|first| first < self.cleaning.horizon(rules))
    }

    /// Closes a segment that has grown old without another write to close it.
    pub fn roll_for_cleaning(&mut self, rules: &CompactionRules) -> Result<(), StorageError> {
        let age_max_ms = self.settings.segment_ms.min(rules.lag_max_ms);
        if self
            .active()
            .extent
            .began_before(rules.now_ms.saturating_sub(age_max_ms))
        {
            self.roll()?;
        }
        Ok(())
    }

    /// Plans a pass, if one is due.
    pub fn plan_compaction(&self, rules: CompactionRules) -> Option<Compaction> {
        // A record may displace another only if neither a new leader nor a power cut can
        // take it back.
        let settled = rules.committed.min(self.synced_end());
        let cleaned = self.cleaned_until();
        let old_enough = rules.now_ms.saturating_sub(rules.lag_min_ms);
        let is_cleanable = |segment: &&Segment| {
            let extent = segment.extent;
            let is_old = rules.lag_min_ms == 0 || extent.max_timestamp <= old_enough;
            extent.end <= settled && (is_old || extent.end <= cleaned)
        };
        let closed = &self.segments[..self.segments.len() - 1];
        let segments = &closed[..closed.iter().take_while(is_cleanable).count()];

        let dirty = &segments[segments.partition_point(|segment| segment.extent.end <= cleaned)..];
        let bytes = |segments: &[Segment]| -> f64 {
            segments
                .iter()
                .map(|segment| segment.extent.size as f64)
                .sum()
        };
        let overdue = rules.now_ms.saturating_sub(rules.lag_max_ms);
        let purge_below = self.cleaning.horizon(&rules).min(rules.cleaned_elsewhere);
        let is_due = (!dirty.is_empty() && bytes(dirty) >= rules.dirty_ratio_min * bytes(segments))
            || dirty
                .iter()
                .any(|segment| segment.extent.began_before(overdue))
            || self
                .cleaning
                .first_tombstone
                .is_some_and(|first| first < purge_below);

        // A pass must cover all that is clean, or it would lose sight of tombstones.
        let covers_cleaned = segments.last()?.extent.end >= cleaned;
        (is_due && covers_cleaned && self.damaged_segments().is_empty())
            .then(|| Compaction::new(self, segments, purge_below, rules))
    }
}
