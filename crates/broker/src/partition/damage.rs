//! A partition's side of finding and repairing damage, in any role.

use std::ops::Range;

use highwater_host::Host;
use highwater_protocol::{ErrorCode, Offset};
use highwater_storage::{
    DamagedSegment, Read, Scrub, SegmentRebuild, Span, StorageError, TransactionRebuild,
};
use tracing::{error, info};

use super::Partition;

/// `None` if its segment was cut, replaced or deleted meanwhile.
pub(crate) type DiskRead<T> = Result<Option<T>, StorageError>;

impl Partition {
    /// Makes it known whether the log has damaged segments, and returns their bases.
    /// Call after a scrub or a repair.
    pub fn report_damage(&self) -> Vec<Offset> {
        let replica = self.replica.lock();
        let Some(log) = &replica.log else {
            return Vec::new();
        };
        let damaged = log.damaged_segments();
        let needs_repair = !damaged.is_empty() || log.outcomes_unknown_from().is_some();
        self.context.signals.set_damaged(self.id, needs_repair);
        damaged
    }

    /// Runs a read that was planned under the lock, on a thread that may block. After
    /// `None` it has to be planned again.
    pub async fn read_disk<T: Send + 'static>(
        &self,
        host: &Host,
        read: impl FnOnce() -> DiskRead<T> + Send + 'static,
    ) -> Result<Option<T>, ErrorCode> {
        self.check_read(host.blocking(read).await)
    }

    /// Says what the outcome of such a read means for the client.
    pub fn check_read<T>(&self, read: DiskRead<T>) -> Result<Option<T>, ErrorCode> {
        read.map_err(|error| {
            // The log tells of damage itself, once.
            if self.report_damage().is_empty() {
                error!("{error}");
            }
            ErrorCode::KafkaStorageError
        })
    }

    /// `None` until the segment is closed and synced.
    pub fn plan_rebuild(&self, base: Offset) -> Result<Option<SegmentRebuild>, StorageError> {
        let mut replica = self.replica.lock();
        let planned = replica
            .log
            .as_mut()
            .map_or(Ok(None), |log| log.plan_rebuild(base));
        if let Ok(None) = planned {
            self.context.signals.checkpoint.notify_one();
        }
        planned
    }

    /// `None` unless damage has left outcomes unknown, and is repaired.
    pub fn plan_transaction_rebuild(&self) -> Option<TransactionRebuild> {
        self.replica.lock().log.as_ref()?.plan_transaction_rebuild()
    }

    /// Returns false if it needs more steps. Blocks, and needs the flush and layout locks.
    pub fn finish_transaction_rebuild(
        &self,
        rebuild: &mut TransactionRebuild,
    ) -> Result<bool, StorageError> {
        let replica = &mut *self.replica.lock();
        let Some(log) = &mut replica.log else {
            return Ok(true);
        };
        let is_finished = log.finish_transaction_rebuild(rebuild)?;
        if log.outcomes_unknown_from().is_none() {
            info!("{self}: the outcomes of its transactions are rebuilt from the log");
            // A sync that was under way no longer counts, and the last stable offset has moved.
            self.sync_if_due(log);
            replica.watchers.wake_all();
        }
        Ok(is_finished)
    }

    pub fn damaged_segment(&self, base: Offset) -> Option<DamagedSegment> {
        self.replica.lock().log.as_ref()?.damaged_segment(base)
    }

    /// The offsets that its segments span.
    pub fn offsets(&self) -> Option<Range<Offset>> {
        let replica = self.replica.lock();
        replica.log.as_ref().map(|log| log.base()..log.end())
    }

    /// Starts on the first segment whose base offset is at least `base`.
    pub fn scrub(&self, base: Offset) -> Option<Scrub> {
        self.replica.peek().log.as_ref()?.scrub(base)
    }

    /// Reads for a peer that is repairing its own copy.
    pub fn read_for_repair(&self, from: Offset, bytes_max: usize) -> Option<Read> {
        let replica = self.replica.lock();
        let log = replica.log.as_ref().filter(|log| from >= log.base())?;
        Some(log.read(Span {
            from,
            until: log.end(),
            bytes_max,
            at_least_one: true,
        }))
    }
}
