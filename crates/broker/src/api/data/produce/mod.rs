//! Produce. Every batch is appended before the connection's next request is handled, so its
//! writes keep their order while their waits for replication overlap. That also holds for a
//! transaction's first batch, which waits for the coordinator before it is appended.

mod batch;
mod response;
mod transaction;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use highwater_protocol::batch::{BatchHeader, RecordFault};
use highwater_protocol::produce::Produce;
use highwater_protocol::{ErrorCode, Refusal, WireError};
use highwater_rpc::{Answer, Reply};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::failed_batches::FailedBatches;
use crate::api::scheduling::{Handling, Resume};
use crate::api::waiting::Waiting;
use crate::api::{Client, Context};
use crate::partition::Commit;
use batch::NotAppended;
use response::{Explanation, Outcome, Outcomes, Refused, Stored, respond};
use transaction::Transaction;

const ACKS_NONE: i16 = 0;
const ACKS_LEADER: i16 = 1;
const ACKS_ALL: i16 = -1;

/// The most that the batches of one request may decompress to.
const INFLATED_BYTES_PER_REQUEST: usize = 256 << 20;

/// A request is cheap until it has decompressed this much, or if it has at most so many batches.
const CHEAP_INFLATED_BYTES_MAX: usize = 256 << 10;
const CHEAP_BATCHES_MAX: usize = 1000;

/// The refused batches and records of one request that get a message.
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
    /// Why every batch of the request is refused.
    refusal: Option<Box<Refusal>>,
    transaction: Option<Box<Transaction>>,
    request_bytes: usize,
    batch_count: usize,
    /// The batches still to append, each with the position of its topic in `outcomes`.
    pending: VecDeque<(usize, i32, BytesMut)>,
    outcomes: Outcomes,
    explanations: usize,
    inflate_budget: usize,
}

pub(in crate::api) fn handle(
    context: Context,
    client: &Arc<Client>,
    request: Produce,
) -> Result<Handling, WireError> {
    let mut appending = Appending::new(context, client, request)?;
    let Some(answers) = appending.verify() else {
        return Ok(appending.append_all());
    };
    Ok(Handling::Suspended(Box::pin(async move {
        let answers = answers.await;
        Box::new(move || {
            appending.context.view.image = appending.context.parts.metadata.image();
            if let Some(transaction) = &mut appending.transaction {
                transaction.take_answers(&appending.context, answers);
            }
            appending.append_all()
        }) as Resume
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
        let (transaction, refusal) = match Transaction::of(&context, &mut produce) {
            Ok(transaction) => (transaction.map(Box::new), None),
            Err(refusal) => (None, Some(Box::new(refusal))),
        };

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
            refusal,
            transaction,
            request_bytes,
            batch_count,
            pending,
            outcomes,
            explanations: 0,
            inflate_budget: INFLATED_BYTES_PER_REQUEST,
        })
    }

    /// Asks the coordinator, if some batch is its transaction's first in a partition.
    fn verify(&mut self) -> Option<impl Future<Output = Vec<Result<(), ErrorCode>>> + use<>> {
        let mut transaction = self.transaction.take()?;
        for &(position, index, ref records) in &self.pending {
            // A batch that is plainly invalid must not add its partition to the transaction.
            if let Ok(header) = BatchHeader::parse(records)
                && header.is_transactional()
                && !header.is_control()
                && let Some(producer) = header.producer.filter(|it| it.sequence >= 0)
            {
                let place = (position, index);
                let partition = self.admit(place, header.compression().ok());
                transaction.begin_verification(self.context.version(), place, producer, partition);
            }
        }
        let transaction = self.transaction.insert(transaction);
        (transaction.needs_coordinator()).then(|| transaction.ask_coordinator(&self.context))
    }

    fn append_all(mut self) -> Handling {
        if self.batch_count <= CHEAP_BATCHES_MAX {
            self.append_pending(CHEAP_INFLATED_BYTES_MAX);
        }
        if self.pending.is_empty() {
            return Handling::Done(self.reply());
        }
        Handling::Unfinished(Box::new(move || {
            self.context.view.image = self.context.parts.metadata.image();
            self.append_pending(INFLATED_BYTES_PER_REQUEST);
            self.reply()
        }))
    }

    /// Stops at a batch that would take the request past `inflated_bytes_max`, unless that is
    /// the request's whole budget.
    fn append_pending(&mut self, inflated_bytes_max: usize) {
        let kept_back = INFLATED_BYTES_PER_REQUEST - inflated_bytes_max;
        while let Some((position, index, records)) = self.pending.pop_front() {
            let header = BatchHeader::parse(&records).ok();
            let mut faults = Vec::new();
            let outcome = match self.append((position, index), header, records, kept_back) {
                Ok(stored) => Ok(stored),
                Err(NotAppended::Refused(refusal)) => Err(refusal),
                Err(NotAppended::Invalid(rejection)) => {
                    faults = rejection.records;
                    Err(rejection.error.into())
                }
                Err(NotAppended::Costly(records)) => {
                    return self.pending.push_front((position, index, records));
                }
            };
            let producer = header.and_then(|header| header.producer);
            let topic = &self.outcomes[position].0;
            let outcome = (self.failed_batches.lock()).record(topic, index, producer, outcome);
            let outcome = outcome.map_err(|refusal| self.explain(refusal, faults));
            self.outcomes[position].1.push((index, outcome));
        }
    }

    fn explain(&mut self, refusal: Refusal, mut records: Vec<(i32, RecordFault)>) -> Refused {
        let error = refusal.error_code();
        self.context.count_error(error);
        let explanation = (self.explanations < EXPLANATIONS_MAX).then(|| {
            records.truncate(EXPLANATIONS_MAX - self.explanations);
            let count = records.len().max(1);
            self.explanations += count;
            self.waiting.grow(count * BYTES_PER_EXPLANATION);
            Box::new(Explanation { refusal, records })
        });
        Refused { error, explanation }
    }

    fn reply(mut self) -> Reply {
        // A replica resigns before clients see the metadata that names its successor.
        if self.explanations > 0 {
            self.context.view.image = self.context.parts.metadata.received.borrow().clone();
        }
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

        (self.pending, self.transaction) = (VecDeque::new(), None);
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
                *result = Err(self.explain(Refusal::new(error, cause), Vec::new()));
                self.context.view.image = self.context.parts.metadata.received.borrow().clone();
            }
        }
        self.outcomes = outcomes;
    }
}
