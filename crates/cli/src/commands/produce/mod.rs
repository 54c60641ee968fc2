//! `highwater produce`: writes lines as records.
//!
//! Work goes in rounds. Whatever input has arrived is batched and delivered while a thread
//! reads ahead, so a typed line leaves at once and a file leaves in full batches.

mod batcher;
mod delivery;
mod input;
mod syntax;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use highwater_host::Host;
use highwater_metadata::Configs;
use highwater_metadata::settings::keys;
use highwater_protocol::ErrorCode;
use highwater_protocol::batch::Compression;
use highwater_protocol::messages::TopicName;

use crate::arguments::{parse_setting, parse_topic};
use crate::client::{Bootstrap, Client, Rejection, narrow};
use crate::terminal;
use batcher::{Batcher, Partitioner};
use delivery::{Acks, Delivery};
use syntax::Syntax;

/// The most reads of the input that make up one round.
const CHUNKS_PER_ROUND: usize = 64;

const EXAMPLES: &str = r#"Each line is one record, byte for byte, without its LF or CRLF. The exit code is 0 only
if every line was written.

With --json a line is {"key": "alice", "value": "paid", "headers": [{"key": "id", "value": "7"}]},
and may have a "partition" and a "timestamp" in milliseconds. Only "value" is required. In place of
any string there may be {"base64": "..."}, and a key or a value may be null.

Examples:
  echo hello | highwater produce orders
  highwater produce orders --bootstrap-server kafka1:9092 < orders.txt
  echo alice:paid | highwater produce orders --key-separator :
  highwater produce orders --partition 0 --acks 1 --header source=import
  highwater produce orders --json < orders.json"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The topic to write to
    #[arg(value_parser = parse_topic)]
    topic: TopicName,
    /// Which replicas must have a record before it counts as written
    #[arg(long, default_value = "all", allow_negative_numbers = true)]
    acks: Acks,
    /// Write every record to this partition
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// Split each line at the first TEXT into a key and a value
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// Read each line as JSON, in the form that `highwater consume --json` prints
    #[arg(long, conflicts_with = "key_separator")]
    json: bool,
    /// Place the records by their keys, whatever partitions their JSON names
    #[arg(long, requires = "json", conflicts_with = "partition")]
    repartition: bool,
    /// Give every record this header. It can be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = parse_setting)]
    headers: Vec<(String, String)>,
    /// Compress the batches with none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = parse_codec)]
    compression: Compression,
    #[command(flatten)]
    bootstrap: Bootstrap,
}

fn parse_codec(written: &str) -> Result<Compression, &'static str> {
    match written {
        "none" => Ok(Compression::None),
        "gzip" => Ok(Compression::Gzip),
        "snappy" => Ok(Compression::Snappy),
        "lz4" => Ok(Compression::Lz4),
        "zstd" => Ok(Compression::Zstd),
        _ => Err("the codecs are none, gzip, snappy, lz4 and zstd"),
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments {
        topic,
        acks,
        partition,
        key_separator,
        json,
        repartition,
        headers,
        compression,
        bootstrap,
    } = arguments;
    let host = Host::on_current_runtime();
    let mut client = Client::connect(bootstrap).await?;
    let leaders = narrow(client.leaders(&topic, true).await?, &topic, partition)?;
    let batch_bytes_max = batch_bytes_max(&mut client, &topic).await?;

    let partitioner = Partitioner::new(&leaders, host.random() as usize);
    let syntax = Syntax {
        is_json: json,
        keeps_partitions: partition.is_none() && !repartition,
        key_separator,
        headers,
    };
    let mut batcher = Batcher::new(partitioner, syntax, compression, batch_bytes_max);
    let mut delivery = Delivery::start(client, topic, acks, leaders).await?;
    let mut input = input::read_ahead(batcher.line_bytes_max(), CHUNKS_PER_ROUND)?;

    let mut chunks = Vec::new();
    let mut skipped = 0;
    while input.recv_many(&mut chunks, CHUNKS_PER_ROUND).await > 0 {
        let now_ms = host.wall_clock_ms();
        let mut unreadable = Ok(());
        for chunk in chunks.drain(..) {
            for line in chunk.lines {
                if let Err(cause) = batcher.push(&line, now_ms) {
                    terminal::error(format_args!(
                        "line {} was not written: {cause}",
                        line.number
                    ));
                    skipped += 1;
                }
            }
            unreadable = chunk.outcome;
        }
        delivery.deliver(batcher.take()).await?;
        unreadable?;
    }
    ensure!(
        skipped == 0,
        "skipped {}, and wrote the other {}",
        terminal::count(skipped, "line"),
        delivery.written()
    );
    Ok(())
}

/// Knowing the limit up front keeps one long line from taking a whole batch down with it.
async fn batch_bytes_max(client: &mut Client, topic: &TopicName) -> Result<usize> {
    let settings = match client.topic_settings(topic).await {
        // Kafka's ACLs can let a client write to a topic whose settings it may not read.
        Err(error)
            if error
                .downcast_ref::<Rejection>()
                .is_some_and(|rejection| rejection.code == ErrorCode::TopicAuthorizationFailed) =>
        {
            Vec::new()
        }
        settings => settings?,
    };
    let setting = settings
        .iter()
        .find(|setting| &*setting.name == "max.message.bytes");
    let limit = setting.and_then(|setting| setting.value.as_ref()?.parse().ok());
    Ok(limit.unwrap_or_else(|| keys::BATCH_BYTES_MAX.get(&Configs::new())))
}
