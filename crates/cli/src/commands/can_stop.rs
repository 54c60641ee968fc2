//! `highwater can-stop`: whether some nodes can be spared now.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::value_parser;
use highwater_protocol::NodeId;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::address_file;
use crate::client::Query;
use crate::terminal::{AnsweredNo, Tone, paint, print, print_json};

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
The exit code is 0 if stopping all of these nodes would block no write, and the controllers
would keep their quorum. Otherwise it is 1. The command takes no lock, so stop nodes from
only one script at a time.

Examples:
  highwater can-stop 2
  highwater can-stop 2 --wait 300
  highwater can-stop 1 101 --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The ids of the brokers or controllers that you want to stop. In a node's container, the
    /// default is that node
    #[arg(
        value_name = "ID",
        required = address_file::read().is_none(),
        value_parser = value_parser!(i32).range(0..)
    )]
    nodes: Vec<i32>,
    /// Wait up to this long for the answer to become yes
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    wait: u32,
    #[command(flatten)]
    query: Query,
}

pub async fn run(Arguments { nodes, wait, query }: Arguments) -> Result<()> {
    let mut nodes: Vec<_> = nodes.into_iter().map(NodeId).collect();
    if nodes.is_empty() {
        nodes.extend(address_file::read().map(|it| it.node));
    }

    let deadline = Instant::now() + Duration::from_secs(wait.into());
    let reasons = loop {
        let report = match query.bootstrap.report(None).await {
            Ok(report) => report,
            // The broker that is asked may itself be restarting.
            Err(_) if Instant::now() < deadline => {
                sleep(ASK_AGAIN_AFTER).await;
                continue;
            }
            Err(error) => return Err(error),
        };
        let reasons = report.reasons_not_to_stop(&nodes)?;
        if reasons.is_empty() || Instant::now() >= deadline {
            break reasons;
        }
        sleep(ASK_AGAIN_AFTER).await;
    };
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
