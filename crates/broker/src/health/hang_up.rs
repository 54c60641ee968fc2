//! Sends the clients away once a hung disk has cost the broker its partitions.
//!
//! The threads that would refuse their requests may be stuck on that disk. A client with default
//! settings would then wait 20 to 60 s for an answer before it asks who leads.

use std::sync::Arc;

use highwater_host::HangUp;
use highwater_protocol::NodeId;
use tracing::info;

use super::Health;
use crate::state::MetadataCache;

pub(crate) async fn hang_up_when_replaced(
    me: NodeId,
    metadata: Arc<MetadataCache>,
    health: Arc<Health>,
    listeners: Vec<HangUp>,
) {
    let (mut images, mut was_active) = (metadata.received.subscribe(), false);
    loop {
        let is_active = images.borrow_and_update().is_active(me);
        if std::mem::replace(&mut was_active, is_active) && !is_active && health.is_disk_hung() {
            info!("closing all connections, so that clients look for the new leaders");
            listeners.iter().for_each(|hang_up| hang_up());
        }
        let _ = images.changed().await;
    }
}
