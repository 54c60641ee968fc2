//! `highwater topics`: create, list, describe, alter and delete.

mod alter;
mod describe;
mod resize;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::value_parser;
use highwater_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use highwater_protocol::messages::{
    BrokerId, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest, TopicName,
};
use highwater_protocol::{ErrorCode, text};
use serde_json::json;

use crate::arguments::{parse_setting, parse_topic};
use crate::client::{ANSWER_TIMEOUT, Client, Query, Rejection};
use crate::terminal::{print, print_json};

/// How long the controller gets to commit a change.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(15);

const BROKER_DECIDES: i16 = -1;

const EXAMPLES: &str = "\
Examples:
  highwater topics create orders --partitions 6 --replication-factor 3
  highwater topics create ledger --replica-assignment 1:2:3 --config min.insync.replicas=2
  highwater topics list --bootstrap-server kafka1:9092
  highwater topics describe ledger
  highwater topics alter orders --config retention.ms=86400000 --partitions 12
  highwater topics alter orders --replication-factor 3
  highwater topics describe --json
  highwater topics delete orders";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    query: Query,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a topic
    #[command(after_help = EXAMPLES)]
    Create(Creation),
    /// Print the name of every topic
    List,
    /// Print each partition's leader, replicas, ISR and ELR
    Describe {
        /// The topic to describe. By default, every topic
        #[arg(value_parser = parse_topic)]
        topic: Option<TopicName>,
    },
    /// Change a topic's settings, partition count or replication factor
    #[command(after_help = EXAMPLES)]
    Alter(alter::Alteration),
    /// Delete a topic and its records
    Delete {
        /// The topic to delete
        #[arg(value_parser = parse_topic)]
        topic: TopicName,
    },
}

#[derive(clap::Args)]
struct Creation {
    /// The name of the new topic
    #[arg(value_parser = parse_topic)]
    topic: TopicName,
    /// The number of partitions. By default, the cluster's num.partitions
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// The number of replicas of each partition. By default, the cluster's default.replication.factor
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// Each partition's brokers, with its preferred leader first. 1:2,2:3 makes two partitions with two replicas each
    #[arg(
        long,
        value_name = "ID:ID,...",
        value_delimiter = ',',
        value_parser = parse_replicas,
        conflicts_with_all = ["partitions", "replication_factor"]
    )]
    replica_assignment: Vec<CreatableReplicaAssignment>,
    /// A topic setting; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    config: Vec<(String, String)>,
}

fn parse_replicas(written: &str) -> Result<CreatableReplicaAssignment, &'static str> {
    let ids: Result<_, _> = written
        .split(':')
        .map(|id| id.trim().parse().map(BrokerId))
        .collect();
    let ids = ids.map_err(|_| "write broker ids with colons between them, such as 1:2:3")?;
    Ok(CreatableReplicaAssignment::default().with_broker_ids(ids))
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Query { bootstrap, json } = arguments.query;
    let client = &mut Client::connect(bootstrap).await?;
    match arguments.command {
        Command::Create(creation) => create(client, creation, json).await,
        Command::List => list(client, json).await,
        Command::Describe { topic } => describe::describe(client, topic, json).await,
        Command::Alter(alteration) => alter::alter(client, alteration, json).await,
        Command::Delete { topic } => delete(client, topic, json).await,
    }
}

/// Reports one change that was made, as one line.
fn confirm(json: bool, topic: &str, change: &str, sentence: String) -> Result<()> {
    match json {
        true => print_json(&json!({ "topic": topic, "change": change })),
        false => print(sentence),
    }
}

async fn create(client: &mut Client, creation: Creation, json: bool) -> Result<()> {
    let name = creation.topic.to_string();
    let assignments = creation.replica_assignment.into_iter().zip(0..);
    let configs = creation.config.iter().map(|(name, value)| {
        CreatableTopicConfig::default()
            .with_name(text(name))
            .with_value(Some(text(value)))
    });
    let topic = CreatableTopic::default()
        .with_name(creation.topic)
        .with_num_partitions(creation.partitions.unwrap_or(BROKER_DECIDES.into()))
        .with_replication_factor(creation.replication_factor.unwrap_or(BROKER_DECIDES))
        .with_assignments(
            assignments
                .map(|(replicas, index)| replicas.with_partition_index(index))
                .collect(),
        )
        .with_configs(configs.collect());
    let request = CreateTopicsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(CHANGE_TIMEOUT.as_millis() as i32);

    let response = client
        .ask_once(&request, CHANGE_TIMEOUT + ANSWER_TIMEOUT)
        .await?;
    let result = response
        .topics
        .first()
        .context("the broker's answer names no topic")?;
    Rejection::check(result.error_code, result.error_message.as_ref())
        .with_context(|| format!("cannot create topic {name}"))?;
    confirm(json, &name, "created", format!("Created topic {name}."))
}

async fn delete(client: &mut Client, topic: TopicName, json: bool) -> Result<()> {
    let name = topic.to_string();
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![topic])
        .with_timeout_ms(CHANGE_TIMEOUT.as_millis() as i32);

    let response = client
        .ask_once(&request, CHANGE_TIMEOUT + ANSWER_TIMEOUT)
        .await?;
    let result = response
        .responses
        .first()
        .context("the broker's answer names no topic")?;
    match Rejection::check(result.error_code, result.error_message.as_ref()) {
        Ok(()) => confirm(json, &name, "deleted", format!("Deleted topic {name}.")),
        Err(rejection) => fail("delete", &name, &rejection),
    }
}

fn fail<T>(action: &str, topic: &str, rejection: &Rejection) -> Result<T> {
    if rejection.code == ErrorCode::UnknownTopicOrPartition {
        bail!("topic {topic} does not exist");
    }
    bail!("cannot {action} topic {topic}: {rejection}")
}

async fn list(client: &mut Client, json: bool) -> Result<()> {
    let response = client
        .ask(&MetadataRequest::default().with_topics(None))
        .await?;
    let mut names: Vec<_> = response
        .topics
        .into_iter()
        .filter_map(|topic| topic.name)
        .collect();
    names.sort();
    let mut names = names.iter().map(|name| name.as_str());
    match json {
        true => print_json(&json!({ "topics": names.collect::<Vec<_>>() })),
        false => names.try_for_each(print),
    }
}
