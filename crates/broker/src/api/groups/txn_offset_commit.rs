//! TxnOffsetCommit. It is an OffsetCommit whose records are part of a transaction.

use std::sync::Arc;

use highwater_groups::{Event, precheck, refuse};
use highwater_protocol::ErrorCode;
use highwater_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use highwater_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use highwater_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::shard_client::ShardClient;
use super::{topic_access, topic_ids};
use crate::partition::check_feature_level;

/// Older Java producers fail on COORDINATOR_LOAD_IN_PROGRESS.
const LOADING_ERROR_SINCE: i16 = 2;
const ABORTABLE_ERROR_SINCE: i16 = 4;
const ADDS_PARTITION_SINCE: i16 = 5;

pub(in crate::api) async fn answer(
    client: Arc<ShardClient>,
    request: Arc<TxnOffsetCommitRequest>,
) -> TxnOffsetCommitResponse {
    let offsets = Arc::new(as_offset_commit(&request));
    let by_name = |offsets| commit_by_name(client.clone(), request.clone(), offsets);
    from_offset_commit(match admit(&client, &request) {
        Err(error) => refuse::commit(&offsets, error),
        Ok(()) if client.version() < topic_ids::FIRST_TRANSACTIONAL_VERSION => {
            by_name(offsets).await
        }
        Ok(()) => topic_ids::commit(&client.context, offsets, by_name).await,
    })
}

async fn commit_by_name(
    client: Arc<ShardClient>,
    request: Arc<TxnOffsetCommitRequest>,
    mut offsets: Arc<OffsetCommitRequest>,
) -> OffsetCommitResponse {
    let refused = topic_access::screen_commit(&client.context.permit, &mut offsets);
    let committed = commit(&client, &request, &offsets).await;
    let mut response = committed
        .unwrap_or_else(|error| refuse::commit(&offsets, for_version(error, client.version())));
    response.topics.extend(refused);
    response
}

fn admit(client: &ShardClient, request: &TxnOffsetCommitRequest) -> Result<(), ErrorCode> {
    let context = &client.context;
    context.permit.transactional_id(&request.transactional_id)?;
    context.permit.group(&request.group_id)?;
    check_feature_level(&context.view.image).map_err(|refusal| refusal.error_code())?;
    precheck::group_id(&request.group_id)?;
    if request.producer_id.0 < 0 || request.producer_epoch < 0 {
        return Err(ErrorCode::InvalidProducerIdMapping);
    }
    Ok(())
}

async fn commit(
    client: &Arc<ShardClient>,
    request: &TxnOffsetCommitRequest,
    offsets: &Arc<OffsetCommitRequest>,
) -> Result<OffsetCommitResponse, ErrorCode> {
    let image = &client.context.view.image;
    let names_a_partition = offsets.topics.iter().any(|topic| {
        let mut indexes = topic.partitions.iter().map(|it| it.partition_index);
        let known = image.topic_named(&topic.name);
        known.is_some_and(|known| indexes.any(|index| known.partition(index).is_some()))
    });
    if !names_a_partition {
        return Err(ErrorCode::UnknownTopicOrPartition);
    }

    let shard = client.await_shard(&request.group_id).await?;
    let producer_id = request.producer_id.0;
    let verified = client.context.parts.coordinator.verify_offsets(
        &shard,
        &request.transactional_id,
        (producer_id, request.producer_epoch),
        client.version() >= ADDS_PARTITION_SINCE,
    );
    let (transaction, shared) = (verified.await?, offsets.clone());
    let committed = client.in_transaction(
        &shard,
        Event::Commit(offsets),
        transaction,
        move |groups, context, journal| {
            let offsets = Arc::unwrap_or_clone(shared);
            groups.commit_in_transaction(producer_id, context, offsets, journal)
        },
    );
    committed.await
}

fn for_version(error: ErrorCode, version: i16) -> ErrorCode {
    match error {
        ErrorCode::ProducerFenced => ErrorCode::InvalidProducerEpoch,
        ErrorCode::TransactionAbortable if version < ABORTABLE_ERROR_SINCE => {
            ErrorCode::InvalidTxnState
        }
        ErrorCode::ConcurrentTransactions if version < ADDS_PARTITION_SINCE => {
            ErrorCode::CoordinatorNotAvailable
        }
        ErrorCode::CoordinatorLoadInProgress if version < LOADING_ERROR_SINCE => {
            ErrorCode::CoordinatorNotAvailable
        }
        _ => error,
    }
}

fn as_offset_commit(request: &TxnOffsetCommitRequest) -> OffsetCommitRequest {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_committed_metadata(partition.committed_metadata.clone())
        });
        OffsetCommitRequestTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    OffsetCommitRequest::default()
        .with_group_id(request.group_id.clone())
        .with_generation_id_or_member_epoch(request.generation_id)
        .with_member_id(request.member_id.clone())
        .with_group_instance_id(request.group_instance_id.clone())
        .with_topics(topics.collect())
}

fn from_offset_commit(response: OffsetCommitResponse) -> TxnOffsetCommitResponse {
    let topics = response.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(partition.error_code)
        });
        TxnOffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}
