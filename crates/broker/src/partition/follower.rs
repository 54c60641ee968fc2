//! A partition's life as follower: copying the leader's batches, and cutting off its own.
//!
//! A response counts only if the leader epoch and the log are still as they were when it
//! was asked for. An older one could cut or replace committed records.

use std::sync::atomic::Ordering;
use std::time::Duration;

use highwater_metadata::Image;
use highwater_protocol::{EpochEnd, LeaderEpoch, Offset};
use highwater_replication::truncation_point;
use highwater_storage::{CopyError, Log, LogStartState, StorageError};
use tokio::time::Instant;
use tracing::{info, warn};

use super::{Partition, Replica, Role};
use crate::state::{Allowances, ThrottledBy};

/// How often a follower whose disk is full asks for its leader's start.
const FULL_DISK_PAUSE: Duration = Duration::from_millis(500);

/// What a follower tells its leader in a fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub leader_epoch: LeaderEpoch,
    /// As a crash would leave it, since the leader takes this for a promise.
    pub log_start: Offset,
    /// Whether a later start is on its way to the disk.
    pub is_start_unsaved: bool,
    pub log_end: Offset,
    pub last_epoch: Option<LeaderEpoch>,
}

impl Replica {
    fn position(&self) -> Option<Position> {
        let log = self
            .log
            .as_ref()
            .filter(|_| matches!(self.role, Role::Follower))?;
        Some(Position {
            leader_epoch: self.leader_epoch,
            log_start: self.listed_start,
            is_start_unsaved: self.listed_start < log.start(),
            log_end: log.end(),
            last_epoch: log.last_epoch(),
        })
    }

    /// Whether an answer to a fetch from `asked` still applies. The start has no bearing on that.
    fn is_at(&self, asked: Position) -> bool {
        let end =
            |position: Position| (position.leader_epoch, position.log_end, position.last_epoch);
        self.position().map(end) == Some(end(asked))
    }
}

impl Partition {
    /// `None` unless it follows the leader of `epoch`, and has synced what it must.
    pub fn position(&self, epoch: LeaderEpoch) -> Option<Position> {
        let replica = self.replica.lock();
        let log = replica.log.as_ref()?;
        if replica.first_sync.is_awaited(log) {
            self.context.signals.syncs.add(self.id);
            return None;
        }
        if replica
            .delayed_until
            .is_some_and(|until| until > Instant::now())
        {
            return None;
        }
        let is_durable = self.durable_end(log) == log.end();
        replica
            .position()
            .filter(|position| position.leader_epoch == epoch && is_durable)
    }

    /// Applies the response to a fetch from `asked`. Returns the position after it.
    pub fn copy(
        &self,
        asked: Position,
        records: &[u8],
        leader_watermark: Offset,
        leader_start: Offset,
    ) -> Result<Option<Position>, CopyError> {
        let replica = &mut *self.replica.lock();
        if replica.is_at(asked)
            && let Some(log) = &mut replica.log
        {
            // A full disk takes the leader's start all the same, which is what empties it.
            // Records would use up the room that deleting needs.
            let is_refused = !records.is_empty() && self.context.signals.cannot_write();
            if !is_refused {
                log.copy(records, asked.leader_epoch)?;
            }
            if !self.syncs_each_write() {
                self.sync_if_due(log);
            }
            if log.end() >= leader_watermark {
                replica.first_sync.caught_up(log.end());
            }
            let before = replica.high_watermark;
            replica.high_watermark = leader_watermark.clamp(log.start(), log.end());
            log.settle(replica.high_watermark);
            if replica.high_watermark > before {
                replica.wake_readers();
            }
            self.advance_start(replica, leader_start);
            if is_refused {
                replica.delayed_until = Some(Instant::now() + FULL_DISK_PAUSE);
                return Ok(None);
            }
        }
        Ok(replica.position())
    }

    pub(super) fn is_in_isr(&self, image: &Image) -> bool {
        let state = image.partition(self.id);
        state.is_some_and(|state| state.isr.contains(&self.context.broker))
    }

    /// The throttle that applies to its fetches, and how much that allows now.
    pub fn allowance(&self, image: &Image, all: Allowances) -> Option<(ThrottledBy, usize)> {
        let is_listed = || {
            let throttled = &self.settings.read().follower_throttled;
            throttled.contains(self.id.index, self.context.broker) && !self.is_in_isr(image)
        };
        all.for_replica(is_listed, || {
            image.is_receiving(self.id, self.context.broker)
        })
    }

    /// Where the log begins, if this is the leader of `epoch`.
    pub fn start_state(&self, epoch: LeaderEpoch) -> Option<LogStartState> {
        Some(
            self.replica
                .lock()
                .as_leader(Some(epoch))
                .ok()?
                .0
                .start_state(),
        )
    }

    /// Empties a log that ends before the leader's begins. Blocks, and needs the
    /// layout lock.
    pub fn restart(&self, asked: Position, start_state: LogStartState) -> Result<(), StorageError> {
        let (end, base) = (asked.log_end, start_state.base());
        let Some(mut log) = self.take_log(asked) else {
            return Ok(());
        };
        info!(
            "{self}: starting over at offset {base}, since the leader has deleted all that follows offset {end}"
        );
        let restarted = log.restart(start_state);
        self.put_back(log);
        restarted
    }

    /// Deletes all records of a log that ends before the leader's begins. Unlike a restart,
    /// that works on a full disk.
    pub fn give_up_records(&self, asked: Position) {
        let replica = &mut *self.replica.lock();
        if replica.is_at(asked) {
            replica.high_watermark = asked.log_end;
            self.advance_start(replica, asked.log_end);
        }
    }

    fn take_log(&self, asked: Position) -> Option<Log> {
        let mut replica = self.replica.lock();
        let is_current = replica.is_at(asked);
        replica.log.take_if(|_| is_current)
    }

    fn put_back(&self, log: Log) {
        let mut replica = self.replica.lock();
        replica.high_watermark = replica.high_watermark.clamp(log.start(), log.end());
        replica.listed_start = replica.listed_start.clamp(log.base(), log.start());
        replica.log = Some(log);
        drop(replica);
        self.report_damage();
    }

    /// Cuts off what the leader does not have. Blocks, and needs the layout lock.
    /// Returns false if damage has to be repaired first, or room made on the disk.
    pub fn truncate(&self, asked: Position, leader: EpochEnd) -> Result<bool, StorageError> {
        let Some(mut log) = self.take_log(asked) else {
            return Ok(true);
        };
        let offset = truncation_point(leader, |epoch| log.end_of_epoch(epoch));
        let (end, watermark) = (log.end(), self.replica.lock().high_watermark);

        let is_cut = self.find_room_to_truncate(&log, offset) && log.truncate(offset)?;
        if is_cut && offset < watermark {
            warn!(
                "{self}: truncating from offset {end} to {offset}, below the high watermark {watermark}; the leader lacks committed records"
            );
        } else if is_cut {
            info!(
                "{self}: truncating from offset {end} to {offset}, where the leader's log differs"
            );
        }

        self.put_back(log);
        Ok(is_cut)
    }

    /// The cut may be all that can free a full disk, so it gets the reserve.
    fn find_room_to_truncate(&self, log: &Log, offset: Offset) -> bool {
        let Err(error) = log.prepare_to_truncate(offset) else {
            return true;
        };
        let signals = &self.context.signals;
        signals.write_failed(error);
        signals.is_reserve_spent.store(true, Ordering::Relaxed);
        self.directory.release_reserve();
        log.prepare_to_truncate(offset).is_ok()
    }
}
