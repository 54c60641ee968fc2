//! Tells `highwater backup` and `highwater recover` what this broker has.

use std::sync::atomic::Ordering;
use std::time::Duration;

use highwater_metadata::control::ConfirmVersion;
use highwater_metadata::recovery::{HeldReplica, Inventory, TakeInventory};
use highwater_protocol::{ErrorCode, Refusal};
use tokio::time::{Instant, timeout_at};
use tracing::info;

use super::{Context, Parts};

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
    let is_current = parts.controller.membership.is_in_touch() && catch_up(&parts).await.is_some();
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

/// Waits for every change that was committed before the call.
async fn catch_up(parts: &Parts) -> Option<()> {
    let deadline = Instant::now() + CONFIRM_TIMEOUT;
    let confirmed = parts.controller.link.ask(&ConfirmVersion, deadline).await;
    let (confirmed, mut received) = (confirmed.ok()?, parts.metadata.received.subscribe());
    let caught_up = received.wait_for(|image| image.version() >= confirmed);
    timeout_at(deadline, caught_up).await.ok()?.ok().map(drop)
}
