//! Refuses the batches that were sent behind a refused one for the same cause.
//!
//! If a fault ends between two batches in flight, the second finds a gap in its sequence.
//! Told so, librdkafka takes a new producer epoch and sends again, under it, the batches of
//! other partitions that may already be stored. No broker can recognise those as retries.

use std::collections::BTreeMap;

use highwater_protocol::batch::Producer;
use highwater_protocol::produce::TopicRef;
use highwater_protocol::{ErrorCode, Refusal};

/// A producer has at most five batches in flight. After that a gap is a real one.
const BATCHES_BEHIND_MAX: u8 = 4;

const PARTITIONS_MAX: usize = 10_000;

/// The batches of one connection that were refused for a cause that passes.
#[derive(Default)]
pub(super) struct FailedBatches(BTreeMap<(TopicRef, i32), FailedBatch>);

struct FailedBatch {
    producer: Producer,
    cause: ErrorCode,
    batches_behind: u8,
}

impl FailedBatches {
    /// Takes note of what became of a batch, and returns what to tell its producer.
    pub fn record<T>(
        &mut self,
        topic: &TopicRef,
        index: i32,
        producer: Option<Producer>,
        outcome: Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let Some(producer) = producer.filter(|_| outcome.is_err() || !self.0.is_empty()) else {
            return outcome;
        };
        let partition = (topic.clone(), index);
        let ahead = self.0.remove(&partition).filter(|ahead| {
            (ahead.producer.id, ahead.producer.epoch) == (producer.id, producer.epoch)
                && ahead.producer.sequence < producer.sequence
        });
        match (outcome.as_ref().err().map(Refusal::error_code), ahead) {
            (Some(ErrorCode::OutOfOrderSequenceNumber), Some(mut ahead))
                if ahead.batches_behind < BATCHES_BEHIND_MAX =>
            {
                ahead.batches_behind += 1;
                let refusal = Refusal::new(ahead.cause, "The batch before this one was refused.");
                self.0.insert(partition, ahead);
                Err(refusal)
            }
            (
                Some(
                    cause @ (ErrorCode::NotLeaderOrFollower
                    | ErrorCode::NotEnoughReplicas
                    | ErrorCode::KafkaStorageError),
                ),
                ahead,
            ) if self.0.len() < PARTITIONS_MAX => {
                let failed = FailedBatch {
                    producer: ahead.map_or(producer, |ahead| ahead.producer),
                    cause,
                    batches_behind: 0,
                };
                self.0.insert(partition, failed);
                outcome
            }
            _ => outcome,
        }
    }
}
