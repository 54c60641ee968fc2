//! Cuts off the end of a log. All of this blocks.

use highwater_protocol::Offset;
use highwater_protocol::batch::Batch;

use super::state::State;
use super::{Log, LogStartState};
use crate::StorageError;
use crate::error::At;
use crate::files::SCAN_WINDOW;
use crate::producers::Producers;
use crate::segment::Segment;
use crate::transactions::{Role, Transactions};

impl Log {
    /// Takes the little room that a cut at `offset` needs. Unlike the cut, it may fail on a
    /// full disk and leave the log usable.
    pub fn prepare_to_truncate(&self, offset: Offset) -> Result<(), StorageError> {
        if offset < self.start || self.shared.saved_end() > Some(offset) {
            self.shared.take_room_for(
                &self
                    .shared
                    .read_state()
                    .unwrap_or_else(|_| State::empty(offset)),
            )?;
        }
        Ok(())
    }

    /// Durably removes the batch that holds `offset` and all after it. Returns false, and
    /// changes nothing, if damage in the part that stays must be repaired first. After an
    /// error the log must be recovered from disk.
    pub fn truncate(&mut self, offset: Offset) -> Result<bool, StorageError> {
        if offset >= self.end() {
            return Ok(true);
        }
        // Only after an unclean election, whose winner may have what we deleted.
        if offset < self.start {
            return self.restart(LogStartState::default()).map(|()| true);
        }
        let (kept, producers, transactions) = match self.plan_cut(offset) {
            Err(error) if error.is_damage() => return Ok(false),
            plan => plan?,
        };
        let shared = self.shared.clone();
        let _saving = shared.void_jobs();

        self.tail.clear();
        let removed = self.segments.split_off(self.segment_of(offset) + 1);
        let end = kept.extent.end;
        *self.active_mut() = kept;
        self.producers = producers;
        self.cut_transactions(transactions);
        self.epochs.truncate(end);
        self.cleaning.truncate(end);
        self.start = self.start.min(end);
        self.durable_end = self.durable_end.min(end);
        self.durable_base = None;

        // The record of what is synced goes back first, or a crash would look like damage.
        let disk = shared.storage.disk();
        if shared.saved_end() > Some(end) {
            shared.write_state(&self.state()?)?;
        }

        // Unless the cut is synced, a power cut could join old batches to new ones.
        removed
            .iter()
            .rev()
            .try_for_each(|segment| segment.remove_files())?;
        disk.sync_directory(&shared.path).synced(&shared.path)?;
        self.active().shrink_indexes()?;
        self.active().cut_file()?;
        Ok(true)
    }

    /// Voids the log's jobs, so that its directory can be moved away.
    pub(crate) fn retire(self) -> std::path::PathBuf {
        self.shared.retire();
        self.shared.path.clone()
    }

    /// The last segment, the producers and the transactions as they will be.
    fn plan_cut(&self, offset: Offset) -> Result<(Segment, Producers, Transactions), StorageError> {
        let mut kept = self.segments[self.segment_of(offset)].clone();
        let cut = kept.truncate(offset);
        self.shared.inspect(&kept, cut)?;
        let end = kept.extent.end;

        let mut producers = self.producers.clone();
        if !producers.truncate(end) {
            let from;
            (from, producers) = match self.shared.read_state() {
                Ok(saved) if saved.end <= end => (saved.end, saved.producers),
                _ => (self.base(), self.producers.before(self.base())),
            };
            self.replay_until(&kept, from, |batch, _| producers.observe(&batch.header))?;
        }

        // Only a cut of committed markers, as after an unclean election, needs a replay.
        let mut transactions = self.transactions().clone();
        if !transactions.truncate(end) {
            let doubt = transactions.doubt();
            transactions = self.transactions().before(self.base());
            self.replay_until(&kept, self.base(), |batch, base| {
                transactions.observe(&batch.header, Role::of(batch), base);
                transactions.settle(end);
            })?;
            // The aborts are not replayed, so any doubt about them remains.
            doubt
                .into_iter()
                .for_each(|doubt| transactions.doubt_from(doubt));
        }
        Ok((kept, producers, transactions))
    }

    /// Shows each batch from `from` to the end of `last`, with its segment's base offset.
    fn replay_until(
        &self,
        last: &Segment,
        from: Offset,
        mut observe: impl FnMut(&Batch, Offset),
    ) -> Result<(), StorageError> {
        let mut replay = |segment: &Segment| {
            let mut scanner = segment.seek(from)?;
            scanner.set_window(SCAN_WINDOW);
            while let Some(header) = scanner.peek()? {
                let bytes = &scanner.take(&header)?;
                observe(&Batch { header, bytes }, segment.extent.base);
            }
            Ok(())
        };
        let earlier = &self.segments[..self.segment_of(last.extent.base)];
        (earlier.iter().chain([last]))
            .filter(|segment| segment.extent.end > from)
            .try_for_each(|segment| self.shared.inspect(segment, replay(segment)))
    }

    /// Call once the segments are cut.
    fn cut_transactions(&mut self, transactions: Transactions) {
        let (last, beyond) = (self.active().extent, Offset(i64::MAX));
        let Some(state) = &mut self.transactional else {
            return;
        };
        state.transactions = transactions;
        if state.aborts.ended_in(last.end..beyond).len() > 0 {
            let kept: Vec<_> = state
                .aborts
                .ended_in(last.base..last.end)
                .copied()
                .collect();
            state.aborts.replace(last.base..beyond, &kept);
            self.write_aborts(self.segments.len() - 1);
        }
    }
}
