//! Holds the traffic of replicas that are catching up to a rate.

use std::time::Duration;

use highwater_metadata::Image;
use highwater_metadata::moves::MoveRate;
use parking_lot::Mutex;
use tokio::time::Instant;

/// No one sleeps longer before looking again, since the rate may change.
const WAIT_MAX: Duration = Duration::from_millis(500);

/// One read takes about this much of a second's worth, so that traffic is even.
const READS_PER_SECOND: u64 = 4;

#[derive(Default)]
pub(crate) struct ReplicationQuotas {
    /// For what the broker sends to replicas that are catching up.
    pub leader: Throttles,
    /// For what its own replicas fetch while they are catching up.
    pub follower: Throttles,
}

/// Whose throttle a replica is held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ThrottledBy {
    Operator,
    /// The controller, for its own moves. It writes no setting, so none is overwritten or left over.
    Controller,
}

#[derive(Default)]
pub(crate) struct Throttles {
    operator: Throttle,
    controller: Throttle,
}

impl Throttles {
    pub fn of(&self, by: ThrottledBy) -> &Throttle {
        match by {
            ThrottledBy::Operator => &self.operator,
            ThrottledBy::Controller => &self.controller,
        }
    }

    pub fn set_rates(&self, operator: Option<u64>, image: &Image) {
        self.operator.set_rate(operator);
        let rate = image.moves().rate();
        self.controller
            .set_rate(rate.map(MoveRate::bytes_per_second));
    }

    pub fn allowances(&self, image: &Image) -> Allowances {
        let controller = image
            .moves()
            .rate()
            .and_then(|_| self.controller.allowance());
        Allowances {
            operator: self.operator.allowance(),
            controller,
        }
    }
}

/// How much each throttle lets a broker read of one partition now.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Allowances {
    operator: Option<usize>,
    controller: Option<usize>,
}

impl Allowances {
    /// An operator's throttle takes the place of the controller's for the replicas that it lists.
    pub fn for_replica(
        self,
        is_listed: impl FnOnce() -> bool,
        is_moved: impl FnOnce() -> bool,
    ) -> Option<(ThrottledBy, usize)> {
        if let Some(bytes) = self.operator.filter(|_| is_listed()) {
            return Some((ThrottledBy::Operator, bytes));
        }
        let bytes = self.controller.filter(|_| is_moved())?;
        Some((ThrottledBy::Controller, bytes))
    }

    pub fn is_used_up(self, by: ThrottledBy) -> bool {
        match by {
            ThrottledBy::Operator => self.operator == Some(0),
            ThrottledBy::Controller => self.controller == Some(0),
        }
    }
}

/// Bytes go first and are paid for after, so a batch of any size gets through.
#[derive(Default)]
pub(crate) struct Throttle(Mutex<Option<Account>>);

struct Account {
    bytes_per_second: u64,
    paid_at: Instant,
}

impl Throttle {
    /// A new rate forgives what was owed under the old one.
    pub fn set_rate(&self, bytes_per_second: Option<u64>) {
        let mut account = self.0.lock();
        if account.as_ref().map(|account| account.bytes_per_second) != bytes_per_second {
            *account = bytes_per_second.map(|bytes_per_second| Account {
                bytes_per_second,
                paid_at: Instant::now(),
            });
        }
    }

    /// How much to read of one partition now. `None` if there is no limit.
    pub fn allowance(&self) -> Option<usize> {
        let account = self.0.lock();
        let account = account.as_ref()?;
        let is_paid = account.paid_at <= Instant::now() && account.bytes_per_second > 0;
        let share = account.bytes_per_second.div_ceil(READS_PER_SECOND);
        Some(if is_paid {
            usize::try_from(share).unwrap_or(usize::MAX)
        } else {
            0
        })
    }

    pub fn charge(&self, bytes: usize) {
        if let Some(account) = &mut *self.0.lock() {
            let cost = bytes as f64 / account.bytes_per_second.max(1) as f64;
            // A little credit makes up for the time that a round trip takes.
            let now = Instant::now();
            let earliest = now.checked_sub(WAIT_MAX).unwrap_or(now);
            account.paid_at = account.paid_at.max(earliest) + Duration::from_secs_f64(cost);
        }
    }

    /// When to ask again, after an allowance of 0.
    pub fn retry_at(&self) -> Instant {
        let latest = Instant::now() + WAIT_MAX;
        match &*self.0.lock() {
            Some(account) if account.bytes_per_second > 0 => account.paid_at.min(latest),
            _ => latest,
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn at_rate(bytes_per_second: u64) -> Throttle {
        let throttle = Throttle::default();
        throttle.set_rate(Some(bytes_per_second));
        throttle
    }

    #[tokio::test(start_paused = true)]
    async fn without_a_rate_there_is_no_limit_and_a_rate_of_zero_lets_nothing_through() {
        assert_eq!(Throttle::default().allowance(), None);
        assert_eq!(at_rate(0).allowance(), Some(0));
        assert_eq!(at_rate(0).retry_at(), Instant::now() + WAIT_MAX);
    }

    #[tokio::test(start_paused = true)]
    async fn a_batch_of_any_size_is_paid_for_after_it_has_gone() {
        let throttle = at_rate(1000);
        throttle.charge(3000);
        assert_eq!(throttle.retry_at(), Instant::now() + WAIT_MAX);
        advance(2 * SECOND).await;
        assert_eq!(throttle.allowance(), Some(0));
        advance(SECOND).await;
        assert_eq!(throttle.allowance(), Some(250));
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_rest_earns_no_burst() {
        let throttle = at_rate(1000);
        advance(100 * SECOND).await;
        throttle.charge(1000);
        assert_eq!(throttle.allowance(), Some(0));
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_new_rate_forgives_a_debt() {
        let throttle = at_rate(1000);
        throttle.charge(3000);
        throttle.set_rate(Some(1000));
        assert_eq!(throttle.allowance(), Some(0));
        throttle.set_rate(Some(2000));
        assert_eq!(throttle.allowance(), Some(500));
    }
}
