//! What a partition's replicas may remove, and the checks that they remove no more.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use highwater_metadata::settings::TopicSettings;
use highwater_protocol::{LeaderEpoch, Offset};

use super::committed::{Committed, Fate};
use super::{StoredBatch, Verdict, ensure};

/// What a setting has once allowed stays allowed.
#[derive(Default)]
pub(super) struct Cleanup {
    compacts: bool,
    /// Whether the log has followed a link, and so may have had gaps before they were committed.
    is_copy: bool,
    /// How far retention or a request may have deleted.
    deletable_until: Offset,
    /// The tombstones of each key that any disk has held.
    tombstones: BTreeMap<Vec<u8>, BTreeSet<Offset>>,
}

impl Cleanup {
    pub fn allow(&mut self, settings: &TopicSettings) {
        self.compacts |= settings.compacts;
        let has_limit = settings.retention_ms.is_some() || settings.retention_bytes.is_some();
        if settings.deletes && has_limit {
            self.allow_deletion(Offset(i64::MAX));
        }
    }

    pub fn allow_deletion(&mut self, until: Offset) {
        self.deletable_until = self.deletable_until.max(until);
    }

    /// A copy starts where its source does, and has the same gaps.
    pub fn allow_copying(&mut self) {
        self.is_copy = true;
        self.allow_deletion(Offset(i64::MAX));
    }

    pub fn is_copy(&self) -> bool {
        self.is_copy
    }

    pub fn compacts(&self) -> bool {
        self.compacts
    }

    pub fn deletable_until(&self) -> Offset {
        self.deletable_until
    }

    pub fn is_bounded(&self) -> bool {
        self.compacts || self.deletable_until > Offset(0)
    }

    pub fn observe(&mut self, batch: &StoredBatch) {
        let entries = if self.compacts {
            batch.entries()
        } else {
            Vec::new()
        };
        for entry in entries.into_iter().filter(|entry| entry.value.is_none()) {
            let key = entry.key.unwrap_or_default();
            self.tombstones.entry(key).or_default().insert(entry.offset);
        }
    }

    /// Whether it is a marker that a repair has put in the place of a deleted batch, to keep the
    /// log's transactions apart. A client that is given one still fails the checks of what it reads.
    pub fn is_stand_in(
        &self,
        batch: &StoredBatch,
        written: &BTreeMap<(LeaderEpoch, Offset), StoredBatch>,
    ) -> bool {
        let (epoch, offset) = (batch.header.leader_epoch, batch.header.base_offset);
        let replaces = |(_, original): (_, &StoredBatch)| {
            original.offsets().contains(&offset) && original != batch
        };
        (batch.marker()).is_some_and(|marker| marker.coordinator_epoch == 0)
            && offset < self.deletable_until
            && (written.range((epoch, Offset(0))..=(epoch, offset)))
                .next_back()
                .is_some_and(replaces)
    }

    pub fn check_start(&self, who: &impl Display, base: Offset) -> Verdict {
        ensure!(
            base <= self.deletable_until,
            "deletes-only-what-it-may",
            "{who} starts at offset {base}"
        );
        Ok(())
    }

    pub fn check_thinned(&self, who: &impl Display, batch: &StoredBatch) -> Verdict {
        if self.compacts {
            return Ok(());
        }
        self.check_start(who, batch.header.end_offset())
    }

    /// Whoever reads a complete replica to its end must get each key's last committed
    /// value or a later one, and nothing for a key whose tombstone is gone. What a
    /// transaction has aborted counts for nothing.
    pub fn check_keys(
        &self,
        who: &impl Display,
        log: &[StoredBatch],
        committed: &Committed,
    ) -> Verdict {
        if !self.compacts {
            return Ok(());
        }
        let fates = committed.fates(Offset(0), Offset(i64::MAX));
        let fate = |offset| fates.get(&committed.holding(offset)?.header.base_offset);
        let is_aborted = |offset| fate(offset) == Some(&Fate::Aborted);
        let is_due = |batch: &&StoredBatch| {
            !batch.is_transactional() || fate(batch.header.base_offset) == Some(&Fate::Committed)
        };

        let held = last_offsets(log.iter().filter(|it| !is_aborted(it.header.base_offset)));
        for (key, last) in last_offsets(committed.batches().filter(is_due)) {
            let mut tombstones = self.tombstones.get(&key).into_iter().flatten();
            let is_deleted = tombstones.any(|&offset| offset >= last && !is_aborted(offset))
                || last < self.deletable_until;
            let held = held.get(&key);
            ensure!(
                held.map_or(is_deleted, |&held| held >= last
                    || last < self.deletable_until),
                "compaction-keeps-each-keys-last-record",
                "the last record of {:?} is at offset {last}, and {who} has that at {held:?}",
                String::from_utf8_lossy(&key)
            );
        }
        Ok(())
    }
}

fn last_offsets<'a>(batches: impl Iterator<Item = &'a StoredBatch>) -> BTreeMap<Vec<u8>, Offset> {
    batches
        .filter(|batch| !batch.header.is_control())
        .flat_map(StoredBatch::entries)
        .filter_map(|entry| Some((entry.key?, entry.offset)))
        .collect()
}
