//! A partition's life as follower: copying the leader's batches, and cutting off its own.
//!
//! A response counts only if the leader epoch and the log are still as they were when it
//! was asked for. An older one could cut or replace committed records.

use highwater_protocol::{EpochEnd, LeaderEpoch, Offset};
use highwater_replication::truncation_point;
use highwater_storage::{CopyError, StorageError};
use tracing::{info, warn};

use super::{Partition, Replica, Role};

/// What a follower tells its leader in a fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub leader_epoch: LeaderEpoch,
    pub log_start: Offset,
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
            log_start: log.start(),
            log_end: log.end(),
            last_epoch: log.last_epoch(),
        })
    }
}

impl Partition {
    /// `None` unless it follows the leader of `epoch`, and has synced what it must.
    pub fn position(&self, epoch: LeaderEpoch) -> Option<Position> {
        let replica = self.replica.lock();
        let is_durable = replica
            .log
            .as_ref()
            .is_some_and(|log| self.durable_end(log) == log.end());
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
    ) -> Result<Option<Position>, CopyError> {
        let replica = &mut *self.replica.lock();
        if replica.position() == Some(asked)
            && let Some(log) = &mut replica.log
        {
            log.copy(records, asked.leader_epoch)?;
            if !self.syncs_each_write() {
                self.sync_if_due(log);
            }
            replica.high_watermark = leader_watermark.clamp(log.start(), log.end());
        }
        Ok(replica.position())
    }

    /// Cuts off what the leader does not have. Blocks, and needs the restructuring lock.
    /// Returns false if damage has to be repaired first.
    pub fn truncate(&self, asked: Position, leader: EpochEnd) -> Result<bool, StorageError> {
        let mut replica = self.replica.lock();
        let is_current = replica.position() == Some(asked);
        let Some(mut log) = replica.log.take_if(|_| is_current) else {
            return Ok(true);
        };
        let offset = truncation_point(leader, |epoch| log.end_of_epoch(epoch));
        let (end, watermark) = (log.end(), replica.high_watermark);
        drop(replica);

        let is_cut = log.truncate(offset)?;
        if !is_cut {
            self.common.signals.set_damaged(self.id, true);
        } else if offset < watermark {
            warn!(
                "{self}: truncating from offset {end} to {offset}, below the high watermark {watermark}; the leader lacks committed records"
            );
        } else {
            info!(
                "{self}: truncating from offset {end} to {offset}, where the leader's log differs"
            );
        }

        let mut replica = self.replica.lock();
        replica.high_watermark = watermark.min(log.end());
        replica.log = Some(log);
        Ok(is_cut)
    }
}
