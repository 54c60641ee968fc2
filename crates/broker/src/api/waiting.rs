//! Bounds the memory of the writes that wait for replication.
//!
//! A reply holds a little for each partition of its request, and followers can keep it waiting
//! for as long as the client's timeout says.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use highwater_protocol::WireError;
use highwater_rpc::{Budget, Lease};

/// A connection whose replies hold this much gets no further request handled. A reply that
/// is larger by itself needs room in the broker's budget too.
const CONNECTION_BYTES_MAX: usize = 512 << 10;

/// The waiting replies of one connection.
pub(super) struct WaitingReplies {
    bytes: Arc<AtomicUsize>,
    budget: Budget,
}

/// One reply's memory, until it is dropped.
pub(super) struct Waiting {
    connection_bytes: Arc<AtomicUsize>,
    bytes: usize,
    _lease: Option<Lease>,
}

impl WaitingReplies {
    pub fn new(budget: Budget) -> Self {
        let bytes = Arc::default();
        Self { bytes, budget }
    }

    pub fn has_room(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) < CONNECTION_BYTES_MAX
    }

    /// Does not wait for room, since the request would hold up others meanwhile.
    pub fn admit(&self, bytes: usize) -> Result<Waiting, WireError> {
        let no_room = || {
            WireError::new(
                "it names thousands of partitions, and other such writes that wait for \
                 replication already hold a quarter of queued.max.request.bytes",
            )
        };
        let is_large = bytes > CONNECTION_BYTES_MAX;
        let lease = is_large.then(|| self.budget.try_lease(bytes).ok_or_else(no_room));
        let mut waiting = Waiting {
            _lease: lease.transpose()?,
            connection_bytes: self.bytes.clone(),
            bytes: 0,
        };
        waiting.grow(bytes);
        Ok(waiting)
    }
}

impl Waiting {
    pub fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.connection_bytes.fetch_add(bytes, Ordering::Relaxed);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.connection_bytes
            .fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_is_full_only_while_its_replies_wait() {
        let replies = WaitingReplies::new(Budget::new(1 << 20));
        let mut waiting = replies.admit(CONNECTION_BYTES_MAX - 1).unwrap();
        assert!(replies.has_room());
        waiting.grow(1);
        assert!(!replies.has_room());
        drop(waiting);
        assert_eq!(replies.bytes.load(Ordering::Relaxed), 0);
    }

    #[test]
    fn large_replies_share_a_budget_that_small_ones_do_not_need() {
        let large = 4 * CONNECTION_BYTES_MAX;
        let budget = Budget::new(large + large / 2);
        let [first, second] = [budget.clone(), budget].map(WaitingReplies::new);
        let waiting = first.admit(large).unwrap();
        assert!(second.admit(large).is_err());
        assert!(second.admit(CONNECTION_BYTES_MAX).is_ok());
        drop(waiting);
        assert!(second.admit(large).is_ok());
    }
}
