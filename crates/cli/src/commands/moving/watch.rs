//! Shows how far the controller's moves have come, and waits for their end.

use std::time::Duration;

use anyhow::{Context, Result};
use highwater_metadata::control::ControlError;
use highwater_metadata::moves::{DescribeMoves, MoveRate, MovesStatus};
use highwater_protocol::{ErrorCode, Refusal};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::CALL_TIMEOUT;
use super::preview::move_as_json;
use crate::client::Client;
use crate::terminal::{ProgressBar, count, plain, spell_bytes, warn};

const POLL_INTERVAL: Duration = Duration::from_millis(300);

/// How long a wait outlasts a cluster with no active controller, or no broker that answers.
const OUTAGE_MAX: Duration = Duration::from_secs(120);

/// An obstacle that passes sooner is not worth a warning.
const OBSTACLE_AGE_MIN: Duration = Duration::from_secs(3);

/// For the bar, a move counts as this many bytes beside its own, so that empty ones count too.
const MOVE_WEIGHT_BYTES: u64 = 1 << 20;

pub async fn status(client: &mut Client) -> Result<MovesStatus> {
    Ok(client.call(&DescribeMoves, CALL_TIMEOUT).await??)
}

/// Returns the first status for which `is_over` holds.
pub async fn until(
    client: &mut Client,
    is_over: impl Fn(&MovesStatus) -> bool,
) -> Result<MovesStatus> {
    let (mut bar, mut total) = (ProgressBar::default(), 0);
    let (mut heard_at, mut obstacles, mut warn_at) = (Instant::now(), Vec::new(), None);
    loop {
        match status(client).await {
            Ok(status) if is_over(&status) => return Ok(status),
            Ok(status) => {
                heard_at = Instant::now();
                if obstacles != status.obstacles {
                    obstacles.clone_from(&status.obstacles);
                    warn_at = Some(heard_at + OBSTACLE_AGE_MIN);
                }
                if warn_at.take_if(|at| heard_at >= *at).is_some() {
                    bar.clear();
                    obstacles.iter().for_each(warn);
                }
                if let Some(moves) = status.moves_left {
                    let left =
                        (status.bytes_left).saturating_add(moves.saturating_mul(MOVE_WEIGHT_BYTES));
                    total = left.max(total);
                    bar.show(total - left, total, summary(&status));
                }
            }
            Err(error) if may_pass(&error) && heard_at.elapsed() < OUTAGE_MAX => client.move_on(),
            Err(error) => return Err(error).context("the wait is over, but the moves go on"),
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn may_pass(error: &anyhow::Error) -> bool {
    let refusal = match error.downcast_ref() {
        Some(ControlError::Refused(refusal)) => Some(refusal),
        _ => error.downcast_ref::<Refusal>(),
    };
    refusal.is_none_or(|refusal| refusal.is(ErrorCode::RequestTimedOut))
}

fn summary(status: &MovesStatus) -> String {
    let Some(moves) = status.moves_left else {
        return "the controller is making its plan".to_owned();
    };
    let (moves, bytes) = (count(moves, "move"), spell_bytes(status.bytes_left));
    let rate = status.rate.map(|it| spell_bytes(it.bytes_per_second()));
    let rate = rate.map(|rate| format!(", at up to {rate}/s per broker"));
    format!("{moves} and {bytes} left{}", rate.unwrap_or_default())
}

pub fn describe(status: &MovesStatus) -> String {
    let mut lines = vec![format!("Moving replicas: {}.", summary(status))];
    lines.extend(status.obstacles.iter().map(|it| format!("  {}", plain(it))));
    lines.join("\n")
}

pub fn as_json(status: &MovesStatus) -> Value {
    let running = status.running.iter().map(|running| {
        let mut shown = move_as_json(&running.topic, &running.planned);
        shown["bytes_left"] = running.bytes_left.into();
        shown
    });
    json!({
        "moves_left": status.moves_left,
        "bytes_left": status.bytes_left,
        "bytes_per_second": status.rate.map(MoveRate::bytes_per_second),
        "running": Vec::from_iter(running),
        "obstacles": status.obstacles,
    })
}
