//! Turns a survey into answers. Commands print them, and the page draws them.
//!
//! The serialised names are the commands' JSON output, which scripts rely on.

mod disks;
mod nodes;
mod partition;
mod risks;
mod stopping;
mod verdict;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use highwater_controller::WhatIf;
use highwater_metadata::Image;
use highwater_metadata::condition::Conditions;
use highwater_metadata::survey::{ClusterStatus, ReplicaReport};
use highwater_protocol::{NodeId, PartitionId};
use serde::Serialize;

pub use nodes::{Broker, Quorum};
pub use partition::{Partition, Status, is_under_replicated};
pub use risks::Risk;

#[derive(Serialize)]
pub struct Report {
    /// If not, there may be brokers and partitions although none is listed.
    pub has_metadata: bool,
    pub quorum: Quorum,
    pub brokers: Vec<Broker>,
    /// By topic name and index.
    pub partitions: Vec<Partition>,
    pub risks: Vec<Risk>,
    #[serde(skip)]
    pub image: Image,
    #[serde(skip)]
    foresight: WhatIf,
}

/// What a partition is judged against.
struct Scene<'a> {
    image: &'a Image,
    foresight: &'a WhatIf,
    quorum: &'a Quorum,
    /// The brokers that are not fenced, and did not answer.
    silent: Vec<NodeId>,
    /// The brokers whose disks hang or refuse writes.
    unwritable: Vec<NodeId>,
    logs: BTreeMap<(PartitionId, NodeId), &'a ReplicaReport>,
    /// What a suggested command needs at its end.
    server_option: &'a str,
}

impl Report {
    /// Covers `topic`, or else every topic. Suggested commands end with `server_option`.
    pub fn new(
        survey: &ClusterStatus,
        conditions: &Conditions,
        topic: Option<&str>,
        server_option: &str,
    ) -> Result<Self> {
        let image = Image::restore(&survey.metadata).context("the broker sent bad metadata")?;
        let topics = match topic {
            Some(name) => vec![
                image
                    .topic_named(name)
                    .with_context(|| match survey.active {
                        Some(_) => format!("topic {name} does not exist"),
                        None => format!("no controller is active, and topic {name} does not exist as far as is known"),
                    })?,
            ],
            None => image.topics().collect(),
        };
        let settings = survey.active.as_ref().map(|active| active.settings.clone());
        let foresight = WhatIf::new(&image, settings.unwrap_or_default());
        let mut quorum = Quorum::new(survey);
        let brokers = Broker::all(survey, conditions, &image);
        let has_metadata = quorum.active.is_some() || !brokers.is_empty();
        let logs = survey.replicas.iter().flat_map(|(&broker, reports)| {
            reports
                .iter()
                .map(move |report| ((report.partition, broker), report))
        });
        let scene = Scene {
            image: &image,
            foresight: &foresight,
            quorum: &quorum,
            silent: nodes::silent(&brokers),
            unwritable: nodes::unwritable(&brokers),
            logs: logs.collect(),
            server_option,
        };

        let (mut partitions, mut risks) = (Vec::new(), Vec::new());
        for topic in topics {
            partitions.extend(
                topic
                    .partitions()
                    .map(|(id, state)| Partition::new(&scene, topic, id, state)),
            );
            risks.extend(risks::of(&scene, topic));
        }
        if quorum.active.is_none() {
            let consequences = match has_metadata {
                true => verdict::service_without_a_quorum(&scene),
                false => verdict::NO_METADATA.to_owned(),
            };
            quorum.verdict += &format!(" {consequences}");
        }
        Ok(Self {
            has_metadata,
            quorum,
            brokers,
            partitions,
            risks,
            image,
            foresight,
        })
    }

    /// What is wrong with each broker's disks, and what to do about it.
    pub fn disk_problems(&self) -> impl Iterator<Item = &String> {
        (self.brokers.iter()).filter_map(|broker| broker.disk_problem.as_ref())
    }

    /// The risks, with those of different topics that read alike together.
    pub fn risks_alike(&self) -> impl Iterator<Item = Vec<&Risk>> {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for risk in &self.risks {
            alike
                .entry((&risk.text, &risk.options))
                .or_default()
                .push(risk);
        }
        alike.into_values()
    }
}

impl Scene<'_> {
    /// Whether it answered. Fenced brokers are not asked.
    fn is_up(&self, id: NodeId) -> bool {
        let broker = self.image.broker(id);
        broker.is_some_and(|broker| !broker.is_fenced()) && !self.silent.contains(&id)
    }

    /// A `highwater` command about one topic, whose name may look like an option.
    fn command(&self, verb: &str, topic: &str, options: &str) -> String {
        let server = self.server_option;
        match topic.starts_with('-') {
            true => format!("highwater {verb} {options}{server} -- {topic}"),
            false => format!("highwater {verb} {topic} {options}{server}"),
        }
    }
}

/// How many of the partitions have each status that any has.
pub fn counts<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> BTreeMap<Status, usize> {
    let mut counts = BTreeMap::new();
    for partition in partitions {
        *counts.entry(partition.status).or_default() += 1;
    }
    counts
}

/// Those of `ids` that are also in `others`.
fn among(ids: &[NodeId], others: &[NodeId]) -> Vec<NodeId> {
    let common = ids.iter().filter(|id| others.contains(id));
    common.copied().collect()
}

/// Such as "broker 1", or "brokers 1, 2 and 3" with "and" as `joint`.
fn name_nodes(role: &str, ids: &[NodeId], joint: &str) -> String {
    let mut ids = ids.to_vec();
    ids.sort();
    let names: Vec<_> = ids.iter().map(NodeId::to_string).collect();
    match &names[..] {
        [] => format!("no {role}"),
        [only] => format!("{role} {only}"),
        [others @ .., last] => {
            let plural = if joint == "and" { "s" } else { "" };
            format!("{role}{plural} {} {joint} {last}", others.join(", "))
        }
    }
}

fn name_brokers(ids: &[NodeId]) -> String {
    name_nodes("broker", ids, "and")
}

/// Defines an enum that has one name for each variant, in text and in JSON.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
        pub enum $name {
            $($(#[$note])* #[serde(rename = $text)] $variant,)*
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.write_str(match self {
                    $(Self::$variant => $text,)*
                })
            }
        }
    };
}
use named;

#[cfg(test)]
mod tests;
