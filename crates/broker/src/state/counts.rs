//! Counts errors and connections. A request that succeeds touches neither.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// By a request's key and an error's code. Both are the broker's own, so there are only so many.
#[derive(Default)]
pub(crate) struct ErrorCounts(Mutex<BTreeMap<(i16, i16), u64>>);

impl ErrorCounts {
    /// Takes the code of success too, and ignores it.
    pub fn add(&self, key: i16, code: i16) {
        if code != 0 {
            *self.0.lock().entry((key, code)).or_default() += 1;
        }
    }

    pub fn totals(&self) -> BTreeMap<(i16, i16), u64> {
        self.0.lock().clone()
    }
}

/// The open connections of each listener.
#[derive(Clone, Default)]
pub(crate) struct ConnectionCounts(Arc<Mutex<BTreeMap<Arc<str>, u64>>>);

/// Counts as a connection until it is dropped.
pub(crate) struct OpenConnection(ConnectionCounts, Arc<str>);

impl ConnectionCounts {
    pub fn open(&self, listener: &Arc<str>) -> OpenConnection {
        *self.0.lock().entry(listener.clone()).or_default() += 1;
        OpenConnection(self.clone(), listener.clone())
    }

    pub fn on(&self, listener: &str) -> u64 {
        self.0.lock().get(listener).copied().unwrap_or(0)
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        let Self(ConnectionCounts(counts), listener) = self;
        if let Some(count) = counts.lock().get_mut(&**listener) {
            *count -= 1;
        }
    }
}
