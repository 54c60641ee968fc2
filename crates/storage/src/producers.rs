//! The latest batches of each idempotent producer, by which a retry is recognised.

use std::collections::BTreeMap;

use highwater_protocol::Offset;
use highwater_protocol::batch::{BatchHeader, Producer};
use serde::{Deserialize, Serialize};

/// A producer has at most this many batches in flight to a partition.
const RETRY_WINDOW: usize = 5;

/// Twice the window, so that cutting off a full window needs no replay of the log.
const REMEMBERED_MAX: usize = 2 * RETRY_WINDOW;

/// Where a batch is in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Written {
    pub base: Offset,
    pub end: Offset,
    pub max_timestamp: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("producer {producer} has epoch {current}, and the batch has the older {found}")]
    StaleEpoch {
        producer: i64,
        current: i16,
        found: i16,
    },
    #[error(
        "producer {producer} is at sequence number {expected}, and the batch starts at {found}"
    )]
    Gap {
        producer: i64,
        expected: i32,
        found: i32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Remembered {
    pub epoch: i16,
    sequence: i32,
    last_offset_delta: i32,
    pub base: Offset,
    pub max_timestamp: i64,
}

impl Remembered {
    pub fn last_sequence(&self) -> i32 {
        self.sequence.wrapping_add(self.last_offset_delta) & i32::MAX
    }

    /// Sequence numbers wrap from `i32::MAX` to 0.
    fn next_sequence(&self) -> i32 {
        self.last_sequence().wrapping_add(1) & i32::MAX
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct History {
    /// Oldest first.
    batches: Vec<Remembered>,
    has_earlier_batches: bool,
    /// Whether later batches may have been compacted away before this replica saw them.
    may_lack_later_batches: bool,
    /// How long it has been idle, counted from the first sweep after its last batch.
    /// Neither the batches' timestamps nor a jump of the clock can make it expire early.
    idle_ms: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producers {
    histories: BTreeMap<i64, History>,
    /// Above the id of every producer that has expired.
    forgotten_below: i64,
}

impl Producers {
    /// Finds the earlier copy of a retried batch, or checks that a new one is next in
    /// line. A producer that is unknown starts at 0, unless its id is below
    /// `forgotten_below` or it may have expired.
    ///
    /// A producer that has moved over from a link's source has its earlier batches under an
    /// inherited id. One of our own may have the same id as it, and must never be taken for it.
    pub fn check(
        &self,
        header: &BatchHeader,
        forgotten_below: i64,
    ) -> Result<Option<Written>, SequenceError> {
        let own = self.check_as_named(header, forgotten_below);
        let Some(batch) = header.producer.filter(|_| !header.is_transactional()) else {
            return own;
        };
        let is_known = || self.histories.contains_key(&batch.id);
        let inherited = Producer::inherited_id(batch.id);
        let Some(id) = inherited.filter(|id| self.histories.contains_key(id)) else {
            return own;
        };
        let mut as_inherited = *header;
        as_inherited.producer = Some(Producer { id, ..batch });
        match self.check_as_named(&as_inherited, 0) {
            _ if own.is_ok() && is_known() => own,
            // Two producers can reach the same sequence number, but hardly in the same millisecond.
            Ok(Some(copy)) if copy.max_timestamp == header.max_timestamp => Ok(Some(copy)),
            Ok(Some(copy)) if batch.sequence > 0 && header.has_log_append_time() => Ok(Some(copy)),
            Ok(Some(_)) => own,
            moved if batch.sequence > 0 && !is_known() => moved,
            _ => own,
        }
    }

    fn check_as_named(
        &self,
        header: &BatchHeader,
        forgotten_below: i64,
    ) -> Result<Option<Written>, SequenceError> {
        let Some(batch) = header.producer else {
            return Ok(None);
        };
        let known = self.histories.get(&batch.id);
        let history = known.map_or(&[][..], |history| &history.batches);
        let may_jump = known.is_some_and(|history| history.may_lack_later_batches);
        let producer = batch.id;
        let expected = match history.last() {
            None if producer < forgotten_below.max(self.forgotten_below) => batch.sequence,
            Some(last) if batch.epoch < last.epoch => {
                let (current, found) = (last.epoch, batch.epoch);
                return Err(SequenceError::StaleEpoch {
                    producer,
                    current,
                    found,
                });
            }
            // A coordinator's batch has no sequence number.
            _ if batch.sequence < 0 => return Ok(None),
            Some(last) if batch.epoch == last.epoch => last.next_sequence(),
            None | Some(_) => 0,
        };

        let sent = (batch.epoch, batch.sequence, header.last_offset_delta);
        let mut window = history.iter().rev().take(RETRY_WINDOW);
        match window
            .find(|earlier| (earlier.epoch, earlier.sequence, earlier.last_offset_delta) == sent)
        {
            Some(copy) => Ok(Some(Written {
                base: copy.base,
                end: copy.base + (i64::from(copy.last_offset_delta) + 1),
                max_timestamp: copy.max_timestamp,
            })),
            None if batch.sequence == expected || (may_jump && batch.sequence > expected) => {
                Ok(None)
            }
            None => Err(SequenceError::Gap {
                producer,
                expected,
                found: batch.sequence,
            }),
        }
    }

    pub fn observe(&mut self, header: &BatchHeader) {
        let Some(producer) = header.producer else {
            return;
        };
        if producer.is_forgotten() {
            self.histories.remove(&producer.id);
            // An empty batch names only the highest of the producers that it stands for.
            if header.record_count == 0 {
                let lower = self.histories.range_mut(..producer.id);
                lower.for_each(|(_, history)| history.may_lack_later_batches = true);
            }
            self.forgotten_below = self.forgotten_below.max(producer.id.saturating_add(1));
            return;
        }
        // A coordinator's batch or marker only shows that the producer is alive.
        if producer.sequence < 0 {
            (self.histories.entry(producer.id)).and_modify(|history| history.idle_ms = None);
            return;
        }
        let history = self.histories.entry(producer.id).or_default();
        (history.idle_ms, history.may_lack_later_batches) = (None, false);
        if history.batches.len() == REMEMBERED_MAX {
            history.batches.remove(0);
            history.has_earlier_batches = true;
        }
        history.batches.push(Remembered {
            epoch: producer.epoch,
            sequence: producer.sequence,
            last_offset_delta: header.last_offset_delta,
            base: header.base_offset,
            max_timestamp: header.max_timestamp,
        });
    }

    pub fn ids(&self) -> impl Iterator<Item = i64> {
        self.histories.keys().copied()
    }

    pub fn last_batch(&self, id: i64) -> Option<&Remembered> {
        self.histories.get(&id)?.batches.last()
    }

    /// Forgets the batches from `end` on. Returns false if that leaves too little of
    /// some producer's history, which must then be rebuilt from the log.
    #[must_use]
    pub fn truncate(&mut self, end: Offset) -> bool {
        let mut is_complete = true;
        self.histories.retain(|_, history| {
            history.batches.retain(|batch| batch.base < end);
            is_complete &= !history.has_earlier_batches || history.batches.len() >= RETRY_WINDOW;
            !history.batches.is_empty()
        });
        is_complete
    }

    /// What is remembered from before `end`.
    pub fn before(&self, end: Offset) -> Self {
        let mut earlier = self.clone();
        let _ = earlier.truncate(end);
        earlier
    }

    /// Counts the time since the last call, and forgets those that have been idle for
    /// `idle_max_ms` and are not in a transaction. Returns whether anything changed.
    pub fn expire(
        &mut self,
        elapsed_ms: i64,
        idle_max_ms: i64,
        is_in_transaction: impl Fn(i64) -> bool,
    ) -> bool {
        let had_any = !self.histories.is_empty();
        self.histories.retain(|id, history| {
            let idle_ms = history
                .idle_ms
                .map_or(0, |idle| idle.saturating_add(elapsed_ms));
            history.idle_ms = Some(idle_ms);
            let stays = idle_ms < idle_max_ms || is_in_transaction(*id);
            // An inherited id is above all of ours, which would then all count as forgotten.
            if !stays && !Producer::is_inherited_id(*id) {
                self.forgotten_below = self.forgotten_below.max(id.saturating_add(1));
            }
            stays
        });
        had_any
    }

    /// Whether a replica that copies the log needs this batch's header to recognise a retry.
    pub fn remembers(&self, header: &BatchHeader) -> bool {
        let history = header
            .producer
            .and_then(|producer| self.histories.get(&producer.id));
        history.is_some_and(|history| {
            let mut batches = history.batches.iter();
            batches.any(|batch| batch.base == header.base_offset)
        })
    }

    /// What an empty batch names that stands for batches of unknown producers. A replica
    /// that copies it then allows for a gap in the sequence of each.
    pub fn any_of_them(&self) -> Option<Producer> {
        let highest = self.histories.last_key_value();
        highest.map(|(&id, _)| Producer::forgotten(id))
    }

    /// The producer that a rewritten batch names. One that has expired loses its sequence
    /// number, or a replica that copies the log could take an old batch for its last.
    pub fn as_rewritten(&self, producer: Producer) -> Producer {
        if producer.sequence < 0 || self.histories.contains_key(&producer.id) {
            producer
        } else {
            Producer::forgotten(producer.id)
        }
    }
}

#[cfg(test)]
mod tests {
    use highwater_protocol::LeaderEpoch;
    use highwater_protocol::batch::{BatchBuilder, empty_batch};

    use super::*;

    /// A batch of two records from producer 7.
    fn batch(epoch: i16, sequence: i32, offset: i64) -> BatchHeader {
        let mut builder = BatchBuilder::new(0);
        builder.push(None, None);
        builder.push(None, None);
        let mut header = BatchHeader::parse(&builder.finish(Some(Producer {
            id: 7,
            epoch,
            sequence,
        })))
        .unwrap();
        header.base_offset = Offset(offset);
        header
    }

    fn after(batches: i32) -> Producers {
        let mut producers = Producers::default();
        (0..batches).for_each(|n| producers.observe(&batch(1, n * 2, 100 + i64::from(n) * 2)));
        producers
    }

    #[test]
    fn each_of_the_last_five_batches_is_answered_with_its_offset() {
        let producers = after(6);
        for sequence in [2, 4, 6, 8, 10] {
            let copy = producers.check(&batch(1, sequence, 0), 0).unwrap().unwrap();
            assert_eq!(copy.base, Offset(100 + i64::from(sequence)));
        }
        assert_eq!(producers.check(&batch(1, 12, 0), 0), Ok(None));
        for sequence in [0, 11, 13] {
            assert!(matches!(
                producers.check(&batch(1, sequence, 0), 0),
                Err(SequenceError::Gap { .. })
            ));
        }
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_fences_the_old_one() {
        let producers = after(1);
        assert_eq!(producers.check(&batch(2, 0, 0), 0), Ok(None));
        assert!(matches!(
            producers.check(&batch(2, 2, 0), 0),
            Err(SequenceError::Gap { .. })
        ));
        assert!(matches!(
            producers.check(&batch(0, 0, 0), 0),
            Err(SequenceError::StaleEpoch { .. })
        ));
    }

    #[test]
    fn an_unknown_producer_starts_at_zero_unless_it_may_have_been_forgotten() {
        assert!(after(0).check(&batch(0, 2, 0), 7).is_err());
        assert_eq!(after(0).check(&batch(0, 2, 0), 8), Ok(None));
    }

    #[test]
    fn a_producer_expires_when_it_is_idle_and_may_then_go_on_anywhere() {
        let mut producers = after(2);
        producers.expire(5000, 1000, |_| false);
        producers.observe(&batch(1, 4, 104));
        producers.expire(6000, 1000, |_| false);
        producers.expire(999, 1000, |_| false);
        assert!(producers.check(&batch(1, 4, 0), 0).unwrap().is_some());
        producers.expire(1, 1000, |_| false);
        assert!(producers.histories.is_empty());
        assert_eq!(producers.check(&batch(1, 6, 0), 0), Ok(None));
    }

    #[test]
    fn a_producer_whose_last_batches_may_be_compacted_away_can_jump_ahead_once() {
        let mut producers = after(1);
        let gap = empty_batch(
            Offset(102)..Offset(200),
            LeaderEpoch(0),
            Some(Producer::forgotten(8)),
        );
        producers.observe(&BatchHeader::parse(&gap).unwrap());
        assert!(producers.check(&batch(1, 0, 0), 0).unwrap().is_some());
        assert_eq!(producers.check(&batch(1, 20, 0), 0), Ok(None));
        producers.observe(&batch(1, 20, 200));
        assert!(producers.check(&batch(1, 30, 0), 0).is_err());
    }

    /// Producer 7 of a link's source has written sequence numbers 0 to 5, at time 0.
    fn inherited() -> Producers {
        let mut producers = Producers::default();
        for sequence in [0, 2, 4] {
            let mut header = batch(0, sequence, sequence.into());
            header.producer.as_mut().unwrap().id = Producer::inherited_id(7).unwrap();
            producers.observe(&header);
        }
        producers
    }

    #[test]
    fn a_producer_that_moves_over_has_its_retries_recognised_and_goes_on() {
        let mut producers = inherited();
        let copy_of = |producers: &Producers, sequence| {
            let checked = producers.check(&batch(0, sequence, 0), 0);
            checked.map(|copy| copy.map(|copy| copy.base.0))
        };
        assert_eq!(copy_of(&producers, 0), Ok(Some(0)));
        assert_eq!(copy_of(&producers, 6), Ok(None));
        assert!(copy_of(&producers, 8).is_err());
        producers.observe(&batch(0, 6, 6));
        assert_eq!(copy_of(&producers, 4), Ok(Some(4)));
        assert_eq!(copy_of(&producers, 8), Ok(None));
    }

    #[test]
    fn our_own_producer_is_not_taken_for_an_inherited_one_of_the_same_id() {
        let mut producers = inherited();
        for sequence in [0, 2, 4, 6] {
            let mut header = batch(0, sequence, 100 + i64::from(sequence));
            header.max_timestamp = 1;
            assert_eq!(producers.check(&header, 0), Ok(None));
            producers.observe(&header);
        }
    }

    #[test]
    fn an_inherited_producer_that_expires_lets_none_of_ours_start_anywhere() {
        let mut producers = inherited();
        producers.expire(0, 0, |_| false);
        assert!(producers.histories.is_empty());
        assert!(producers.check(&batch(0, 2, 0), 0).is_err());
    }

    #[test]
    fn sequence_numbers_wrap_to_zero() {
        let mut producers = Producers::default();
        producers.observe(&batch(0, i32::MAX - 1, 0));
        assert_eq!(producers.check(&batch(0, 0, 0), 0), Ok(None));
    }

    #[test]
    fn a_cut_deeper_than_one_window_asks_for_a_rebuild() {
        assert!(after(20).truncate(Offset(130)));
        assert!(!after(20).truncate(Offset(128)));
        assert!(after(8).truncate(Offset(100)));
    }
}
