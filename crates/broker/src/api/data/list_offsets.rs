//! ListOffsets.

use std::collections::BTreeMap;

use highwater_protocol::messages::list_offsets_request::ListOffsetsPartition;
use highwater_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use highwater_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use highwater_protocol::produce::TopicRef;
use highwater_protocol::{ErrorCode, LeaderEpoch};

use crate::api::Context;
use crate::partition::{Isolation, Lookup, OffsetQuery, Reader};

const FIRST_VERSION_WITH_EPOCHS: i16 = 4;
const FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;

pub(in crate::api) async fn answer(
    context: Context,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let mut mentions = BTreeMap::new();
    for topic in &request.topics {
        for asked in &topic.partitions {
            *mentions
                .entry((&topic.name, asked.partition_index))
                .or_insert(0) += 1;
        }
    }

    let reader = Reader::Consumer(Isolation::from_wire(request.isolation_level));
    let mut response = ListOffsetsResponse::default();
    for topic in &request.topics {
        let name = TopicRef::Name(topic.name.as_str().into());
        let mut answers = ListOffsetsTopicResponse::default().with_name(topic.name.clone());
        let authorized = context.permit.check_topic(&topic.name);
        for asked in &topic.partitions {
            let found = match (
                mentions.remove(&(&topic.name, asked.partition_index)),
                authorized,
            ) {
                (None, _) => continue,
                (_, Err(error)) => Err(error),
                (Some(1), Ok(())) => look_up(&context, reader, &name, asked).await,
                (Some(_), Ok(())) => Err(ErrorCode::InvalidRequest),
            };
            let mut answer = found.unwrap_or_else(|mut error| {
                if error == ErrorCode::OffsetNotAvailable
                    && context.version() < FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE
                {
                    error = ErrorCode::LeaderNotAvailable;
                }
                ListOffsetsPartitionResponse::default().with_error_code(error.code())
            });
            if context.version() < FIRST_VERSION_WITH_EPOCHS {
                answer.leader_epoch = LeaderEpoch::to_wire(None);
            }
            answers
                .partitions
                .push(answer.with_partition_index(asked.partition_index));
        }
        response.topics.push(answers);
    }
    response
}

/// `None` asks about tiered storage, of which there is none.
fn query(timestamp: i64, version: i16) -> Result<Option<OffsetQuery>, ErrorCode> {
    match (timestamp, version) {
        (0.., _) => Ok(Some(OffsetQuery::Time(timestamp))),
        (-1, _) => Ok(Some(OffsetQuery::Latest)),
        (-2, _) | (-4, 8..) => Ok(Some(OffsetQuery::Earliest)),
        (-3, 7..) => Ok(Some(OffsetQuery::LargestTimestamp)),
        (-5, 9..) | (-6, 11..) => Ok(None),
        _ => Err(ErrorCode::UnsupportedVersion),
    }
}

async fn look_up(
    context: &Context,
    reader: Reader,
    topic: &TopicRef,
    asked: &ListOffsetsPartition,
) -> Result<ListOffsetsPartitionResponse, ErrorCode> {
    let none = ListOffsetsPartitionResponse::default();
    let query = query(asked.timestamp, context.version())?;
    let partition = context.partition(topic, asked.partition_index)?;
    let epoch = LeaderEpoch::from_wire(asked.current_leader_epoch);
    let (found, until, is_watermark_current) = loop {
        match partition.look_up(epoch, reader, query.unwrap_or(OffsetQuery::Earliest))? {
            _ if query.is_none() => return Ok(none),
            Lookup::Found(offset, epoch) => {
                return Ok(none.with_offset(offset.0).with_leader_epoch(epoch.0));
            }
            Lookup::Search {
                search,
                until,
                is_watermark_current,
            } => {
                let found = match search {
                    None => Some(None),
                    Some(search) => {
                        let turn = context.parts.log_reader.client_reads.turn_to_search().await;
                        let run = move || {
                            let _turn = turn;
                            search.run()
                        };
                        partition.read_disk(&context.parts.broker.host, run).await?
                    }
                };
                if let Some(found) = found {
                    break (found, until, is_watermark_current);
                }
            }
        }
    };
    match found.filter(|found| found.offset < until) {
        Some(found) => Ok(none
            .with_offset(found.offset.0)
            .with_timestamp(found.timestamp)
            .with_leader_epoch(found.epoch.0)),
        None if is_watermark_current => Ok(none),
        None => Err(ErrorCode::OffsetNotAvailable),
    }
}
