//! A replica's log as its files show it, read without the product's storage code.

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

        let pairs = self.segments.iter().zip(&files);
        let kept = pairs
            .take_while(|(known, (_, status))| known.is_prefix_of(status))
            .count();
        if let Some(first_changed) = self.segments.get(kept) {
            self.batches.truncate(first_changed.first_batch);
            self.matched = self.matched.min(self.batches.len());
            self.attributed = self.attributed.min(self.batches.len());
            self.segments.truncate(kept);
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

impl Segment {
    fn is_prefix_of(&self, file: &FileStatus) -> bool {
        (self.status.id, self.status.rewrites) == (file.id, file.rewrites)
    }
}

fn is_segment(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "log")
}
