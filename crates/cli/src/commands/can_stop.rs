//! `highwater can-stop`: whether some nodes can be spared now.

use anyhow::{Result, bail};
use clap::value_parser;
use highwater_protocol::NodeId;
use serde_json::json;

use crate::client::Query;
use crate::terminal::{AnsweredNo, Tone, paint, print, print_json};

const EXAMPLES: &str = "\
The exit code is 0 if stopping all of these nodes would block no write, and the controllers
would keep their quorum. Otherwise it is 1. The command takes no lock, so stop nodes from
only one script at a time.

Examples:
  highwater can-stop 2
  highwater can-stop 1 101 --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The ids of the brokers or controllers that you want to stop
    #[arg(value_name = "ID", required = true, value_parser = value_parser!(i32).range(0..))]
    nodes: Vec<i32>,
    #[command(flatten)]
    query: Query,
}

pub async fn run(Arguments { nodes, query }: Arguments) -> Result<()> {
    let nodes: Vec<_> = nodes.into_iter().map(NodeId).collect();
    let reasons = query
        .bootstrap
        .report(None)
        .await?
        .reasons_not_to_stop(&nodes)?;
    if query.json {
        print_json(&json!({ "can_stop": reasons.is_empty(), "reasons": reasons }))?;
    } else if reasons.is_empty() {
        print(format_args!(
            "{}: that blocks no write and breaks no quorum.",
            paint(Tone::Good, "Yes")
        ))?;
    } else {
        print(format_args!(
            "{}:\n  {}",
            paint(Tone::Bad, "No"),
            reasons.join("\n  ")
        ))?;
    }
    if !reasons.is_empty() {
        bail!(AnsweredNo);
    }
    Ok(())
}
