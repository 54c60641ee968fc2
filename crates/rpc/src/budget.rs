//! A cap on the memory that connections hold between them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Bytes that are lent out in order of asking.
#[derive(Clone, Debug)]
pub struct Budget {
    bytes: Arc<Semaphore>,
    capacity: u32,
    waiters: Arc<AtomicUsize>,
    /// Memory that was in use before anyone could ask for it.
    charged: Arc<AtomicUsize>,
}

/// Returns its bytes to the budget when dropped.
#[derive(Debug)]
pub struct Lease {
    _bytes: OwnedSemaphorePermit,
}

/// Adds to a count for as long as it lives.
#[derive(Debug)]
pub(crate) struct Share {
    count: Arc<AtomicUsize>,
    amount: usize,
}

impl Share {
    fn of(count: &Arc<AtomicUsize>, amount: usize) -> Self {
        count.fetch_add(amount, Ordering::Relaxed);
        let count = count.clone();
        Self { count, amount }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.count.fetch_sub(self.amount, Ordering::Relaxed);
    }
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        let capacity = u32::try_from(bytes).unwrap_or(u32::MAX).max(1);
        Self {
            bytes: Arc::new(Semaphore::new(capacity as usize)),
            capacity,
            waiters: Arc::default(),
            charged: Arc::default(),
        }
    }

    /// A request for more than the whole budget gets the whole budget.
    fn clamp(&self, bytes: usize) -> u32 {
        bytes.min(self.capacity as usize) as u32
    }

    pub fn try_lease(&self, bytes: usize) -> Option<Lease> {
        let permit = self.bytes.clone().try_acquire_many_owned(self.clamp(bytes));
        permit.ok().map(|_bytes| Lease { _bytes })
    }

    pub async fn lease(self, bytes: usize) -> Lease {
        let _waiting = Share::of(&self.waiters, 1);
        let permit = self
            .bytes
            .clone()
            .acquire_many_owned(self.clamp(bytes))
            .await;
        let _bytes = permit.expect("the semaphore is never closed");
        Lease { _bytes }
    }

    /// How much one who could do with less may take. However many do, half of the budget
    /// stays for those who cannot.
    pub fn spare(&self) -> usize {
        let kept = self.capacity as usize / 2 + self.charged.load(Ordering::Relaxed);
        self.bytes.available_permits().saturating_sub(kept) / 2
    }

    /// Counts memory that is already in use, whether or not there is room for it.
    pub(crate) fn charge(&self, bytes: usize) -> Share {
        Share::of(&self.charged, bytes)
    }

    /// Whether anyone is waiting for bytes, or more are in use than the budget has.
    pub(crate) fn is_contended(&self) -> bool {
        self.waiters.load(Ordering::Relaxed) > 0
            || self.charged.load(Ordering::Relaxed) > self.bytes.available_permits()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn no_more_is_lent_than_there_is_until_a_lease_is_dropped() {
        let budget = Budget::new(100);
        let lease = budget.try_lease(60).unwrap();
        assert!(budget.try_lease(41).is_none());
        assert!(budget.try_lease(40).is_some());
        drop(lease);
        assert!(budget.try_lease(100).is_some());
    }

    #[test]
    fn a_request_for_more_than_the_budget_gets_all_of_it() {
        for capacity in [0, 100] {
            let budget = Budget::new(capacity);
            let _all = budget.try_lease(usize::MAX).unwrap();
            assert!(budget.try_lease(1).is_none());
        }
    }

    #[test]
    fn a_small_request_does_not_overtake_a_large_one_that_waits() {
        let budget = Budget::new(100);
        let held = budget.try_lease(60);
        let mut large = Box::pin(budget.clone().lease(80));
        assert!(large.as_mut().now_or_never().is_none());
        assert!(budget.try_lease(1).is_none());
        drop(held);
        assert!(large.now_or_never().is_some());
    }

    #[test]
    fn a_budget_is_contended_only_while_someone_waits_or_it_is_overdrawn() {
        let budget = Budget::new(100);
        let held = budget.try_lease(100);
        assert!(!budget.is_contended());
        let mut waiting = Box::pin(budget.clone().lease(1));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(budget.is_contended());
        drop((waiting, held));

        let _fits = budget.charge(100);
        assert!(!budget.is_contended());
        let excess = budget.charge(1);
        assert!(budget.is_contended());
        drop(excess);
        assert!(!budget.is_contended());
    }

    #[test]
    fn half_stays_free_however_many_take_what_is_spare() {
        let budget = Budget::new(1000);
        assert_eq!(budget.spare(), 250);
        let _leases = Vec::from_iter((0..100).map(|_| budget.try_lease(budget.spare())));
        assert_eq!(budget.spare(), 0);
        assert!(budget.try_lease(500).is_some());
    }

    #[test]
    fn memory_that_is_already_in_use_is_not_spare() {
        let budget = Budget::new(1000);
        let _in_use = budget.charge(400);
        assert_eq!(budget.spare(), 50);
    }
}
