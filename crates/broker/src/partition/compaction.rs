//! A partition's side of compaction, in any role.

use highwater_metadata::PartitionState;
use highwater_protocol::Offset;
use highwater_storage::{Compaction, CompactionRules, Expired, Log, Replacement, StorageError};

use super::{Partition, Replica};

impl Partition {
    /// Runs `work` if the topic is compacted.
    fn if_compacted<T>(
        &self,
        now_ms: i64,
        work: impl FnOnce(&mut Log, CompactionRules) -> Option<T>,
    ) -> Option<T> {
        let Replica {
            log,
            partition_epoch,
            high_watermark,
            ..
        } = &mut *self.replica.lock_unnoticed();
        let settings = self.settings();
        let rules = CompactionRules {
            now_ms,
            committed: *high_watermark,
            cleaned_elsewhere: Offset(0),
            tombstone_retention_ms: settings.tombstone_retention_ms,
            lag_min_ms: settings.compaction_lag_min_ms,
            lag_max_ms: settings.compaction_lag_max_ms,
            dirty_ratio_min: settings.dirty_ratio_min,
            key_bytes_max: 0,
        };
        work(
            log.as_mut()
                .filter(|_| partition_epoch.is_some() && settings.compacts)?,
            rules,
        )
    }

    /// Whether it may be left from an earlier assignment, whose end this broker missed. The
    /// other replicas have then dropped tombstones without waiting for it.
    pub fn may_have_been_unassigned(&self, state: &PartitionState) -> bool {
        let me = &self.context.broker;
        let is_needed = [&state.isr, &state.elr, &state.last_known_elr]
            .iter()
            .any(|list| list.contains(me))
            || (state.needs_recovery() && state.last_known_elr.is_empty());
        // Leaving and returning are two changes, of which the first raises the leader epoch.
        let replica = self.replica.lock();
        let has_missed_changes = replica.partition_epoch.is_none_or(|seen| {
            state.partition_epoch.0 - seen.0 >= 2 && state.leader_epoch > replica.leader_epoch
        });
        state.adding.contains(me) && !is_needed && has_missed_changes
    }

    pub fn has_expired_tombstones(&self, now_ms: i64) -> bool {
        self.if_compacted(now_ms, |log, rules| {
            Some(log.has_expired_tombstones(&rules))
        }) == Some(true)
    }

    /// `None` unless the topic is compacted.
    pub fn uncompacted_bytes(&self) -> Option<u64> {
        self.if_compacted(0, |log, _| Some(log.uncompacted_bytes()))
    }

    pub fn cleaned_until(&self) -> Offset {
        let replica = self.replica.peek();
        replica.log.as_ref().map_or(Offset(0), Log::cleaned_until)
    }

    pub fn plan_compaction(
        &self,
        now_ms: i64,
        cleaned_elsewhere: Offset,
        key_bytes_max: usize,
    ) -> Option<Compaction> {
        self.if_compacted(now_ms, |log, rules| {
            if let Err(error) = log.roll_for_cleaning(&rules) {
                self.context.signals.write_failed(error);
            }
            if log.has_unsynced_segment() {
                self.replica.note_use();
            }
            log.plan_compaction(CompactionRules {
                cleaned_elsewhere,
                key_bytes_max,
                ..rules
            })
        })
    }

    pub fn record_compaction(&self, pass: &Compaction, now_ms: i64) {
        if let Some(log) = &mut self.replica.lock().log {
            log.record_compaction(pass, now_ms);
        }
    }

    /// Puts a rewritten segment in place, and returns what is left to remove. `None` if
    /// the log has changed under it. Blocks, and needs the flush and layout locks.
    pub fn replace(&self, replacement: &mut Replacement) -> Result<Option<Expired>, StorageError> {
        match replacement.commit() {
            Ok(true) => {}
            Err(error) if error.is_failed_sync() => return Err(error),
            refused => {
                replacement.abandon();
                return refused.map(|_| None);
            }
        }
        let mut replica = self.replica.lock();
        match replica.log.as_mut().map(|log| log.install(replacement)) {
            Some(Err(error)) => {
                replica.log = None;
                self.context.signals.fail(error.into());
                Ok(None)
            }
            installed => installed.transpose(),
        }
    }
}
