//! `highwater topics describe`, in the layout of kafka-topics.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use highwater_protocol::TopicId;
use highwater_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use highwater_protocol::messages::describe_topic_partitions_response::{
    DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use highwater_protocol::messages::list_partition_reassignments_response::OngoingPartitionReassignment;
use highwater_protocol::messages::{
    BrokerId, DescribeTopicPartitionsRequest, ListPartitionReassignmentsRequest, TopicName,
};

use super::fail;
use crate::client::{Client, Rejection};
use crate::terminal::print;

const SOURCE_DEFAULT: i8 = 5;

pub(super) async fn describe(client: &mut Client, topic: Option<TopicName>) -> Result<()> {
    let topics = read_pages(client, topic).await?;
    let reassignments = read_reassignments(client).await?;
    for (name, mut topic) in topics {
        let reassignment = |index| reassignments.get(&(name.clone(), index));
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
            match (reassignment(0), topic.partitions.first()) {
                (Some(moving), _) => moving
                    .replicas
                    .len()
                    .saturating_sub(moving.adding_replicas.len()),
                (None, first) => first.map_or(0, |first| first.replica_nodes.len()),
            },
            settings.join(","),
        ))?;
        for partition in &topic.partitions {
            print(partition_line(
                &name,
                partition,
                reassignment(partition.partition_index),
            ))?;
        }
    }
    Ok(())
}

async fn read_reassignments(
    client: &mut Client,
) -> Result<BTreeMap<(TopicName, i32), OngoingPartitionReassignment>> {
    let request = ListPartitionReassignmentsRequest::default().with_topics(None);
    let response = client.ask(&request).await?;
    Rejection::check(response.error_code, response.error_message.as_ref())
        .context("cannot list reassignments")?;
    let all = response.topics.into_iter().flat_map(|topic| {
        let partitions = topic.partitions.into_iter();
        partitions.map(move |moving| ((topic.name.clone(), moving.partition_index), moving))
    });
    Ok(all.collect())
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

fn partition_line(
    topic: &str,
    partition: &DescribeTopicPartitionsResponsePartition,
    reassignment: Option<&OngoingPartitionReassignment>,
) -> String {
    let ids = |brokers: &[BrokerId]| {
        let ids: Vec<_> = brokers.iter().map(|broker| broker.0.to_string()).collect();
        ids.join(",")
    };
    let leader = match partition.leader_id.0 {
        ..0 => "none".to_owned(),
        id => id.to_string(),
    };
    let moving = reassignment.map_or(String::new(), |moving| {
        let (adding, removing) = (ids(&moving.adding_replicas), ids(&moving.removing_replicas));
        format!("\tAdding Replicas: {adding}\tRemoving Replicas: {removing}")
    });
    format!(
        "\tTopic: {topic}\tPartition: {}\tLeader: {leader}\tReplicas: {}\tIsr: {}{moving}\tElr: {}\tLastKnownElr: {}",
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
