//! `highwater topics`: create, list, describe and delete.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::value_parser;
use highwater_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use highwater_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use highwater_protocol::messages::describe_topic_partitions_response::{
    DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use highwater_protocol::messages::{
    BrokerId, CreateTopicsRequest, DeleteTopicsRequest, DescribeTopicPartitionsRequest,
    MetadataRequest, TopicName,
};
use highwater_protocol::{ErrorCode, TopicId, text};

use crate::client::{ANSWER_TIMEOUT, Bootstrap, Client, Rejection, parse_topic};
use crate::terminal::print;

/// How long the controller gets to commit a change.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(15);

const BROKER_DECIDES: i16 = -1;
const SOURCE_DEFAULT: i8 = 5;

const EXAMPLES: &str = "\
Examples:
  highwater topics create orders --partitions 6 --replication-factor 3
  highwater topics create ledger --replica-assignment 1:2:3 --config min.insync.replicas=2
  highwater topics list --bootstrap-server kafka1:9092
  highwater topics describe ledger
  highwater topics delete orders";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    bootstrap: Bootstrap,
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
        /// Without it, every topic
        #[arg(value_parser = parse_topic)]
        topic: Option<TopicName>,
    },
    /// Delete a topic and its records
    Delete {
        #[arg(value_parser = parse_topic)]
        topic: TopicName,
    },
}

#[derive(clap::Args)]
struct Creation {
    #[arg(value_parser = parse_topic)]
    topic: TopicName,
    /// Without it, the cluster's num.partitions
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Without it, the cluster's default.replication.factor
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// Each partition's brokers, leader first: 1:2,2:3 is two partitions of two replicas
    #[arg(
        long,
        value_name = "ID:ID,...",
        value_delimiter = ',',
        value_parser = parse_replicas,
        conflicts_with_all = ["partitions", "replication_factor"]
    )]
    replica_assignment: Vec<CreatableReplicaAssignment>,
    /// A topic setting; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = crate::parse_setting)]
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
    let client = &mut Client::connect(arguments.bootstrap).await?;
    match arguments.command {
        Command::Create(creation) => create(client, creation).await,
        Command::List => list(client).await,
        Command::Describe { topic } => describe(client, topic).await,
        Command::Delete { topic } => delete(client, topic).await,
    }
}

async fn create(client: &mut Client, creation: Creation) -> Result<()> {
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
    print(format_args!("Created topic {name}."))
}

async fn delete(client: &mut Client, topic: TopicName) -> Result<()> {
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
        Ok(()) => print(format_args!("Deleted topic {name}.")),
        Err(rejection) => fail("delete", &name, &rejection),
    }
}

fn fail<T>(action: &str, topic: &str, rejection: &Rejection) -> Result<T> {
    if rejection.code == ErrorCode::UnknownTopicOrPartition {
        bail!("topic {topic} does not exist");
    }
    bail!("cannot {action} topic {topic}: {rejection}")
}

async fn list(client: &mut Client) -> Result<()> {
    let response = client
        .ask(&MetadataRequest::default().with_topics(None))
        .await?;
    let mut names: Vec<_> = response
        .topics
        .into_iter()
        .filter_map(|topic| topic.name)
        .collect();
    names.sort();
    names.iter().try_for_each(|name| print(name.as_str()))
}

async fn describe(client: &mut Client, topic: Option<TopicName>) -> Result<()> {
    for (name, mut topic) in read_pages(client, topic).await? {
        let mut settings: Vec<_> = (client.topic_settings(&name).await?.iter())
            .filter(|setting| setting.config_source != SOURCE_DEFAULT)
            .map(|setting| {
                format!(
                    "{}={}",
                    setting.name,
                    setting.value.as_deref().unwrap_or("null")
                )
            })
            .collect();
        settings.sort();
        topic
            .partitions
            .sort_by_key(|partition| partition.partition_index);

        print(format_args!(
            "Topic: {}\tTopicId: {}\tPartitionCount: {}\tReplicationFactor: {}\tConfigs: {}",
            name.as_str(),
            TopicId(topic.topic_id),
            topic.partitions.len(),
            topic
                .partitions
                .first()
                .map_or(0, |partition| partition.replica_nodes.len()),
            settings.join(","),
        ))?;
        for partition in &topic.partitions {
            print(partition_line(&name, partition))?;
        }
    }
    Ok(())
}

/// A broker describes a limited number of partitions at a time.
async fn read_pages(
    client: &mut Client,
    topic: Option<TopicName>,
) -> Result<BTreeMap<TopicName, DescribeTopicPartitionsResponseTopic>> {
    let wanted = topic.map(|name| TopicRequest::default().with_name(name));
    let mut request =
        DescribeTopicPartitionsRequest::default().with_topics(wanted.into_iter().collect());
    let mut topics = BTreeMap::<_, DescribeTopicPartitionsResponseTopic>::new();
    loop {
        let page = client.ask(&request).await?;
        for mut topic in page.topics {
            let name = topic.name.clone().unwrap_or_default();
            if let Err(rejection) = Rejection::check(topic.error_code, None) {
                return fail("describe", &name, &rejection);
            }
            let mut partitions = std::mem::take(&mut topic.partitions);
            topics
                .entry(name)
                .or_insert(topic)
                .partitions
                .append(&mut partitions);
        }
        let Some(next) = page.next_cursor else {
            return Ok(topics);
        };
        request.cursor = Some(
            Cursor::default()
                .with_topic_name(next.topic_name)
                .with_partition_index(next.partition_index),
        );
    }
}

fn partition_line(topic: &str, partition: &DescribeTopicPartitionsResponsePartition) -> String {
    let ids = |brokers: &[BrokerId]| {
        let ids: Vec<_> = brokers.iter().map(|broker| broker.0.to_string()).collect();
        ids.join(",")
    };
    let leader = match partition.leader_id.0 {
        ..0 => "none".to_owned(),
        id => id.to_string(),
    };
    format!(
        "\tTopic: {topic}\tPartition: {}\tLeader: {leader}\tReplicas: {}\tIsr: {}\tElr: {}\tLastKnownElr: {}",
        partition.partition_index,
        ids(&partition.replica_nodes),
        ids(&partition.isr_nodes),
        ids(partition
            .eligible_leader_replicas
            .as_deref()
            .unwrap_or_default()),
        ids(partition.last_known_elr.as_deref().unwrap_or_default()),
    )
}
