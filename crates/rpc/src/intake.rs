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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const LARGE: usize = 100 * STEP_BYTES;

    /// Each half has room for one step.
    fn small_intake() -> Intake {
        Intake::new(2 * STEP_BYTES)
    }

    fn granted(intake: &Intake, size: usize, received: usize) -> Step {
        intake.step(size, received).ok().expect("there is room")
    }

    fn awaited(intake: &Intake, size: usize, received: usize) -> BoxFuture<'static, Step> {
        intake.step(size, received).err().expect("there is no room")
    }

    #[test]
    fn an_ordinary_request_gets_all_its_room_in_one_step() {
        let step = granted(&small_intake(), STEP_BYTES, 100);
        assert_eq!(step.bytes, STEP_BYTES - 100);
    }

    #[test]
    fn a_large_request_gets_room_in_proportion_to_what_it_has_sent() {
        let intake = small_intake();
        assert_eq!(granted(&intake, LARGE, 0).bytes, STEP_BYTES);
        assert_eq!(granted(&intake, LARGE, LARGE / 2).bytes, LARGE / 8);
        assert_eq!(granted(&intake, LARGE, LARGE - 1).bytes, 1);
    }

    #[test]
    fn stalled_large_requests_do_not_hold_up_an_ordinary_one() {
        let intake = small_intake();
        let _stalled = granted(&intake, LARGE, 0);
        let _overdrawn = awaited(&intake, LARGE, 0).now_or_never();
        assert!(intake.step(STEP_BYTES, 0).is_ok());
    }

    #[test]
    fn when_large_requests_hold_all_their_memory_one_at_a_time_may_finish() {
        let intake = small_intake();
        let _stalled = granted(&intake, LARGE, 0);
        let first = awaited(&intake, LARGE, 100).now_or_never().unwrap();
        assert_eq!(first.bytes, LARGE - 100);

        let mut second = awaited(&intake, LARGE, 100);
        assert!(second.as_mut().now_or_never().is_none());
        drop(first);
        assert!(second.now_or_never().is_some());
    }

    #[test]
    fn an_ordinary_request_waits_for_room_and_never_overdraws() {
        let intake = small_intake();
        let held = granted(&intake, STEP_BYTES, 0);
        let mut next = awaited(&intake, STEP_BYTES, 0);
        assert!(next.as_mut().now_or_never().is_none());
        drop(held);
        assert!(next.now_or_never().is_some());
    }
}
