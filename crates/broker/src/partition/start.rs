//! Where a partition's log starts: retention, and records that are deleted on request.
//!
//! Every replica applies retention itself, and a follower also takes its leader's start.
//! Neither passes the watermark that the replica knows.

use highwater_metadata::Image;
use highwater_protocol::{ErrorCode, Offset, PartitionId};
use highwater_storage::{Log, Retention, Start, StorageError};
use tracing::info;

use super::{Commit, Partition, Replica, Role};

impl Replica {
    /// The lowest start on disk of this replica, of those on running brokers, and of those
    /// that are down and can be elected.
    fn low_watermark(&self, image: &Image, id: PartitionId) -> Option<Offset> {
        let Role::Leader(leader) = &self.role else {
            return None;
        };
        let elr = image.partition(id).map_or(&[][..], |state| &state.elr);
        let followers = leader.rules.follower_ends().map(|(id, _)| id);
        let starts = followers
            .filter(|id| {
                image.is_active(*id) || elr.contains(id) || leader.rules.isr().contains(id)
            })
            .map(|id| leader.follower_starts.get(&id).copied().unwrap_or_default());
        Some(starts.fold(self.listed_start, Ord::min))
    }

    /// Answers the requests to delete records that every replica has carried out.
    pub(super) fn publish_deletions(&mut self, image: &Image, id: PartitionId) {
        if matches!(&self.role, Role::Leader(leader) if !leader.awaiting_deletion.is_empty())
            && let Some(low_watermark) = self.low_watermark(image, id)
            && let Role::Leader(leader) = &mut self.role
        {
            leader.deleted_until = leader.deleted_until.max(low_watermark);
            leader.awaiting_deletion.release(low_watermark);
        }
    }
}

impl Partition {
    pub(super) fn advance_start(&self, replica: &mut Replica, offset: Offset) -> bool {
        let Some(log) = &mut replica.log else {
            return false;
        };
        let has_moved = log.advance_start(offset.min(replica.high_watermark));
        if has_moved {
            if let Err(error) = log.roll_if_expired() {
                self.context.signals.write_failed(error);
            }
            replica.watchers.wake_all();
            self.context.signals.checkpoint.notify_one();
        }
        has_moved
    }

    /// Drops the segments and the producers whose time is up, `elapsed_ms` after the last call.
    pub fn expire(&self, now_ms: i64, elapsed_ms: i64, producer_idle_max_ms: i64) {
        let replica = &mut *self.replica.lock();
        let Some(log) = replica
            .log
            .as_mut()
            .filter(|_| replica.partition_epoch.is_some())
        else {
            return;
        };
        log.expire_producers(elapsed_ms, producer_idle_max_ms);
        let settings = self.settings();
        // A copy starts where its source does.
        let deletes = settings.deletes && !replica.is_linked;
        let retention = Retention {
            age_ms: settings.retention_ms.filter(|_| deletes),
            bytes: settings.retention_bytes.filter(|_| deletes),
        };
        let until = log.expired_until(retention, now_ms, replica.high_watermark);
        if self.advance_start(replica, until) {
            info!("{self}: retention deletes the records before offset {until}");
        }
    }

    /// Deletes the records before `offset`, or all that are committed. Returns the wait
    /// for every replica to do so, and the log's new start if it has moved.
    pub fn delete_records(
        &self,
        image: &Image,
        offset: Option<Offset>,
    ) -> Result<(Commit, Option<Offset>), ErrorCode> {
        let replica = &mut *self.replica.lock();
        self.schedule_isr_check(replica);
        let rules = &replica.as_leader(None)?.1.rules;
        let committed = rules.high_watermark();
        let settings = self.settings();
        if (settings.compacts && !settings.deletes) || image.links().topic(self.id.topic).is_some()
        {
            return Err(ErrorCode::PolicyViolation);
        }
        let offset = match offset {
            Some(offset) if offset <= committed => offset,
            // An earlier leader may have committed more. Clients retry this error.
            _ if !rules.is_watermark_current() => return Err(ErrorCode::LeaderNotAvailable),
            Some(_) => return Err(ErrorCode::OffsetOutOfRange),
            None => committed,
        };
        let moved_to = self.advance_start(replica, offset).then_some(offset);
        let low_watermark = replica.low_watermark(image, self.id).unwrap_or_default();
        let leader = replica.as_leader(None)?.1;
        leader.deleted_until = leader.deleted_until.max(low_watermark);
        Ok((
            leader.awaiting_deletion.add(offset, low_watermark),
            moved_to,
        ))
    }

    pub fn start(&self) -> Offset {
        self.replica
            .lock()
            .log
            .as_ref()
            .map_or(Offset(0), Log::start)
    }

    pub fn low_watermark(&self, image: &Image) -> Result<Offset, ErrorCode> {
        let replica = &mut *self.replica.lock();
        let low_watermark = replica.low_watermark(image, self.id).unwrap_or_default();
        // A replica that has come back since the answer may be lower, and cannot be elected.
        Ok(low_watermark.max(replica.as_leader(None)?.1.deleted_until))
    }

    /// Call once the manifest has this start.
    pub fn record_listing(&self, image: &Image, listed: Start) {
        let mut replica = self.replica.lock_unnoticed();
        // The log may have been emptied since it was listed.
        if let Some(log) = &replica.log {
            replica.listed_start = listed.offset().clamp(log.base(), log.start());
        }
        replica.publish_deletions(image, self.id);
    }

    pub fn needs_room_to_delete(&self) -> bool {
        let replica = self.replica.peek();
        replica.log.as_ref().is_some_and(Log::needs_room_to_delete)
    }

    /// Deletes all segments before the log's start, without waiting for a manifest. Blocks,
    /// and needs the flush lock.
    pub fn delete_expired_now(&self) -> Result<(), StorageError> {
        let flush = self.replica.lock().log.as_mut().map(|log| {
            log.roll_if_expired()?;
            log.plan_flush()
        });
        self.directory.flush(flush.transpose()?.as_slice())?;
        let start = self.replica.lock().log.as_ref().map(Log::listed_start);
        start.map_or(Ok(()), |start| self.remove_expired(start))
    }

    /// Deletes the segments before this start. Blocks, and needs the flush lock.
    pub fn remove_expired(&self, listed: Start) -> Result<(), StorageError> {
        let mut replica = self.replica.lock_unnoticed();
        let Some(log) = &mut replica.log else {
            return Ok(());
        };
        // It is tried again with each checkpoint, until the disk has room.
        if log.roll_if_expired().is_err() {
            self.replica.note_use();
        }
        let Some(expired) = log.detach_expired(listed) else {
            return Ok(());
        };
        drop(replica);
        self.report_damage();
        expired.remove()
    }
}
