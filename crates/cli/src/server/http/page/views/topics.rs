//! The list of topics, and one topic.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_diagnosis::{Partition, PartitionStatus, count_by_status};
use highwater_metadata::Topic;
use highwater_metadata::history::Event;
use highwater_metadata::settings::describe_topic;
use highwater_protocol::PartitionId;
use highwater_security::acl::{Operation, ResourceType};
use serde::Serialize;
use serde_json::{Value, json};

use super::cluster::events;
use super::{Asked, missing};
use crate::server::http::page::volumes::Volumes;

/// By Kafka's numbers for where a value comes from.
const SOURCES: [&str; 5] = ["topic", "broker", "cluster", "broker's file", "default"];
const SOURCE_TOPIC: i8 = 1;

#[derive(Serialize)]
struct Summary<'a> {
    name: &'a str,
    is_internal: bool,
    /// That of its worst partitions, and how many those are.
    status: PartitionStatus,
    affected: usize,
    partitions: usize,
    replicas: usize,
    records: Option<i64>,
    bytes: Option<u64>,
    records_per_second: Option<f64>,
}

impl<'a> Summary<'a> {
    fn new(topic: &'a Topic, partitions: &[Partition], volumes: &Volumes) -> Self {
        let worst = count_by_status(partitions).into_iter().next();
        let (status, affected) = worst.unwrap_or((PartitionStatus::Healthy, 0));
        let volume = volumes.topics.get(&topic.id);
        Self {
            name: &topic.name,
            is_internal: topic.is_internal(),
            status,
            affected,
            partitions: partitions.len(),
            replicas: (topic.partitions.first()).map_or(0, |state| state.target().count()),
            records: volume.map(|it| it.records),
            bytes: volume.map(|it| it.bytes),
            records_per_second: volume.and_then(|it| it.records_per_second),
        }
    }
}

impl Asked<'_> {
    pub async fn topics(&self) -> Value {
        let volumes = self.sources.volumes().await;
        let (report, matches) = (&self.seen.report, self.query.filter());
        let (mut found, mut hidden) = (Vec::new(), 0);
        for partitions in report.partitions.chunk_by(|a, b| a.topic == b.topic) {
            match self.topic_named(&partitions[0].topic) {
                None => hidden += 1,
                Some(topic) if matches(&topic.name) => {
                    found.push(Summary::new(topic, partitions, &volumes));
                }
                Some(_) => {}
            }
        }
        let mut counts = BTreeMap::<_, usize>::new();
        for topic in &found {
            *counts.entry(topic.status).or_default() += 1;
        }

        let status = self.query.get("status");
        found.retain(|topic| status.is_empty() || topic.status.to_string() == status);
        match self.query.get("sort") {
            "name" => {}
            "partitions" => found.sort_by_key(|topic| Reverse(topic.partitions)),
            "records" => found.sort_by_key(|topic| Reverse(topic.records)),
            "size" => found.sort_by_key(|topic| Reverse(topic.bytes)),
            "rate" => found.sort_by_key(|it| Reverse(it.records_per_second.map(f64::to_bits))),
            _ => found.sort_by_key(|topic| (topic.status, topic.is_internal)),
        }
        json!({
            "topics": self.query.listing(&found, |topic| json!(topic)),
            "counts": counts,
            "has_topics": !report.partitions.is_empty(),
            "hidden": hidden,
        })
    }

    /// The survey has given a hidden topic a name that no real one can have.
    pub(super) fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        let topic = self.seen.report.image.topic_named(name);
        topic.filter(|_| !name.starts_with('(') && self.sees_topic(name))
    }

    pub async fn topic(&self) -> Value {
        let Some(topic) = self.topic_named(self.query.get("name")) else {
            return missing("topic");
        };
        let volumes = self.sources.volumes().await;
        let report = &self.seen.report;
        let start = (report.partitions).partition_point(|it| it.topic < topic.name);
        let end = (report.partitions).partition_point(|it| it.topic <= topic.name);
        let partitions = &report.partitions[start..end];

        let mut view = match self.query.get("tab") {
            "records" => match self.may_read(&topic.name) {
                Ok(()) => json!({ "shows_records": true }),
                Err(refusal) => json!({ "refusal": refusal }),
            },
            "settings" => self.settings(topic, &volumes),
            "groups" => self.groups(Some(&topic.name)).await,
            "events" => json!({ "events": events(&report.image, |it| about(it, &topic.name)) }),
            _ => self.partitions(topic, partitions, &volumes),
        };
        view["summary"] = json!(Summary::new(topic, partitions, &volumes));
        view
    }

    fn partitions(&self, topic: &Topic, all: &[Partition], volumes: &Volumes) -> Value {
        let status = self.query.get("status");
        let mut found = Vec::from_iter(all);
        found.retain(|it| status.is_empty() || it.status.to_string() == status);
        found.sort_by_key(|partition| partition.status);
        let row = |partition: &&Partition| {
            let log = volumes.partitions.get(&PartitionId {
                topic: topic.id,
                index: partition.partition,
            });
            let mut row = json!(partition);
            row["start"] = json!(log.map(|log| log.start));
            row["bytes"] = json!(log.map(|log| log.bytes));
            row
        };
        let risks = self.seen.report.risks.iter();
        json!({
            "partitions": self.query.listing(&found, row),
            "counts": count_by_status(all),
            "risks": Vec::from_iter(risks.filter(|risk| risk.topic == topic.name)),
        })
    }

    /// What the topic does not set is as a broker has it, since this node may be none.
    fn settings(&self, topic: &Topic, volumes: &Volumes) -> Value {
        if !self.may(Operation::DescribeConfigs, ResourceType::Topic, &topic.name) {
            return json!({ "refusal": "They need DescribeConfigs on the topic." });
        }
        let leader = topic.partitions.iter().find_map(|state| state.leader);
        let of_leader = leader.and_then(|id| volumes.brokers.get(&id));
        let Some(broker) = of_leader.or(volumes.brokers.values().next()) else {
            return json!({ "refusal": "No broker answers, so the defaults are unknown." });
        };
        let none = &BTreeMap::new();
        let mut settings = describe_topic(&topic.configs, none, none);
        for setting in settings.iter_mut().filter(|it| it.source != SOURCE_TOPIC) {
            if let Some((value, source)) = broker.topic_defaults.get(setting.name) {
                (setting.value, setting.source) = (value.clone(), *source);
            }
        }
        settings.sort_by_key(|setting| (setting.source, setting.name));
        let rows = settings.iter().map(|setting| {
            json!({
                "name": setting.name,
                "value": setting.value,
                "source": SOURCES.get((setting.source - SOURCE_TOPIC) as usize),
                "documentation": setting.documentation,
            })
        });
        json!({ "settings": Vec::from_iter(rows) })
    }
}

/// The event, as far as it concerns the topic.
fn about(event: &Event, topic: &str) -> Option<Event> {
    let own = event.topics.iter().find(|(name, _)| **name == *topic)?;
    let mut event = event.clone();
    event.topics = vec![own.clone()];
    Some(event)
}
