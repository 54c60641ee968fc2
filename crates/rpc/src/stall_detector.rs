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
