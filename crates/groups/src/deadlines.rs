//! A set of named deadlines, ordered both by name and by time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use highwater_protocol::StrBytes;

#[derive(Default)]
pub(crate) struct Deadlines {
    by_name: BTreeMap<StrBytes, Instant>,
    by_time: BTreeSet<(Instant, StrBytes)>,
}

impl Deadlines {
    /// Keeps `name` without copying it, so it must not be a slice of a request.
    pub fn set(&mut self, name: &StrBytes, deadline: Instant) {
        self.remove(name);
        self.by_name.insert(name.clone(), deadline);
        self.by_time.insert((deadline, name.clone()));
    }

    pub fn remove(&mut self, name: &StrBytes) {
        if let Some((name, deadline)) = self.by_name.remove_entry(name) {
            self.by_time.remove(&(deadline, name));
        }
    }

    pub fn contains(&self, name: &StrBytes) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(deadline, _)| *deadline)
    }

    pub fn pop_next(&mut self) -> Option<StrBytes> {
        let (_, name) = self.by_time.pop_first()?;
        self.by_name.remove(&name);
        Some(name)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<StrBytes> {
        self.next().filter(|deadline| *deadline <= now)?;
        self.pop_next()
    }
}
