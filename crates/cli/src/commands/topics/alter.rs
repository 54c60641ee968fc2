//! `highwater topics alter`.

use anyhow::{Context, Result};
use clap::{ArgGroup, value_parser};
use highwater_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use highwater_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use highwater_protocol::messages::{
    CreatePartitionsRequest, IncrementalAlterConfigsRequest, TopicName,
};
use highwater_protocol::text;

use super::{CHANGE_TIMEOUT, confirm, fail, resize};
use crate::arguments::{parse_setting, parse_topic};
use crate::client::{ANSWER_TIMEOUT, Client, RESOURCE_TOPIC, Rejection};
use crate::terminal::count;

const SET: i8 = 0;
const DELETE: i8 = 1;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub(super) struct Alteration {
    /// The topic to change
    #[arg(value_parser = parse_topic)]
    topic: TopicName,
    /// A topic setting; may be repeated
    #[arg(long, group = "change", value_name = "NAME=VALUE", value_parser = parse_setting)]
    config: Vec<(String, String)>,
    /// A topic setting to reset to the cluster's default; may be repeated
    #[arg(long, group = "change", value_name = "NAME")]
    delete_config: Vec<String>,
    /// The new, larger number of partitions. It changes which partition a key goes to
    #[arg(long, group = "change", value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Start moving replicas until each partition has N, on as many racks as possible
    #[arg(long, group = "change", value_name = "N", conflicts_with = "partitions", value_parser = value_parser!(u16).range(1..))]
    replication_factor: Option<u16>,
}

pub(super) async fn alter(client: &mut Client, alteration: Alteration, json: bool) -> Result<()> {
    let (topic, name) = (&alteration.topic, alteration.topic.as_str());
    let set = alteration.config.iter();
    let set = set.map(|(name, value)| (name, SET, Some(text(value))));
    let deleted = alteration.delete_config.iter();
    let edits: Vec<_> = (set.chain(deleted.map(|name| (name, DELETE, None))))
        .map(|(name, operation, value)| {
            AlterableConfig::default()
                .with_name(text(name))
                .with_config_operation(operation)
                .with_value(value)
        })
        .collect();

    // A broker deletes any name without complaint, so a typing mistake would pass for success.
    let known = client.topic_settings(topic).await?;
    for deleted in &alteration.delete_config {
        let found = known.iter().find(|setting| setting.name == **deleted);
        found.with_context(|| format!("{deleted} is not a topic setting"))?;
    }
    // These are separate requests. Checking the later ones first keeps a mistake from changing anything.
    let moves = match alteration.replication_factor {
        Some(factor) => Some(resize::plan(client, topic, factor.into()).await?),
        None => None,
    };
    if let Some(count) = alteration.partitions {
        add_partitions(client, topic, count, true).await?;
    }
    if !edits.is_empty() {
        edit_settings(client, topic, edits).await?;
        confirm(
            json,
            name,
            "settings",
            format!("Changed the settings of topic {name}."),
        )?;
    }
    if let Some(count) = alteration.partitions {
        add_partitions(client, topic, count, false).await?;
        confirm(
            json,
            name,
            "partitions",
            format!("Topic {name} now has {count} partitions."),
        )?;
    }
    if let Some(moves) = moves {
        let sentence = match moves.len() as u64 {
            0 => format!(
                "Topic {name} has that many replicas, on as many racks as have a running broker."
            ),
            moving => format!(
                "Moving {} of topic {name}. `highwater health --wait` waits for that.",
                count(moving, "partition")
            ),
        };
        resize::start(client, topic, moves).await?;
        confirm(json, name, "replicas", sentence)?;
    }
    Ok(())
}

async fn edit_settings(
    client: &mut Client,
    topic: &TopicName,
    edits: Vec<AlterableConfig>,
) -> Result<()> {
    let resource = AlterConfigsResource::default()
        .with_resource_type(RESOURCE_TOPIC)
        .with_resource_name(topic.0.clone())
        .with_configs(edits);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let limit = CHANGE_TIMEOUT + ANSWER_TIMEOUT;
    let result = client.ask_once(&request, limit).await?.responses.pop();
    let result = result.context("the broker's answer names no topic")?;
    Rejection::check(result.error_code, result.error_message.as_ref())
        .or_else(|rejection| fail("alter", topic, &rejection))
}

async fn add_partitions(
    client: &mut Client,
    topic: &TopicName,
    count: i32,
    validate_only: bool,
) -> Result<()> {
    let more = CreatePartitionsTopic::default()
        .with_name(topic.clone())
        .with_count(count)
        .with_assignments(None);
    let request = CreatePartitionsRequest::default()
        .with_topics(vec![more])
        .with_validate_only(validate_only)
        .with_timeout_ms(CHANGE_TIMEOUT.as_millis() as i32);
    let limit = CHANGE_TIMEOUT + ANSWER_TIMEOUT;
    let result = client.ask_once(&request, limit).await?.results.pop();
    let result = result.context("the broker's answer names no topic")?;
    Rejection::check(result.error_code, result.error_message.as_ref())
        .or_else(|rejection| fail("alter", topic, &rejection))
}
