//! Cuts off the end of a log. All of this blocks.

use highwater_protocol::Offset;
use highwater_protocol::sealed::{seal, unseal};

use super::Log;
use super::state::{STATE_FILE, State};
use crate::StorageError;
use crate::error::At;
use crate::producers::Producers;
use crate::scanner::SCAN_WINDOW;
use crate::segment::Segment;

impl Log {
    /// Durably removes the batch that holds `offset` and all after it. Returns false, and
    /// changes nothing, if damage in the part that stays must be repaired first. After an
    /// error the log must be recovered from disk.
    pub fn truncate(&mut self, offset: Offset) -> Result<bool, StorageError> {
        if offset >= self.end() {
            return Ok(true);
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
        self.durable_end = self.durable_end.min(end);
        self.durable_base = None;

        // The record of what is synced goes back first, or a crash would look like damage.
        let disk = shared.storage.disk();
        if shared.saved_end() > Some(end) {
            let path = shared.path.join(STATE_FILE);
            disk.replace(&path, &seal(&self.state()?))
                .at("write", &path)?;
            shared.set_saved_end(end);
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
        drop(self.shared.void_jobs());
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
            (from, producers) = self.saved_producers(kept.extent.end).unwrap_or_default();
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

    /// Where `log.state` ends and the producers as of there, unless that is beyond `end`.
    fn saved_producers(&self, end: Offset) -> Option<(Offset, Producers)> {
        let saved = self
            .shared
            .storage
            .disk()
            .read(&self.shared.path.join(STATE_FILE))
            .ok()??;
        let state: State = unseal(&saved).ok()?;
        let saved_end = state.segments.last()?.extent.end;
        (saved_end <= end).then_some((saved_end, state.producers))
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
