//! Follows the controller's metadata log. Takes no partition's lock.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::control::{FetchMetadata, MetadataUpdate};
use highwater_metadata::settings::keys;
use highwater_metadata::{Image, ReplayError};
use tokio::time::sleep;
use tracing::{error, warn};

use super::link::DECISION_TIMEOUT;
use crate::node::Node;

const POLL_WAIT: Duration = Duration::from_secs(5);
const ERROR_PAUSE: Duration = Duration::from_secs(1);

pub(crate) async fn receive_metadata(node: Arc<Node>) {
    node.membership.registered().await;
    let mut channel = node.controller.channel();
    let mut has_warned = false;
    loop {
        let image = node.received.borrow().clone();
        let call = FetchMetadata {
            broker: node.id,
            applied: image.version(),
            wait_ms: POLL_WAIT.as_millis() as u64,
        };
        let update = channel.call(&call, POLL_WAIT + DECISION_TIMEOUT).await;
        let next = update
            .map_err(|refusal| refusal.to_string())
            .and_then(|update| replay(&image, update).map_err(|error| error.to_string()));
        match next {
            Ok(next) if next.version() > image.version() => {
                has_warned = has_warned || warn_of_overruled_minimum(&node, &next);
                node.received.send_replace(Arc::new(next));
            }
            Ok(_) => {}
            Err(cause) => {
                error!("cannot follow the metadata: {cause}");
                sleep(ERROR_PAUSE).await;
            }
        }
    }
}

fn replay(image: &Image, update: MetadataUpdate) -> Result<Image, ReplayError> {
    match update {
        MetadataUpdate::Changes(changes) => changes
            .iter()
            .try_fold(image.clone(), |image, change| image.apply(change)),
        MetadataUpdate::Snapshot(snapshot) => Image::restore(&snapshot),
    }
}

/// Returns whether it warned.
fn warn_of_overruled_minimum(node: &Node, image: &Image) -> bool {
    let minimums = keys::MIN_ISR
        .find(&node.settings.explicit)
        .zip(keys::MIN_ISR.find(image.configs()));
    let overruled = minimums.filter(|(file, cluster)| file != cluster);
    overruled
        .inspect(|&(file, cluster)| {
            warn!("{}", highwater_metadata::overruled_minimum(file, cluster))
        })
        .is_some()
}
