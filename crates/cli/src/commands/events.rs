//! `highwater events`: the history of leaders, ISRs and ELRs, with causes.

use std::time::Duration;

use anyhow::{Result, ensure};
use highwater_metadata::history::Event;
use highwater_metadata::survey::ReadHistory;
use highwater_protocol::messages::TopicName;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::arguments::parse_topic;
use crate::client::{ANSWER_TIMEOUT, Client, Query};
use crate::terminal::{self, Tone, paint, plain, print, print_json, reader_gone};

const POLL_WAIT: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
The cluster keeps its latest 2,000 events. Times are in UTC. With --json each event is one line.

Examples:
  highwater events
  highwater events orders --follow";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Show only the events of this topic
    #[arg(value_parser = parse_topic)]
    topic: Option<TopicName>,
    /// Keep printing events as they happen, until Ctrl-C
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    query: Query,
}

pub async fn run(
    Arguments {
        topic,
        follow,
        query,
    }: Arguments,
) -> Result<()> {
    let topic = topic.as_ref().map(|name| name.as_str());
    let mut client = Client::connect(query.bootstrap.clone()).await?;
    let mut reader_gone = std::pin::pin!(reader_gone());
    client.brokers().await?;

    let mut call = ReadHistory {
        after: 0,
        wait_ms: 0,
    };
    let (mut was_current, mut has_printed) = (true, false);
    loop {
        let page = tokio::select! {
            biased;
            () = &mut reader_gone, if follow => return Ok(()),
            page = client.call(&call, POLL_WAIT + ANSWER_TIMEOUT) => page?,
        };
        for (number, event) in page.events {
            call.after = number;
            if let Some(event) = narrow(&event, topic) {
                has_printed = true;
                match query.json {
                    true => print_json(&to_json(number, &event))?,
                    false => print(line(&event))?,
                }
            }
        }
        if !page.is_current {
            if was_current {
                terminal::warn(
                    "the broker hears from no active controller, so later events may be missing",
                );
            }
            client.move_on();
        }
        if !follow {
            break;
        }
        (was_current, call.wait_ms) = (page.is_current, POLL_WAIT.as_millis() as u64);
    }

    // A topic that is deleted still has its events, and one that is quiet may have none left.
    if let Some(name) = topic.filter(|_| !has_printed) {
        let report = query.bootstrap.report(None).await?;
        ensure!(
            report.image.topic_named(name).is_some(),
            "topic {name} does not exist"
        );
    }
    Ok(())
}

/// The event as far as it concerns `topic`.
fn narrow(event: &Event, topic: Option<&str>) -> Option<Event> {
    let mut event = event.clone();
    if let Some(topic) = topic {
        event.topics.retain(|(name, _)| **name == *topic);
        event.topics.first()?;
    }
    Some(event)
}

fn line(event: &Event) -> String {
    let text = plain(&event.to_string());
    match event.may_have_lost_data {
        true => format!("{}  {}", time(event), paint(Tone::Bad, text)),
        false => format!("{}  {text}", time(event)),
    }
}

fn time(event: &Event) -> String {
    format!(
        "{:.3}",
        Timestamp::from_millisecond(event.time_ms).unwrap_or_default()
    )
}

fn to_json(number: u64, event: &Event) -> Value {
    let topics = event
        .topics
        .iter()
        .map(|(name, partitions)| json!({ "topic": name, "partitions": partitions }));
    json!({
        "number": number,
        "time": time(event),
        "text": event.text,
        "topics": topics.collect::<Vec<_>>(),
        "may_have_lost_data": event.may_have_lost_data,
    })
}
