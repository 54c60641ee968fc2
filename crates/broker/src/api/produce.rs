//! Produce. Every batch is appended before the handler returns, so a connection's writes
//! keep their order while their waits for replication overlap.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::BytesMut;
use highwater_metadata::OFFSETS_TOPIC;
use highwater_protocol::batch::{BatchHeader, Compression, Rules, ValidBatch};
use highwater_protocol::messages::ProduceResponse;
use highwater_protocol::messages::produce_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use highwater_protocol::produce::{Produce, TopicRef};
use highwater_protocol::{ErrorCode, Offset, Refusal, Request, WireError, text};
use highwater_rpc::{Answer, Reply};
use tokio::time::Instant;

use super::{Context, NO_TRANSACTIONS, Setbacks};
use crate::partition::{Commit, Lookup, OffsetQuery, Write};

const ACKS_NONE: i16 = 0;
const ACKS_LEADER: i16 = 1;
const ACKS_ALL: i16 = -1;

const FIRST_VERSION_WITH_STORAGE_ERRORS: i16 = 4;
const FIRST_VERSION_WITH_ZSTD: i16 = 7;
const FIRST_VERSION_WITH_LEADER_HINTS: i16 = 10;

/// The most that the batches of one request may decompress to.
const INFLATED_BYTES_PER_REQUEST: usize = 256 << 20;

/// A batch that is in the log.
struct Stored {
    response: PartitionProduceResponse,
    commit: Commit,
}

type Outcomes = Vec<(TopicRef, Vec<(i32, Result<Stored, Refusal>)>)>;

struct Appending<'a> {
    context: &'a Context,
    acks: i16,
    is_transactional: bool,
    request_bytes: usize,
    wall_clock_ms: i64,
    inflate_budget: usize,
}

pub(super) fn handle(
    mut context: Context,
    setbacks: &mut Setbacks,
    request: Request,
) -> Result<Reply, WireError> {
    let request_bytes = request.size();
    let produce = Produce::decode(request)?;
    let mut appending = Appending {
        context: &context,
        acks: produce.acks,
        is_transactional: produce.transactional_id.is_some(),
        request_bytes,
        wall_clock_ms: context.node.host.wall_clock_ms(),
        inflate_budget: INFLATED_BYTES_PER_REQUEST,
    };
    let mut outcomes = Outcomes::new();
    for batches in produce.topics {
        let append = |(index, records): (i32, BytesMut)| {
            let producer = BatchHeader::parse(&records)
                .ok()
                .and_then(|header| header.producer);
            let outcome = appending.append(&batches.topic, index, records);
            (
                index,
                setbacks.review(&batches.topic, index, producer, outcome),
            )
        };
        let partitions = batches.partitions.into_iter().map(append).collect();
        outcomes.push((batches.topic, partitions));
    }

    let mut results = outcomes
        .iter()
        .flat_map(|(_, partitions)| partitions)
        .map(|(_, result)| result);
    if produce.acks == ACKS_NONE {
        // A closed connection is the only way to tell such a producer to refresh.
        return Ok(Reply::Now(if results.all(Result::is_ok) {
            Answer::Nothing
        } else {
            Answer::Close
        }));
    }
    if !results.any(|result| {
        matches!(
            result,
            Ok(Stored {
                commit: Commit::Awaited(_),
                ..
            })
        )
    }) {
        return Ok(Reply::Now(respond(&context, outcomes)));
    }

    let deadline = Instant::now() + Duration::from_millis(produce.timeout_ms.max(0) as u64);
    Ok(Reply::Overlapped(Box::pin(async move {
        for (_, result) in outcomes.iter_mut().flat_map(|(_, partitions)| partitions) {
            if let Ok(stored) = result
                && let Err(error) = std::mem::replace(&mut stored.commit, Commit::Done)
                    .wait(deadline)
                    .await
            {
                *result = Err(Refusal::new(
                    error,
                    "The batch was appended but is not known to be replicated.",
                ));
                context.view.image = context.node.received.borrow().clone();
            }
        }
        respond(&context, outcomes)
    })))
}

impl Appending<'_> {
    fn append(
        &mut self,
        topic: &TopicRef,
        index: i32,
        records: BytesMut,
    ) -> Result<Stored, Refusal> {
        let Context { node, view, .. } = self.context;
        if self.is_transactional {
            return Err(Refusal::new(
                ErrorCode::TransactionalIdAuthorizationFailed,
                NO_TRANSACTIONS,
            ));
        }
        let partition = node.find(&view.image, topic, index);
        let partition =
            partition.map_err(|error| Refusal::new(error, "This broker has no such partition."))?;
        if ![ACKS_NONE, ACKS_LEADER, ACKS_ALL].contains(&self.acks) {
            return Err(Refusal::new(
                ErrorCode::InvalidRequiredAcks,
                "acks must be 0, 1 or -1.",
            ));
        }
        if &*partition.topic == OFFSETS_TOPIC {
            return Err(Refusal::new(
                ErrorCode::InvalidTopicException,
                "Only the group coordinator writes to this topic.",
            ));
        }

        let (settings, now) = (partition.settings(), self.wall_clock_ms);
        let rules = Rules {
            batch_bytes_max: settings.batch_bytes_max,
            requires_keys: settings.compacts,
            timestamps: now.saturating_sub(settings.timestamp_before_max_ms)
                ..=now.saturating_add(settings.timestamp_after_max_ms),
            log_append_time: settings.uses_log_append_time.then_some(now),
        };
        if self.context.version() < FIRST_VERSION_WITH_ZSTD
            && BatchHeader::parse(&records).and_then(|header| header.compression())
                == Ok(Compression::Zstd)
        {
            return Err(Refusal::new(
                ErrorCode::UnsupportedCompressionType,
                "zstd needs Produce version 7 or later.",
            ));
        }

        let write = Write {
            batch: ValidBatch::new(records, &rules, &mut self.inflate_budget)?,
            pinned_bytes: self.request_bytes,
            awaits_isr: self.acks == ACKS_ALL,
            epoch: None,
        };
        let appended = partition.append(&view.image, write)?;
        let response = PartitionProduceResponse::default()
            .with_base_offset(appended.written.base.0)
            .with_log_start_offset(appended.log_start.0)
            .with_log_append_time_ms(if settings.uses_log_append_time {
                appended.written.max_timestamp
            } else {
                -1
            });
        Ok(Stored {
            response,
            commit: appended.commit,
        })
    }
}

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
    let partition = context.node.find(&context.view.image, topic, index).ok()?;
    match partition.look_up(None, OffsetQuery::Earliest).ok()? {
        Lookup::Found(start, _) => Some(start),
        Lookup::Search { .. } => None,
    }
}

fn respond(context: &Context, outcomes: Outcomes) -> Answer {
    let mut response = ProduceResponse::default();
    let mut leaders = BTreeSet::new();
    for (topic, partitions) in outcomes {
        if partitions.is_empty() {
            continue;
        }
        let mut answer = |(index, result): (i32, Result<Stored, Refusal>)| {
            let refusal = match result {
                Ok(stored) => return stored.response.with_index(index),
                Err(refusal) => refusal,
            };
            let mut error = refusal.error_code();
            if error == ErrorCode::KafkaStorageError
                && context.version() < FIRST_VERSION_WITH_STORAGE_ERRORS
            {
                error = ErrorCode::NotLeaderOrFollower;
            }
            let mut refused = PartitionProduceResponse::default()
                .with_index(index)
                .with_base_offset(-1)
                .with_log_start_offset(Offset::to_wire(log_start(context, error, &topic, index)))
                .with_error_code(error.code())
                .with_error_message(refusal.message());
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
    for leader in leaders
        .into_iter()
        .filter_map(|leader| context.view.live_address(leader))
    {
        let endpoint = NodeEndpoint::default()
            .with_node_id(leader.id)
            .with_host(leader.host);
        response
            .node_endpoints
            .push(endpoint.with_port(leader.port).with_rack(leader.rack));
    }
    context.header.encode_response(&response).into()
}
