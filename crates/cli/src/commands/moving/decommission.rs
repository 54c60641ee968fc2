//! `highwater brokers decommission`: empties a broker, and unregisters it.

use anyhow::{Result, bail};
use highwater_controller::check_decommission;
use highwater_metadata::moves::{Departure, MoveRecord, MovesStatus, Order};
use highwater_metadata::{Extension, Record};
use highwater_planner::{Goal, plan};
use highwater_protocol::NodeId;
use serde_json::{Value, json};

use super::{Throttle, connect, give, preview, survey, watch};
use crate::client::Query;
use crate::terminal::{AnsweredNo, Consent, print, print_json};

const HELP: &str = "\
The broker gets no new replicas, and other brokers copy those that it has. Then the controller
unregisters it, and you can stop it. It may be running or dead. The controller does the work, so
it goes on after the command has ended. Run the command again to see how far it has come.

The exit code is 1 if the decommission is refused, or is cancelled while --wait waits for it.

Examples:
  highwater brokers decommission 4 --dry-run
  highwater brokers decommission 4 --wait
  highwater brokers decommission 4 --throttle 20M --yes --json
  highwater brokers decommission 4 --cancel";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Arguments {
    /// The broker's node.id
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    id: i32,
    /// Wait until the broker is unregistered
    #[arg(long)]
    wait: bool,
    /// Only show the plan
    #[arg(long, conflicts_with_all = ["wait", "bytes_per_second"])]
    dry_run: bool,
    /// Keep the broker after all, or let it back in. The replicas that have moved stay where they are
    #[arg(long, conflicts_with_all = ["wait", "dry_run", "bytes_per_second"])]
    cancel: bool,
    #[command(flatten)]
    throttle: Throttle,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(arguments: Arguments, Query { bootstrap, json }: Query) -> Result<()> {
    let id = NodeId(arguments.id);
    let mut client = connect(&bootstrap).await?;
    let mut shown = Value::Null;
    let finish = |state: &str, plan: Value, progress: Value, text: String| match json {
        true => {
            print_json(&json!({ "broker": id, "state": state, "plan": plan, "progress": progress }))
        }
        false => print(text),
    };

    if arguments.cancel {
        give(
            &mut client,
            Order::CancelDecommission(id),
            arguments.throttle,
        )
        .await?;
        let command = format!("highwater balance{}", bootstrap.as_option());
        let text = format!("Broker {id} stays. To give it its share again, see: {command}");
        return finish("cancelled", shown, Value::Null, text);
    }

    let (survey, mut image) = survey(&mut client).await?;
    let is_new = matches!(image.moves().departure(id), None | Some(Departure::Gone));
    if is_new {
        check_decommission(&image, id)?;
        let leaving = MoveRecord::Departure(id, Some(Departure::Decommissioning));
        image.replay(&Record::Extension(Extension::Moves(leaving)))?;
    }
    if is_new || arguments.dry_run {
        let plan = plan(&image, &survey.usages, Goal::Evacuate);
        match json {
            true => shown = preview::as_json(&image, &plan),
            false => print(format_args!("{}\n", preview::describe(&image, &plan)))?,
        }
        if arguments.dry_run {
            return finish("planned", shown, Value::Null, "Nothing was moved.".into());
        }
        let question = format!("Decommission broker {id}?");
        (arguments.consent).ask(json, &question, "nothing was moved")?;
    }
    if is_new || arguments.throttle.bytes_per_second.is_some() {
        give(&mut client, Order::Decommission(id), arguments.throttle).await?;
    }

    let is_running =
        |status: &MovesStatus| status.departures.get(&id) == Some(&Departure::Decommissioning);
    let status = watch::until(&mut client, |it| !arguments.wait || !is_running(it)).await?;
    let progress = watch::as_json(&status);
    match status.departures.get(&id) {
        Some(Departure::Decommissioned(_)) => {
            let next = match survey.cluster.controllers.contains_key(&id) {
                true => {
                    "Its process is also a controller, so keep it running with process.roles=controller."
                }
                false => "You can stop it.",
            };
            let text = format!("Broker {id} is empty and unregistered. {next}");
            finish("decommissioned", shown, progress, text)
        }
        Some(Departure::Decommissioning) => {
            let command = format!(
                "highwater brokers decommission {id} --wait{}",
                bootstrap.as_option()
            );
            let text = format!(
                "{}\nTo wait for the end: {command}",
                watch::describe(&status)
            );
            finish("decommissioning", shown, progress, text)
        }
        _ => {
            let text = format!("The decommission of broker {id} was cancelled.");
            finish("cancelled", shown, progress, text)?;
            bail!(AnsweredNo)
        }
    }
}
