//! Tells `highwater backup` and `highwater recover` what this broker has.

use std::sync::atomic::Ordering;
use std::time::Duration;

use highwater_metadata::recovery::{HeldReplica, Inventory, TakeInventory};
use highwater_protocol::{ErrorCode, Refusal};
use tokio::time::Instant;
use tracing::info;

use super::Context;

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn take(context: Context, _: TakeInventory) -> Result<Inventory, Refusal> {
    let caller = &context.permit.caller;
    info!(
        "{} at {} asks for all of the metadata",
        caller.principal, caller.address
    );
    let parts = context.into_parts();
    if !parts.broker.has_opened_logs.load(Ordering::Acquire) {
        let message = "it is still opening its logs";
        return Err(Refusal::new(ErrorCode::BrokerNotAvailable, message));
    }
    let _turn = parts.status_turns.acquire().await;
    let (controller, deadline) = (&parts.controller, Instant::now() + CONFIRM_TIMEOUT);
    let is_current =
        controller.membership.is_in_touch() && controller.confirm_received(deadline).await;
    let image = match is_current {
        true => parts.metadata.received.borrow().clone(),
        false => parts.metadata.latest(),
    };

    let (broker, partitions) = (parts.broker.clone(), parts.partitions.clone());
    let taking = parts.broker.host.blocking(move || {
        let replicas = partitions.all().into_iter().map(|partition| HeldReplica {
            id: partition.id,
            topic: partition.topic.to_string(),
            last_epoch: partition.latest_epochs(1).pop().map(|last| last.epoch),
        });
        Inventory {
            broker: broker.id,
            founding: broker.founding(),
            metadata: image.cluster().map(|_| image.snapshot()),
            is_current,
            replicas: replicas.collect(),
        }
    });
    Ok(taking.await)
}
