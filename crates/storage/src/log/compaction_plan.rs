//! Whether another pass of compaction is due, and over which segments.

use highwater_protocol::Offset;

use super::compaction_progress::CompactionRules;
use super::{Compaction, Log};
use crate::StorageError;
use crate::segment::Segment;

impl Log {
    /// Every record before this offset that a later one before it supersedes is durably gone.
    pub fn cleaned_until(&self) -> Offset {
        self.cleaning.until().max(self.base())
    }

    /// The size of the closed segments that no pass has covered to their end.
    pub fn uncompacted_bytes(&self) -> u64 {
        let (closed, cleaned) = (self.segments.iter().rev().skip(1), self.cleaned_until());
        let dirty = closed.take_while(|segment| segment.extent.end > cleaned);
        dirty.map(|segment| segment.extent.size).sum()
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
        // The same goes for the marker that decides whether a record counts.
        let settled = self.transactions().stable_segments_until(settled);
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
