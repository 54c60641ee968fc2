//! Maps the stretches of a log that damage has made unreadable.

use std::ops::Range;
use std::path::PathBuf;

use highwater_protocol::Offset;
use highwater_protocol::batch::BatchHeader;

use super::Log;
use super::read::View;
use crate::StorageError;
use crate::files::{SCAN_WINDOW, SEEK_WINDOW};
use crate::scanner::Scanner;
use crate::segment::BatchPosition;

/// Consecutive batches of one segment that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hole {
    pub offsets: Range<Offset>,
    /// Where they are in the segment's file.
    pub bytes: Range<u64>,
    /// The latest timestamps of the sound batches on either side, if the segment has those.
    pub time_before_ms: Option<i64>,
    pub time_after_ms: Option<i64>,
}

/// A damaged segment as it stood. Its methods block.
pub struct DamagedSegment(View);

impl Log {
    pub fn damaged_segment(&self, base: Offset) -> Option<DamagedSegment> {
        let segment = &self.segments[self.segment_of(base)];
        (segment.extent.base == base).then(|| DamagedSegment(self.view(segment)))
    }
}

impl DamagedSegment {
    /// Reads the whole segment. `None` if the log changed under it.
    pub fn holes(&self) -> Result<Option<Vec<Hole>>, StorageError> {
        self.0.confirm(self.find_holes())
    }

    fn find_holes(&self) -> Result<Vec<Hole>, StorageError> {
        let (segment, extent) = (&self.0.segment, self.0.segment.extent);
        let mut holes: Vec<Hole> = Vec::new();
        let mut time_before_ms = None;
        let mut scanner = self.scan_at((0, extent.base), SCAN_WINDOW);
        while scanner.position() < extent.size {
            let place @ (position, base) = (scanner.position(), scanner.offset());
            let mut sound = take_sound(&mut scanner)?;
            if sound.is_none() {
                // A read error blames the whole window, so the batch is tried by itself.
                scanner = self.scan_at(place, 0);
                sound = take_sound(&mut scanner)?;
                scanner.set_window(SCAN_WINDOW);
            }
            let open = holes.last_mut().filter(|hole| hole.bytes.end == position);
            if let Some(header) = sound {
                time_before_ms = Some(header.max_timestamp).filter(|&time| time >= 0);
                if let Some(hole) = open {
                    hole.time_after_ms = time_before_ms;
                }
                continue;
            }

            let next = segment.next_findable(place)?;
            let next @ (end_position, end) = next.unwrap_or((extent.size, extent.end));
            match open {
                Some(hole) => (hole.offsets.end, hole.bytes.end) = (end, end_position),
                None => holes.push(Hole {
                    offsets: base..end,
                    bytes: position..end_position,
                    time_before_ms,
                    time_after_ms: None,
                }),
            }
            scanner = self.scan_at(next, SEEK_WINDOW);
        }
        Ok(holes)
    }

    fn scan_at(&self, place: BatchPosition, window: usize) -> Scanner {
        let View {
            segment, epochs, ..
        } = &self.0;
        segment.scan_at(place, window).expecting(epochs)
    }

    /// Copies what can be read of a hole's bytes to a file beside the segment. `None` if
    /// there is nothing to copy.
    pub fn keep_aside(&self, hole: &Hole) -> Result<Option<PathBuf>, StorageError> {
        let (storage, file) = (&self.0.shared.storage, &self.0.segment.file);
        let bytes = hole.bytes.start..hole.bytes.end.min(file.size()?.unwrap_or(0));
        if bytes.is_empty() || !self.0.is_current() {
            return Ok(None);
        }
        match storage.copy_aside(file, bytes) {
            Err(error) if error.is_damage() && error.concerns(file.path()) => Ok(None),
            copied => copied.map(Some),
        }
    }
}

/// `None` if the next batch is damaged.
fn take_sound(scanner: &mut Scanner) -> Result<Option<BatchHeader>, StorageError> {
    let mut take = || match scanner.peek()? {
        Some(header) => scanner.take(&header).map(|_| Some(header)),
        None => Ok(None),
    };
    match take() {
        Err(error) if error.is_damage() => Ok(None),
        taken => taken,
    }
}
