//! Moves a group's offsets, all in one commit.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use highwater_protocol::messages::{GroupId, TopicName};
use highwater_protocol::{ErrorCode, Offset, text};
use serde::Serialize;
use serde_json::json;

use super::listing::{self, Group};
use crate::arguments::{parse_group, parse_topic};
use crate::client::offsets::{Isolation, Logs, Offsets, Place};
use crate::client::{Client, Coordinator, Query, Rejection, narrow};
use crate::places::{parse_offset, parse_time};
use crate::terminal::{Consent, count, or_dash, print, print_json, table};
use crate::untrusted;

const UNCHANGED: &str = "nothing was reset";

#[derive(clap::Args)]
pub struct Arguments {
    /// The group
    #[arg(value_parser = parse_group, requires = "target")]
    pub group: Option<GroupId>,
    /// To earliest, latest, an offset, or with -N to N before the end
    #[arg(long, group = "target", value_name = "OFFSET", allow_negative_numbers = true, value_parser = parse_offset)]
    to: Option<Place>,
    /// To the first record of this time or later: 2026-03-01T09:30:00Z, or 2h for that long ago
    #[arg(long, group = "target", value_name = "TIME", value_parser = parse_time)]
    to_time: Option<Place>,
    /// By so many offsets: forward, or back if it is negative
    #[arg(
        long,
        group = "target",
        value_name = "N",
        allow_negative_numbers = true
    )]
    shift_by: Option<i64>,
    /// Only this topic, which the group need not have read yet. It can be repeated
    #[arg(long = "topic", value_name = "TOPIC", value_parser = parse_topic)]
    topics: Vec<TopicName>,
    /// Only this partition
    #[arg(long, value_name = "N", requires = "topics")]
    partition: Option<i32>,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Serialize)]
struct Move<'a> {
    topic: &'a str,
    partition: i32,
    from: Option<Offset>,
    to: Offset,
}

pub async fn run(
    client: &mut Client,
    query: &Query,
    id: GroupId,
    arguments: Arguments,
) -> Result<()> {
    let name = untrusted::name(&id);
    let in_use = || format!("{UNCHANGED}: group {name} has members; stop them first");
    let group = listing::list(client, &[id.as_str()]).await?.pop();
    let group = group.as_ref();
    if group.is_some_and(Group::has_members) && !arguments.dry_run {
        bail!(in_use());
    }
    let targets = plan(client, group, &arguments).await.context(UNCHANGED)?;
    ensure!(
        !targets.is_empty(),
        "no offsets of group {name} were found; name a --topic to give it some"
    );

    let mut moves = Vec::new();
    for (topic, offsets) in &targets {
        let committed = committed_in(group, topic);
        moves.extend(offsets.iter().map(|(&partition, &to)| Move {
            topic,
            partition,
            from: committed.get(&partition).copied(),
            to,
        }));
    }
    if !query.json {
        print(show(&moves))?;
    }
    let offsets = count(moves.len() as u64, "offset");
    if !arguments.dry_run {
        let question = format!("This resets {offsets} of group {name}.");
        arguments.consent.ask(query.json, &question, UNCHANGED)?;
        let mut coordinator = Coordinator::of(id.clone());
        if let Err(error) = coordinator.commit(client, None, targets.clone()).await {
            return Err(match error.downcast_ref::<Rejection>().map(|it| it.code) {
                Some(ErrorCode::UnknownMemberId) => error.context(in_use()),
                _ => error.context(format!(
                    "not all offsets of group {name} are known to be reset"
                )),
            });
        }
    }
    match (query.json, arguments.dry_run) {
        (true, dry_run) => {
            print_json(&json!({ "group": id.as_str(), "dry_run": dry_run, "partitions": moves }))
        }
        (false, true) => Ok(()),
        (false, false) => print(format_args!("Reset {offsets} of group {name}.")),
    }
}

fn committed_in(group: Option<&Group>, topic: &str) -> Offsets {
    let positions = group.into_iter().flat_map(|group| &group.partitions);
    let positions = positions.filter(|it| it.topic == topic);
    (positions.map(|it| (it.partition, it.committed_offset))).collect()
}

async fn plan(
    client: &mut Client,
    group: Option<&Group>,
    arguments: &Arguments,
) -> Result<BTreeMap<TopicName, Offsets>> {
    let mut topics = arguments.topics.clone();
    if topics.is_empty() {
        let consumed = group.into_iter().flat_map(Group::topics);
        topics.extend(consumed.map(|name| TopicName(text(name))));
    }
    let mut targets = BTreeMap::new();
    for topic in topics {
        let leaders = client.leaders(&topic, false).await?;
        let mut partitions =
            Vec::from_iter(narrow(leaders, &topic, arguments.partition)?.into_keys());
        let (committed, place) = (
            committed_in(group, &topic),
            arguments.to.or(arguments.to_time),
        );
        if place.is_none() {
            partitions.retain(|index| committed.contains_key(index));
            let name = topic.as_str();
            ensure!(
                !partitions.is_empty(),
                "the group has no offset to shift in {name}"
            );
        }
        let logs = Logs {
            topic: &topic,
            partitions: &partitions,
            isolation: Isolation::ReadUncommitted,
        };
        let shift = arguments.shift_by.unwrap_or(0);
        let shifted = |index: i32, _: Offset| Offset(committed[&index].0.saturating_add(shift));
        let offsets = match place {
            Some(place) => logs.locate(client, place).await?,
            None => logs.within(client, shifted).await?,
        };
        targets.insert(topic, offsets);
    }
    Ok(targets)
}

fn show(moves: &[Move<'_>]) -> String {
    let row = |it: &Move<'_>| {
        let effect = it.from.map(|from| match it.to - from {
            0 => "none".to_owned(),
            ahead @ 1.. => format!("skips {}", count(ahead.unsigned_abs(), "record")),
            back => format!("reads {} again", count(back.unsigned_abs(), "record")),
        });
        [
            format!("{}-{}", it.topic, it.partition),
            or_dash(it.from),
            it.to.to_string(),
            or_dash(effect),
        ]
    };
    table(["PARTITION", "FROM", "TO", "EFFECT"], moves.iter().map(row))
}
