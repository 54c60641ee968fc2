//! Decides whether the source's log continues a copy, and what to append for its batches.
//!
//! Nothing here performs I/O or reads a clock.

use std::collections::BTreeSet;

use highwater_metadata::link::Stop;
use highwater_protocol::batch::{Batch, BatchError, Producer, batches, empty_batch};
use highwater_protocol::{EpochEnd, LeaderEpoch, Offset};

/// An empty batch stands for at most so many offsets.
const FILLER_OFFSETS_MAX: i64 = (1 << 31) - 1;

/// Each filler takes a segment until it is deleted.
const GAP_MAX: i64 = 1 << 44;

/// Under a shorter `delete.retention.ms`, no consumer can count on seeing a tombstone either.
const TOMBSTONE_TIME_MIN_MS: i64 = 5 * 60 * 1000;

/// Checks a new leader of the source, given where it ends the epoch of the copy's latest batch.
/// Two logs that both have that epoch agree up to where the shorter one ends it.
pub(super) fn check_continues(
    copied: Offset,
    epoch: LeaderEpoch,
    found: Option<EpochEnd>,
) -> Result<(), Stop> {
    match found {
        Some(found) if found.epoch == epoch && found.end >= copied => Ok(()),
        _ => Err(Stop::Truncated { copied }),
    }
}

/// The copy that a fetch was made for.
pub(super) struct Destination {
    pub end: Offset,
    /// Nothing before it is missed.
    pub origin: Offset,
    pub leader_epoch: LeaderEpoch,
    /// The inherited producers that have a transaction open.
    pub open: BTreeSet<i64>,
    /// The topic's `delete.retention.ms`, if it is compacted.
    pub tombstone_time_ms: Option<i64>,
    /// How long ago it began, or last had all that the source had.
    pub behind_ms: i64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Append {
    pub batches: Vec<u8>,
    pub end: Offset,
    /// The source's epoch of the last batch, if there is one.
    pub source_epoch: Option<LeaderEpoch>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Stop(Stop),
    /// Another replica of the source may have it intact.
    Corrupt(Offset, BatchError),
}

impl Destination {
    /// A fault is reported only once all that comes before it has been appended.
    pub fn plan(mut self, records: &[u8], source_end: Offset) -> Result<Append, Fault> {
        let mut append = Append {
            batches: Vec::with_capacity(records.len()),
            end: self.end,
            source_epoch: None,
        };
        for batch in batches(records) {
            let at = append.end.max(self.origin);
            let added = match batch {
                Ok(batch) => self.add(&batch, &mut append),
                // A response may end anywhere.
                Err(BatchError::CutShort) => break,
                Err(BatchError::Format(_)) => Err(Fault::Stop(Stop::OldFormat { at })),
                Err(error) => Err(Fault::Corrupt(at, error)),
            };
            match added {
                Err(fault) if append.batches.is_empty() => return Err(fault),
                Err(_) => break,
                Ok(()) => {}
            }
        }
        // A log that has records may start in the middle of a batch.
        if source_end == self.origin {
            self.fill(&mut append, self.origin)?;
        }
        Ok(append)
    }

    fn add(&mut self, batch: &Batch<'_>, append: &mut Append) -> Result<(), Fault> {
        let (header, at) = (&batch.header, append.end.max(self.origin));
        batch.verify().map_err(|error| Fault::Corrupt(at, error))?;
        let is_empty = header.record_count == 0;
        // Compaction can join empty batches, and nothing else moves a batch's bounds.
        if header.end_offset() <= at.max(header.base_offset)
            || (header.base_offset < append.end && !is_empty)
        {
            return Err(Fault::Stop(Stop::Diverged { at }));
        }

        let producer = header.producer.and_then(|it| Producer::inherited_id(it.id));
        let ends_ours = header.is_control() && producer.is_some_and(|id| self.open.contains(&id));
        let has_gap = header.base_offset > at || header.is_compacted();
        if (has_gap && self.may_have_missed_a_deletion()) || (ends_ours && is_empty) {
            return Err(Fault::Stop(Stop::Compacted { at }));
        }

        if is_empty {
            self.fill(append, header.end_offset())?;
        } else {
            self.fill(append, header.base_offset)?;
            let inherited = batch.inherit(self.leader_epoch, &mut append.batches);
            inherited.ok_or(Fault::Stop(Stop::Diverged { at }))?;
            append.end = header.end_offset();
        }
        if ends_ours {
            self.open.retain(|&id| Some(id) != producer);
        }
        let epoch = LeaderEpoch::from_wire(header.leader_epoch.0);
        append.source_epoch = append.source_epoch.max(epoch);
        Ok(())
    }

    /// A tombstone or a marker outlasts the records that it removes by `delete.retention.ms`. A copy
    /// that has those records and comes later than that would keep them, or commit aborted ones.
    fn may_have_missed_a_deletion(&self) -> bool {
        let limit_ms = self.tombstone_time_ms.map(|ms| match self.open.is_empty() {
            true => ms.max(TOMBSTONE_TIME_MIN_MS),
            false => ms,
        });
        self.end > self.origin && limit_ms.is_some_and(|limit_ms| self.behind_ms > limit_ms)
    }

    /// Our batches are consecutive, so empty ones stand for the offsets that the source lacks.
    fn fill(&self, append: &mut Append, until: Offset) -> Result<(), Fault> {
        if until - append.end > GAP_MAX {
            return Err(Fault::Stop(Stop::Diverged { at: append.end }));
        }
        while append.end < until {
            let end = until.min(append.end + FILLER_OFFSETS_MAX);
            (append.batches).extend(empty_batch(append.end..end, self.leader_epoch, None));
            append.end = end;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use highwater_protocol::batch::{BatchBuilder, Marker, TransactionResult};

    use super::*;

    const OURS: LeaderEpoch = LeaderEpoch(1);
    const THEIRS: LeaderEpoch = LeaderEpoch(40);
    const HOUR_MS: i64 = 3_600_000;

    fn placed(mut batch: Vec<u8>, base: i64) -> Vec<u8> {
        batch[..8].copy_from_slice(&base.to_be_bytes());
        batch[12..16].copy_from_slice(&THEIRS.0.to_be_bytes());
        batch
    }

    fn two_records(base: i64) -> Vec<u8> {
        let mut builder = BatchBuilder::new(5);
        builder.push(Some(b"a"), None);
        builder.push(Some(b"b"), None);
        placed(builder.finish(None).to_vec(), base)
    }

    fn copy(end: i64, origin: i64) -> Destination {
        Destination {
            end: Offset(end),
            origin: Offset(origin),
            leader_epoch: OURS,
            open: BTreeSet::new(),
            tombstone_time_ms: Some(HOUR_MS),
            behind_ms: 0,
        }
    }

    /// The offsets and the number of records of each batch that is appended.
    fn spans(copy: Destination, records: &[u8]) -> Result<Vec<(i64, i64, i32)>, Fault> {
        let append = copy.plan(records, Offset(i64::MAX))?;
        let spans = batches(&append.batches).map(|batch| {
            let batch = batch.unwrap();
            let header = batch.header;
            assert_eq!((batch.verify(), header.leader_epoch), (Ok(()), OURS));
            (
                header.base_offset.0,
                header.end_offset().0,
                header.record_count,
            )
        });
        Ok(spans.collect())
    }

    fn stop(stop: Stop) -> Result<Vec<(i64, i64, i32)>, Fault> {
        Err(Fault::Stop(stop))
    }

    #[test]
    fn gaps_become_empty_batches_and_a_cut_off_batch_waits() {
        let records = [two_records(3), two_records(9), two_records(11)[..30].into()].concat();
        let expected = vec![(0, 3, 0), (3, 5, 2), (5, 9, 0), (9, 11, 2)];
        assert_eq!(spans(copy(0, 0), &records), Ok(expected));
        let append = copy(0, 0).plan(&records, Offset(13)).unwrap();
        assert_eq!(
            (append.end, append.source_epoch),
            (Offset(11), Some(THEIRS))
        );
    }

    #[test]
    fn a_log_may_start_far_out_in_the_middle_of_a_batch_or_have_nothing() {
        let far = 5_000_000_000;
        let found = spans(copy(0, far + 1), &two_records(far)).unwrap();
        assert_eq!((found.len(), found[3]), (4, (far, far + 2, 2)));
        assert_eq!(spans(copy(0, 7), &[]), Ok(Vec::new()));
        assert_eq!(copy(0, 7).plan(&[], Offset(7)).unwrap().end, Offset(7));
        let absurd = spans(copy(0, 0), &two_records(1 << 60));
        assert_eq!(absurd, stop(Stop::Diverged { at: Offset(0) }));
    }

    #[test]
    fn only_an_empty_batch_may_reach_back_into_the_copy() {
        let joined = empty_batch(Offset(2)..Offset(9), THEIRS, None);
        assert_eq!(spans(copy(4, 0), &joined), Ok(vec![(4, 9, 0)]));
        let at = Offset(4);
        assert_eq!(
            spans(copy(4, 0), &two_records(3)),
            stop(Stop::Diverged { at })
        );
    }

    #[test]
    fn all_before_a_corrupt_batch_or_an_old_format_is_copied_and_nothing_after() {
        let (mut corrupt, mut old) = (two_records(2), two_records(2));
        *corrupt.last_mut().unwrap() ^= 1;
        old[16] = 1;
        for bad in [&corrupt, &old] {
            let records = [&two_records(0)[..], bad, &two_records(4)].concat();
            assert_eq!(spans(copy(0, 0), &records), Ok(vec![(0, 2, 2)]));
        }
        let at = Offset(2);
        assert!(matches!(
            spans(copy(2, 0), &corrupt),
            Err(Fault::Corrupt(..))
        ));
        assert_eq!(spans(copy(2, 0), &old), stop(Stop::OldFormat { at }));
    }

    #[test]
    fn a_copy_that_comes_too_late_for_tombstones_crosses_no_gap() {
        let late = |end| Destination {
            behind_ms: HOUR_MS + 1,
            ..copy(end, 0)
        };
        let at = Offset(2);
        assert_eq!(
            spans(late(2), &two_records(5)),
            stop(Stop::Compacted { at })
        );
        assert!(spans(late(2), &two_records(2)).is_ok());
        assert!(spans(late(0), &two_records(5)).is_ok());
        assert!(spans(copy(2, 0), &two_records(5)).is_ok());
    }

    #[test]
    fn an_open_transaction_crosses_no_gap_in_which_its_marker_may_have_been() {
        let waiting = || Destination {
            open: Producer::inherited_id(7).into_iter().collect(),
            tombstone_time_ms: Some(100),
            behind_ms: 101,
            ..copy(2, 0)
        };
        let marker = Marker {
            producer_id: 7,
            producer_epoch: 0,
            result: TransactionResult::Abort,
            coordinator_epoch: 0,
        };
        let marker = placed(marker.to_batch(5).as_batch().bytes.to_vec(), 2);
        let at = Offset(2);
        assert_eq!(
            spans(waiting(), &two_records(5)),
            stop(Stop::Compacted { at })
        );
        let ended_first = spans(waiting(), &[marker, two_records(5)].concat());
        assert_eq!(ended_first, Ok(vec![(2, 3, 1), (3, 5, 0), (5, 7, 2)]));
    }

    #[test]
    fn a_leader_must_have_the_copys_last_epoch_up_to_the_copys_end() {
        let continues = |found: Option<(i32, i64)>| {
            let found = found.map(|(epoch, end)| EpochEnd {
                epoch: LeaderEpoch(epoch),
                end: Offset(end),
            });
            check_continues(Offset(80), LeaderEpoch(2), found).is_ok()
        };
        assert!(continues(Some((2, 80))) && continues(Some((2, 500))));
        assert!(!continues(Some((2, 79))) && !continues(None));
        // An earlier leader is back, with a longer log of its own.
        assert!(!continues(Some((1, 100))));
    }
}
