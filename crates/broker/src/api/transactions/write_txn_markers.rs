//! WriteTxnMarkers, by which `kafka-transactions abort` ends a hanging transaction.

use futures_util::future::{join_all, ready};
use highwater_host::BoxFuture;
use highwater_metadata::OFFSETS_TOPIC;
use highwater_protocol::batch::{Marker, TransactionResult};
use highwater_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use highwater_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use highwater_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use highwater_protocol::produce::TopicRef;
use highwater_protocol::{ErrorCode, Frame, WireError};

use crate::api::Context;
use crate::partition::check_feature_level;
use crate::state::InternalTopic;

/// Four bytes of a request make a write, and a wait for it.
const MARKERS_MAX: usize = 10_000;

pub(in crate::api) fn bounds(request: &WriteTxnMarkersRequest) -> Result<(), WireError> {
    let topics = request.markers.iter().flat_map(|marker| &marker.topics);
    match topics.map(|topic| topic.partition_indexes.len()).sum() {
        ..=MARKERS_MAX => Ok(()),
        count => Err(WireError::new(format!(
            "it asks for {count} markers, and the limit is {MARKERS_MAX}"
        ))),
    }
}

pub(in crate::api) async fn answer(
    context: Context,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let mut writes = Vec::new();
    for asked in &request.markers {
        for topic in &asked.topics {
            for &index in &topic.partition_indexes {
                let write = write(&context, &topic.name, index, marker(asked));
                writes.push(write.unwrap_or_else(|error| Box::pin(ready(Err(error)))));
            }
        }
    }
    respond(request, join_all(writes).await.into_iter())
}

pub(in crate::api) fn deny(
    context: &Context,
    request: WriteTxnMarkersRequest,
) -> Result<Frame, WireError> {
    let results = std::iter::repeat(Err(ErrorCode::ClusterAuthorizationFailed));
    context.encode(&respond(request, results))
}

fn marker(asked: &WritableTxnMarker) -> Marker {
    Marker {
        producer_id: asked.producer_id.0,
        producer_epoch: asked.producer_epoch,
        result: match asked.transaction_result {
            true => TransactionResult::Commit,
            false => TransactionResult::Abort,
        },
        coordinator_epoch: asked.coordinator_epoch,
    }
}

fn write(
    context: &Context,
    topic: &str,
    index: i32,
    marker: Marker,
) -> Result<BoxFuture<'static, Result<(), ErrorCode>>, ErrorCode> {
    check_feature_level(&context.view.image).map_err(|refusal| refusal.error_code())?;
    context.partition(&TopicRef::Name(topic.into()), index)?;
    if topic != OFFSETS_TOPIC && InternalTopic::named(&context.view.image, topic).is_some() {
        return Err(ErrorCode::InvalidTopicException);
    }
    // A client names the epoch that the hanging transaction has.
    let raises_epoch = false;
    let markers = &context.parts.coordinator.markers;
    Ok(markers.write(topic, index, marker, raises_epoch))
}

/// Takes a result for each partition, in the order of the request.
fn respond(
    request: WriteTxnMarkersRequest,
    mut results: impl Iterator<Item = Result<(), ErrorCode>>,
) -> WriteTxnMarkersResponse {
    let mut response = WriteTxnMarkersResponse::default();
    for asked in request.markers {
        let mut answers = WritableTxnMarkerResult::default().with_producer_id(asked.producer_id);
        for topic in asked.topics {
            let partitions = topic.partition_indexes.into_iter().zip(&mut results);
            let partitions = partitions.map(|(index, result)| {
                WritableTxnMarkerPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(result.err().map_or(0, |error| error.code()))
            });
            answers.topics.push(
                WritableTxnMarkerTopicResult::default()
                    .with_name(topic.name)
                    .with_partitions(partitions.collect()),
            );
        }
        response.markers.push(answers);
    }
    response
}
