//! `highwater balance`: evens out replicas, leaders and bytes across brokers and racks.

use anyhow::{Result, bail};
use highwater_controller::check_balance;
use highwater_metadata::moves::{Balance, MovesStatus, Order};
use highwater_planner::{Goal, plan};
use serde_json::{Value, json};

use super::{Throttle, connect, give, preview, survey, watch};
use crate::client::Query;
use crate::terminal::{AnsweredNo, Consent, print, print_json};

const HELP: &str = "\
Without --apply, it only shows the plan, or how far a running balance has come. The controller
makes the moves, so they go on after the command has ended. It adds each new replica, and waits
for it to be in sync, before it removes the old one.

The exit code is 1 if the balance is refused, if full disks leave it nothing to move, or if
--wait finds it cancelled.

Examples:
  highwater balance
  highwater balance --apply --wait
  highwater balance --apply --throttle 20M --yes --json
  highwater balance --cancel";

#[derive(clap::Args)]
#[command(after_help = HELP)]
#[command(mut_arg("bytes_per_second", |throttle| throttle.requires("apply")))]
pub struct Arguments {
    /// Have the controller carry the plan out
    #[arg(long)]
    apply: bool,
    /// Wait until the balance has ended
    #[arg(long)]
    wait: bool,
    /// Stop the running balance. The moves that are complete stay, and the others are undone
    #[arg(long, conflicts_with = "apply")]
    cancel: bool,
    #[command(flatten)]
    throttle: Throttle,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    query: Query,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Query { bootstrap, json } = &arguments.query;
    let mut client = connect(bootstrap).await?;
    let mut shown = Value::Null;
    let finish = |state: &str, plan: Value, progress: Value, text: String| match json {
        true => print_json(&json!({ "state": state, "plan": plan, "progress": progress })),
        false => print(text),
    };

    if arguments.cancel {
        give(&mut client, Order::CancelBalance, arguments.throttle).await?;
        if arguments.wait {
            watch::until(&mut client, |status| {
                let mut running = status.running.iter();
                status.balance != Balance::Cancelled
                    || (status.moves_left.is_some()
                        && running.all(|it| it.planned.empties.is_some()))
            })
            .await?;
        }
        return finish(
            "cancelled",
            shown,
            Value::Null,
            "The balance is cancelled.".into(),
        );
    }

    let (survey, image) = survey(&mut client).await?;
    let awaits_cancelled =
        arguments.wait && !arguments.apply && image.moves().balance() == Balance::Cancelled;
    if !image.moves().is_balancing() && !awaits_cancelled {
        check_balance(&image)?;
        let plan = plan(&image, &survey.usages, Goal::EvenEverything);
        match json {
            true => shown = preview::as_json(&image, &plan),
            false => print(format_args!("{}\n", preview::describe(&image, &plan)))?,
        }
        if plan.moves.is_empty() && !plan.short_of_room.is_empty() {
            let text = "The cluster stays uneven. Free some space, or add a broker.";
            finish("uneven", shown, Value::Null, text.into())?;
            bail!(AnsweredNo);
        }
        if plan.moves.is_empty() {
            return finish(
                "balanced",
                shown,
                Value::Null,
                "The cluster is balanced.".into(),
            );
        }
        if !arguments.apply {
            let command = format!("highwater balance --apply --wait{}", bootstrap.as_option());
            return finish(
                "planned",
                shown,
                Value::Null,
                format!("To carry it out: {command}"),
            );
        }
        (arguments.consent).ask(*json, "Balance the cluster?", "nothing was moved")?;
    }
    if arguments.apply {
        give(&mut client, Order::Balance, arguments.throttle).await?;
    }

    let is_over = |status: &MovesStatus| !arguments.wait || !is_running(status);
    let status = watch::until(&mut client, is_over).await?;
    let (state, text) = match status.balance {
        Balance::Idle => ("balanced", "The balance is finished.".to_owned()),
        Balance::Cancelled => ("cancelled", "The balance was cancelled.".to_owned()),
        _ => {
            let command = format!("highwater balance --wait{}", bootstrap.as_option());
            let progress = watch::describe(&status);
            (
                "running",
                format!("{progress}\nTo wait for the end: {command}"),
            )
        }
    };
    finish(state, shown, watch::as_json(&status), text)?;
    if status.balance == Balance::Cancelled {
        bail!(AnsweredNo);
    }
    Ok(())
}

fn is_running(status: &MovesStatus) -> bool {
    matches!(status.balance, Balance::Running(_))
}
