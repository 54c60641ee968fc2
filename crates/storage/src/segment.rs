//! One `.log` file with its `.index` and `.timeindex`, in Kafka's layout.

use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use highwater_protocol::Offset;
use highwater_protocol::batch::{BatchHeader, HEADER_BYTES};
use serde::{Deserialize, Serialize};

use crate::files::PooledFile;
use crate::index::Index;
use crate::scanner::{SCAN_WINDOW, SEEK_WINDOW, Scanner};
use crate::{Storage, StorageError};

const NO_TIMESTAMP: i64 = -1;

/// Index entries hold positions and relative offsets as i32.
const RELATIVE_MAX: u64 = i32::MAX as u64;

/// All that is known about a segment without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub base: Offset,
    pub end: Offset,
    pub size: u64,
    pub max_timestamp: i64,
    /// The last offset of the first batch with that timestamp.
    max_timestamp_offset: Offset,
    indexed_position: u64,
    indexed_timestamp: i64,
}

/// A segment as `log.state` records it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SavedSegment {
    pub extent: Extent,
    offset_entries: usize,
    time_entries: usize,
}

impl SavedSegment {
    pub fn empty(base: Offset) -> Self {
        let extent = Extent {
            base,
            end: base,
            size: 0,
            max_timestamp: NO_TIMESTAMP,
            max_timestamp_offset: base,
            indexed_position: 0,
            indexed_timestamp: NO_TIMESTAMP,
        };
        Self {
            extent,
            offset_entries: 0,
            time_entries: 0,
        }
    }

    /// Whether some segment could have been saved so.
    pub fn is_possible(&self) -> bool {
        let extent = &self.extent;
        let batches_max = extent.size / HEADER_BYTES as u64;
        (Offset(0)..=extent.end).contains(&extent.base)
            && extent.size <= 2 * RELATIVE_MAX
            && extent.indexed_position <= extent.size
            && self.offset_entries.max(self.time_entries) as u64 <= batches_max
    }
}

/// A clone reads the segment as it was, unless the log is truncated.
#[derive(Clone)]
pub(crate) struct Segment {
    pub extent: Extent,
    pub file: Arc<PooledFile>,
    /// A batch's last offset, less the base, and its position.
    offsets: Index<8>,
    /// The highest timestamp so far, and its offset less the base.
    times: Index<12>,
}

impl Segment {
    /// Touches no file.
    pub fn new(storage: &Storage, directory: &Path, saved: SavedSegment) -> Self {
        let base = saved.extent.base.0;
        let file = |suffix| {
            storage
                .files
                .file(directory.join(format!("{base:020}.{suffix}")))
        };
        Self {
            extent: saved.extent,
            file: file("log"),
            offsets: Index::new(file("index"), saved.offset_entries),
            times: Index::new(file("timeindex"), saved.time_entries),
        }
    }

    /// The base offset in the name of a segment's `.log` file.
    pub fn base_of(file_name: &str) -> Option<Offset> {
        let digits = file_name
            .strip_suffix(".log")
            .filter(|digits| digits.len() == 20)?;
        Offset::from_wire(digits.parse().ok()?)
    }

    pub fn has_room(&self, header: &BatchHeader, after_bytes: u64, bytes_max: u64) -> bool {
        let size = self.extent.size + after_bytes;
        size == 0
            || (size + header.size as u64 <= bytes_max.min(RELATIVE_MAX)
                && (header.end_offset() - self.extent.base) as u64 <= RELATIVE_MAX)
    }

    /// Writes at the end of the file. On failure the file is as it was.
    pub fn write(&self, bytes: &[u8]) -> Result<(), StorageError> {
        let written = self.file.write_at(self.extent.size, bytes);
        // Unless the cut is synced, a power cut could mix these bytes with later ones.
        if written.is_err() && self.file.shrink(self.extent.size)? {
            self.file.sync()?;
        }
        written
    }

    /// Takes note of the batch that is next in the file.
    pub fn observe(&mut self, header: &BatchHeader, index_interval: u64) {
        let position = self.extent.size;
        self.extent.grow(header);
        if position - self.extent.indexed_position > index_interval {
            let mut entry = [0; 8];
            let mut fields = &mut entry[..];
            fields.put_i32((self.extent.end - self.extent.base - 1) as i32);
            fields.put_u32(position as u32);
            self.offsets.push(entry);
            self.extent.indexed_position = position;
            self.index_timestamp();
        }
    }

    fn index_timestamp(&mut self) {
        let extent = &mut self.extent;
        if extent.max_timestamp > extent.indexed_timestamp {
            let mut entry = [0; 12];
            let mut fields = &mut entry[..];
            fields.put_i64(extent.max_timestamp);
            fields.put_i32((extent.max_timestamp_offset - extent.base) as i32);
            self.times.push(entry);
            extent.indexed_timestamp = extent.max_timestamp;
        }
    }

    /// Writes the index entries that are still in memory.
    pub fn save(&mut self) -> Result<SavedSegment, StorageError> {
        self.offsets.write_pending()?;
        self.times.write_pending()?;
        Ok(SavedSegment {
            extent: self.extent,
            offset_entries: self.offsets.len(),
            time_entries: self.times.len(),
        })
    }

    /// The files that exist.
    pub fn files(&self) -> impl Iterator<Item = Arc<PooledFile>> {
        let offsets = self.offsets.has_file().then(|| self.offsets.file());
        let times = self.times.has_file().then(|| self.times.file());
        [Some(&self.file), offsets, times]
            .into_iter()
            .flatten()
            .cloned()
    }

    pub fn has_whole_indexes(&self) -> Result<bool, StorageError> {
        Ok(self.offsets.is_whole()? && self.times.is_whole()?)
    }

    /// Builds the indexes anew from the file. If that is damaged, they stay empty.
    pub fn reindex(&mut self, index_interval: u64) -> Result<(), StorageError> {
        self.offsets.truncate(0);
        self.times.truncate(0);
        self.extent.indexed_position = 0;
        self.extent.indexed_timestamp = NO_TIMESTAMP;

        let mut rebuilt = Self {
            extent: SavedSegment::empty(self.extent.base).extent,
            ..self.clone()
        };
        let mut scanner = self.scan(SCAN_WINDOW);
        while let Some(header) = scanner.peek()? {
            scanner.take(&header)?;
            rebuilt.observe(&header, index_interval);
        }
        *self = rebuilt;
        Ok(())
    }

    /// Cuts the index files to the entries that are known.
    pub fn shrink_indexes(&self) -> Result<(), StorageError> {
        self.offsets.shrink_file()?;
        self.times.shrink_file()
    }

    /// Durably cuts the segment's file to its extent.
    pub fn cut_file(&self) -> Result<(), StorageError> {
        self.file.shrink(self.extent.size)?;
        self.file.sync()
    }

    pub fn remove_files(&self) -> Result<(), StorageError> {
        self.offsets.file().remove()?;
        self.times.file().remove()?;
        self.file.remove()
    }

    pub fn scan(&self, window: usize) -> Scanner {
        Scanner::new(
            self.file.clone(),
            0..self.extent.size,
            self.extent.base,
            window,
        )
    }

    /// A scanner at the batch that holds `offset`, or at the end.
    pub fn seek(&self, offset: Offset) -> Result<Scanner, StorageError> {
        let mut scanner = self.scan_from_index(offset)?;
        while scanner.offset() < offset
            && let Some(header) = scanner.peek()?
            && header.end_offset() <= offset
        {
            scanner.skip(&header);
        }
        Ok(scanner)
    }

    /// The index has no checksum, so an entry counts only if the batch agrees with it.
    /// Without one the scan starts at the beginning.
    fn scan_from_index(&self, offset: Offset) -> Result<Scanner, StorageError> {
        let (_, entry) = self
            .offsets
            .search(|entry| self.offset_in(entry) <= offset)
            .unwrap_or_default();
        if let Some(entry) = entry {
            let position = u64::from((&entry[4..]).get_u32());
            if let Ok(header) = BatchHeader::parse(&self.file.read_at(position, HEADER_BYTES)?)
                && header.end_offset() == self.offset_in(&entry) + 1
                && position < self.extent.size
            {
                let bytes = position..self.extent.size;
                return Ok(Scanner::new(
                    self.file.clone(),
                    bytes,
                    header.base_offset,
                    SEEK_WINDOW,
                ));
            }
        }
        Ok(self.scan(SEEK_WINDOW))
    }

    /// A scanner at or before the first batch with a timestamp of at least `timestamp`.
    pub fn seek_time(&self, timestamp: i64) -> Result<Scanner, StorageError> {
        let (_, entry) = self
            .times
            .search(|entry| (&entry[..]).get_i64() < timestamp)
            .unwrap_or_default();
        // As above, an entry counts only if it names the batch that has its timestamp.
        if let Some(entry) = entry {
            let mut scanner = self.seek(self.offset_in(&entry[8..]))?;
            let found = scanner.peek()?.map(|header| header.max_timestamp);
            if found == Some((&entry[..]).get_i64()) {
                return Ok(scanner);
            }
        }
        Ok(self.scan(SEEK_WINDOW))
    }

    fn offset_in(&self, mut field: &[u8]) -> Offset {
        self.extent.base + i64::from(field.get_i32())
    }

    /// Forgets the batch that holds `offset` and all after it. The files stay as they are.
    pub fn truncate(&mut self, offset: Offset) -> Result<(), StorageError> {
        let end = self.seek(offset)?.offset();
        let (offset_entries, last_offset) =
            self.offsets.search(|entry| self.offset_in(entry) < end)?;
        let (time_entries, last_time) = self
            .times
            .search(|entry| self.offset_in(&entry[8..]) < end)?;

        // The time index is exact as of the last offset entry, so only the batches from
        // there on are read.
        let mut extent = SavedSegment::empty(self.extent.base).extent;
        let resume_at = last_offset.map_or(extent.base, |entry| self.offset_in(&entry));
        let mut scanner = self.seek(resume_at)?;
        extent.size = scanner.position();
        extent.indexed_position = extent.size;
        if let Some(entry) = last_time {
            extent.max_timestamp = (&entry[..]).get_i64();
            extent.indexed_timestamp = extent.max_timestamp;
            extent.max_timestamp_offset = self.offset_in(&entry[8..]);
        }
        while scanner.offset() < end
            && let Some(header) = scanner.peek()?
        {
            extent.grow(&header);
            scanner.skip(&header);
        }

        self.extent = extent;
        self.offsets.truncate(offset_entries);
        self.times.truncate(time_entries);
        Ok(())
    }
}

impl Extent {
    fn grow(&mut self, header: &BatchHeader) {
        self.size += header.size as u64;
        self.end = header.end_offset();
        if header.max_timestamp > self.max_timestamp {
            self.max_timestamp = header.max_timestamp;
            self.max_timestamp_offset = self.end + -1;
        }
    }
}
