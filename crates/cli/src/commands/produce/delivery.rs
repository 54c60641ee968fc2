//! Gets batches to their leaders, in order and, with `acks=all`, exactly once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use bytes::Bytes;
use futures_util::future::join_all;
use highwater_protocol::batch::Producer;
use highwater_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use highwater_protocol::messages::{InitProducerIdRequest, ProduceRequest, TopicName};
use highwater_protocol::{Endpoint, ErrorCode};
use tokio::time::{Instant, sleep};

use super::batcher::PendingBatch;
use crate::client::{BACKOFF, Client, Leaders, Link, Rejection};
use crate::terminal::count;

/// A broker recognises a retry of only a producer's last five batches.
const IN_FLIGHT_MAX: usize = 5;

/// How long a leader waits for its followers. Short, since asking again is safe.
const REPLICATION_TIMEOUT: Duration = Duration::from_secs(3);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a partition may go without progress. It outlasts an election.
const STALL_MAX: Duration = Duration::from_secs(60);

/// An ISR that is too small rarely grows back soon, and the user should hear of it.
const SMALL_ISR_MAX: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Acks {
    /// Wait for every in-sync replica. Retries never duplicate a record
    #[value(alias = "-1")]
    All = -1,
    /// Wait for the leader only
    #[value(name = "1")]
    Leader = 1,
    /// Do not wait, so a lost record goes unnoticed
    #[value(name = "0")]
    Nobody = 0,
}

struct Sealed {
    bytes: Bytes,
    first_line: u64,
    records: u64,
}

/// The batches of one partition that are not acknowledged yet.
#[derive(Default)]
struct Queue {
    batches: VecDeque<Sealed>,
    next_sequence: i32,
    /// Kafka lets an unknown producer start at any sequence, so a second batch in flight
    /// could overtake the first. Without idempotence that holds for every batch.
    may_pipeline: bool,
    failing_since: Option<Instant>,
    small_isr_since: Option<Instant>,
}

/// How far one attempt got with one partition.
#[derive(Default)]
struct Progress {
    acknowledged: usize,
    failure: Option<Error>,
}

pub struct Delivery {
    client: Client,
    topic: TopicName,
    acks: Acks,
    producer: Option<Producer>,
    leaders: Leaders,
    links: BTreeMap<Endpoint, Link>,
    queues: BTreeMap<i32, Queue>,
    written: u64,
}

impl Delivery {
    pub async fn start(
        mut client: Client,
        topic: TopicName,
        acks: Acks,
        leaders: Leaders,
    ) -> Result<Self> {
        let producer = match acks {
            Acks::All => Some(
                register(&mut client)
                    .await
                    .context("cannot get a producer id")?,
            ),
            Acks::Leader | Acks::Nobody => None,
        };
        Ok(Self {
            client,
            topic,
            acks,
            producer,
            leaders,
            links: BTreeMap::new(),
            queues: BTreeMap::new(),
            written: 0,
        })
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// Returns once every batch is written, or with the first that cannot be.
    pub async fn deliver(&mut self, drafts: Vec<PendingBatch>) -> Result<()> {
        drafts.into_iter().for_each(|draft| self.enqueue(draft));
        self.drain().await.map_err(|cause| {
            let waiting = self.queues.iter().filter_map(|(partition, queue)| {
                Some((queue.batches.front()?.first_line, partition))
            });
            let (line, partition) = waiting.min().unwrap_or((0, &0));
            cause.context(format!(
                "stopped after {}; the first unconfirmed write is line {line}, to {}-{partition}",
                count(self.written, "record"),
                self.topic.as_str()
            ))
        })
    }

    fn enqueue(&mut self, draft: PendingBatch) {
        let queue = self.queues.entry(draft.partition).or_default();
        let (sequence, records) = (queue.next_sequence, draft.records.record_count());
        // Sequence numbers go from the largest i32 back to zero.
        queue.next_sequence = sequence.wrapping_add(records) & i32::MAX;
        let producer = self.producer.map(|producer| Producer {
            sequence,
            ..producer
        });
        queue.batches.push_back(Sealed {
            bytes: (draft.records.finish_compressed(producer, draft.compression)).freeze(),
            first_line: draft.first_line,
            records: records as u64,
        });
    }

    async fn drain(&mut self) -> Result<()> {
        while self.queues.values().any(|queue| !queue.batches.is_empty()) {
            let mut failures = Vec::new();
            for (partition, progress) in self.attempt().await {
                let queue = self.queues.entry(partition).or_default();
                for batch in queue.batches.drain(..progress.acknowledged) {
                    self.written += batch.records;
                    queue.may_pipeline = self.producer.is_some();
                    (queue.failing_since, queue.small_isr_since) = (None, None);
                }
                failures.extend(progress.failure.map(|failure| queue.tolerate(failure)));
            }
            if !failures.is_empty() {
                failures.into_iter().collect::<Result<()>>()?;
                sleep(BACKOFF).await;
                self.leaders = self.client.leaders(&self.topic, false).await?;
            }
        }
        Ok(())
    }

    /// Sends the front of every queue, to all leaders at once.
    async fn attempt(&mut self) -> Vec<(i32, Progress)> {
        let mut outcomes = Vec::new();
        let mut by_leader = BTreeMap::<_, BTreeSet<_>>::new();
        for (&partition, _) in self
            .queues
            .iter()
            .filter(|(_, queue)| !queue.batches.is_empty())
        {
            match self.leaders.get(&partition) {
                Some(Some(leader)) => drop(
                    by_leader
                        .entry(leader.address.clone())
                        .or_default()
                        .insert(partition),
                ),
                _ => {
                    let failure = Some(anyhow!("partition {partition} has no leader"));
                    outcomes.push((
                        partition,
                        Progress {
                            acknowledged: 0,
                            failure,
                        },
                    ));
                }
            }
        }

        let exchanges = by_leader.into_iter().map(|(address, partitions)| {
            let requests = self.requests(&partitions);
            let link = self.links.remove(&address);
            async move {
                let mut progress = partitions
                    .into_iter()
                    .map(|partition| (partition, Progress::default()))
                    .collect();
                let link = exchange(&address, link, &requests, &mut progress).await;
                (address, link, progress)
            }
        });
        for (address, link, mut progress) in join_all(exchanges).await {
            match link {
                Ok(link) => drop(self.links.insert(address, link)),
                Err(error) => {
                    for progress in progress.values_mut() {
                        progress.failure.get_or_insert_with(|| anyhow!("{error:#}"));
                    }
                }
            }
            outcomes.extend(progress);
        }
        outcomes
    }

    /// A request holds at most one batch per partition.
    fn requests(&self, partitions: &BTreeSet<i32>) -> Vec<ProduceRequest> {
        let request = |depth| {
            let batch = |&partition| {
                let queue = self
                    .queues
                    .get(&partition)
                    .filter(|queue| depth == 0 || queue.may_pipeline)?;
                let records = Some(queue.batches.get(depth)?.bytes.clone());
                Some(
                    PartitionProduceData::default()
                        .with_index(partition)
                        .with_records(records),
                )
            };
            let batches: Vec<_> = partitions.iter().filter_map(batch).collect();
            (!batches.is_empty()).then(|| {
                let topic = TopicProduceData::default()
                    .with_name(self.topic.clone())
                    .with_partition_data(batches);
                ProduceRequest::default()
                    .with_acks(self.acks as i16)
                    .with_timeout_ms(REPLICATION_TIMEOUT.as_millis() as i32)
                    .with_topic_data(vec![topic])
            })
        };
        (0..IN_FLIGHT_MAX).map_while(request).collect()
    }
}

impl Queue {
    /// Hands `failure` back if it is time to give up.
    fn tolerate(&mut self, failure: Error) -> Result<()> {
        let lasted = |since: &mut Option<Instant>| since.get_or_insert_with(Instant::now).elapsed();
        let is_final = match failure
            .downcast_ref::<Rejection>()
            .map(|rejection| rejection.code)
        {
            Some(ErrorCode::NotEnoughReplicas) => lasted(&mut self.small_isr_since) > SMALL_ISR_MAX,
            Some(code) => !code.is_retriable(),
            None => false,
        };
        if is_final || lasted(&mut self.failing_since) > STALL_MAX {
            Err(failure)
        } else {
            Ok(())
        }
    }
}

/// Pipelines `requests` to one broker, and returns the link if it is still good.
async fn exchange(
    address: &Endpoint,
    link: Option<Link>,
    requests: &[ProduceRequest],
    progress: &mut BTreeMap<i32, Progress>,
) -> Result<Link> {
    let mut link = match link {
        Some(link) => link,
        None => Link::open(address).await?,
    };
    let is_answered = |request: &&ProduceRequest| request.acks != Acks::Nobody as i16;
    for request in requests.iter().filter(is_answered) {
        link.send(request)?;
    }

    for request in requests {
        let mut answers = BTreeMap::new();
        let sent = request
            .topic_data
            .iter()
            .flat_map(|topic| &topic.partition_data);
        if is_answered(&request) {
            let response = link.receive::<ProduceRequest>(RESPONSE_TIMEOUT).await?;
            for answer in response
                .responses
                .iter()
                .flat_map(|topic| &topic.partition_responses)
            {
                answers.insert(
                    answer.index,
                    Rejection::check(answer.error_code, answer.error_message.as_ref()),
                );
            }
        } else {
            link.tell(request, RESPONSE_TIMEOUT).await?;
            answers.extend(sent.clone().map(|batch| (batch.index, Ok(()))));
        }

        for batch in sent {
            let answer = answers.remove(&batch.index).with_context(|| {
                format!("{address} did not answer for partition {}", batch.index)
            })?;
            // What follows a failed batch is sent again behind it, whatever its own answer.
            let progress = progress.entry(batch.index).or_default();
            match answer {
                _ if progress.failure.is_some() => {}
                Err(rejection) if rejection.code != ErrorCode::DuplicateSequenceNumber => {
                    progress.failure = Some(rejection.into())
                }
                _ => progress.acknowledged += 1,
            }
        }
    }
    Ok(link)
}

async fn register(client: &mut Client) -> Result<Producer> {
    const WAIT_MAX: Duration = Duration::from_secs(10);

    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let deadline = Instant::now() + WAIT_MAX;
    loop {
        let response = client.ask(&request).await?;
        match Rejection::check(response.error_code, None) {
            Ok(()) => {
                return Ok(Producer {
                    id: response.producer_id.0,
                    epoch: response.producer_epoch,
                    sequence: 0,
                });
            }
            Err(rejection) if rejection.code.is_retriable() && Instant::now() < deadline => {
                sleep(BACKOFF).await
            }
            Err(rejection) => return Err(rejection.into()),
        }
    }
}
