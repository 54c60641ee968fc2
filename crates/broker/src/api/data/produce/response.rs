//! What became of each batch of a Produce request, and the response that says so.

use std::collections::BTreeSet;

use highwater_protocol::batch::RecordFault;
use highwater_protocol::messages::ProduceResponse;
use highwater_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, PartitionProduceResponse, TopicProduceResponse,
};
use highwater_protocol::produce::TopicRef;
use highwater_protocol::{ErrorCode, Offset, Refusal, text};
use highwater_rpc::Answer;

use crate::api::Context;
use crate::partition::{Commit, Lookup, OffsetQuery, Reader};

const FIRST_VERSION_WITH_STORAGE_ERRORS: i16 = 4;
const FIRST_VERSION_WITH_RECORD_ERRORS: i16 = 8;
const FIRST_VERSION_WITH_LEADER_HINTS: i16 = 10;

/// A batch that is in the log.
pub(super) struct Stored {
    pub base: Offset,
    pub log_start: Offset,
    /// -1 unless the topic stamps records with the broker's clock.
    pub append_time_ms: i64,
    pub commit: Commit,
}

pub(super) struct Refused {
    pub error: ErrorCode,
    /// Absent once the request has had many refusals explained.
    pub explanation: Option<Box<Explanation>>,
}

pub(super) struct Explanation {
    pub refusal: Refusal,
    /// The records that are at fault, by their index in the batch (KIP-467).
    pub records: Vec<(i32, RecordFault)>,
}

fn record_error(&(index, fault): &(i32, RecordFault)) -> BatchIndexAndErrorMessage {
    let message = match fault {
        RecordFault::NoKey => "The record has no key, and its topic is compacted.".to_owned(),
        RecordFault::Timestamp(timestamp) => format!(
            "The record's timestamp, {timestamp}, is outside the range that its topic accepts."
        ),
        _ => "The record breaks a rule of its topic.".to_owned(),
    };
    BatchIndexAndErrorMessage::default()
        .with_batch_index(index)
        .with_batch_index_error_message(Some(text(&message)))
}

pub(super) type Outcome = (i32, Result<Stored, Refused>);
pub(super) type Outcomes = Vec<(TopicRef, Vec<Outcome>)>;

/// A leader that refuses a batch tells where its log starts, by which a producer can see
/// whether its earlier batches were deleted.
fn log_start(context: &Context, error: ErrorCode, topic: &TopicRef, index: i32) -> Option<Offset> {
    if !matches!(
        error,
        ErrorCode::OutOfOrderSequenceNumber
            | ErrorCode::InvalidProducerEpoch
            | ErrorCode::NotEnoughReplicas
            | ErrorCode::InvalidRecord
            | ErrorCode::InvalidTimestamp
    ) {
        return None;
    }
    let partition = context.partition(topic, index).ok()?;
    match partition
        .look_up(None, Reader::COMMITTED, OffsetQuery::Earliest)
        .ok()?
    {
        Lookup::Found(start, _) => Some(start),
        Lookup::Search { .. } => None,
    }
}

pub(super) fn respond(context: &Context, outcomes: Outcomes) -> Answer {
    let mut response = ProduceResponse::default();
    let mut leaders = BTreeSet::new();
    for (topic, partitions) in outcomes {
        let mut answer = |(index, result): Outcome| {
            let response = PartitionProduceResponse::default().with_index(index);
            let Refused {
                mut error,
                explanation,
            } = match result {
                Ok(stored) => {
                    return response
                        .with_base_offset(stored.base.0)
                        .with_log_start_offset(stored.log_start.0)
                        .with_log_append_time_ms(stored.append_time_ms);
                }
                Err(refused) => refused,
            };
            if error == ErrorCode::KafkaStorageError
                && context.version() < FIRST_VERSION_WITH_STORAGE_ERRORS
            {
                error = ErrorCode::NotLeaderOrFollower;
            }
            let mut refused = response
                .with_base_offset(-1)
                .with_log_start_offset(Offset::to_wire(log_start(context, error, &topic, index)))
                .with_error_code(error.code());
            if let Some(explanation) = explanation {
                refused.error_message = explanation.refusal.message();
                if context.version() >= FIRST_VERSION_WITH_RECORD_ERRORS {
                    refused.record_errors = explanation.records.iter().map(record_error).collect();
                }
            }
            if context.version() >= FIRST_VERSION_WITH_LEADER_HINTS
                && let Some((leader, epoch)) = context.view.leader_hint(error, &topic, index)
            {
                leaders.insert(leader);
                refused.current_leader = LeaderIdAndEpoch::default()
                    .with_leader_id(leader.0.into())
                    .with_leader_epoch(epoch.0);
            }
            refused
        };
        let answers = TopicProduceResponse::default()
            .with_partition_responses(partitions.into_iter().map(&mut answer).collect());
        response.responses.push(match topic {
            TopicRef::Name(name) => answers.with_name(text(&name).into()),
            TopicRef::Id(id) => answers.with_topic_id(id.0),
        });
    }
    response.node_endpoints = context.view.endpoints(leaders);
    context.header.encode_response(&response).into()
}
