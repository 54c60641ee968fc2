//! `highwater link promote`: repeats the broker's attempt until it succeeds or is refused.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use highwater_metadata::link::{
    LinkStatus, PartitionStatus, PromoteTopics, Promoted, Promotion, TopicStatus,
};
use highwater_protocol::messages::TopicName;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::CALL_TIMEOUT;
use crate::arguments::parse_topic;
use crate::client::{Client, Query};
use crate::terminal::{Consent, ProgressBar, count, plain, print, print_json, warn};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Open transactions explain some growth of a source whose producers have stopped, but not more.
const GROWTHS_MAX: u32 = 3;

#[derive(clap::Args)]
pub struct Options {
    /// The topics to promote. By default, all that follow the link
    #[arg(value_name = "TOPIC", value_parser = parse_topic)]
    topics: Vec<TopicName>,
    /// For a source that is gone: keep what has been copied, and abort what is open
    #[arg(long)]
    force: bool,
    /// How long the source must go without a write. Raise it for producers that write rarely
    #[arg(long, value_name = "SECONDS", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=600))]
    quiet_for: u64,
    /// Give up after this long. By default it waits for as long as it takes
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u32>,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(query: &Query, mut link: LinkStatus, options: Options) -> Result<()> {
    let named = Vec::from_iter(options.topics.iter().map(|name| name.to_string()));
    if !named.is_empty() {
        link.topics.retain(|topic| named.contains(&topic.name));
    }
    for name in named.iter().filter(|name| !link.promoted.contains(name)) {
        let follows = link.topics.iter().any(|topic| topic.name == *name);
        ensure!(follows, "no topic {name} follows link {}", link.name);
    }

    // The clients may move to a topic that was never copied, or without their ACLs or offsets.
    let mut cautions = link.problems.clone();
    for topic in link.skipped.iter().filter(|_| named.is_empty()) {
        cautions.push(format!(
            "topic {} is not copied: {}",
            topic.name, topic.reason
        ));
    }
    let missing = match options.force {
        true => may_be_missing(&link.topics),
        false => Vec::new(),
    };
    if !query.json {
        cautions.iter().for_each(warn);
        missing.iter().try_for_each(print)?;
    }
    let topics = count(link.topics.len() as u64, "topic");
    let question = format!("{topics} will take writes here, and never follow the source again.");
    (options.consent).ask(query.json, &question, "nothing was promoted")?;

    let call = PromoteTopics {
        link: link.name.clone(),
        topics: named,
        quiet_ms: options.quiet_for * 1000,
        is_forced: options.force,
    };
    let deadline = (options.timeout).map(|it| Instant::now() + Duration::from_secs(it.into()));
    let mut client = Client::connect(query.bootstrap.clone()).await?;
    let promoted = persist(&mut client, &call, deadline).await?;
    if query.json {
        return print_json(&json!({
            "promoted": promoted.topics,
            "groups": promoted.groups,
            "warnings": ([promoted.warnings, cautions].concat()),
            "may_be_missing": missing,
        }));
    }
    promoted.warnings.iter().for_each(warn);
    let topics = count(promoted.topics.len() as u64, "topic");
    print(match promoted.groups {
        Some(groups) => {
            let groups = count(groups, "group");
            format!("Promoted {topics}, with the final offsets of {groups}.")
        }
        None => format!("Promoted {topics}. Groups go on from the offsets that were last copied."),
    })
}

async fn persist(
    client: &mut Client,
    call: &PromoteTopics,
    deadline: Option<Instant>,
) -> Result<Promoted> {
    let (mut bar, mut most, mut growths) = (ProgressBar::default(), 0, 0);
    let limit = CALL_TIMEOUT + Duration::from_millis(call.quiet_ms);
    loop {
        let attempt = client.call(call, limit).await;
        let attempt = attempt.context("`highwater link status` shows whether it was promoted")?;
        match attempt.context("cannot promote")? {
            Promotion::Done(promoted) => return Ok(promoted),
            Promotion::NotYet {
                reason,
                lag,
                has_grown,
            } => {
                growths += u32::from(has_grown);
                if growths >= GROWTHS_MAX {
                    bail!(
                        "cannot promote: The source is still being written to: {reason}. Stop its producers first."
                    );
                } else if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                    bail!(
                        "nothing was promoted in time: {reason}. If the source is gone, use --force"
                    );
                }
                most = most.max(lag);
                bar.show(most - lag, most, format_args!("waiting: {reason}"));
            }
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// What a promotion by force gives up, as far as anyone here can know.
pub fn may_be_missing(topics: &[TopicStatus]) -> Vec<String> {
    let mut lines = Vec::new();
    for topic in topics {
        for partition in &topic.partitions {
            let (name, index) = (&topic.name, partition.index);
            lines.push(plain(&format!("{name}-{index}: {}.", gap(partition))));
        }
    }
    let mut partitions = topics.iter().flat_map(|topic| &topic.partitions);
    if partitions.any(|partition| partition.open_transactions > 0) {
        lines.push("An aborted transaction may have been committed in other partitions.".into());
    }
    if !lines.is_empty() {
        lines.push(
            "Groups may read again what they committed since the last copy of their offsets."
                .into(),
        );
    }
    lines
}

fn gap(partition: &PartitionStatus) -> String {
    let Some(copied) = partition.copied else {
        return "no leader here says how far it was copied, so any record may be missing".into();
    };
    let mut text = format!("records from offset {copied} on may be missing");
    text += &match partition.lag().zip(partition.silent_ms) {
        Some((lag, ms)) => format!(
            "; the source had {lag} more when it last answered, {} s ago",
            ms / 1000
        ),
        None => "; this leader has not heard from the source".to_owned(),
    };
    if partition.open_transactions > 0 {
        let open = count(partition.open_transactions.into(), "open transaction");
        text += &format!("; {open} will be aborted");
    }
    text
}
