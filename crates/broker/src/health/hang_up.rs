//! Sends the clients away once a hung disk has cost the broker its partitions.
//!
//! The threads that would refuse their requests may be stuck on that disk. A client with default
//! settings would then wait 20 to 60 s for an answer before it asks who leads.

use std::sync::Arc;
use std::time::Duration;

use highwater_host::HangUp;
use highwater_protocol::NodeId;
use tokio::time::sleep;
use tracing::info;

use super::Health;
use crate::state::MetadataCache;

/// A client may come back before it asks another broker, and this one's metadata is stuck too.
const REPEAT_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) async fn hang_up_when_replaced(
    me: NodeId,
    metadata: Arc<MetadataCache>,
    health: Arc<Health>,
    listeners: Vec<HangUp>,
) {
    let (mut images, mut was_active) = (metadata.received.subscribe(), false);
    let hang_up = || listeners.iter().for_each(|hang_up| hang_up());
    loop {
        let is_active = images.borrow_and_update().is_active(me);
        if std::mem::replace(&mut was_active, is_active) && !is_active && health.is_disk_hung() {
            info!("closing all connections, so that clients look for the new leaders");
            hang_up();
            while health.is_disk_hung() && !images.borrow().is_active(me) {
                sleep(REPEAT_INTERVAL).await;
                if health.is_disk_late() {
                    hang_up();
                }
            }
        }
        let _ = images.changed().await;
    }
}
