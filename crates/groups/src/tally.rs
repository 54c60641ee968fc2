//! Counts how often each of some things is wanted or held. A copy is cheap.

use imbl::OrdMap;

#[derive(Clone)]
pub(crate) struct Tally<K: Ord + Clone>(OrdMap<K, usize>);

impl<K: Ord + Clone> Default for Tally<K> {
    fn default() -> Self {
        Self(OrdMap::new())
    }
}

impl<K: Ord + Clone> Tally<K> {
    /// Tells whether this is the first.
    pub fn add(&mut self, key: &K) -> bool {
        let count = self.0.entry(key.clone()).or_default();
        *count += 1;
        *count == 1
    }

    /// Tells whether that was the last.
    pub fn remove(&mut self, key: &K) -> bool {
        match self.0.get_mut(key) {
            Some(count) if *count > 1 => {
                *count -= 1;
                false
            }
            _ => self.0.remove(key).is_some(),
        }
    }

    pub fn count(&self, key: &K) -> usize {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.0.keys()
    }
}
