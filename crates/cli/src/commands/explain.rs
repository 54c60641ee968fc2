//! `highwater explain`: what each partition promises now, in plain words.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use highwater_diagnosis::{
    Partition, PartitionStatus, Report, Risk, Transaction, TransactionStatus,
};
use highwater_metadata::history::name_partitions;
use highwater_protocol::messages::TopicName;

use super::link;
use crate::arguments::parse_topic;
use crate::client::Query;
use crate::terminal::{Tone, count, paint, plain, print, print_json, table};
use crate::untrusted;

/// Unless a topic is named, this many of the partitions that are alike show their replicas.
const TABLES_MAX: usize = 5;

const TRANSACTIONS_MAX: usize = 10;

const EXAMPLES: &str = "\
Partitions in the same state are explained together. Name a topic to see all of its replicas.
A transaction is shown if it has held read_committed consumers back for some seconds, or cannot end.

Examples:
  highwater explain
  highwater explain orders
  highwater explain --json --bootstrap-server kafka1:9092";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The topic to explain. By default, every topic
    #[arg(value_parser = parse_topic)]
    topic: Option<TopicName>,
    #[command(flatten)]
    query: Query,
}

#[derive(serde::Serialize)]
struct WithLinks {
    #[serde(flatten)]
    report: Report,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    links: Vec<serde_json::Value>,
}

pub async fn run(Arguments { topic, query }: Arguments) -> Result<()> {
    let report = query
        .bootstrap
        .report(topic.as_ref().map(|name| name.as_str()))
        .await?;
    let mut links = query.bootstrap.links(None).await?;
    if let Some(name) = &topic {
        for link in &mut links {
            link.topics.retain(|it| it.name == name.as_str());
            link.skipped.clear();
        }
        links.retain(|link| !link.topics.is_empty());
    }
    if query.json {
        let links = links.iter().map(link::status::as_json).collect();
        return print_json(&WithLinks { report, links });
    }

    print(&report.quorum.verdict)?;
    if !report.has_metadata {
        return Ok(());
    }
    print(brokers(&report))?;
    if let Some(lopsided) = &report.lopsided {
        let title = paint(Tone::Doubtful, "LOPSIDED");
        print(format_args!("\n{title}: {}", plain(lopsided)))?;
    }
    for problem in report.disk_problems() {
        print(format_args!(
            "\n{}: {}",
            paint(Tone::Bad, "DISK"),
            plain(problem)
        ))?;
    }

    for stuck in report.transactions.iter().take(TRANSACTIONS_MAX) {
        print(format_args!("\n{}", transaction(stuck)))?;
    }
    if report.transactions.len() > TRANSACTIONS_MAX || report.transactions_omitted > 0 {
        print("\nMore transactions are slow than are shown. `highwater transactions` lists them.")?;
    }

    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for partition in &report.partitions {
        alike
            .entry((partition.status, &partition.verdict))
            .or_default()
            .push(partition);
    }
    if alike.is_empty() {
        print("\nThere are no topics.")?;
    }
    for ((status, _), mut partitions) in alike {
        partitions.sort_by_key(|partition| Reverse(partition.invisible_records));
        let shown = match status {
            _ if topic.is_some() => partitions.len(),
            PartitionStatus::Healthy => 0,
            _ => TABLES_MAX.min(partitions.len()),
        };
        print(format_args!("\n{}", verdict(&partitions)))?;
        if shown > 0 {
            print(format_args!("\n{}", replicas(&partitions[..shown])))?;
        }
        if (1..partitions.len()).contains(&shown) {
            print(format_args!(
                "  and {} like these",
                count((partitions.len() - shown) as u64, "more partition")
            ))?;
        }
    }
    for each in &links {
        print(format_args!("\n{}", link::status::verdict(each)))?;
    }
    for weakness in &report.weaknesses {
        let title = paint(Tone::Doubtful, "RISK");
        let kind = weakness.kind.to_string().replace('-', " ");
        print(format_args!(
            "\n{title}: {kind}\n  {}",
            plain(&weakness.text)
        ))?;
    }
    report
        .risks_alike()
        .try_for_each(|risks| print(format_args!("\n{}", warning(&risks))))
}

fn brokers(report: &Report) -> String {
    let mut states = BTreeMap::<_, Vec<_>>::new();
    for broker in &report.brokers {
        states
            .entry(broker.state)
            .or_default()
            .push(broker.id.to_string());
    }
    let states = states
        .iter()
        .map(|(state, ids)| format!("{} {state}", ids.join(", ")));
    format!("Brokers: {}.", states.collect::<Vec<_>>().join("; "))
}

pub fn transaction(transaction: &Transaction) -> String {
    let tone = match transaction.status {
        TransactionStatus::Open => Tone::Doubtful,
        _ => Tone::Bad,
    };
    let title = format!("{} transaction", transaction.status).to_uppercase();
    let producer = format!("producer {}", transaction.producer_id);
    let ellipsis = if transaction.is_id_shortened {
        "…"
    } else {
        ""
    };
    let name = match &transaction.transactional_id {
        Some(id) => format!("{}{ellipsis} ({producer})", untrusted::name(id)),
        None => producer,
    };
    let mut lines = vec![format!("{}: {name}", paint(tone, title))];
    lines.extend(transaction.verdict.iter().cloned());
    let command = transaction.abort_command.as_deref();
    lines.extend(command.map(|command| format!("To abort: {}", plain(command))));
    lines.join("\n  ")
}

/// Of partitions that are alike.
fn verdict(partitions: &[&Partition]) -> String {
    let Partition {
        status, verdict, ..
    } = partitions[0];
    let tone = match status {
        PartitionStatus::Healthy => Tone::Good,
        PartitionStatus::UnderReplicated | PartitionStatus::Moving => Tone::Doubtful,
        _ => Tone::Bad,
    };
    let names = name_partitions(partitions.iter().map(|partition| partition.name()));
    let mut lines = vec![format!(
        "{}: {names}",
        paint(tone, status.to_string().to_uppercase())
    )];
    lines.extend(verdict.iter().cloned());
    let commands = (partitions.iter()).filter_map(|partition| partition.give_up_command.as_deref());
    lines.extend(
        commands
            .take(TABLES_MAX)
            .map(|command| format!("To give up: {}", plain(command))),
    );

    let mut invisible = BTreeMap::<_, u64>::new();
    for partition in partitions {
        if let Some((cause, records)) = partition
            .invisible_because
            .as_ref()
            .zip(partition.invisible_records)
        {
            *invisible.entry(cause).or_default() += records;
        }
    }
    for (cause, records) in invisible {
        lines.push(format!(
            "{} written but invisible: {cause}.",
            count(records, "record")
        ));
    }
    lines.join("\n  ")
}

pub fn replicas(partitions: &[&Partition]) -> String {
    let rows = partitions.iter().flat_map(|partition| {
        partition.replicas.iter().map(|replica| {
            let down = if replica.is_up { "" } else { ", down" };
            let damaged = if replica.is_damaged { ", damaged" } else { "" };
            [
                format!("{}-{}", partition.topic, partition.partition),
                or_unknown(partition.high_watermark),
                replica.broker.to_string(),
                format!("{}{down}{damaged}", replica.standing),
                or_unknown(replica.end_offset),
                or_unknown(replica.lag),
            ]
        })
    });
    let table = table(
        ["PARTITION", "WATERMARK", "BROKER", "STANDING", "END", "LAG"],
        rows,
    );
    format!(" {}", table.replace('\n', "\n "))
}

/// A dash could be read as "none".
fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or("unknown".to_owned(), |value| value.to_string())
}

fn warning(risks: &[&Risk]) -> String {
    let Risk {
        topic,
        text,
        command,
        ..
    } = risks[0];
    let mut lines = vec![
        format!("{}: {topic}", paint(Tone::Doubtful, "RISK")),
        plain(text),
        format!("To mend: {}", plain(command)),
    ];
    let others: Vec<_> = risks[1..].iter().map(|risk| &*risk.topic).collect();
    if !others.is_empty() {
        lines.push(format!("The same goes for: {}", others.join(", ")));
    }
    lines.join("\n  ")
}
