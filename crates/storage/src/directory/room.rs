//! Finds out whether a disk has room, and holds back the little that deleting takes.
//! Room is both bytes and inodes.

use std::io;
use std::path::Path;

use super::LogDirectory;
use crate::StorageError;
use crate::error::At;

const PROBE_FILE: &str = "highwater.probe";
const PROBE_DIRECTORY: &str = "highwater.probes";
const RESERVE_FILE: &str = "highwater.reserve";
const RESERVE_DIRECTORY: &str = "highwater.reserves";

/// A disk counts as writable again once it takes this much. As much is kept in reserve.
const PROBE_BYTES: usize = 1 << 20;

/// With the probe's own two, these are enough for a new replica and a new manifest.
const PROBE_FILES: usize = 2;

/// Enough for a new segment, the indexes of a few, and `log.state`.
const RESERVE_FILES: usize = 15;

impl LogDirectory {
    /// Finds out whether the disk takes writes, new files and a new directory.
    pub fn probe(&self) -> Result<(), StorageError> {
        let file = self.storage.files.file(self.path.join(PROBE_FILE));
        let directory = self.path.join(PROBE_DIRECTORY);
        let written = file
            .create()
            .and_then(|_| {
                self.take_inodes(&directory, PROBE_FILES)
                    .at("create", &directory)
            })
            .and_then(|()| file.write_at(0, &vec![0; PROBE_BYTES]));
        let _ = self.storage.disk().remove_directory(&directory);
        file.remove().and(written)
    }

    /// Holds back the room that deleting takes, in case the disk fills up.
    pub fn keep_reserve(&self) {
        let file = self.storage.files.file(self.path.join(RESERVE_FILE));
        if file
            .size()
            .is_ok_and(|size| size < Some(PROBE_BYTES as u64))
        {
            let written = file
                .create()
                .and_then(|_| file.write_at(0, &vec![0; PROBE_BYTES]));
            let _ = written.or_else(|_| file.remove());
        }
        let directory = self.path.join(RESERVE_DIRECTORY);
        if self.take_inodes(&directory, RESERVE_FILES).is_err() {
            let _ = self.storage.disk().remove_directory(&directory);
        }
    }

    pub fn release_reserve(&self) {
        let disk = self.storage.disk();
        let _ = disk.remove_file(&self.path.join(RESERVE_FILE));
        let _ = disk.remove_directory(&self.path.join(RESERVE_DIRECTORY));
    }

    /// Makes `directory` exist and hold `count` empty files.
    fn take_inodes(&self, directory: &Path, count: usize) -> io::Result<()> {
        let disk = self.storage.disk();
        match disk.list(directory) {
            Ok(entries) if entries.len() >= count => return Ok(()),
            Ok(_) => {}
            Err(_) => disk.create_directory(directory)?,
        }
        (0..count).try_for_each(|number| disk.create(&directory.join(number.to_string())).map(drop))
    }
}
