//! One partition of the demo: acts on it, and prints what the cluster really answers.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use highwater_diagnosis::{Partition, PartitionStatus};
use highwater_host::Host;
use highwater_protocol::batch::{BatchBuilder, INFLATED_BYTES_MAX, batches};
use highwater_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic,
};
use highwater_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use highwater_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use highwater_protocol::messages::{
    BrokerId, CreateTopicsRequest, FetchRequest, ProduceRequest, TopicName,
};
use highwater_protocol::{ErrorCode, text};
use tokio::time::{sleep, timeout};

use crate::client::{ANSWER_TIMEOUT, BACKOFF, Bootstrap, Client, Link, Rejection};
use crate::commands::explain;
use crate::local_cluster::Throwaway;
use crate::terminal::{Tone, paint, say};

const PATIENCE: Duration = Duration::from_secs(20);

/// Gives someone who watches the time to read a step.
const READING_TIME: Duration = Duration::from_secs(3);

const FETCH_BYTES_MAX: i32 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Acks {
    One = 1,
    All = -1,
}

pub struct Stage {
    bootstrap: Bootstrap,
    topic: TopicName,
}

impl Stage {
    pub async fn create(cluster: &Throwaway, name: &str, replicas: &[i32]) -> Result<Self> {
        let stage = Self {
            bootstrap: cluster.bootstrap(),
            topic: TopicName(text(name)),
        };
        let replicas = replicas.iter().copied().map(BrokerId).collect();
        let topic = CreatableTopic::default()
            .with_name(stage.topic.clone())
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(vec![
                CreatableReplicaAssignment::default().with_broker_ids(replicas),
            ]);
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        let mut client = Client::connect(cluster.bootstrap()).await?;
        for result in client.ask_once(&request, PATIENCE).await?.topics {
            Rejection::check(result.error_code, result.error_message.as_ref())?;
        }
        stage.reach(PartitionStatus::Healthy).await?;
        Ok(stage)
    }

    /// Announces what was done, and waits for the partition to show it.
    pub async fn step(&self, news: &str, status: PartitionStatus) -> Result<()> {
        say(format_args!("\n{}", paint(Tone::Strong, news)));
        self.reach(status).await
    }

    async fn reach(&self, status: PartitionStatus) -> Result<()> {
        let wait = async {
            while self.partition().await?.status != status {
                sleep(BACKOFF).await;
            }
            Ok(())
        };
        let outcome = timeout(PATIENCE, wait).await;
        outcome.with_context(|| format!("the partition did not become {status}"))?
    }

    pub async fn write(&self, value: &str, acks: Acks) -> Result<()> {
        let mut batch = BatchBuilder::new(Host::on_current_runtime().wall_clock_ms());
        batch.push(None, Some(value.as_bytes()));
        let data = PartitionProduceData::default().with_records(Some(batch.finish(None).freeze()));
        let topic = TopicProduceData::default()
            .with_name(self.topic.clone())
            .with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_acks(acks as i16)
            .with_timeout_ms(ANSWER_TIMEOUT.as_millis() as i32)
            .with_topic_data(vec![topic]);
        let response = self.leader().await?.ask(&request, PATIENCE).await?;
        let mut answers = response
            .responses
            .iter()
            .flat_map(|topic| &topic.partition_responses);
        let answer = answers
            .next()
            .context("the broker's answer names no partition")?;

        let outcome = match Rejection::check(answer.error_code, answer.error_message.as_ref()) {
            Ok(()) => paint(
                Tone::Good,
                format_args!("stored at offset {}", answer.base_offset),
            ),
            Err(refusal) if refusal.code == ErrorCode::NotEnoughReplicas => {
                paint(Tone::Bad, refusal)
            }
            Err(refusal) => return Err(refusal.into()),
        };
        let acks = match acks {
            Acks::One => "1",
            Acks::All => "all",
        };
        say(format_args!(
            "  Write {value:?} with acks={acks}: {outcome}"
        ));
        Ok(())
    }

    /// Reads as a consumer does, and fails if the story would be untrue.
    pub async fn read(&self, expected: &[&str]) -> Result<()> {
        let wanted = FetchPartition::default().with_partition_max_bytes(FETCH_BYTES_MAX);
        let topic = FetchTopic::default()
            .with_topic(self.topic.clone())
            .with_partitions(vec![wanted]);
        let request = FetchRequest::default()
            .with_max_bytes(FETCH_BYTES_MAX)
            .with_topics(vec![topic]);
        let response = self.leader().await?.ask(&request, PATIENCE).await?;

        let mut values = Vec::new();
        for answer in response
            .responses
            .iter()
            .flat_map(|topic| &topic.partitions)
        {
            Rejection::check(answer.error_code, None)?;
            for batch in batches(answer.records.as_deref().unwrap_or_default()) {
                for record in batch?.records(INFLATED_BYTES_MAX)?.iter() {
                    values.push(
                        String::from_utf8_lossy(record?.value.unwrap_or_default()).into_owned(),
                    );
                }
            }
        }
        say(format_args!("  A consumer reads: {values:?}"));
        ensure!(values == expected, "it should have read {expected:?}");
        Ok(())
    }

    pub async fn show(&self, reason: &str) -> Result<()> {
        say(format_args!(
            "\n{}\n\n  Why: {reason}",
            explain::replicas(&[&self.partition().await?])
        ));
        if io::stdout().is_terminal() {
            sleep(READING_TIME).await;
        }
        Ok(())
    }

    async fn partition(&self) -> Result<Partition> {
        let mut report = self.bootstrap.report(Some(&self.topic)).await?;
        report
            .partitions
            .pop()
            .context("the topic has no partition")
    }

    async fn leader(&self) -> Result<Link> {
        let mut client = Client::connect(self.bootstrap.clone()).await?;
        let leader = client
            .leaders(&self.topic, false)
            .await?
            .into_values()
            .next()
            .flatten();
        Link::open(&leader.context("the partition has no leader")?.address).await
    }
}
