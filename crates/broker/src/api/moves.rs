//! The calls of `highwater brokers` and `highwater balance`.

use std::time::Duration;

use futures_util::future::join;
use highwater_metadata::Image;
use highwater_metadata::control::ControlError;
use highwater_metadata::moves::{
    BrokerSurvey, DescribeMoves, GiveOrder, InspectUsage, MovesStatus, OrderMoves, SurveyBrokers,
    Usage,
};
use highwater_metadata::redaction::HIDDEN;
use highwater_protocol::{ErrorCode, FeatureLevel, Refusal};
use tokio::time::Instant;

use super::Context;
use super::admin::forward;
use crate::observe::StatusCollector;

/// Long enough for the controllers to elect another.
const STATUS_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) async fn give_order(context: Context, call: GiveOrder) -> Result<(), Refusal> {
    check_level(&context.view.image)?;
    let deadline = forward::deadline(0);
    let results = forward::decide(&context, vec![Ok(call)], OrderMoves, deadline).await;
    results.into_iter().collect()
}

/// The controller may run a release that does not know the call.
fn check_level(image: &Image) -> Result<(), Refusal> {
    if image.feature_level() > FeatureLevel::FIRST {
        return Ok(());
    }
    let message =
        "Balancing and decommissioning need feature level 1. Raise it with `highwater upgrade`.";
    Err(Refusal::new(ErrorCode::UnsupportedVersion, message))
}

pub(super) async fn describe_moves(
    context: Context,
    call: DescribeMoves,
) -> Result<MovesStatus, ControlError> {
    if check_level(&context.view.image).is_err() {
        return Ok(context.view.image.moves().status());
    }
    let viewer = context.permit.caller.viewer();
    let parts = context.into_parts();
    let _turn = parts.status_turns.acquire().await;
    let deadline = Instant::now() + STATUS_TIMEOUT;
    let mut status = parts.controller.link.ask(&call, deadline).await?;
    for running in &mut status.running {
        if viewer
            .as_ref()
            .is_some_and(|it| !it.sees_topic(&running.topic))
        {
            running.topic = HIDDEN.into();
        }
    }
    Ok(status)
}

pub(super) async fn survey_brokers(context: Context, _: SurveyBrokers) -> BrokerSurvey {
    let viewer = context.permit.caller.viewer();
    let parts = context.into_parts();
    let _turn = parts.status_turns.acquire().await;
    let known = parts.metadata.received.borrow().clone();
    let collector = StatusCollector::on(&parts.local_status, parts.broker.host.clone());
    let (mut cluster, usages) = join(
        // No topic has this name, so no replica is inspected.
        collector.survey(&known, Some(HIDDEN)),
        collector.usages(&known),
    )
    .await;

    // The survey leaves out the moves, so they are taken from metadata that is as recent.
    let (metadata, deadline) = (&parts.metadata, Instant::now() + STATUS_TIMEOUT / 4);
    metadata
        .wait_for_received(cluster.metadata.version, deadline)
        .await;
    let moves = metadata.received.borrow().moves().records();
    if let Some(viewer) = viewer {
        viewer.redact_status(&mut cluster);
    }
    BrokerSurvey {
        cluster,
        moves,
        usages,
    }
}

pub(super) async fn inspect_usage(context: Context, _: InspectUsage) -> Usage {
    let partitions = context.into_parts().partitions.clone();
    partitions.usage().await
}
