//! `highwater consume`: prints a topic's records, alone or as a member of a group.

mod aborted;
mod format;
mod member;
mod poll;
mod printer;
mod reader;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use highwater_protocol::messages::{GroupId, TopicName};
use tokio::time::sleep_until;

use crate::arguments::{parse_group, parse_topic};
use crate::client::offsets::{Isolation, Place};
use crate::client::{Bootstrap, Client, narrow};
use crate::places::{parse_offset, parse_time};
use crate::signals::StopSignals;
use crate::terminal;
use format::Format;
use member::Member;
use poll::Position;
use printer::Printer;
use reader::Reader;

const EXAMPLES: &str = r"The command runs until you press Ctrl-C, or until --max-messages, --to-end or --until says
otherwise. Records are in order within each partition, but not across partitions.

A TIME is 2026-03-01T09:30:00Z, a span such as 15m or 2d for that long ago, or milliseconds since 1970.

In --format, %t is the topic, %p the partition, %o the offset, %T the timestamp, %d the same as a
time, %k the key, %v or %s the value, and %h the headers. End it with \n for a line per record.

Examples:
  highwater consume orders
  highwater consume orders --from-beginning --max-messages 10
  highwater consume orders --partition 0 --offset -5 --verbose
  highwater consume orders --since 1h --until 30m --format '%o:%k\n'
  highwater consume orders --to-end --json > orders.json
  highwater consume orders --group billing --isolation read_committed";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The topic to read
    #[arg(value_parser = parse_topic)]
    topic: TopicName,
    /// Start at the oldest record, instead of waiting for new ones. A group's offsets come first
    #[arg(long, group = "start")]
    from_beginning: bool,
    /// Start at this offset or the nearest, or with -N at N before the end
    #[arg(long, group = "start", allow_negative_numbers = true, value_parser = parse_offset)]
    offset: Option<Place>,
    /// Start at the first record of this time or later
    #[arg(long, group = "start", value_name = "TIME", value_parser = parse_time)]
    since: Option<Place>,
    /// Exit where the partitions end now. Without another start, it starts at the oldest record
    #[arg(long)]
    to_end: bool,
    /// As --to-end, but stop before the first record of this time or later
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Place>,
    /// Exit after this many records
    #[arg(long, value_name = "N")]
    max_messages: Option<u64>,
    /// Read only this partition
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// Share the partitions with this group's members, and commit what has been printed
    #[arg(long, value_parser = parse_group, conflicts_with_all = ["partition", "offset", "since"])]
    group: Option<GroupId>,
    /// Which records of transactions to print
    #[arg(long, value_name = "LEVEL", default_value = "read_uncommitted")]
    isolation: Isolation,
    /// Print each record as its key, then TEXT, then its value
    #[arg(long, group = "form", value_name = "TEXT", allow_hyphen_values = true)]
    key_separator: Option<String>,
    /// Print each record's partition, offset, time, key, value and headers
    #[arg(long, short, group = "form")]
    verbose: bool,
    /// Print each record by this pattern
    #[arg(long, group = "form", allow_hyphen_values = true, value_parser = Format::parse)]
    format: Option<Format>,
    /// Print each record as a line of JSON, which `highwater produce --json` takes
    #[arg(long, group = "form")]
    json: bool,
    #[command(flatten)]
    bootstrap: Bootstrap,
}

impl Arguments {
    fn chosen_format(&self) -> Format {
        match &self.format {
            Some(format) => format.clone(),
            None if self.json => Format::Json,
            None if self.verbose => Format::Verbose,
            None => Format::plain(self.key_separator.clone()),
        }
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let client = &mut Client::connect(arguments.bootstrap.clone()).await?;
    let (topic, only) = (&arguments.topic, arguments.partition);
    let leaders = narrow(client.leaders(topic, false).await?, topic, only)?;
    let indexes = Vec::from_iter(leaders.keys().copied());
    let is_member = arguments.group.is_some();
    let printer = Printer::new(arguments.chosen_format(), arguments.max_messages, is_member);
    let mut reader = Reader::new(topic.clone(), arguments.isolation, printer);
    reader.follow(leaders);

    if let Some(end) = arguments.until.or(arguments.to_end.then_some(Place::End)) {
        reader.ends = Some(reader.logs(&indexes).locate(client, end).await?);
    }
    let fallback = match arguments.from_beginning || reader.ends.is_some() {
        true => Position::Oldest,
        false => Position::Next,
    };

    if let Some(group) = arguments.group {
        let mut stop = StopSignals::install()?;
        let mut member = Member::new(group, fallback, indexes.len());
        let outcome = tokio::select! {
            biased;
            () = stop.received() => Ok(()),
            outcome = read(client, &mut reader, only, Some(&mut member)) => outcome,
        };
        return outcome.and(member.leave(client, &reader).await);
    }

    if let Some(start) = arguments.offset.or(arguments.since) {
        for (index, offset) in reader.logs(&indexes).locate(client, start).await? {
            reader.add(index, Position::At(offset));
        }
    }
    indexes.iter().for_each(|&it| reader.add(it, fallback));
    read(client, &mut reader, only, None).await
}

async fn read(
    client: &mut Client,
    reader: &mut Reader,
    only: Option<i32>,
    mut member: Option<&mut Member>,
) -> Result<()> {
    let mut reader_gone = std::pin::pin!(terminal::reader_gone());
    let (topic, mut polls) = (reader.topic.clone(), FuturesUnordered::new());
    loop {
        let is_at_end = (member.as_ref()).map_or_else(|| reader.is_at_end(), |it| it.is_done);
        if is_at_end || reader.has_printed_enough() {
            return Ok(());
        }
        if !member.as_ref().is_some_and(|it| it.owes_a_start(reader)) {
            polls.extend(reader.polls());
        }
        let turn_at = member.as_ref().map(|member| member.due(reader));
        tokio::select! {
            biased;
            () = &mut reader_gone => return Ok(()),
            () = sleep_until(reader.refresh_at) => {
                let leaders = narrow(client.leaders(&topic, false).await?, &topic, only)?;
                if member.is_none() {
                    leaders.keys().for_each(|&new| reader.add(new, Position::Oldest));
                }
                reader.follow(leaders);
            }
            () = sleep_until(turn_at.unwrap_or(reader.refresh_at)) => {
                if let Some(member) = &mut member {
                    member.take_turn(client, reader).await?;
                }
            }
            Some(polled) = polls.next() => reader.take(polled)?,
        }
    }
}
