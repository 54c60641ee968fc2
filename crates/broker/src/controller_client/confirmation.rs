//! Makes sure that this broker's metadata shows every change that was committed before a request.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::Image;
use highwater_metadata::control::ConfirmVersion;
use highwater_protocol::{ErrorCode, Refusal};
use tokio::time::{Instant, sleep_until};

use super::ControllerClient;

const WAIT_MAX: Duration = Duration::from_secs(1);

/// Between the starts of two attempts, so that a consumer in a loop costs the controller little.
const INTERVAL_MIN: Duration = Duration::from_millis(50);

/// After a wait in vain nobody waits for so long, so that a connection's waits do not add up.
const PAUSE: Duration = Duration::from_secs(3);

/// So that cleaning many partitions asks the controller only once in this time.
const SETTINGS_AGE_MAX: Duration = Duration::from_secs(1);

/// The last attempt, which everyone shares who asked before it began.
#[derive(Clone, Copy)]
pub(super) enum Confirmation {
    Given { began: Instant },
    Missed { ended: Instant },
}

impl ControllerClient {
    /// The metadata, once the replicas have every change that was committed before the call.
    pub async fn confirmed_image(&self, deadline: Instant) -> Result<Arc<Image>, Refusal> {
        let version = self.link.ask(&ConfirmVersion, deadline).await?;
        if !self.metadata.wait_for_applied(version, deadline).await {
            let message = "This broker did not catch up with the metadata in time.";
            return Err(Refusal::new(ErrorCode::RequestTimedOut, message));
        }
        Ok(self.metadata.image())
    }

    /// Whether those changes have arrived by the deadline, even if the replicas lag behind them.
    pub async fn confirm_received(&self, deadline: Instant) -> bool {
        match self.link.ask(&ConfirmVersion, deadline).await {
            Ok(version) => self.metadata.wait_for_received(version, deadline).await,
            Err(_) => false,
        }
    }

    /// Whether this broker is known to have missed no election. A leader asks before it tells a
    /// consumer that its position is ahead of the log, for the consumer then resets it, and so skips
    /// or repeats records. A deposed leader would say it of all that its successor has written.
    pub async fn is_metadata_current(self: &Arc<Self>) -> bool {
        let (client, asked) = (self.clone(), Instant::now());
        // A task of its own, since others wait for it and the caller's turn on a thread may be slow.
        let confirming = async move { client.confirm_since(asked).await };
        self.broker.host.spawn(confirming).await
    }

    /// Whether the replicas have every change of their settings, but for the last moment's.
    /// Heartbeats do not show that, since they get through while the metadata is held up.
    pub async fn are_settings_current(&self) -> bool {
        self.membership.is_in_touch() && self.confirm_since(Instant::now() - SETTINGS_AGE_MAX).await
    }

    async fn confirm_since(&self, asked: Instant) -> bool {
        let mut last = self.confirmation.lock().await;
        match *last {
            Some(Confirmation::Given { began }) if began > asked => return true,
            Some(Confirmation::Given { began }) => sleep_until(began + INTERVAL_MIN).await,
            Some(Confirmation::Missed { ended }) if ended.elapsed() < PAUSE => return false,
            _ => {}
        }
        let began = Instant::now();
        let is_given = self.confirmed_image(began + WAIT_MAX).await.is_ok();
        let ended = Instant::now();
        *last = Some(match is_given {
            true => Confirmation::Given { began },
            false => Confirmation::Missed { ended },
        });
        is_given
    }
}
