//! Shows how links stand.

use std::collections::BTreeMap;

use anyhow::Result;
use highwater_metadata::history::{name_partitions, with_commas};
use highwater_metadata::link::{CopyState, LinkStatus, TopicStatus};
use serde_json::{Value, json};

use crate::client::Query;
use crate::terminal::{Tone, count, paint, plain, print, print_json, spell_bytes, table};

const NOTES_MAX: usize = 20;

fn words(state: CopyState) -> String {
    state.name().replace('_', " ")
}

/// A partition whose source has not answered may lack any number.
fn lag_of<'a>(topics: impl IntoIterator<Item = &'a TopicStatus>) -> String {
    let partitions = topics.into_iter().flat_map(|topic| &topic.partitions);
    let lags = Vec::from_iter(partitions.map(|partition| partition.lag()));
    match (lags.iter().flatten().sum(), lags.contains(&None)) {
        (0, true) => "unknown".to_owned(),
        (known, true) => format!("at least {}", with_commas(known)),
        (known, false) => with_commas(known),
    }
}

pub async fn list(query: &Query) -> Result<()> {
    let links = query.bootstrap.links(None).await?;
    if query.json {
        return print_json(&Vec::from_iter(links.iter().map(as_json)));
    } else if links.is_empty() {
        return print("There are no links.");
    }
    let rows = links.iter().map(|link| {
        [
            link.name.clone(),
            link.source.clone(),
            words(link.state()),
            link.topics.len().to_string(),
            link.promoted.len().to_string(),
            lag_of(&link.topics),
        ]
    });
    print(table(
        ["LINK", "SOURCE", "STATE", "TOPICS", "PROMOTED", "LAG"],
        rows,
    ))
}

pub fn show(link: &LinkStatus, is_json: bool) -> Result<()> {
    if is_json {
        return print_json(&as_json(link));
    }
    print(summary(link))?;
    if let Some(rate) = link.throttle {
        let rate = spell_bytes(rate);
        print(format_args!("Each broker copies at most {rate} a second."))?;
    }
    if !link.topics.is_empty() {
        let rows = link.topics.iter().map(|topic| {
            let open = topic.partitions.iter().map(|it| it.open_transactions);
            [
                topic.name.clone(),
                topic.partitions.len().to_string(),
                words(topic.state()),
                lag_of([topic]),
                open.sum::<u32>().to_string(),
            ]
        });
        let header = ["TOPIC", "PARTITIONS", "STATE", "LAG", "OPEN TRANSACTIONS"];
        print(format_args!("\n{}", table(header, rows)))?;
    }
    if !link.promoted.is_empty() {
        print(format_args!("\nPromoted: {}", link.promoted.join(", ")))?;
    }
    notes(link).into_iter().try_for_each(print)
}

fn summary(link: &LinkStatus) -> String {
    plain(&format!(
        "Link {} from {} is {}. It has {}, and its lag in offsets is {}.",
        link.name,
        link.source,
        words(link.state()),
        count(link.topics.len() as u64, "read-only topic"),
        lag_of(&link.topics)
    ))
}

/// For `explain`.
pub fn verdict(link: &LinkStatus) -> String {
    let tone = match link.state() {
        CopyState::CaughtUp | CopyState::Copying => Tone::Good,
        CopyState::Paused | CopyState::Waiting => Tone::Doubtful,
        CopyState::Stopped => Tone::Bad,
    };
    let mut lines = vec![format!("{}: {}", paint(tone, "LINK"), summary(link))];
    lines.extend(notes(link));
    lines.join("\n  ")
}

/// What is stopped, held up or left out, with partitions that are alike on one line.
pub fn notes(link: &LinkStatus) -> Vec<String> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for topic in &link.topics {
        for partition in &topic.partitions {
            if let Some(reason) = &partition.reason {
                let named = (topic.name.as_str(), partition.index);
                alike
                    .entry((partition.state, reason))
                    .or_default()
                    .push(named);
            }
        }
    }
    let held = alike
        .into_iter()
        .rev()
        .map(|((state, reason), partitions)| {
            let (state, names) = (
                state.name().to_uppercase(),
                name_partitions(partitions.into_iter()),
            );
            format!("{state}: {names}: {reason}")
        });
    let problems = link.problems.iter().map(|it| format!("WAITING: {it}"));
    let skipped = (link.skipped.iter()).map(|it| format!("SKIPPED: {}: {}", it.name, it.reason));
    let mut notes = Vec::from_iter(held.chain(problems).chain(skipped).map(|it| plain(&it)));
    if notes.len() > NOTES_MAX {
        let more = notes.split_off(NOTES_MAX).len();
        notes.push(format!("... and {more} more, which --json lists"));
    }
    notes
}

pub fn as_json(link: &LinkStatus) -> Value {
    let topics = link.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            json!({
                "partition": partition.index,
                "leader": partition.leader,
                "state": partition.state.name(),
                "reason": partition.reason,
                "copied_offset": partition.copied,
                "source_offset": partition.source_end,
                "lag": partition.lag(),
                "silent_ms": partition.silent_ms,
                "open_transactions": partition.open_transactions,
            })
        });
        json!({
            "name": topic.name,
            "state": topic.state().name(),
            "lag": topic.lag(),
            "partitions": Vec::from_iter(partitions),
        })
    });
    json!({
        "name": link.name,
        "source": link.source,
        "source_cluster_id": link.source_cluster_id,
        "pattern": link.pattern,
        "copies_acls": link.copies_acls,
        "throttle": link.throttle,
        "is_paused": link.is_paused,
        "state": link.state().name(),
        "lag": link.lag(),
        "topics": Vec::from_iter(topics),
        "promoted": link.promoted,
        "skipped": link.skipped,
        "problems": link.problems,
    })
}
