//! Finds out whether this broker has missed an election, before it tells a consumer that its
//! position is ahead of the log. A consumer that hears that resets its position, and so skips or
//! repeats records. A deposed leader would say it of all that its successor has written.

use std::time::Duration;

use highwater_metadata::control::ConfirmVersion;
use tokio::time::{Instant, timeout_at};

use super::ControllerClient;

const WAIT_MAX: Duration = Duration::from_secs(1);

/// After a wait in vain nobody waits for so long, so that a connection's waits do not add up.
const PAUSE: Duration = Duration::from_secs(3);

/// The last attempt, which everyone shares who asked before it began.
#[derive(Clone, Copy)]
pub(super) enum Confirmation {
    Given { began: Instant },
    Missed { ended: Instant },
}

impl ControllerClient {
    /// Whether the replicas are known to have every change that was committed before the call.
    pub async fn is_metadata_current(&self) -> bool {
        let asked = Instant::now();
        let mut last = self.confirmation.lock().await;
        match *last {
            Some(Confirmation::Given { began }) if began > asked => return true,
            Some(Confirmation::Missed { ended }) if ended.elapsed() < PAUSE => return false,
            _ => {}
        }
        let began = Instant::now();
        let is_given = self.confirm_by(began + WAIT_MAX).await;
        let ended = Instant::now();
        *last = Some(match is_given {
            true => Confirmation::Given { began },
            false => Confirmation::Missed { ended },
        });
        is_given
    }

    async fn confirm_by(&self, deadline: Instant) -> bool {
        let Ok(version) = self.link.ask(&ConfirmVersion, deadline).await else {
            return false;
        };
        let mut applied = self.metadata.applied.subscribe();
        let reached = applied.wait_for(|image| image.version() >= version);
        matches!(timeout_at(deadline, reached).await, Ok(Ok(_)))
    }
}
