//! Finds out how far an upgrade has come, whichever release the controllers run.

use std::time::Duration;

use futures_util::future::join;
use highwater_metadata::upgrade::UpgradeStatus;
use tokio::time::Instant;

use super::ControllerClient;

/// After this long without an active controller, the last metadata has to do.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

impl ControllerClient {
    pub async fn upgrade_status(&self) -> UpgradeStatus {
        let deadline = Instant::now() + CATCH_UP_TIMEOUT;
        let (voters, _) = join(self.link.voter_levels(), self.confirm_received(deadline)).await;
        let image = self.metadata.received.borrow().clone();
        UpgradeStatus::new(&image, voters)
    }
}
