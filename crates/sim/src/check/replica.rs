//! A replica's log as its files show it, read without the product's storage code.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use highwater_protocol::batch::{self, Batch, BatchHeader, HEADER_BYTES, INFLATED_BYTES_MAX};
use highwater_protocol::{Offset, TopicId};

use crate::world::{FileStatus, SimDisk};

/// Names the topic, without which the segments beside it are no one's.
const OWNER_FILE: &str = "partition.metadata";

/// One whole batch, from a disk or from a response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredBatch {
    pub header: BatchHeader,
    bytes: Bytes,
}

impl StoredBatch {
    /// The batches at the start of `bytes`, up to the first that is cut or corrupt.
    pub fn parse_all(bytes: &Bytes) -> impl Iterator<Item = Self> {
        let whole = batch::batches(bytes).map_while(Result::ok);
        whole
            .take_while(|batch| batch.verify().is_ok())
            .map(|batch| Self {
                header: batch.header,
                bytes: bytes.slice_ref(batch.bytes),
            })
    }

    /// The records' values, as text.
    pub fn values(&self) -> Vec<String> {
        let batch = Batch {
            header: self.header,
            bytes: &self.bytes,
        };
        let records = batch
            .records(INFLATED_BYTES_MAX)
            .expect("the batch was verified");
        let values = records
            .iter()
            .map_while(Result::ok)
            .map(|record| record.value.unwrap_or_default());
        values
            .map(|value| String::from_utf8_lossy(value).into_owned())
            .collect()
    }

    /// The part that no broker may alter.
    pub(super) fn records(&self) -> &[u8] {
        &self.bytes[HEADER_BYTES..]
    }
}

impl std::fmt::Display for StoredBatch {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (offset, epoch) = (self.header.base_offset, self.header.leader_epoch);
        write!(
            formatter,
            "{:?} at offset {offset} in epoch {epoch}",
            self.values()
        )
    }
}

/// The batch that starts at `offset`.
pub(super) fn batch_at(log: &[StoredBatch], offset: Offset) -> Option<&StoredBatch> {
    let found = log.binary_search_by_key(&offset, |batch| batch.header.base_offset);
    found.ok().map(|index| &log[index])
}

pub(super) fn end_of(log: &[StoredBatch]) -> Offset {
    log.last()
        .map_or(Offset(0), |batch| batch.header.end_offset())
}

struct Segment {
    path: PathBuf,
    status: FileStatus,
    parsed_bytes: u64,
    /// How many batches the segments before it hold.
    first_batch: usize,
}

/// Follows one replica's files, and reads only what has changed.
pub(crate) struct Replica {
    disk: SimDisk,
    directory: PathBuf,
    topic: TopicId,
    segments: Vec<Segment>,
    /// Consecutive from offset 0. Whatever lies beyond a gap is left out.
    pub batches: Vec<StoredBatch>,
    /// How many of `batches` are known to match the committed log.
    pub(super) matched: usize,
    /// How many of `batches` have been compared with what others hold in their epochs.
    pub(super) attributed: usize,
    /// What the segments that were damaged on purpose held before. The broker must treat
    /// them as still that long, and so does the checker.
    scars: BTreeMap<PathBuf, Bytes>,
}

impl Replica {
    pub fn new(disk: SimDisk, directory: PathBuf, topic: TopicId) -> Self {
        Self {
            disk,
            directory,
            topic,
            segments: Vec::new(),
            batches: Vec::new(),
            matched: 0,
            attributed: 0,
            scars: BTreeMap::new(),
        }
    }

    /// Whether losing `path` costs this replica records.
    pub(super) fn depends_on(&self, path: &Path) -> bool {
        let is_vital = is_segment(path) || path.ends_with(OWNER_FILE);
        self.directory.starts_with(path) || (path.starts_with(&self.directory) && is_vital)
    }

    pub fn refresh(&mut self) {
        let mut files = self.disk.files(&self.directory);
        let owner = self.disk.read_from(self.directory.join(OWNER_FILE), 0);
        let is_ours = owner.is_some_and(|text| text.ends_with(self.topic.to_string().as_bytes()));
        files.retain(|(path, _)| is_ours && is_segment(path));

        // A scarred segment never changes, whatever becomes of its file.
        for known in self
            .segments
            .iter()
            .filter(|known| self.scars.contains_key(&known.path))
        {
            files.retain(|(path, _)| *path != known.path);
            files.push((known.path.clone(), known.status));
        }
        files.sort_by(|(a, _), (b, _)| a.cmp(b));

        let pairs = self.segments.iter().zip(&files);
        let kept = pairs
            .take_while(|(known, (_, status))| known.is_prefix_of(status))
            .count();
        if let Some(first_changed) = self.segments.get(kept) {
            self.batches.truncate(first_changed.first_batch);
            self.matched = self.matched.min(self.batches.len());
            self.attributed = self.attributed.min(self.batches.len());
            self.segments.truncate(kept);
            self.scars
                .retain(|path, _| self.segments.iter().any(|known| known.path == *path));
        }

        self.read_appended();
        for (path, status) in files.into_iter().skip(kept) {
            let base = path
                .file_stem()
                .and_then(|stem| stem.to_str()?.parse().ok());
            if base != Some(end_of(&self.batches).0) {
                break;
            }
            let first_batch = self.batches.len();
            self.segments.push(Segment {
                path,
                status,
                parsed_bytes: 0,
                first_batch,
            });
            self.read_appended();
        }
    }

    /// A cheap look at the last known segment only.
    pub(super) fn read_appended(&mut self) {
        let Some(segment) = self.segments.last_mut() else {
            return;
        };
        let status = self.disk.status(&segment.path);
        if !status.is_some_and(|status| {
            segment.is_prefix_of(&status) && status.size > segment.parsed_bytes
        }) {
            return;
        }
        let bytes = self.disk.read_from(&segment.path, segment.parsed_bytes);
        for batch in StoredBatch::parse_all(&bytes.unwrap_or_default().into()) {
            if batch.header.base_offset != end_of(&self.batches) {
                break;
            }
            segment.parsed_bytes += batch.header.size as u64;
            self.batches.push(batch);
        }
    }
}

/// What can befall a segment that is synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    FlipBit,
    CutSegment,
    RemoveSegment,
}

impl Replica {
    /// Damages the batch at `offset`, if its whole segment is committed and the broker
    /// knows it to be synced. `random` picks the bit or the byte.
    pub(super) fn damage(&mut self, offset: Offset, damage: Damage, random: u64) -> Option<()> {
        self.refresh();
        let index = self
            .batches
            .partition_point(|batch| batch.header.end_offset() <= offset);
        let next = self
            .segments
            .partition_point(|segment| segment.first_batch <= index);
        let (segment, end) = (
            self.segments.get(next.checked_sub(1)?)?,
            self.segments.get(next)?.first_batch,
        );
        if end > self.matched || next >= self.segments_in_state()? {
            return None;
        }

        let content: Vec<_> = self.batches[segment.first_batch..end]
            .iter()
            .map(|batch| batch.bytes.clone())
            .collect();
        let position: usize = content[..index - segment.first_batch]
            .iter()
            .map(Bytes::len)
            .sum();
        let bit = position as u64 * 8 + random % (self.batches[index].header.size as u64 * 8);
        match damage {
            Damage::FlipBit => self.disk.flip_bit(&segment.path, bit),
            Damage::CutSegment => self.disk.cut_file(&segment.path, bit / 8),
            Damage::RemoveSegment => self.disk.remove_file(&segment.path),
        }
        .ok()?;
        self.scars
            .insert(segment.path.clone(), content.concat().into());
        Some(())
    }

    /// The count with which `log.state` begins, after its magic and version.
    fn segments_in_state(&self) -> Option<usize> {
        let state = self.disk.read_from(self.directory.join("log.state"), 6)?;
        postcard::from_bytes(&state).ok()
    }

    /// The batches that its files should hold, and do not.
    pub(super) fn unrepaired(&self) -> Vec<StoredBatch> {
        let mut lacking = Vec::new();
        for (path, content) in &self.scars {
            let found = self.disk.read_from(path, 0).unwrap_or_default();
            let mut position = 0;
            for batch in StoredBatch::parse_all(content) {
                let place = position..position + batch.header.size;
                position = place.end;
                if found.get(place) != Some(&batch.bytes) {
                    lacking.push(batch);
                }
            }
        }
        lacking
    }

    /// Undoes the damage from outside.
    pub(super) fn restore(&mut self) {
        for (path, content) in &self.scars {
            let _ = self.disk.restore_file(path, content);
        }
    }

    pub(super) fn forget_scars(&mut self) {
        self.scars.clear();
    }
}

impl Segment {
    fn is_prefix_of(&self, file: &FileStatus) -> bool {
        (self.status.id, self.status.rewrites) == (file.id, file.rewrites)
    }
}

fn is_segment(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "log")
}
