//! Repairs a damaged segment by writing it anew, from its own sound batches and peers'.
//!
//! Each replica compacts and deletes on its own, so a peer's batches may not fit in place,
//! and it may lack those before the log's start. Batches still begin and end where the
//! producers' did, and only an empty one can span several of those.

use std::ops::Range;

use bytes::Bytes;
use highwater_protocol::Offset;
use highwater_protocol::batch::{Batch, Producer, batches};

use super::read::View;
use super::{Log, Replacement};
use crate::StorageError;
use crate::files::SCAN_WINDOW;

pub enum RebuildStep {
    Working,
    /// The batch that holds this offset must come from a peer.
    Wants(Offset),
    /// Commit and install this.
    Segment(Box<Replacement>),
}

/// Its methods block.
pub struct SegmentRebuild {
    view: View,
    start: Offset,
    /// Up to here no records are sought.
    given_up_until: Offset,
    /// The offsets that it may do without, though they are not deleted.
    may_lose: Vec<Range<Offset>>,
    /// Those of them that it is about to leave empty.
    losing: Option<Range<Offset>>,
    lost_producer: Option<Producer>,
    index_interval: u64,
    replacement: Option<Box<Replacement>>,
}

impl Log {
    /// Plans the rebuild of the segment at `base`. `None` until it is closed and synced,
    /// which this call sets going.
    pub fn plan_rebuild(&mut self, base: Offset) -> Result<Option<SegmentRebuild>, StorageError> {
        let number = self.segment_of(base);
        let extent = self.segments[number].extent;
        if extent.base != base || extent.size == 0 {
            return Ok(None);
        }
        if number == self.segments.len() - 1 {
            self.roll()?;
        }
        Ok((extent.end <= self.synced_end()).then(|| SegmentRebuild {
            view: self.view(&self.segments[number]),
            start: self.start.min(extent.end),
            given_up_until: base,
            may_lose: Vec::new(),
            losing: None,
            lost_producer: self.producers.any_of_them(),
            index_interval: self.settings.index_interval_bytes,
            replacement: None,
        }))
    }
}

impl SegmentRebuild {
    /// Takes in those of `offered` that come next, or else a window of the segment's own.
    /// `None` if the log changed under it.
    pub fn step(&mut self, offered: &[u8]) -> Result<Option<RebuildStep>, StorageError> {
        if self.replacement.is_none() {
            let (view, old) = (&self.view, vec![self.view.segment.clone()]);
            let begun =
                Replacement::begin(&view.shared, view.generation, old, self.index_interval)?;
            self.replacement = begun.map(|begun| Box::new(begun.with_need_for_cleaning()));
        }
        let Some(replacement) = self.replacement.as_mut().filter(|_| self.view.is_current()) else {
            return Ok(None);
        };
        let (view, next) = (&self.view, replacement.end());
        if next == view.segment.extent.end {
            replacement.finish()?;
            return Ok(self.replacement.take().map(RebuildStep::Segment));
        }

        let wanted = next.max(self.given_up_until);
        if let Some(lost) = self.losing.take() {
            let end = lost.end.min(view.segment.extent.end);
            skip_to(view, replacement, end, self.lost_producer)?;
        } else if wanted == view.segment.extent.end {
            skip_to(view, replacement, wanted, None)?;
        } else {
            take_in(view, replacement, offered, wanted)?;
            if replacement.end() == next {
                take_in(
                    view,
                    replacement,
                    &read_own(view, wanted).unwrap_or_default(),
                    wanted,
                )?;
            }
        }
        Ok(Some(if replacement.end() == next {
            RebuildStep::Wants(wanted)
        } else {
            RebuildStep::Working
        }))
    }

    /// Call when no peer has what it wants. Returns whether it can go on regardless,
    /// because those records are deleted or their loss is allowed.
    pub fn do_without(&mut self, wanted: Offset) -> bool {
        self.given_up_until = self.start;
        let mut allowed = self.may_lose.iter();
        self.losing = allowed.find(|lost| lost.contains(&wanted)).cloned();
        wanted < self.start || self.losing.is_some()
    }

    /// Lets it leave these offsets empty, if no peer has them when it gets there.
    pub fn allow_loss(&mut self, offsets: Vec<Range<Offset>>) {
        self.may_lose = offsets;
    }

    /// Call when it is given up.
    pub fn abandon(&self) {
        self.replacement
            .iter()
            .for_each(|replacement| replacement.abandon());
    }
}

fn read_own(view: &View, offset: Offset) -> Option<Bytes> {
    let run = view.scan_from(offset, |mut scanner| {
        let Some(first) = scanner.peek()? else {
            return Ok(Bytes::new());
        };
        scanner.set_window(SCAN_WINDOW);
        scanner.take_run(&first, view.segment.extent.end)
    });
    run.ok()
}

/// Adds the sound batches of this log's history, from the one that holds `wanted` on.
fn take_in(
    view: &View,
    replacement: &mut Replacement,
    records: &[u8],
    mut wanted: Offset,
) -> Result<(), StorageError> {
    let segment_end = view.segment.extent.end;
    for batch @ Batch { header, bytes } in batches(records).map_while(Result::ok) {
        let (base, end) = (header.base_offset, header.end_offset().min(segment_end));
        let is_inside = base >= replacement.end() && header.end_offset() <= segment_end;
        let belongs = (base..end).contains(&wanted)
            && (is_inside || header.record_count == 0)
            && view.epochs.at(wanted) == Some(header.leader_epoch)
            && view
                .epochs
                .next_start(wanted)
                .is_none_or(|next| end <= next)
            && batch.verify().is_ok();
        if !belongs {
            break;
        }
        skip_to(view, replacement, base, None)?;
        if is_inside {
            replacement.push(bytes)?;
        } else {
            replacement.skip_to(end, header.leader_epoch, header.producer)?;
        }
        wanted = end;
    }
    Ok(())
}

/// Leaves no records before `end`, and every epoch as it was.
fn skip_to(
    view: &View,
    replacement: &mut Replacement,
    end: Offset,
    producer: Option<Producer>,
) -> Result<(), StorageError> {
    while replacement.end() < end {
        let next = replacement.end();
        let until = view
            .epochs
            .next_start(next)
            .map_or(end, |start| start.min(end));
        replacement.skip_to(until, view.epochs.at(next).unwrap_or_default(), producer)?;
    }
    Ok(())
}
