//! The one file in which a controller keeps everything.
//!
//! Identity, vote, entries and snapshot share a file, so they reach the disk in order and
//! none can be lost without the others. The file is two slots and then records, each a
//! big-endian u32 length and a sealed value. It is replaced whole at each snapshot.
//!
//! A slot holds a mark: how much of the file has been synced. Records are synced, then
//! marked, and only then acknowledged. So what is unreadable before the mark is damage,
//! and what is unreadable after it is a torn tail that nobody relied on. Marks take the
//! slots in turn, because writing one can tear as well.
//!
//! Zeros follow the records, and new records overwrite them. So the quorum goes on working
//! on a disk that brokers have filled, and can commit the deletions that make room.
//!
//! Every call here blocks.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_host::{Disk, DiskLock, File};
use highwater_metadata::{FeatureLevel, Record};
use highwater_protocol::sealed::{Sealed, UnsealError, seal, unseal};
use serde::{Deserialize, Serialize};

use crate::quorum::QuorumError;
use crate::quorum::format::{Checkpoint, Entry, LogId, Payload, Vote};
use crate::quorum::types::{BootstrapRecord, ReplicaKey};

pub(crate) const FILE_NAME: &str = "quorum.log";
const TEMPORARY_NAME: &str = "quorum.log.tmp";
const LOCK_NAME: &str = ".lock";
const SLOT_BYTES: usize = 512;
pub(crate) const RECORDS_AT: usize = 2 * SLOT_BYTES;

/// Spare room grows with the metadata, as the largest changes do, up to this much more.
const SPARE_GROWTH_MAX: u64 = 64 << 20;

/// Stored by position. Add a variant at the end, and never change one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum JournalRecord {
    /// The first record of every file.
    Owner(ReplicaKey),
    Bootstrap(BootstrapRecord),
    Vote(Vote),
    Checkpoint(Checkpoint),
    Entry(Entry),
    /// Drops the entries from this index on.
    Truncate(u64),
    /// Lets a restart apply entries without waiting for a leader. It may be lost.
    Committed(Option<LogId>),
}

/// A record's version is one more than the feature level of the metadata in it. So a release
/// that is too old for that refuses the version, and does not take the record for damage.
impl Sealed for JournalRecord {
    const MAGIC: [u8; 4] = *b"HWQR";
    const VERSION: u16 = 1 + FeatureLevel::NEWEST.0 as u16;
    const OLDEST_VERSION: u16 = 1;

    fn version(&self) -> u16 {
        let records = match self {
            Self::Checkpoint(checkpoint) => &checkpoint.metadata.records[..],
            Self::Entry(Entry {
                payload: Payload::Change(change),
                ..
            }) => &change.records,
            _ => &[],
        };
        let level = records.iter().map(Record::level).max();
        1 + u16::from(level.unwrap_or_default().0)
    }
}

#[derive(Serialize, Deserialize)]
struct Mark {
    synced_bytes: u64,
}

impl Sealed for Mark {
    const MAGIC: [u8; 4] = *b"HWQM";
    const VERSION: u16 = 1;
}

#[derive(Debug)]
pub(crate) enum WriteError {
    /// No sync has failed, so the same call may be made again.
    Full(QuorumError),
    Fatal(QuorumError),
}

impl From<QuorumError> for WriteError {
    fn from(error: QuorumError) -> Self {
        Self::Fatal(error)
    }
}

impl From<WriteError> for QuorumError {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Full(error) | WriteError::Fatal(error) => error,
        }
    }
}

pub(crate) struct Journal {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    path: PathBuf,
    file: Arc<dyn File>,
    end: u64,
    /// The file's size. From `end` to here it is zeros.
    size: u64,
    spare_min: u64,
    next_slot: usize,
    _lock: DiskLock,
}

impl Journal {
    /// Locks the directory and returns its records, all of which are durable by then.
    /// A blank directory becomes that of `newcomer`.
    pub fn open(
        disk: Arc<dyn Disk>,
        directory: &Path,
        newcomer: ReplicaKey,
    ) -> Result<(Self, Vec<JournalRecord>), QuorumError> {
        disk.ensure_directory(directory)
            .map_err(QuorumError::disk("create the directory", directory))?;
        let lock = lock(&*disk, directory)?;

        let path = directory.join(FILE_NAME);
        let file = match disk.open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                write_file(&*disk, directory, &[JournalRecord::Owner(newcomer)], 0)?.0
            }
            opened => opened.map_err(QuorumError::disk("open", &path))?,
        };
        let bytes = file.size().and_then(|size| file.read_at(0, size as usize));
        let bytes = bytes.map_err(QuorumError::disk("read", &path))?;
        let scan = scan(&bytes, directory)?;

        let mut journal = Self {
            disk,
            directory: directory.to_owned(),
            path,
            file,
            end: scan.marked as u64,
            size: bytes.len() as u64,
            spare_min: 0,
            next_slot: scan.next_slot,
            _lock: lock,
        };
        // A killed process leaves names and bytes that can be read but are not durable.
        // The bytes are written again, as the last sync of them may have failed.
        sync_directory(&*journal.disk, directory)?;
        if let Some(last_torn) = bytes[scan.end..].iter().rposition(|&byte| byte != 0) {
            let zeros = vec![0; last_torn + 1];
            let erased = journal.file.write_at(scan.end as u64, &zeros);
            // A file system that copies on write may have no room even for that.
            if erased.is_err() {
                let cut = journal.file.truncate(scan.end as u64);
                cut.map_err(QuorumError::disk("truncate", &journal.path))?;
                journal.size = scan.end as u64;
            }
        }
        journal.append_bytes(&bytes[scan.marked..scan.end], true)?;
        Ok((journal, scan.records))
    }

    /// Returns the directory's records, if it has a journal, and changes nothing.
    pub fn read(
        disk: &(dyn Disk + 'static),
        directory: &Path,
    ) -> Result<Option<Vec<JournalRecord>>, QuorumError> {
        let has_lock_file = disk.open(&directory.join(LOCK_NAME)).is_ok();
        let _lock = has_lock_file.then(|| lock(disk, directory)).transpose()?;
        let path = directory.join(FILE_NAME);
        let bytes = disk.read(&path).map_err(QuorumError::disk("read", &path))?;
        (bytes.map(|bytes| Ok(scan(&bytes, directory)?.records))).transpose()
    }

    /// From the next write on, holds about this much space, or more, for later records.
    pub fn keep_spare(&mut self, bytes: u64) {
        self.spare_min = bytes;
    }

    /// Adds records, durably unless all of them may be lost.
    pub fn append(&mut self, records: &[JournalRecord]) -> Result<(), WriteError> {
        let mut bytes = Vec::new();
        records.iter().for_each(|record| put(&mut bytes, record));
        let may_be_lost = |record| matches!(record, &JournalRecord::Committed(_));
        self.append_bytes(&bytes, !records.iter().all(may_be_lost))
    }

    /// Durably replaces every record. A crash leaves the old ones or the new.
    pub fn replace(&mut self, records: &[JournalRecord]) -> Result<(), WriteError> {
        (self.file, self.end) = write_file(&*self.disk, &self.directory, records, self.spare_min)?;
        self.size = self.end + spare_after(self.end, self.spare_min);
        Ok(())
    }

    fn append_bytes(&mut self, bytes: &[u8], must_sync: bool) -> Result<(), WriteError> {
        let end = self.end + bytes.len() as u64;
        written(self.file.write_at(self.end, bytes), &self.path)?;
        self.size = self.size.max(end);
        if must_sync {
            self.top_up(end)?;
            sync(&*self.file, &self.path)?;
            let position = (self.next_slot * SLOT_BYTES) as u64;
            written(self.file.write_at(position, &slot(end)), &self.path)?;
            sync(&*self.file, &self.path)?;
            self.next_slot = 1 - self.next_slot;
        }
        self.end = end;
        Ok(())
    }

    /// Renews the spare room once half of it is used, as far as the disk has space.
    fn top_up(&mut self, end: u64) -> Result<(), QuorumError> {
        let spare = spare_after(end, self.spare_min);
        if self.size >= end + spare / 2 {
            return Ok(());
        }
        let zeros = vec![0; (end + spare - self.size) as usize];
        match written(self.file.write_at(self.size, &zeros), &self.path) {
            Ok(()) | Err(WriteError::Full(_)) => {}
            Err(WriteError::Fatal(error)) => return Err(error),
        }
        self.size = (self.file.size()).map_err(QuorumError::disk("read", &self.path))?;
        Ok(())
    }
}

fn spare_after(end: u64, spare_min: u64) -> u64 {
    match spare_min {
        0 => 0,
        _ => spare_min + (2 * end).min(SPARE_GROWTH_MAX),
    }
}

pub(super) fn lock(disk: &dyn Disk, directory: &Path) -> Result<DiskLock, QuorumError> {
    disk.lock(&directory.join(LOCK_NAME)).map_err(|error| {
        if error.kind() == io::ErrorKind::WouldBlock {
            return QuorumError::Locked(directory.to_owned());
        }
        QuorumError::disk("lock the directory", directory)(error)
    })
}

/// The new file takes the old one's place only together with its spare room.
pub(super) fn write_file(
    disk: &dyn Disk,
    directory: &Path,
    records: &[JournalRecord],
    spare_min: u64,
) -> Result<(Arc<dyn File>, u64), WriteError> {
    let mut bytes = vec![0; RECORDS_AT];
    records.iter().for_each(|record| put(&mut bytes, record));
    let end = bytes.len() as u64;
    bytes[..RECORDS_AT].copy_from_slice(&slot(end).repeat(2));
    let zeros = vec![0; spare_after(end, spare_min) as usize];

    let (temporary, path) = (directory.join(TEMPORARY_NAME), directory.join(FILE_NAME));
    let write = || {
        let file = written(disk.create(&temporary), &temporary)?;
        written(file.write_at(0, &bytes), &temporary)?;
        written(file.write_at(end, &zeros), &temporary)?;
        sync(&*file, &temporary)?;
        written(disk.rename(&temporary, &path), &path)?;
        Ok::<_, WriteError>(file)
    };
    let file = write().inspect_err(|_| drop(disk.remove_file(&temporary)))?;
    sync_directory(disk, directory)?;
    Ok((file, end))
}

fn written<T>(result: io::Result<T>, path: &Path) -> Result<T, WriteError> {
    result.map_err(|cause| {
        let class = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => WriteError::Full,
            _ => WriteError::Fatal,
        };
        class(QuorumError::disk("write", path)(cause))
    })
}

fn sync(file: &dyn File, path: &Path) -> Result<(), QuorumError> {
    file.sync().map_err(QuorumError::disk("sync", path))
}

fn sync_directory(disk: &dyn Disk, path: &Path) -> Result<(), QuorumError> {
    disk.sync_directory(path)
        .map_err(QuorumError::disk("sync", path))
}

fn slot(synced_bytes: u64) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(SLOT_BYTES);
    put(&mut bytes, &Mark { synced_bytes });
    bytes.resize(SLOT_BYTES, 0);
    bytes
}

fn put(bytes: &mut Vec<u8>, value: &impl Sealed) {
    let sealed = seal(value);
    let length = u32::try_from(sealed.len()).expect("metadata stays far below 4 GiB");
    bytes.extend(length.to_be_bytes());
    bytes.extend(sealed);
}

/// Reads the value at `position`, and where it ends.
fn get<T: Sealed>(bytes: &[u8], position: usize) -> Result<(T, usize), UnsealError> {
    let framed = bytes.get(position..).and_then(<[u8]>::split_first_chunk);
    let (length, rest) = framed.ok_or(UnsealError::Damaged)?;
    let sealed = rest.get(..u32::from_be_bytes(*length) as usize);
    let sealed = sealed.ok_or(UnsealError::Damaged)?;
    Ok((unseal(sealed)?, position + length.len() + sealed.len()))
}

struct Scan {
    records: Vec<JournalRecord>,
    marked: usize,
    /// Where the last whole record ends.
    end: usize,
    next_slot: usize,
}

fn scan(bytes: &[u8], directory: &Path) -> Result<Scan, QuorumError> {
    let damaged = |cause: String| {
        let directory = directory.to_owned();
        QuorumError::Damaged { directory, cause }
    };
    let unknown = |version| {
        let directory = directory.to_owned();
        QuorumError::Version { directory, version }
    };

    let mark = |slot: usize| match get::<Mark>(bytes, slot * SLOT_BYTES) {
        Ok((mark, _)) => Ok(usize::try_from(mark.synced_bytes).ok()),
        Err(UnsealError::Version(version)) => Err(unknown(version)),
        Err(UnsealError::Damaged | UnsealError::Foreign) => Ok(None),
    };
    let (first, second) = (mark(0)?, mark(1)?);
    let marked = first.max(second).filter(|&marked| marked > RECORDS_AT);
    let marked = marked.ok_or_else(|| damaged("its header is unreadable".into()))?;

    let (mut records, mut end) = (Vec::new(), RECORDS_AT);
    loop {
        match get(bytes, end) {
            Ok((record, next)) => {
                records.push(record);
                end = next;
            }
            Err(UnsealError::Version(version)) => {
                let level = u8::try_from(version.saturating_sub(1)).map(FeatureLevel);
                let too_old = level.ok().and_then(|level| level.check_supported().err());
                return Err(too_old.map_or_else(|| unknown(version), QuorumError::TooOld));
            }
            Err(UnsealError::Damaged) if end >= marked => break,
            Err(UnsealError::Damaged | UnsealError::Foreign) => {
                let cause = format!("{marked} bytes were synced, and only {end} can be read");
                return Err(damaged(cause));
            }
        }
    }
    Ok(Scan {
        records,
        marked,
        end,
        next_slot: usize::from(second < first),
    })
}
