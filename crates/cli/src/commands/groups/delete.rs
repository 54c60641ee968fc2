//! Deletes groups, or their offsets in some topics.

use anyhow::{Context, Result, bail, ensure};
use highwater_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use highwater_protocol::messages::{DeleteGroupsRequest, GroupId, OffsetDeleteRequest, TopicName};
use highwater_protocol::{ErrorCode, text};
use serde_json::json;

use super::listing::{self, Group, Position};
use crate::arguments::{parse_group, parse_topic};
use crate::client::{Client, Coordinator, Query, Rejection};
use crate::terminal::{Consent, count, print, print_json, table};
use crate::untrusted;

const UNCHANGED: &str = "nothing was deleted";

#[derive(clap::Args)]
pub struct Arguments {
    /// The groups
    #[arg(value_name = "GROUP", value_parser = parse_group)]
    pub groups: Vec<GroupId>,
    /// Delete only their offsets in this topic, which no member may be reading. It can be repeated
    #[arg(long = "topic", value_name = "TOPIC", value_parser = parse_topic, requires = "groups")]
    topics: Vec<TopicName>,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(client: &mut Client, query: &Query, arguments: Arguments) -> Result<()> {
    let (ids, topics) = (&arguments.groups, &arguments.topics);
    let ids = Vec::from_iter(ids.iter().map(|id| id.as_str()));
    let mut groups = listing::list(client, &ids).await?;
    for id in ids {
        let group = groups.iter_mut().find(|group| group.id == id);
        let checked = group
            .context("was not found")
            .and_then(|it| narrow(it, topics));
        if let Err(fault) = checked {
            bail!("{UNCHANGED}: group {} {fault}", untrusted::name(id));
        }
    }

    let offsets = groups.iter().map(|it| it.partitions.len() as u64).sum();
    let (offsets, named) = (
        count(offsets, "offset"),
        count(groups.len() as u64, "group"),
    );
    let doomed = match topics.is_empty() {
        true => format!("{named} with {offsets}"),
        false => format!("{offsets} of {named}"),
    };
    if !query.json {
        print(show(&groups))?;
    }
    let question = format!("This deletes {doomed}.");
    arguments.consent.ask(query.json, &question, UNCHANGED)?;

    for group in &groups {
        let mut coordinator = Coordinator::of(GroupId(text(&group.id)));
        let deleted = match topics.is_empty() {
            true => delete_group(client, &mut coordinator).await,
            false => delete_offsets(client, &mut coordinator, group).await,
        };
        let name = untrusted::name(&group.id);
        deleted
            .with_context(|| format!("stopped at group {name}, after those listed before it"))?;
    }
    if !query.json {
        return print(format_args!("Deleted {doomed}."));
    }
    let deleted = groups.iter().map(|group| {
        let offsets = group.partitions.iter().map(|it| {
            json!({ "topic": it.topic, "partition": it.partition, "committed_offset": it.committed_offset })
        });
        json!({ "group": group.id, "partitions": Vec::from_iter(offsets) })
    });
    print_json(&json!({ "deleted": Vec::from_iter(deleted) }))
}

/// Leaves the group with the offsets that are to go. An error ends a sentence about the group.
fn narrow(group: &mut Group, topics: &[TopicName]) -> Result<()> {
    if topics.is_empty() {
        ensure!(!group.has_members(), "has members; stop them first");
        return Ok(());
    }
    let is_named = |it: &Position| topics.iter().any(|topic| topic.as_str() == it.topic);
    group.partitions.retain(is_named);
    for topic in topics.iter().map(|topic| topic.as_str()) {
        ensure!(group.topics().contains(topic), "has no offsets in {topic}");
    }
    Ok(())
}

/// With these, `highwater groups reset` can undo a mistake.
fn show(groups: &[Group]) -> String {
    let mut rows = Vec::new();
    for group in groups {
        let row = |partition, offset| [group.id.clone(), partition, offset];
        let positions = group.partitions.iter();
        rows.extend(positions.map(|it| row(it.name(), it.committed_offset.to_string())));
        rows.extend((group.partitions.is_empty()).then(|| row("-".into(), "-".into())));
    }
    table(["GROUP", "PARTITION", "COMMITTED"], rows)
}

async fn delete_group(client: &mut Client, coordinator: &mut Coordinator) -> Result<()> {
    let request = DeleteGroupsRequest::default().with_groups_names(vec![coordinator.group.clone()]);
    let deleted = coordinator.ask(client, &request, |response| {
        // It was there a moment ago, so an attempt whose answer was lost has deleted it.
        let codes = response.results.iter().map(|result| result.error_code);
        let mut codes = codes.filter(|&code| code != ErrorCode::GroupIdNotFound.code());
        codes.try_for_each(|code| Rejection::check(code, None))
    });
    deleted.await.map(drop)
}

async fn delete_offsets(
    client: &mut Client,
    coordinator: &mut Coordinator,
    group: &Group,
) -> Result<()> {
    let topics = group.topics().into_iter().map(|topic| {
        let partitions = group.partitions_of(topic).into_iter();
        let partitions =
            partitions.map(|it| OffsetDeleteRequestPartition::default().with_partition_index(it));
        OffsetDeleteRequestTopic::default()
            .with_name(TopicName(text(topic)))
            .with_partitions(partitions.collect())
    });
    let request = OffsetDeleteRequest::default()
        .with_group_id(coordinator.group.clone())
        .with_topics(topics.collect());
    let deleted = coordinator.ask(client, &request, |response| {
        Rejection::check(response.error_code, None)?;
        let mut partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
        partitions.try_for_each(|it| Rejection::check(it.error_code, None))
    });
    deleted.await.map(drop)
}
