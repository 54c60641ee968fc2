//! Cuts off the end of a log. All of this blocks.

use highwater_protocol::Offset;
use highwater_protocol::sealed::seal;

use super::Log;
use super::state::STATE_FILE;
use crate::StorageError;
use crate::error::At;
use crate::producers::Producers;
use crate::scanner::SEEK_WINDOW;

impl Log {
    /// Durably removes the batch that holds `offset` and all after it. After an error
    /// the log must be recovered from disk.
    pub fn truncate(&mut self, offset: Offset) -> Result<(), StorageError> {
        if offset >= self.end() {
            return Ok(());
        }
        let shared = self.shared.clone();
        let _saving = shared.void_jobs();

        self.tail.clear();
        let removed = self.segments.split_off(self.segment_of(offset) + 1);
        self.active_mut().truncate(offset)?;
        let end = self.end();
        self.epochs.truncate(end);
        if !self.producers.truncate(end) {
            self.producers = self.replay_producers()?;
        }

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
        self.active().cut_file()
    }

    /// Voids the log's jobs, so that its directory can be moved away.
    pub(crate) fn retire(self) -> std::path::PathBuf {
        drop(self.shared.void_jobs());
        self.shared.path.clone()
    }

    fn replay_producers(&self) -> Result<Producers, StorageError> {
        let mut producers = Producers::default();
        for segment in &self.segments {
            let mut scanner = segment.scan(SEEK_WINDOW);
            while let Some(header) = scanner.peek()? {
                producers.observe(&header);
                scanner.skip(&header);
            }
        }
        Ok(producers)
    }
}
