//! Turns the cluster's status into answers.

use std::collections::BTreeMap;

use highwater_metadata::condition::Conditions;
use highwater_metadata::survey::ClusterStatus;
use highwater_metadata::transactions::ClusterTransactions;
use highwater_metadata::{Configs, Image};
use serde::Serialize;

use crate::context::ReportContext;
use crate::nodes::{self, Broker, Quorum};
use crate::partition::Partition;
use crate::protection::{self, Weakness};
use crate::risks::{self, Risk};
use crate::transactions::{self, Transaction};
use crate::{DiagnosisError, ElectionRules, lopsided, verdict};

/// How a cluster stands at one moment.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Report {
    /// If not, there may be brokers and partitions although none is listed.
    pub has_metadata: bool,
    pub quorum: Quorum,
    pub brokers: Vec<Broker>,
    /// By topic name and index.
    pub partitions: Vec<Partition>,
    pub risks: Vec<Risk>,
    /// Says so if some brokers do much more than others. A report on one topic never does.
    pub lopsided: Option<String>,
    /// Of the nodes' listeners and certificates, worst first.
    pub weaknesses: Vec<Weakness>,
    /// Whether the cluster's feature level has transactions, and some broker told of them.
    pub has_transactions: bool,
    /// Those that have long been open or ending, worst first.
    pub transactions: Vec<Transaction>,
    /// How many findings did not fit into the brokers' replies. One transaction may make several.
    pub transactions_omitted: u64,
    #[serde(skip)]
    pub image: Image,
    #[serde(skip)]
    pub(crate) rules: Box<dyn ElectionRules>,
}

impl Report {
    /// Covers `topic`, or else every topic. Suggested commands end with `server_option`.
    ///
    /// `make_rules` is given the metadata, and the settings in the active controller's file.
    pub fn new<R: ElectionRules + 'static>(
        cluster: &ClusterStatus,
        conditions: &Conditions,
        topic: Option<&str>,
        server_option: &str,
        make_rules: impl FnOnce(&Image, Configs) -> R,
    ) -> Result<Self, DiagnosisError> {
        let none = &ClusterTransactions::new();
        Self::with_transactions(cluster, conditions, none, topic, server_option, make_rules)
    }

    /// As [`Self::new`], and with what the brokers said of their transactions.
    pub fn with_transactions<R: ElectionRules + 'static>(
        cluster: &ClusterStatus,
        conditions: &Conditions,
        transactions: &ClusterTransactions,
        topic: Option<&str>,
        server_option: &str,
        make_rules: impl FnOnce(&Image, Configs) -> R,
    ) -> Result<Self, DiagnosisError> {
        let image = Image::restore(&cluster.metadata).map_err(DiagnosisError::BadMetadata)?;
        let topics = match topic {
            Some(name) => {
                let unknown = || match cluster.active {
                    Some(_) => DiagnosisError::UnknownTopic(name.to_owned()),
                    None => DiagnosisError::UnknownTopicWithoutQuorum(name.to_owned()),
                };
                vec![image.topic_named(name).ok_or_else(unknown)?]
            }
            None => image.topics().collect(),
        };
        let settings = cluster
            .active
            .as_ref()
            .map(|active| active.settings.clone());
        let rules = Box::new(make_rules(&image, settings.unwrap_or_default()));
        let mut quorum = Quorum::new(cluster);
        let brokers = Broker::all(cluster, conditions, &image);
        let has_metadata = quorum.active.is_some() || !brokers.is_empty();
        let logs = cluster.replicas.iter().flat_map(|(&broker, reports)| {
            reports
                .iter()
                .map(move |report| ((report.partition, broker), report))
        });
        let context = ReportContext {
            image: &image,
            rules: &*rules,
            quorum: &quorum,
            silent: nodes::silent(&brokers),
            unwritable: nodes::unwritable(&brokers),
            logs: logs.collect(),
            transactions,
            server_option,
        };

        let (mut partitions, mut risks) = (Vec::new(), Vec::new());
        for topic in topics {
            partitions.extend(topic.partitions().map(|(id, state)| {
                verdict::explain(
                    &context,
                    (id, state),
                    Partition::new(&context, topic, id, state),
                )
            }));
            risks.extend(risks::of(&context, topic));
        }
        let omitted = transactions.values().map(|told| told.omitted);
        let has_transactions = context.has_transactions();
        let transactions = transactions::all(&context);
        if quorum.active.is_none() {
            let consequences = match has_metadata {
                true => verdict::service_without_a_quorum(&context),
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
            lopsided: lopsided::describe(&image, server_option).filter(|_| topic.is_none()),
            weaknesses: protection::weaknesses(conditions),
            has_transactions,
            transactions,
            transactions_omitted: omitted.fold(0, u64::saturating_add),
            image,
            rules,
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
