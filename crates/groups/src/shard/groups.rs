//! The table of a shard's groups, and the indexes that spare it from scanning them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_protocol::{StrBytes, text};

use crate::classic::ClassicGroup;
use crate::deadlines::Deadlines;
use crate::offsets::Offsets;
use crate::{GroupRecord, Journal};

/// A group that holds nothing stays visible as `Empty` for up to this long in Kafka too.
const VACANT_LIFETIME: Duration = Duration::from_secs(600);
const VACANT_GROUPS_MAX: usize = 1_000;

pub(super) struct Group<W> {
    pub membership: ClassicGroup<W>,
    pub offsets: Offsets,
}

impl<W> Group<W> {
    fn holds_nothing(&self) -> bool {
        self.membership.is_vacant() && self.offsets.is_empty()
    }
}

pub(super) struct Groups<W> {
    by_id: BTreeMap<StrBytes, Group<W>>,
    /// Each group's earliest timeout.
    timeouts: Deadlines,
    /// When each group that holds nothing is to be dropped.
    vacant: Deadlines,
    pending_count: usize,
}

impl<W> Groups<W> {
    pub fn new() -> Self {
        Self {
            by_id: BTreeMap::new(),
            timeouts: Deadlines::default(),
            vacant: Deadlines::default(),
            pending_count: 0,
        }
    }

    pub fn get(&self, id: &str) -> Option<&Group<W>> {
        self.by_id.get(id.as_bytes())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Group<W>> {
        self.by_id.values()
    }

    pub fn ids(&self) -> Vec<StrBytes> {
        self.by_id.keys().cloned().collect()
    }

    pub fn pending_count(&self) -> usize {
        self.pending_count
    }

    /// A new group is in no index until it has been through [`Self::update`].
    pub fn create_if_absent(&mut self, id: &str) {
        if self.get(id).is_none() {
            let id = text(id);
            let group = Group {
                membership: ClassicGroup::new(id.clone()),
                offsets: Offsets::default(),
            };
            self.by_id.insert(id, group);
        }
    }

    /// Changes a group while the log is being read, when there is nothing to index yet.
    pub fn replay(&mut self, id: &str, change: impl FnOnce(&mut Group<W>)) {
        self.create_if_absent(id);
        if let Some(group) = self.by_id.get_mut(id.as_bytes()) {
            change(group);
            if group.holds_nothing() && !group.membership.is_stored() {
                self.by_id.remove(id.as_bytes());
            }
        }
    }

    /// Changes a group, if it exists, and brings the indexes up to date.
    pub fn update<T>(
        &mut self,
        id: &str,
        now: Instant,
        change: impl FnOnce(&mut Group<W>) -> T,
    ) -> Option<T> {
        let group = self.by_id.get_mut(id.as_bytes())?;
        self.pending_count -= group.membership.pending_count();
        let outcome = change(group);
        self.pending_count += group.membership.pending_count();

        let id = group.membership.id();
        match group.membership.next_deadline() {
            Some(deadline) => self.timeouts.set(id, deadline),
            None => self.timeouts.remove(id),
        }
        if !group.holds_nothing() {
            self.vacant.remove(id);
        } else if !self.vacant.contains(id) {
            self.vacant.set(id, now + VACANT_LIFETIME);
        }
        Some(outcome)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.timeouts
            .next()
            .into_iter()
            .chain(self.next_drop())
            .min()
    }

    fn next_drop(&self) -> Option<Instant> {
        let deadline = self.vacant.next()?;
        let is_crowded = self.vacant.len() > VACANT_GROUPS_MAX;
        Some(if is_crowded {
            deadline - VACANT_LIFETIME
        } else {
            deadline
        })
    }

    pub fn pop_timed_out(&mut self, now: Instant) -> Option<StrBytes> {
        self.timeouts.pop_due(now)
    }

    pub fn drop_vacant(&mut self, now: Instant, journal: &mut dyn Journal) {
        while self.next_drop().is_some_and(|deadline| deadline <= now)
            && let Some(id) = self.vacant.pop_next()
        {
            // A refused tombstone must not keep the group in memory. All that stays in the log
            // is an empty group, which the next coordinator drops in its turn.
            if self
                .by_id
                .remove(&id)
                .is_some_and(|group| group.membership.is_stored())
                && let Ok(tombstone) = GroupRecord::group(&id, None)
            {
                let _ = journal.append(&[tombstone]);
            }
        }
    }
}
