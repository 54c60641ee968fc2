//! Why a producer's batch was refused, down to the records that are at fault.

use super::BatchError;

/// A producer fails the records that are not named too, only with a vaguer message.
const FAULTS_MAX: usize = 1000;

/// How one record breaks its topic's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RecordFault {
    NoKey,
    Timestamp(i64),
}

impl From<RecordFault> for BatchError {
    fn from(fault: RecordFault) -> Self {
        match fault {
            RecordFault::NoKey => Self::Invalid("a compacted topic needs a key on every record"),
            RecordFault::Timestamp(timestamp) => Self::Timestamp(timestamp),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejection {
    pub error: BatchError,
    /// The first records that break the topic's rules, each with its index in the batch.
    pub records: Vec<(i32, RecordFault)>,
}

impl Rejection {
    /// Adds a record to what is known against a batch. As in Kafka, a bad timestamp anywhere
    /// decides the batch's error.
    pub(super) fn note(known: &mut Option<Self>, index: i32, fault: RecordFault) {
        let rejection = known.get_or_insert_with(|| BatchError::from(fault).into());
        if fault != RecordFault::NoKey && !matches!(rejection.error, BatchError::Timestamp(_)) {
            rejection.error = fault.into();
        }
        if rejection.records.len() < FAULTS_MAX {
            rejection.records.push((index, fault));
        }
    }
}

impl From<BatchError> for Rejection {
    fn from(error: BatchError) -> Self {
        let records = Vec::new();
        Self { error, records }
    }
}
