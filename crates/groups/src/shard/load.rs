//! Rebuilds a shard from its log.
//!
//! Only the last record of each key counts, so the result is the same however far the log has
//! been compacted, and whichever order that leaves the keys in.

use std::mem;
use std::time::Instant;

use highwater_protocol::StrBytes;

use super::Shard;
use crate::RecordError;
use crate::classic::ClassicGroup;
use crate::consumer::FoundConsumers;
use crate::membership::Membership;
use crate::record::{Record, StoredGroup};

/// What the log says so far of one group's members.
#[derive(Default)]
pub(super) struct LoadedGroup {
    classic: Option<StoredGroup>,
    consumers: FoundConsumers,
    /// Settles it if both kinds remain, which takes a replica that has missed a tombstone.
    is_classic_later: bool,
}

impl<W> Shard<W> {
    /// Applies the next record of the log. One that cannot be read changes nothing.
    pub fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        written_at_ms: i64,
    ) -> Result<(), RecordError> {
        match Record::decode(key, value)? {
            Record::Offset {
                group,
                topic,
                index,
                value,
            } => self.groups.replay(&group, |group| match value {
                Some(offset) => group.offsets.insert(topic, index, offset),
                None => group.offsets.remove(&topic, index),
            }),
            Record::Group { group, value } => self.find(group, |found| {
                (found.classic, found.is_classic_later) = (value, true);
            }),
            Record::Consumer { group, record } => self.find(group, |found| {
                found.consumers.replay(record, written_at_ms);
                found.is_classic_later &= value.is_none();
            }),
        }
        Ok(())
    }

    fn find(&mut self, id: StrBytes, change: impl FnOnce(&mut LoadedGroup)) {
        let found = self.found.entry(id.clone()).or_default();
        change(found);
        if found.classic.is_none() && found.consumers.is_empty() {
            self.found.remove(&id);
        }
    }

    /// Ends the replay, and starts the sessions of the members that it found.
    pub fn loaded(&mut self, now: Instant) {
        self.loaded_at = Some(now);
        let image = self.image_at_load.take().unwrap_or_default();
        for (id, found) in mem::take(&mut self.found) {
            let membership = match found.classic {
                Some(stored) if found.is_classic_later || found.consumers.is_empty() => {
                    let mut group = ClassicGroup::restore(id.clone(), stored);
                    group.resume(now, self.settings.group_size_max);
                    Membership::Classic(group)
                }
                _ => {
                    let mut group = found.consumers.restore(id.clone());
                    group.resume(
                        now,
                        &super::own_settings::of_group(&self.settings, &image, &id),
                    );
                    Membership::Consumer(group)
                }
            };
            self.groups.create_if_absent(&id);
            self.groups
                .update(&id, now, |group| group.membership = membership);
        }
        // The groups that have only offsets are not yet in any index.
        for id in self.groups.ids() {
            self.groups.update(&id, now, |_| ());
        }
    }
}
