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
