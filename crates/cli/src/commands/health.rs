//! `highwater health`: whether every partition is fully replicated and the quorum is whole.

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join;
use highwater_diagnosis::{WeaknessKind, count_by_status};
use highwater_metadata::upgrade::UpgradeStatus;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::client::Query;
use crate::problems::{problems, weaknesses};
use crate::terminal::{self, AnsweredNo, Tone, count, paint, plain, print, print_json};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

const EXAMPLES: &str = "\
The cluster is healthy if every partition is fully replicated and not being reassigned, every
controller is running and caught up, no disk is full or failing, no transaction hangs, and no
certificate has expired.
The exit code is 0 if it is healthy, and otherwise 1. Run `highwater explain` for the details.
An unfinished upgrade or a certificate that expires soon is mentioned, and does not change the
exit code.

Examples:
  highwater health
  highwater health --wait --timeout 60";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Keep asking until the cluster is healthy, even while no broker answers
    #[arg(long)]
    wait: bool,
    /// How long --wait keeps asking
    #[arg(long, value_name = "SECONDS", default_value_t = 600, requires = "wait")]
    timeout: u32,
    #[command(flatten)]
    query: Query,
}

pub async fn run(
    Arguments {
        wait,
        timeout,
        query,
    }: Arguments,
) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(if wait { timeout.into() } else { 0 });
    let mut has_warned = false;
    let (report, upgrade) = loop {
        let bootstrap = &query.bootstrap;
        let (report, upgrade) = join(bootstrap.report(None), bootstrap.upgrade_status()).await;
        match report {
            outcome if Instant::now() >= deadline => break (outcome?, upgrade),
            Ok(report) if problems(&report).is_empty() => break (report, upgrade),
            Err(error) if !std::mem::replace(&mut has_warned, true) => {
                terminal::warn(format_args!("still waiting: {error:#}"));
            }
            _ => {}
        }
        sleep(POLL_INTERVAL).await;
    };

    let problems = problems(&report);
    let upgrade = upgrade.ok().flatten();
    let mut notices = Vec::from_iter(upgrade.and_then(|status| unfinished(&status, &query)));
    notices.extend(weaknesses(&report, WeaknessKind::IgnoredAcls));
    notices.extend(weaknesses(&report, WeaknessKind::ExpiringCertificate));
    notices.extend(weaknesses(&report, WeaknessKind::RefusedStore));
    if query.json {
        print_json(&json!({
            "is_healthy": problems.is_empty(),
            "problems": problems,
            "notices": notices,
            "partitions": count_by_status(&report.partitions),
            "quorum": report.quorum,
            "brokers": report.brokers,
        }))?;
    } else if problems.is_empty() {
        let partitions = count(report.partitions.len() as u64, "partition");
        print(format_args!(
            "{}: {partitions} fully replicated, and the quorum is whole.",
            paint(Tone::Good, "Healthy")
        ))?;
    } else {
        let lines: Vec<_> = problems.iter().map(|problem| plain(problem)).collect();
        print(format_args!(
            "{}:\n  {}",
            paint(Tone::Bad, "Not healthy"),
            lines.join("\n  ")
        ))?;
    }
    if !query.json {
        notices.iter().try_for_each(print)?;
    }
    if !problems.is_empty() {
        bail!(AnsweredNo);
    }
    Ok(())
}

fn unfinished(status: &UpgradeStatus, query: &Query) -> Option<String> {
    let (level, newest) = (status.level, status.newest);
    let fact = match status.too_old().next() {
        Some(id) => format!("controller {id} is too old for feature level {level}"),
        None if level < newest => format!("the cluster is at feature level {level} of {newest}"),
        None => return None,
    };
    let server = query.bootstrap.as_option();
    Some(format!(
        "An upgrade is unfinished: {fact}. See: highwater upgrade --status{server}"
    ))
}
