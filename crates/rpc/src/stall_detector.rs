//! Tells a peer that is slow from one that has stalled.

use std::time::Duration;

use tokio::time::Instant;

/// A peer has stalled if it takes this long to move [`PROGRESS_BYTES`].
pub(crate) const STALL_MAX: Duration = Duration::from_secs(1);

/// With no minimum, a byte now and then would hold a lease for ever.
const PROGRESS_BYTES: usize = 32 << 10;

/// The progress of one direction of a connection.
pub(crate) struct StallDetector {
    since: Instant,
    bytes: usize,
}

impl StallDetector {
    pub fn start() -> Self {
        let since = Instant::now();
        Self { since, bytes: 0 }
    }

    pub fn advance(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.bytes >= PROGRESS_BYTES {
            *self = Self::start();
        }
    }

    pub fn has_stalled(&self, now: Instant) -> bool {
        now >= self.since + STALL_MAX
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_peer_that_keeps_up_the_minimum_never_stalls() {
        let mut detector = StallDetector::start();
        for _ in 0..20 {
            sleep(STALL_MAX * 2 / 5).await;
            assert!(!detector.has_stalled(Instant::now()));
            detector.advance(PROGRESS_BYTES / 2);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_trickle_of_bytes_is_a_stall() {
        let mut detector = StallDetector::start();
        for _ in 0..10 {
            assert!(!detector.has_stalled(Instant::now()));
            sleep(STALL_MAX / 10).await;
            detector.advance(1);
        }
        assert!(detector.has_stalled(Instant::now()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_earns_no_credit_for_later() {
        let mut detector = StallDetector::start();
        detector.advance(100 * PROGRESS_BYTES);
        sleep(STALL_MAX).await;
        detector.advance(1);
        assert!(detector.has_stalled(Instant::now()));
    }
}
