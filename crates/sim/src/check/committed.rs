//! A partition's committed batches as their producers sent them, as far as a replica has
//! borne them out. Only what was removed before the checker saw it is missing.

use std::collections::BTreeMap;
use std::fmt::Display;

use highwater_protocol::Offset;

use super::{StoredBatch, Verdict, ensure};

#[derive(Default)]
pub(super) struct Committed {
    batches: BTreeMap<Offset, StoredBatch>,
    next_sequences: BTreeMap<(i64, i16), i32>,
}

impl Committed {
    pub fn batches(&self) -> impl Iterator<Item = &StoredBatch> {
        self.batches.values()
    }

    pub fn holding(&self, offset: Offset) -> Option<&StoredBatch> {
        self.last_before(offset + 1)
            .filter(|batch| batch.header.end_offset() > offset)
    }

    fn last_before(&self, end: Offset) -> Option<&StoredBatch> {
        self.batches
            .range(..end)
            .next_back()
            .map(|(_, batch)| batch)
    }

    /// Takes in a committed batch, which must be the same as any other at its offsets.
    pub fn agree(&mut self, who: &impl Display, batch: &StoredBatch) -> Verdict {
        let offsets = batch.offsets();
        if let Some(known) = self.last_before(offsets.end)
            && known.header.end_offset() > offsets.start
        {
            ensure!(
                known == batch,
                "replicas-agree",
                "{known} is committed, and {who} has {batch}"
            );
            return Ok(());
        }

        let end = self
            .batches
            .values()
            .next_back()
            .map_or(Offset(0), |last| last.header.end_offset());
        if offsets.start > end {
            self.next_sequences.clear();
        }
        if let Some(producer) = batch.header.producer.filter(|_| offsets.start >= end) {
            let next = producer.sequence + batch.header.record_count;
            let expected = self
                .next_sequences
                .insert((producer.id, producer.epoch), next);
            ensure!(
                expected.is_none_or(|expected| expected == producer.sequence),
                "once-and-in-order",
                "{who} committed {batch} from {producer:?}, whose next sequence was {expected:?}"
            );
        }
        self.batches.insert(offsets.start, batch.clone());
        Ok(())
    }

    /// What compaction has left of a batch must be as it was.
    pub fn check_remains(&self, who: &impl Display, compacted: &StoredBatch) -> Verdict {
        let Some(original) = self.holding(compacted.header.base_offset) else {
            return Ok(());
        };
        let entries = original.entries();
        ensure!(
            compacted.header.leader_epoch == original.header.leader_epoch
                && compacted
                    .entries()
                    .iter()
                    .all(|entry| entries.contains(entry)),
            "compaction-alters-no-record",
            "{original} is committed, and {who} has {compacted}"
        );
        Ok(())
    }
}
