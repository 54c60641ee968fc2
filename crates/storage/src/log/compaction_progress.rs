//! How far compaction has come in a log.

use highwater_protocol::Offset;
use serde::{Deserialize, Serialize};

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
pub(super) struct CompactionProgress {
    /// How far passes have come, and when. The offsets rise. Before the last one, no key
    /// has two records.
    marks: Vec<(Offset, i64)>,
    pub first_tombstone: Option<Offset>,
    /// How often it has been set back.
    #[serde(skip)]
    pub resets: u64,
}

impl CompactionProgress {
    pub fn until(&self) -> Offset {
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
    pub fn horizon(&self, rules: &CompactionRules) -> Offset {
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
