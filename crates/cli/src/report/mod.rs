//! Turns a survey into answers. Commands print them, and the page draws them.
//!
//! The serialised names are the commands' JSON output, which scripts rely on.

mod nodes;
mod partition;
mod risks;
mod stopping;
mod verdict;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use highwater_controller::Foresight;
use highwater_metadata::Image;
use highwater_metadata::survey::{ReplicaReport, Survey};
use highwater_protocol::{NodeId, PartitionId};
use serde::Serialize;

pub use nodes::{Broker, Quorum};
pub use partition::{Partition, Status, is_under_replicated};
pub use risks::Risk;

#[derive(Serialize)]
pub struct Report {
    pub quorum: Quorum,
    pub brokers: Vec<Broker>,
    /// By topic name and index.
    pub partitions: Vec<Partition>,
    pub risks: Vec<Risk>,
    #[serde(skip)]
    pub image: Image,
    #[serde(skip)]
    foresight: Foresight,
}

/// What a partition is judged against.
struct Scene<'a> {
    image: &'a Image,
    foresight: &'a Foresight,
    quorum: &'a Quorum,
    /// The brokers that are not fenced, and did not answer.
    silent: Vec<NodeId>,
    logs: BTreeMap<(PartitionId, NodeId), &'a ReplicaReport>,
}

impl Report {
    /// Covers `topic`, or else every topic. Suggested commands end with `server_option`.
    pub fn new(survey: &Survey, topic: Option<&str>, server_option: &str) -> Result<Self> {
        let image = Image::restore(&survey.metadata).context("the broker sent bad metadata")?;
        let topics = match topic {
            Some(name) => vec![
                image
                    .topic_named(name)
                    .with_context(|| format!("topic {name} does not exist"))?,
            ],
            None => image.topics().collect(),
        };
        let settings = survey.active.as_ref().map(|active| active.settings.clone());
        let foresight = Foresight::new(&image, settings.unwrap_or_default());
        let (quorum, brokers) = (Quorum::new(survey), Broker::all(survey, &image));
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
            logs: logs.collect(),
        };

        let (mut partitions, mut risks) = (Vec::new(), Vec::new());
        for topic in topics {
            partitions.extend(
                topic
                    .partitions()
                    .map(|(id, state)| Partition::new(&scene, topic, id, state)),
            );
            risks.extend(risks::of(&scene, topic, server_option));
        }
        Ok(Self {
            quorum,
            brokers,
            partitions,
            risks,
            image,
            foresight,
        })
    }

    /// How many partitions have each status that any has.
    pub fn counts(&self) -> BTreeMap<Status, usize> {
        let mut counts = BTreeMap::new();
        for partition in &self.partitions {
            *counts.entry(partition.status).or_default() += 1;
        }
        counts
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
