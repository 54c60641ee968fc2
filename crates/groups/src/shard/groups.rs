//! The table of a shard's groups, and the indexes that spare it from scanning them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_protocol::{StrBytes, text};

use crate::classic::ClassicGroup;
use crate::deadlines::Deadlines;
use crate::membership::Membership;
use crate::offsets::Offsets;
use crate::rebalances::Rebalances;

const VACANT_GROUPS_MAX: usize = 1_000;

pub(super) struct Group<W> {
    pub membership: Membership<W>,
    pub offsets: Offsets,
}

impl<W> Group<W> {
    pub fn holds_nothing(&self) -> bool {
        self.membership.is_vacant() && self.offsets.is_empty()
    }
}

pub(super) struct Groups<W> {
    by_id: BTreeMap<StrBytes, Group<W>>,
    /// Each group's earliest timeout.
    timeouts: Deadlines,
    /// When each group's offsets are next checked for expiry.
    checks: Deadlines,
    /// When each group that holds nothing is to be dropped, which is one check later.
    vacant: Deadlines,
    check_interval: Duration,
    pending_count: usize,
    pub rebalances: Rebalances,
}

impl<W> Groups<W> {
    pub fn new(check_interval: Duration) -> Self {
        Self {
            by_id: BTreeMap::new(),
            timeouts: Deadlines::default(),
            vacant: Deadlines::default(),
            checks: Deadlines::default(),
            check_interval,
            pending_count: 0,
            rebalances: Rebalances::default(),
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
                membership: Membership::Classic(ClassicGroup::new(id.clone())),
                offsets: Offsets::default(),
            };
            self.by_id.insert(id, group);
        }
    }

    /// Changes a group's offsets while the log is being read, when there is nothing to index yet.
    pub fn replay(&mut self, id: &str, change: impl FnOnce(&mut Group<W>)) {
        self.create_if_absent(id);
        if let Some(group) = self.by_id.get_mut(id.as_bytes()) {
            change(group);
            if group.holds_nothing() {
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
        if !group.offsets.is_empty() && !self.checks.contains(id) {
            self.checks.set(id, now + self.check_interval);
        }
        if !group.holds_nothing() {
            self.vacant.remove(id);
        } else if !self.vacant.contains(id) {
            self.vacant.set(id, now + self.check_interval);
        }
        Some(outcome)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let deadlines = [self.timeouts.next(), self.checks.next(), self.next_drop()];
        deadlines.into_iter().flatten().min()
    }

    fn next_drop(&self) -> Option<Instant> {
        let deadline = self.vacant.next()?;
        let is_crowded = self.vacant.len() > VACANT_GROUPS_MAX;
        Some(if is_crowded {
            deadline - self.check_interval
        } else {
            deadline
        })
    }

    pub fn pop_timed_out(&mut self, now: Instant) -> Option<StrBytes> {
        self.timeouts.pop_due(now)
    }

    pub fn pop_due_for_check(&mut self, now: Instant) -> Option<StrBytes> {
        self.checks.pop_due(now)
    }

    pub fn check_later(&mut self, id: &StrBytes, now: Instant) {
        self.checks.set(id, now + self.check_interval);
    }

    pub fn pop_due_to_drop(&mut self, now: Instant) -> Option<StrBytes> {
        self.next_drop().filter(|deadline| *deadline <= now)?;
        self.vacant.pop_next()
    }

    pub fn remove(&mut self, id: &str) {
        if let Some((id, group)) = self.by_id.remove_entry(id.as_bytes()) {
            self.pending_count -= group.membership.pending_count();
            self.rebalances.forget(&id);
            for index in [&mut self.timeouts, &mut self.checks, &mut self.vacant] {
                index.remove(&id);
            }
        }
    }
}
