//! What a partition's replicas may remove, and the checks that they remove no more.

use std::collections::BTreeMap;
use std::fmt::Display;

use highwater_metadata::settings::TopicSettings;
use highwater_protocol::Offset;

use super::committed::Committed;
use super::{StoredBatch, Verdict, ensure};

/// What a setting has once allowed stays allowed.
#[derive(Default)]
pub(super) struct Cleanup {
    compacts: bool,
    /// How far retention or a request may have deleted.
    deletable_until: Offset,
    /// The last tombstone of each key that any disk has held.
    tombstones: BTreeMap<Vec<u8>, Offset>,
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
            let last = self
                .tombstones
                .entry(entry.key.unwrap_or_default())
                .or_default();
            *last = entry.offset.max(*last);
        }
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
    /// value or a later one, and nothing for a key whose tombstone is gone.
    pub fn check_keys(
        &self,
        who: &impl Display,
        log: &[StoredBatch],
        committed: &Committed,
    ) -> Verdict {
        if !self.compacts {
            return Ok(());
        }
        let held = last_offsets(log.iter());
        for (key, last) in last_offsets(committed.batches()) {
            let is_deleted =
                self.tombstones.get(&key) >= Some(&last) || last < self.deletable_until;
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
    let entries = batches.flat_map(StoredBatch::entries);
    entries
        .filter_map(|entry| Some((entry.key?, entry.offset)))
        .collect()
}
