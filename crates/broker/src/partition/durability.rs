//! When a partition's records count only once they are synced.

use std::time::Duration;

use highwater_metadata::Image;
use highwater_protocol::Offset;
use highwater_storage::{Log, StorageError};
use tokio::time::Instant;

use super::Partition;

/// A longer `flush.ms` counts as this, so that no deadline outlives its partition for long.
const SYNC_DELAY_MAX: Duration = Duration::from_secs(60 * 60);

/// A reassignment deletes copies that have long been on disk as soon as the new one is in
/// the ISR. So a new replica syncs what it has copied before it joins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FirstSync {
    Unneeded,
    OnceCaughtUp,
    Until(Offset),
}

impl FirstSync {
    pub fn follow(&mut self, is_being_added: bool) {
        if !is_being_added {
            *self = Self::Unneeded;
        } else if *self == Self::Unneeded {
            *self = Self::OnceCaughtUp;
        }
    }

    pub fn caught_up(&mut self, end: Offset) {
        if *self == Self::OnceCaughtUp {
            *self = Self::Until(end);
        }
    }

    pub fn is_awaited(self, log: &Log) -> bool {
        matches!(self, Self::Until(end) if log.durable_end() < end.min(log.end()))
    }
}

impl Partition {
    /// Whether a record counts only once it is synced.
    pub fn syncs_each_write(&self) -> bool {
        self.settings.read().flush_messages == 1
    }

    /// Whether producers wait for this replica's syncs.
    pub fn is_sync_awaited(&self, image: &Image) -> bool {
        self.syncs_each_write() && self.is_in_isr(image)
    }

    /// How much of this replica's log counts towards a commit.
    pub(super) fn durable_end(&self, log: &Log) -> Offset {
        if self.syncs_each_write() {
            log.durable_end()
        } else {
            log.end()
        }
    }

    pub(super) fn is_sync_due(&self, log: &Log) -> bool {
        log.end() - log.durable_end() >= self.settings.read().flush_messages
    }

    pub(super) fn sync_if_due(&self, log: &Log) {
        if self.is_sync_due(log) {
            self.context.signals.syncs.add(self.id);
        } else if let Some(delay) = self.write_settings.read().sync_delay_max
            && log.durable_end() < log.end()
        {
            self.sync_by(Instant::now() + delay.min(SYNC_DELAY_MAX));
        }
    }

    /// The oldest record that is not synced sets the deadline, and later ones share its sync.
    fn sync_by(&self, deadline: Instant) {
        let mut planned = self.sync_deadline.lock();
        if planned.is_none_or(|planned| deadline < planned) {
            *planned = Some(deadline);
            self.context.signals.timed_syncs.add((deadline, self.id));
        }
    }

    /// Asks for the sync that was planned for `deadline`, unless an earlier one has replaced it.
    pub fn reach_sync_deadline(&self, deadline: Instant) {
        let reached = self.sync_deadline.lock().take_if(|it| *it == deadline);
        if reached.is_some() {
            self.context.signals.syncs.add(self.id);
        }
    }

    /// Syncs all that is in the log, for every write that waits. Blocks, but not under
    /// the partition's lock.
    pub fn sync(&self, image: &Image) -> Result<(), StorageError> {
        let is_unsynced = |log: &&Log| log.durable_end() < log.end();
        let Some(sync) = self
            .replica
            .lock()
            .log
            .as_ref()
            .filter(is_unsynced)
            .map(Log::plan_data_sync)
        else {
            return Ok(());
        };
        sync.run()?;

        let mut replica = self.replica.lock();
        if let Some(log) = &mut replica.log {
            log.record_data_sync(&sync);
        }
        if let Ok((log, leader)) = replica.as_leader(None) {
            leader.awaiting_sync.release(log.durable_end());
            self.with_leader_context(image, log, |context| leader.rules.record_sync(context));
            replica.publish_watermark();
        }
        Ok(())
    }
}
