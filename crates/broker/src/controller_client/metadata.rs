//! Follows the controller's metadata log. Takes no partition's lock.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::control::{FetchMetadata, MetadataUpdate, SurveyQuorum};
use highwater_metadata::protection::{IGNORED_ACLS, ignores_acls};
use highwater_metadata::settings::keys;
use highwater_metadata::{Change, Image, ImageVersion, Record, ReplayError};
use highwater_protocol::{ErrorCode, Refusal};
use tokio::time::sleep;
use tracing::{error, warn};

use super::ControllerClient;
use super::link::{CallError, Channel, DECISION_TIMEOUT};
use crate::error::FatalError;
use crate::rollback_guard::Bookmark;
use crate::state::BrokerContext;

const POLL_WAIT: Duration = Duration::from_secs(5);
const ERROR_PAUSE: Duration = Duration::from_secs(1);
const LATEST_CHANGES_MAX: usize = 64;

impl ControllerClient {
    pub async fn receive_metadata(self: Arc<Self>) {
        self.membership.registered().await;
        let mut reader = Reader {
            controller: &self,
            channel: self.link.eager_channel(),
            latest: Vec::new(),
            has_warned: false,
            has_warned_of_acls: false,
        };
        loop {
            match reader.read_connection().await {
                Ok(error) => return self.broker.signals.fail(error),
                Err(CallError::Refused(cause)) => {
                    error!("cannot follow the metadata: {cause}");
                    sleep(ERROR_PAUSE).await;
                }
                Err(CallError::Unanswered(..) | CallError::NoActiveController) => {}
            }
        }
    }
}

struct Reader<'a> {
    controller: &'a ControllerClient,
    channel: Channel<'a>,
    /// The last change with events, which no other branch of the metadata has, and all
    /// after it. Empty if they are not at hand.
    latest: Vec<Arc<Change>>,
    has_warned: bool,
    has_warned_of_acls: bool,
}

impl Reader<'_> {
    /// Follows one controller until its connection ends. It may have been restored since
    /// the last connection, and its changes would then not be about this broker's image.
    async fn read_connection(&mut self) -> Result<FatalError, CallError> {
        let me = self.controller.broker.id;
        if self.image().version() > ImageVersion(0) && !self.has_same_latest_changes().await? {
            let theirs = confirmed_image(&mut self.channel).await?;
            if !Bookmark::of(&self.image(), me).is_continued_by(&theirs, me) {
                return Ok(FatalError::MetadataWentBack);
            }
            self.latest.clear();
            self.publish(theirs);
        }
        loop {
            let image = self.image();
            let next = match self.fetch(image.version(), POLL_WAIT).await? {
                MetadataUpdate::Changes(changes) => self.replay(&image, changes),
                MetadataUpdate::Snapshot(snapshot) => {
                    self.latest.clear();
                    Image::restore(&snapshot)
                }
            };
            let next = next.map_err(unusable)?;
            if let Err(too_old) = next.feature_level().check_supported() {
                return Ok(too_old.into());
            }
            if next.version() > image.version() {
                self.publish(next);
            }
        }
    }

    /// Spares every broker a snapshot at each change of the active controller.
    async fn has_same_latest_changes(&mut self) -> Result<bool, CallError> {
        let Some(base) = self.latest.first().map(|change| change.base) else {
            return Ok(false);
        };
        let update = self.fetch(base, Duration::ZERO).await?;
        Ok(matches!(update, MetadataUpdate::Changes(theirs) if theirs.starts_with(&self.latest)))
    }

    async fn fetch(
        &mut self,
        applied: ImageVersion,
        wait: Duration,
    ) -> Result<MetadataUpdate, CallError> {
        let call = FetchMetadata {
            broker: self.controller.broker.id,
            applied,
            wait_ms: wait.as_millis() as u64,
        };
        self.channel
            .attempt(&call, POLL_WAIT + DECISION_TIMEOUT)
            .await
    }

    fn replay(&mut self, image: &Image, changes: Vec<Arc<Change>>) -> Result<Image, ReplayError> {
        let next = changes
            .iter()
            .try_fold(image.clone(), |image, change| image.apply(change))?;
        for change in changes {
            if matches!(change.records.last(), Some(Record::History(..))) {
                self.latest = vec![change];
            } else if (1..LATEST_CHANGES_MAX).contains(&self.latest.len()) {
                self.latest.push(change);
            } else {
                self.latest.clear();
            }
        }
        Ok(next)
    }

    fn image(&self) -> Arc<Image> {
        self.controller.metadata.received.borrow().clone()
    }

    fn publish(&mut self, image: Image) {
        let configs = &self.controller.broker.settings.explicit;
        if !self.has_warned_of_acls && ignores_acls(configs, &image) {
            warn!("{IGNORED_ACLS}");
            self.has_warned_of_acls = true;
        }
        self.has_warned =
            self.has_warned || warn_of_overruled_minimum(&self.controller.broker, &image);
        self.controller
            .metadata
            .received
            .send_replace(Arc::new(image));
    }
}

/// The whole metadata, from a controller that a majority has just confirmed.
pub(super) async fn confirmed_image(channel: &mut Channel<'_>) -> Result<Image, CallError> {
    let call = SurveyQuorum {
        known: ImageVersion(0),
    };
    let (_, snapshot) = channel.attempt(&call, DECISION_TIMEOUT).await?;
    Image::restore(&snapshot.ok_or(CallError::NoActiveController)?).map_err(unusable)
}

fn unusable(error: ReplayError) -> CallError {
    CallError::Refused(Refusal::new(
        ErrorCode::UnknownServerError,
        error.to_string(),
    ))
}

/// Returns whether it warned.
fn warn_of_overruled_minimum(broker: &BrokerContext, image: &Image) -> bool {
    let minimums = keys::MIN_ISR
        .find(&broker.settings.explicit)
        .zip(keys::MIN_ISR.find(image.configs()));
    let overruled = minimums.filter(|(file, cluster)| file != cluster);
    overruled
        .inspect(|&(file, cluster)| {
            warn!("{}", highwater_metadata::overruled_minimum(file, cluster))
        })
        .is_some()
}
