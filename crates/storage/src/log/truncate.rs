//! Cuts off the end of a log. All of this blocks.

use highwater_protocol::Offset;

use super::{Log, LogStartState};
use crate::StorageError;
use crate::error::At;
use crate::files::SCAN_WINDOW;
use crate::producers::Producers;
use crate::segment::Segment;

impl Log {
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
        let (kept, producers) = match self.plan_cut(offset) {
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

    /// The last segment and the producers as they will be.
    fn plan_cut(&self, offset: Offset) -> Result<(Segment, Producers), StorageError> {
        let earlier = &self.segments[..self.segment_of(offset)];
        let mut kept = self.segments[earlier.len()].clone();
        let cut = kept.truncate(offset);
        self.shared.inspect(&kept, cut)?;

        let mut producers = self.producers.clone();
        if !producers.truncate(kept.extent.end) {
            let from;
            (from, producers) = match self.shared.read_state() {
                Ok(saved) if saved.end <= kept.extent.end => (saved.end, saved.producers),
                _ => (self.base(), self.producers.before(self.base())),
            };
            for segment in earlier
                .iter()
                .chain([&kept])
                .filter(|segment| segment.extent.end > from)
            {
                self.shared
                    .inspect(segment, replay(segment, from, &mut producers))?;
            }
        }
        Ok((kept, producers))
    }
}

fn replay(segment: &Segment, from: Offset, producers: &mut Producers) -> Result<(), StorageError> {
    let mut scanner = segment.seek(from)?;
    scanner.set_window(SCAN_WINDOW);
    while let Some(header) = scanner.peek()? {
        scanner.take(&header)?;
        producers.observe(&header);
    }
    Ok(())
}
