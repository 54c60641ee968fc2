//! The memory for requests that are still arriving.
//!
//! A size is only a claim, so a large request gets its room in steps, each once the last
//! is filled. Large requests also have their own half of the memory. However many peers
//! stall in them, an ordinary request does not wait.

use highwater_host::BoxFuture;

use crate::{Budget, Lease};

/// Above what clients send by default, so that their requests take one step.
const STEP_BYTES: usize = 2 << 20;

/// What the requests of all connections may hold: its size, and one request more.
#[derive(Clone, Debug)]
pub struct Intake {
    ordinary: Budget,
    large: Budget,
    /// Lets one request finish when `large` is all held by unfinished ones.
    overdraft: Budget,
}

/// Room for more of a request.
pub(crate) struct Step {
    pub bytes: usize,
    pub lease: Lease,
}

impl Intake {
    pub fn new(bytes: usize) -> Self {
        Self {
            ordinary: Budget::new(bytes / 2),
            large: Budget::new(bytes / 2),
            overdraft: Budget::new(1),
        }
    }

    /// The budget that a request of `size` bytes draws on.
    pub(crate) fn budget(&self, size: usize) -> &Budget {
        if size <= STEP_BYTES {
            &self.ordinary
        } else {
            &self.large
        }
    }

    /// The next step of a request, or the wait for it.
    pub(crate) fn step(
        &self,
        size: usize,
        received: usize,
    ) -> Result<Step, BoxFuture<'static, Step>> {
        let (budget, missing) = (self.budget(size), size - received);
        // Steps that grow keep the copying in proportion to the size.
        let bytes = missing.min(STEP_BYTES.max(received / 4).max(budget.spare()));
        if let Some(lease) = budget.try_lease(bytes) {
            return Ok(Step { bytes, lease });
        }
        let (budget, overdraft) = (budget.clone(), self.overdraft.clone());
        Err(Box::pin(async move {
            tokio::select! {
                biased;
                lease = budget.lease(bytes) => Step { bytes, lease },
                lease = overdraft.lease(1), if size > STEP_BYTES => Step { bytes: missing, lease },
            }
        }))
    }
}
