//! Keeps bytes that leave a log but may hold records, in files that end in `.damaged-N`.
//! Nothing reads or deletes those. All of this blocks.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::At;
use crate::files::{PooledFile, SCAN_WINDOW};
use crate::{Storage, StorageError};

impl Storage {
    /// Durably copies those of `bytes` that `file` has, and returns where to.
    pub(crate) fn copy_aside(
        &self,
        file: &Arc<PooledFile>,
        bytes: Range<u64>,
    ) -> Result<PathBuf, StorageError> {
        let copy = self.files.file(self.aside_path(file.path())?);
        copy.create()?;
        let copied = bytes.clone().step_by(SCAN_WINDOW).try_for_each(|position| {
            let length = SCAN_WINDOW.min((bytes.end - position) as usize);
            copy.write_at(position - bytes.start, &file.read_at(position, length)?)
        });
        copied.inspect_err(|_| drop(copy.remove()))?;
        copy.sync()?;
        let directory = copy.path().parent().unwrap_or(copy.path());
        self.disk().sync_directory(directory).synced(directory)?;
        Ok(copy.path().to_owned())
    }

    /// Renames a whole file, and returns its new name. The caller syncs the directory.
    pub(crate) fn move_aside(&self, file: &PooledFile) -> Result<PathBuf, StorageError> {
        let path = self.aside_path(file.path())?;
        file.rename(&path).map(|()| path)
    }

    /// A name beside `file` that nothing has yet.
    fn aside_path(&self, file: &Path) -> Result<PathBuf, StorageError> {
        let mut attempt = 1;
        loop {
            let path = file.with_added_extension(format!("damaged-{attempt}"));
            if self.files.file(path.clone()).size()?.is_none() {
                return Ok(path);
            }
            attempt += 1;
        }
    }
}
