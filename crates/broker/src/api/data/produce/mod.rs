//! Produce. Every batch is appended before the connection's next request is handled, so its
//! writes keep their order while their waits for replication overlap.

mod response;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use highwater_metadata::settings::TopicSettings;
use highwater_protocol::batch::{BatchHeader, Compression, Rules, ValidBatch};
use highwater_protocol::produce::{Produce, TopicRef};
use highwater_protocol::{ErrorCode, Refusal, WireError};
use highwater_rpc::{Answer, Reply};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::failed_batches::FailedBatches;
use crate::api::scheduling::Handling;
use crate::api::waiting::Waiting;
use crate::api::{Client, Context, NO_TRANSACTIONS, denied};
use crate::partition::{Commit, Partition, Write};
use crate::state::InternalTopic;
use response::{Outcome, Outcomes, Refused, Stored, respond};

const ACKS_NONE: i16 = 0;
const ACKS_LEADER: i16 = 1;
const ACKS_ALL: i16 = -1;

const FIRST_VERSION_WITH_ZSTD: i16 = 7;

/// The most that the batches of one request may decompress to.
const INFLATED_BYTES_PER_REQUEST: usize = 256 << 20;

/// A request is cheap until it has decompressed this much, or if it has at most so many batches.
const CHEAP_INFLATED_BYTES_MAX: usize = 256 << 10;
const CHEAP_BATCHES_MAX: usize = 1000;

/// A batch is not tried as a cheap one unless it could grow this many times.
const USUAL_COMPRESSION_RATIO: usize = 4;

/// The refusals of one request that get a message as well as an error code.
const EXPLANATIONS_MAX: usize = 1000;

/// What is held for each batch and topic while a request waits: its outcome, the wait for its
/// commit, and about as much for its place in the queue of the compute threads.
const BYTES_PER_BATCH: usize = 2 * size_of::<Outcome>();
const BYTES_PER_TOPIC: usize = 384;
const BYTES_PER_EXPLANATION: usize = 512;

/// A request whose batches are being appended.
struct Appending {
    context: Context,
    failed_batches: Arc<Mutex<FailedBatches>>,
    waiting: Waiting,
    acks: i16,
    timeout: Duration,
    is_transactional: bool,
    request_bytes: usize,
    batch_count: usize,
    /// The batches still to append, each with the position of its topic in `outcomes`.
    pending: VecDeque<(usize, i32, BytesMut)>,
    outcomes: Outcomes,
    explanations: usize,
    inflate_budget: usize,
}

/// Why a batch was not appended.
enum NotAppended {
    Refused(Refusal),
    /// It decompresses to more than a cheap request may.
    Costly(BytesMut),
}

impl From<Refusal> for NotAppended {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

pub(in crate::api) fn handle(
    context: Context,
    client: &Client,
    request: Produce,
) -> Result<Handling, WireError> {
    let mut appending = Appending::new(context, client, request)?;
    if appending.batch_count <= CHEAP_BATCHES_MAX {
        appending.append_pending(CHEAP_INFLATED_BYTES_MAX);
    }
    if appending.pending.is_empty() {
        return Ok(Handling::Done(appending.reply()));
    }
    Ok(Handling::Unfinished(Box::new(move || {
        appending.context.view.image = appending.context.parts.metadata.image();
        appending.append_pending(INFLATED_BYTES_PER_REQUEST);
        appending.reply()
    })))
}

impl Appending {
    fn new(context: Context, client: &Client, mut produce: Produce) -> Result<Self, WireError> {
        let request_bytes = context.request_bytes;
        produce.topics.retain(|topic| !topic.partitions.is_empty());
        let batch_count = (produce.topics.iter())
            .map(|topic| topic.partitions.len())
            .sum();
        let held_bytes = batch_count * BYTES_PER_BATCH + produce.topics.len() * BYTES_PER_TOPIC;
        let waiting = client.waiting_replies.admit(held_bytes)?;

        let mut pending = VecDeque::with_capacity(batch_count);
        let mut outcomes = Outcomes::with_capacity(produce.topics.len());
        for (position, batches) in produce.topics.into_iter().enumerate() {
            outcomes.push((batches.topic, Vec::with_capacity(batches.partitions.len())));
            let partitions = batches.partitions.into_iter();
            pending.extend(partitions.map(|(index, records)| (position, index, records)));
        }
        Ok(Self {
            context,
            failed_batches: client.failed_batches.clone(),
            waiting,
            acks: produce.acks,
            timeout: Duration::from_millis(produce.timeout_ms.max(0) as u64),
            is_transactional: produce.transactional_id.is_some(),
            request_bytes,
            batch_count,
            pending,
            outcomes,
            explanations: 0,
            inflate_budget: INFLATED_BYTES_PER_REQUEST,
        })
    }

    /// Stops at a batch that would take the request past `inflated_bytes_max`, unless that is
    /// the request's whole budget.
    fn append_pending(&mut self, inflated_bytes_max: usize) {
        let kept_back = INFLATED_BYTES_PER_REQUEST - inflated_bytes_max;
        while let Some((position, index, records)) = self.pending.pop_front() {
            let header = BatchHeader::parse(&records).ok();
            let topic = self.outcomes[position].0.clone();
            let outcome = match self.append(&topic, index, header, records, kept_back) {
                Ok(stored) => Ok(stored),
                Err(NotAppended::Refused(refusal)) => Err(refusal),
                Err(NotAppended::Costly(records)) => {
                    return self.pending.push_front((position, index, records));
                }
            };
            let producer = header.and_then(|header| header.producer);
            let outcome = (self.failed_batches.lock()).record(&topic, index, producer, outcome);
            let outcome = outcome.map_err(|refusal| self.explain(refusal));
            self.outcomes[position].1.push((index, outcome));
        }
    }

    fn append(
        &mut self,
        topic: &TopicRef,
        index: i32,
        header: Option<BatchHeader>,
        records: BytesMut,
        kept_back: usize,
    ) -> Result<Stored, NotAppended> {
        let compression = header.and_then(|header| header.compression().ok());
        let partition = self.admit(topic, index, compression)?;
        let settings = partition.settings();
        let rules = rules(&settings, self.context.parts.broker.host.wall_clock_ms());
        let batch = if kept_back > 0 && compression.is_some_and(|it| it != Compression::None) {
            self.validate_if_cheap(records, &rules, kept_back)?
        } else {
            ValidBatch::new(records, &rules, &mut self.inflate_budget).map_err(Refusal::from)?
        };

        let write = Write {
            batch,
            pinned_bytes: self.request_bytes,
            awaits_isr: self.acks == ACKS_ALL,
            epoch: None,
        };
        let appended = partition.append(&self.context.view.image, write)?;
        Ok(Stored {
            base: appended.written.base,
            log_start: appended.log_start,
            append_time_ms: if settings.uses_log_append_time {
                appended.written.max_timestamp
            } else {
                -1
            },
            commit: appended.commit,
        })
    }

    /// The partition, if this request may write such a batch to it.
    fn admit(
        &self,
        topic: &TopicRef,
        index: i32,
        compression: Option<Compression>,
    ) -> Result<Arc<Partition>, Refusal> {
        if self.is_transactional {
            return Err(Refusal::new(
                ErrorCode::TransactionalIdAuthorizationFailed,
                NO_TRANSACTIONS,
            ));
        }
        let partition = (self.context.partition(topic, index)).map_err(|error| match error {
            ErrorCode::TopicAuthorizationFailed => denied(error),
            _ => Refusal::new(error, "This broker has no such partition."),
        })?;
        if ![ACKS_NONE, ACKS_LEADER, ACKS_ALL].contains(&self.acks) {
            return Err(Refusal::new(
                ErrorCode::InvalidRequiredAcks,
                "acks must be 0, 1 or -1.",
            ));
        }
        if let Some(internal) = InternalTopic::named(&partition.topic) {
            return Err(Refusal::new(
                ErrorCode::InvalidTopicException,
                format!("Only the {} writes to this topic.", internal.coordinator),
            ));
        }
        if self.context.version() < FIRST_VERSION_WITH_ZSTD
            && compression == Some(Compression::Zstd)
        {
            return Err(Refusal::new(
                ErrorCode::UnsupportedCompressionType,
                "zstd needs Produce version 7 or later.",
            ));
        }
        Ok(partition)
    }

    /// Decompresses with all but `kept_back` of the request's budget. Only a batch that is
    /// accepted is settled here: what a refusal costs depends on the whole budget.
    fn validate_if_cheap(
        &mut self,
        records: BytesMut,
        rules: &Rules,
        kept_back: usize,
    ) -> Result<ValidBatch, NotAppended> {
        let mut budget = self.inflate_budget.saturating_sub(kept_back);
        if records.len() * USUAL_COMPRESSION_RATIO > budget {
            return Err(NotAppended::Costly(records));
        }
        let validated = ValidBatch::new(records.clone(), rules, &mut budget);
        let batch = validated.map_err(|_| NotAppended::Costly(records))?;
        self.inflate_budget = kept_back + budget;
        Ok(batch)
    }

    fn explain(&mut self, refusal: Refusal) -> Refused {
        let is_explained = self.explanations < EXPLANATIONS_MAX;
        if is_explained {
            self.explanations += 1;
            self.waiting.grow(BYTES_PER_EXPLANATION);
        }
        Refused {
            error: refusal.error_code(),
            explanation: is_explained.then(|| Box::new(refusal)),
        }
    }

    fn reply(mut self) -> Reply {
        let partitions = self.outcomes.iter().flat_map(|(_, partitions)| partitions);
        let mut results = partitions.map(|(_, result)| result);
        if self.acks == ACKS_NONE {
            // A closed connection is the only way to tell such a producer to refresh.
            return Reply::Now(if results.all(Result::is_ok) {
                Answer::Nothing
            } else {
                Answer::Close
            });
        }
        let is_awaited = |stored: &Stored| matches!(stored.commit, Commit::Awaited(_));
        if !results.flatten().any(is_awaited) {
            return Reply::Now(respond(&self.context, self.outcomes));
        }

        self.pending = VecDeque::new();
        let deadline = Instant::now() + self.timeout;
        Reply::Overlapped(Box::pin(async move {
            self.await_commits(deadline).await;
            let (context, outcomes) = (self.context, self.outcomes);
            let answer = if self.batch_count <= CHEAP_BATCHES_MAX {
                respond(&context, outcomes)
            } else {
                let (host, share) = (context.parts.broker.host.clone(), context.cpu_share.clone());
                let responding = move || respond(&context, outcomes);
                host.compute(&share, responding).await
            };
            drop(self.waiting);
            answer
        }))
    }

    async fn await_commits(&mut self, deadline: Instant) {
        let mut outcomes = std::mem::take(&mut self.outcomes);
        for (_, result) in outcomes.iter_mut().flat_map(|(_, partitions)| partitions) {
            if let Ok(stored) = result
                && let commit = std::mem::replace(&mut stored.commit, Commit::Done)
                && let Err(error) = commit.wait(deadline).await
            {
                let cause = "The batch was appended but is not known to be replicated.";
                *result = Err(self.explain(Refusal::new(error, cause)));
                self.context.view.image = self.context.parts.metadata.received.borrow().clone();
            }
        }
        self.outcomes = outcomes;
    }
}

fn rules(settings: &TopicSettings, now_ms: i64) -> Rules {
    Rules {
        batch_bytes_max: settings.batch_bytes_max,
        requires_keys: settings.compacts,
        timestamps: now_ms.saturating_sub(settings.timestamp_before_max_ms)
            ..=now_ms.saturating_add(settings.timestamp_after_max_ms),
        log_append_time: settings.uses_log_append_time.then_some(now_ms),
    }
}
