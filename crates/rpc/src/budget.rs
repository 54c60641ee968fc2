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
}

/// Returns its bytes to the budget when dropped.
#[derive(Debug)]
pub struct Lease {
    _bytes: OwnedSemaphorePermit,
}

struct Waiter<'a>(&'a AtomicUsize);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        let capacity = u32::try_from(bytes).unwrap_or(u32::MAX);
        Self {
            bytes: Arc::new(Semaphore::new(capacity as usize)),
            capacity,
            waiters: Arc::default(),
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
        self.waiters.fetch_add(1, Ordering::Relaxed);
        let _waiter = Waiter(&self.waiters);
        let permit = self
            .bytes
            .clone()
            .acquire_many_owned(self.clamp(bytes))
            .await;
        let _bytes = permit.expect("the semaphore is never closed");
        Lease { _bytes }
    }

    /// Whether anyone is waiting for bytes.
    pub(crate) fn is_contended(&self) -> bool {
        self.waiters.load(Ordering::Relaxed) > 0
    }
}
